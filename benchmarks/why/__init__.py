"""How often `pacer why` names an injected cause."""
