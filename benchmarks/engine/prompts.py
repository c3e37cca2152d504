"""Prompts that differ from their first word, and that a small model answers at length. Ollama has
no `ignore_eos`, so the length has to come from what is asked."""

import random

WORDS = """river garden window market teacher letter summer island doctor bridge forest kitchen
station winter village engine mountain picture animal family morning library farmer ocean street
music paper table horse castle flower school money light stone water night friend story road"""
CHAT_WORDS, BULK_WORDS = 12, 150


def asking(seed: str, words: int, request: str) -> str:
    drawn = random.Random(seed).choices(WORDS.split(), k=words - len(request.split()))
    return f"{' '.join(drawn)}. {request}"


def chat_prompt(seed: str) -> str:
    return asking(seed, CHAT_WORDS, "Write a long story about these.")


def bulk_prompt(seed: str) -> str:
    return asking(seed, BULK_WORDS, "Write a very long story, in ten chapters, about these.")
