"""The simulator's fitted profiles beside the real runs of vLLM."""
