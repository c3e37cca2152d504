/* arena.h: many small allocations that are freed together, up to a limit. One thread at a time.
 * Owns all that it hands out. A failure returns NULL and sets `failed`, which sticks. */
#pragma once
#include "lib/base/span.h"

struct arena {
    struct arena_block *blocks;
    char *next;
    size_t room, used, limit;
    bool failed;
};

static inline struct arena arena_with_limit(size_t limit) {
    return (struct arena){.limit = limit};
}

/* Zeroed, and aligned for any scalar. */
void *arena_alloc(struct arena *a, size_t size);
void *arena_array(struct arena *a, size_t count, size_t size);
/* A copy with a NUL after it. Absent stays absent, and a failure is absent too. */
struct span arena_copy(struct arena *a, struct span s);
void arena_free(struct arena *a);
