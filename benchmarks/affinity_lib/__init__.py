"""The parts of benchmarks/affinity."""
