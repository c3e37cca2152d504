"""How soon a job is cancelled, and how well its end is predicted."""
