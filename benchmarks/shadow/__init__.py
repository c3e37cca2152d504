"""Chat on a busy simulated engine, with and without a shadow of every call on that engine."""
