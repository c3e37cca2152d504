/* tokenizer.h: counts a text's tokens exactly. Any thread.
 * Tokenizers belong to the process and last as long as it does, so models and reloads share them,
 * and work on other threads needs no reference. */
#pragma once
#include "lib/base/error.h"
#include "lib/base/span.h"

struct tokenizer;

bool tokenizer_is_built_in(const char *name);
/* A built-in one by its name, which is loaded on first use; else a file by its path, which is read
 * and checked now. Files with the same content give the same tokenizer. Blocks. */
struct tokenizer *tokenizer_open(const char *name_or_path, struct error *error);

/* Until it is, the next count takes tens of milliseconds longer. */
bool tokenizer_is_loaded(const struct tokenizer *tokenizer);
/* NONE if the text is not UTF-8, or is too much for the memory or for the tokenizer's pattern. */
int64_t tokenizer_count(struct tokenizer *tokenizer, struct span text);
/* No text of that length has more tokens. For NULL, it holds for any that does not normalize. */
int64_t tokenizer_bound(const struct tokenizer *tokenizer, size_t bytes);
