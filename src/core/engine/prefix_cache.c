#include "core/engine/prefix_cache.h"

#include <stdlib.h>

#include "lib/base/random.h"

struct prefix_entry {
    uint64_t block;
    struct map_node node;
    struct link age;
};

static uint64_t mix(uint64_t a, uint64_t b) {
    return random_next(&(struct random){a ^ b});
}

static uint64_t hash_block(uint64_t before, struct span bytes) {
    uint64_t words[PREFIX_BLOCK_BYTES / sizeof(uint64_t)] = {0};
    memcpy(words, bytes.at, bytes.len);
    for (size_t i = 0; i < COUNT(words); i++)
        before = mix(before, words[i]);
    return before;
}

struct prefix_chain prefix_chain_of(struct span prompt, uint64_t salt, size_t max_blocks) {
    struct prefix_chain chain = {.bytes = prompt.len};
    size_t room = MIN(prompt.len / PREFIX_BLOCK_BYTES, max_blocks);
    chain.blocks = room ? malloc(room * sizeof *chain.blocks) : NULL;
    for (; prompt.len; prompt = span_after(prompt, PREFIX_BLOCK_BYTES)) {
        chain.hash = hash_block(chain.hash, span_head(prompt, PREFIX_BLOCK_BYTES));
        if (chain.blocks && chain.count < room)
            chain.blocks[chain.count++] = mix(chain.hash, salt);
    }
    return chain;
}

void prefix_chain_free(struct prefix_chain *chain) {
    free(chain->blocks);
    chain->blocks = NULL;
    chain->count = 0;
}

bool prefix_cache_init(struct prefix_cache *cache, int64_t tokens) {
    *cache = (struct prefix_cache){.capacity = (size_t)tokens / PREFIX_BLOCK_TOKENS};
    list_init(&cache->by_age);
    return !cache->capacity || (cache->entries = calloc(cache->capacity, sizeof *cache->entries));
}

static struct prefix_entry *find(const struct prefix_cache *cache, uint64_t block) {
    return MAP_FIND(&cache->blocks, MAP_KEY(block), struct prefix_entry, node);
}

int64_t prefix_cache_match(const struct prefix_cache *cache, const struct prefix_chain *chain,
                           int64_t prompt_tokens) {
    size_t matched = 0;
    while (matched < chain->count && find(cache, chain->blocks[matched]))
        matched++;
    if (matched == 0)
        return 0;
    int64_t tokens = prompt_tokens * (int64_t)matched * PREFIX_BLOCK_BYTES / (int64_t)chain->bytes;
    return MIN(tokens, prompt_tokens - 1) / PREFIX_BLOCK_TOKENS * PREFIX_BLOCK_TOKENS;
}

void prefix_cache_store(struct prefix_cache *cache, const struct prefix_chain *chain) {
    /* Last block first, so that a prompt's tail is forgotten before the head that it needs. */
    for (size_t i = MIN(chain->count, cache->capacity); i-- > 0;) {
        struct prefix_entry *entry = find(cache, chain->blocks[i]);
        if (!entry) {
            entry = cache->blocks.count < cache->capacity
                        ? &cache->entries[cache->blocks.count]
                        : CONTAINER_OF(cache->by_age.next, struct prefix_entry, age);
            map_remove(&cache->blocks, &entry->node);
            entry->block = chain->blocks[i];
            map_add(&cache->blocks, &entry->node, MAP_KEY(entry->block));
        }
        link_remove(&entry->age);
        list_append(&cache->by_age, &entry->age);
    }
}

void prefix_cache_free(struct prefix_cache *cache) {
    free(cache->entries);
    map_free(&cache->blocks);
}
