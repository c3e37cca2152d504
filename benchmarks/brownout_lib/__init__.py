"""The parts of benchmarks/brownout."""
