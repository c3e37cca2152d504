"""The parts of benchmarks/jobs."""
