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

size_t cache_entry_size(const struct cache_entry *entry) {
    return sizeof *entry + entry->dimensions * sizeof(float) + entry->model.len +
           entry->served_model.len + entry->content_type.len + entry->context_dropped.len +
           entry->body.len;
}

struct cache_entry *cache_entry_new(const struct cache_entry *parts) {
    struct cache_entry *entry = malloc(cache_entry_size(parts));
    if (!entry)
        return NULL;
    memcpy(entry, parts, sizeof *entry);
    atomic_init(&entry->references, 1);
    char *at = (char *)(entry + 1);
    struct span vector = {(const char *)parts->vector, parts->dimensions * sizeof(float)};
    entry->vector = (const void *)copy_to(&at, vector).at;
    entry->model = copy_to(&at, parts->model);
    entry->served_model = copy_to(&at, parts->served_model);
    entry->content_type = copy_to(&at, parts->content_type);
    entry->context_dropped = copy_to(&at, parts->context_dropped);
    entry->body = copy_to(&at, parts->body);
    return entry;
}

struct cache_entry *cache_entry_hold(struct cache_entry *entry) {
    atomic_fetch_add_explicit(&entry->references, 1, memory_order_relaxed);
    return entry;
}

void cache_entry_release(struct cache_entry *entry) {
    if (entry && --entry->references == 0)
        free(entry);
}
