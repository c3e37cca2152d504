"""What several benchmarks share. No benchmark imports from another."""
