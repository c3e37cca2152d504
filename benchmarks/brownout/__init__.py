"""How a first-token target is kept through a partial outage."""
