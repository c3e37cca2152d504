/* tenant_usage.h: who holds how much of a cache, so that eviction can take from the largest.
 * Private to cache/, under the cache's lock. Owns its tenants and Valkey store, but not their
 * entries.
 */
#pragma once
#include "lib/base/list.h"
#include "lib/base/span.h"

/* One tenant's entries of one workflow. */
struct bucket {
    struct link link;      /* among its tenant's Valkey store, or the abandoned ones */
    struct holder *holder; /* NULL once abandoned: its entries then only wait to be freed */
    struct link entries;   /* the longest unused first */
    size_t bytes, count;
    size_t name_len;
    char name[];
};

enum { HOLDER_BUCKETS = 1 << 16 };

struct tenant_usage {
    size_t bytes; /* of entries, Valkey store and tenants together */
    struct link abandoned;
    struct holder **heap; /* the largest first */
    size_t count, capacity;
    struct holder *buckets[HOLDER_BUCKETS];
};

/* For zeroed memory. */
void tenant_usage_init(struct tenant_usage *h);
/* Once every entry has been removed. */
void tenant_usage_free(struct tenant_usage *h);

/* Puts an entry on its shelf, and returns that. NULL without memory. */
struct bucket *tenant_usage_add(struct tenant_usage *h, struct span tenant, struct span workflow,
                                struct link *entry, size_t bytes);
/* The shelf goes with its last entry. */
void tenant_usage_remove(struct tenant_usage *h, struct bucket *bucket, struct link *entry,
                         size_t bytes);
/* The entry to give up next: an abandoned one, else the longest unused on the largest shelf of the
 * largest tenant. NULL if there is none. */
struct link *tenant_usage_victim(const struct tenant_usage *h);
/* An absent name matches all. Returns how many entries those Valkey store have. */
size_t tenant_usage_abandon(struct tenant_usage *h, struct span tenant, struct span workflow);
