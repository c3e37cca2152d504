/* tenant_usage.h: who holds how much of a cache, so that eviction can take from the largest.
 * Private to cache/, under the cache's lock. Owns its tenants and buckets, not their entries. */
#pragma once
#include "lib/base/heap.h"
#include "lib/base/list.h"
#include "lib/base/map.h"

/* One tenant's entries of one workflow. */
struct cache_bucket {
    struct link link;            /* among its tenant's buckets, or the abandoned ones */
    struct cache_tenant *tenant; /* NULL once abandoned: its entries then only wait to be freed */
    struct link entries;         /* the longest unused first */
    size_t bytes, count;
    struct span workflow;
};

/* Zeroed, but for the list's head. Its owner frees the map, once every entry has been removed. */
struct tenant_usage {
    size_t bytes; /* of entries, buckets and tenants together */
    struct link abandoned;
    struct map tenants;
    struct heap_node *largest;
};

/* Puts an entry in its bucket, and returns that. NULL without memory. */
struct cache_bucket *tenant_usage_add(struct tenant_usage *usage, struct span tenant,
                                      struct span workflow, struct link *entry, size_t bytes);
/* The bucket goes with its last entry. */
void tenant_usage_remove(struct tenant_usage *usage, struct cache_bucket *bucket,
                         struct link *entry, size_t bytes);
/* The entry to give up next: an abandoned one, else the longest unused in the largest bucket of the
 * largest tenant. There must be one. */
struct link *tenant_usage_victim(const struct tenant_usage *usage);
/* An absent name matches all. Returns how many entries those buckets have. */
size_t tenant_usage_abandon(struct tenant_usage *usage, struct span tenant, struct span workflow);
