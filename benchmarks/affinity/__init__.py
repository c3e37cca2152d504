"""Prefix cache hits through pacer, and through round robin.

The first 15 minutes of Mooncake's trace are replayed at eight times their speed, with the shared
prefixes that it records. The hit rate is cached tokens over input tokens, as the simulators count
them. "direct" is one replica with all four caches in one: about what routing can hope for.
"""
