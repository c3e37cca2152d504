"""The parts of benchmarks/noon. benchmarks/affinity shares its way of running and reporting."""
