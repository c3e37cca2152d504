/* cache_entry.h: one kept answer, or other bytes worth keeping. Any thread.
 * Immutable, and counted. It owns copies of all that it points to. */
#pragma once
#include "lib/base/digest.h"

struct cache_entry {
    _Atomic int references;
    int64_t made_at, kept_until;
    int64_t asked_at;                /* Valkey's time when its call looked there, or 0 */
    double cost_usd;                 /* what making it cost, or NAN */
    struct span model, served_model; /* either may be absent */
    struct span content_type;        /* of a memo */
    struct span body;
    /* What its headers said. The last two count only if it `was_packed`. */
    unsigned degraded;
    bool was_packed;
    int64_t trimmed_tokens;
    struct span context_dropped;
    struct digest request; /* see struct claim */
    /* With a vector, it can be found among the others of its family. */
    struct digest family;
    const float *vector;
    size_t dimensions;
};

/* A copy of `parts`, with one reference. NULL without memory. */
struct cache_entry *cache_entry_new(const struct cache_entry *parts);
struct cache_entry *cache_entry_hold(struct cache_entry *entry);
void cache_entry_release(struct cache_entry *entry); /* accepts NULL */
size_t cache_entry_size(const struct cache_entry *entry);
