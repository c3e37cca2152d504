"""benchmarks/history: how fast a week of traces is read."""
