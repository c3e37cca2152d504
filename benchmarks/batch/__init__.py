"""The memory that a batch of 200 MB takes, from its upload to its results."""
