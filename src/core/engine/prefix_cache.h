/* prefix_cache.h: which prompt prefixes a simulated engine has seen lately. One thread at a time.
 * A prompt is a chain of blocks, each named by a hash of itself and all before it.
 * The cache owns a fixed table, and forgets the least recently used block. */
#pragma once
#include "lib/base/list.h"
#include "lib/base/map.h"

enum { PREFIX_BLOCK_BYTES = 64, PREFIX_BLOCK_TOKENS = 16 };

/* Owns `blocks`. */
struct prefix_chain {
    uint64_t *blocks;
    size_t count;
    size_t bytes;  /* of the whole prompt, which may be longer than its blocks */
    uint64_t hash; /* of the whole prompt, without the salt */
};

/* Keeps at most `max_blocks`, and none without memory. */
struct prefix_chain prefix_chain_of(struct span prompt, uint64_t salt, size_t max_blocks);
void prefix_chain_free(struct prefix_chain *chain);

struct prefix_cache {
    struct prefix_entry *entries;
    size_t capacity; /* in blocks */
    struct map blocks;
    struct link by_age;
};

/* With 0 tokens it holds nothing. False without memory; free it all the same. */
MUST_USE bool prefix_cache_init(struct prefix_cache *cache, int64_t tokens);
/* How many of the prompt's tokens need no work. The last one always does. */
int64_t prefix_cache_match(const struct prefix_cache *cache, const struct prefix_chain *chain,
                           int64_t prompt_tokens);
void prefix_cache_store(struct prefix_cache *cache, const struct prefix_chain *chain);
void prefix_cache_free(struct prefix_cache *cache);
