#include "services/cache/cache_entry.h"

#include <stdatomic.h>
#include <stdlib.h>

static struct span copy_to(char **at, struct span bytes) {
    if (!bytes.at)
        return bytes;
    struct span copy = {memcpy(*at, bytes.at, bytes.len), bytes.len};
    *at += bytes.len;
    return copy;
}

size_t cache_entry_size(const struct cache_entry *r) {
    return sizeof *r + r->dimensions * sizeof(float) + r->model.len + r->served_model.len +
           r->content_type.len + r->context_dropped.len + r->body.len;
}

struct cache_entry *cache_entry_new(const struct cache_entry *parts) {
    struct cache_entry *r = malloc(cache_entry_size(parts));
    if (!r)
        return NULL;
    memcpy(r, parts, sizeof *r);
    atomic_init(&r->references, 1);
    char *at = (char *)(r + 1);
    struct span vector = {(const char *)parts->vector, parts->dimensions * sizeof(float)};
    r->vector = (const void *)copy_to(&at, vector).at;
    r->model = copy_to(&at, parts->model);
    r->served_model = copy_to(&at, parts->served_model);
    r->content_type = copy_to(&at, parts->content_type);
    r->context_dropped = copy_to(&at, parts->context_dropped);
    r->body = copy_to(&at, parts->body);
    return r;
}

struct cache_entry *cache_entry_hold(struct cache_entry *cache_entry) {
    atomic_fetch_add_explicit(&cache_entry->references, 1, memory_order_relaxed);
    return cache_entry;
}

void cache_entry_release(struct cache_entry *cache_entry) {
    if (cache_entry && --cache_entry->references == 0)
        free(cache_entry);
}
