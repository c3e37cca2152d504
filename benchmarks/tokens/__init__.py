"""pacer's tokenizer beside tiktoken."""
