"""benchmarks/scale: what ten times the work costs."""
