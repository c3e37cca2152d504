"""A long run with every feature on, faults, disconnects, outages and reloads."""
