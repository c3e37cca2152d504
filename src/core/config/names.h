/* names.h: finds upstreams, models or workflows by name. Built once, in the caller's arena; then
 * any thread may read it. Borrows the items. */
#pragma once
#include "lib/base/arena.h"
#include "lib/base/map.h"

/* What every named item starts with. */
struct named {
    const char *name;
    size_t index;
};

struct names {
    char *items;
    size_t count, item_size;
    struct map_node *nodes; /* one for each item */
    struct map map;
};

/* Makes room for `count` zeroed items, each of which must then be given its name. */
MUST_USE bool names_reserve(struct names *names, struct arena *memory, size_t count,
                            size_t item_size);
/* Names the next item, and returns it. Borrows `name`, which must be new. */
void *names_add(struct names *names, const char *name);
const char *names_at(const struct names *names, size_t index);
const void *names_find(const struct names *names, struct span name); /* or NULL */
