"""Prefix cache hits through pacer, and through round robin."""
