/* tenant_usage.h: who holds how much of a cache, so that eviction can take from the largest.
 * Private to cache/, under the cache's lock. Owns its tenants and shelves, but not their entries.
 */
#pragma once
#include "lib/base/list.h"
#include "lib/base/span.h"

/* One tenant's entries of one workflow. */
struct shelf {
    struct link link;      /* among its tenant's shelves, or the abandoned ones */
    struct holder *holder; /* NULL once abandoned: its entries then only wait to be freed */
    struct link entries;   /* the longest unused first */
    size_t bytes, count;
    size_t name_len;
    char name[];
};

enum { HOLDER_BUCKETS = 1 << 16 };

struct holdings {
    size_t bytes; /* of entries, shelves and tenants together */
    struct link abandoned;
    struct holder **heap; /* the largest first */
    size_t count, capacity;
    struct holder *buckets[HOLDER_BUCKETS];
};

/* For zeroed memory. */
void holdings_init(struct holdings *h);
/* Once every entry has been removed. */
void holdings_free(struct holdings *h);

/* Puts an entry on its shelf, and returns that. NULL without memory. */
struct shelf *holdings_add(struct holdings *h, struct span tenant, struct span workflow,
                           struct link *entry, size_t bytes);
/* The shelf goes with its last entry. */
void holdings_remove(struct holdings *h, struct shelf *shelf, struct link *entry, size_t bytes);
/* The entry to give up next: an abandoned one, else the longest unused on the largest shelf of the
 * largest tenant. NULL if there is none. */
struct link *holdings_victim(const struct holdings *h);
/* An absent name matches all. Returns how many entries those shelves have. */
size_t holdings_abandon(struct holdings *h, struct span tenant, struct span workflow);
