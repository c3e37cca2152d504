/* names.h: finds upstreams, models or workflows by name. Built once, in the caller's arena; then
 * any thread may read it. Borrows the items. Callers cannot add names, so the hash needs no key. */
#pragma once
#include "lib/base/arena.h"

/* What every named item starts with. */
struct named {
    const char *name;
    size_t index;
};

struct names {
    char *items;
    size_t count, item_size;
    uint32_t *slots; /* an item's index plus 1, or 0. At most half are in use */
    size_t mask;
};

/* Makes room for `count` zeroed items, each of which must then be given its name. */
MUST_USE bool names_reserve(struct names *names, struct arena *memory, size_t count,
                            size_t item_size);
/* Names the next item, and returns it. Borrows `name`, which must be new. */
void *names_add(struct names *names, const char *name);
const char *names_at(const struct names *names, size_t index);
const void *names_find(const struct names *names, struct span name); /* or NULL */
