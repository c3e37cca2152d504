"""One package a benchmark. `benchmarks/run NAME` starts it."""
