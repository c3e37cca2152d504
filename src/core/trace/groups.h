/* groups.h: a bounded table of aggregates, each under a key of bytes. One thread at a time.
 * Owns its groups and copies of their keys. It must not move while it has any. */
#pragma once
#include "core/trace/aggregate.h"
#include "lib/base/map.h"

/* Stands for the names that found no room. */
#define GROUP_OTHER "(other)"

struct group {
    struct aggregate aggregate;
    struct span key;
    struct map_node node;
};

struct groups {
    struct group **all; /* in order of arrival, unless the owner sorts them */
    size_t count, limit;
    struct map by_key;
};

static inline struct groups groups_with_limit(size_t limit) {
    return (struct groups){.limit = limit};
}

/* The group of that key, new if need be. NULL when the table is full, or there is no memory. */
struct group *groups_get(struct groups *groups, struct span key);
/* Leaves it empty, and fit for use again. */
void groups_free(struct groups *groups);
