"""A long run with every feature on, faults, disconnects and reloads."""
