"""How fast a week of traces is read."""
