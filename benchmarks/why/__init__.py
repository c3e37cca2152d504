"""How often `pacer why` names an injected cause, and whether its advice helps."""
