"""Benchmarks of the load generator and of the comparison of its results."""
