/* memory.h: remembers, for each thread, that an allocation has failed.
 * Deep inside, a lack of memory can look like bad input, or leave a hole in a page or a sum. So
 * whoever hands out a result or a verdict asks here first. Buffers, arenas, histograms, the JSON
 * scanner and Jansson tell of their failures. */
#pragma once
#include "lib/base/base.h"

void memory_note_lack(void);
/* Since this thread last forgot. Loops and helpers forget with each task. */
bool memory_lacked(void);
void memory_forget(void);

/* Passes on what an allocation gave. */
static inline void *memory_noted(void *allocated) {
    if (!allocated)
        memory_note_lack();
    return allocated;
}

/* Returns `items` with room for `count` of `size` bytes, doubling `*capacity` up to `most`.
 * NULL past that or without memory, and then `items` is still the caller's. */
void *memory_grow(void *items, size_t *capacity, size_t count, size_t most, size_t size);
