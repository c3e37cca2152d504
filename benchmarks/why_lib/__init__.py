"""The benchmark of `pacer why`: benchmarks/why runs it."""
