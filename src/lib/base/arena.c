#include "lib/base/arena.h"

#include <stdalign.h>
#include <stdlib.h>

#include "lib/base/memory.h"

struct arena_block {
    struct arena_block *previous;
    alignas(max_align_t) char bytes[];
};

/* Under AddressSanitizer each piece is its own block, so that overruns show. */
#ifdef __SANITIZE_ADDRESS__
enum { BLOCK_BYTES = 0 };
#else
enum { BLOCK_BYTES = 672 }; /* one should serve a plain call with a stored key */
#endif

static void *refuse(struct arena *a) {
    a->failed = true;
    return NULL;
}

void *arena_alloc(struct arena *a, size_t size) {
    if (size > a->limit - a->used)
        return refuse(a);
    size_t padded = (MAX(size, (size_t)1) + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (padded > a->room) {
        size_t room = MAX(padded, (size_t)BLOCK_BYTES);
        struct arena_block *block =
            memory_noted(malloc(sizeof *block + (BLOCK_BYTES ? room : size)));
        if (!block)
            return refuse(a);
        block->previous = a->blocks;
        a->blocks = block;
        a->next = block->bytes;
        a->room = room;
    }
    void *piece = a->next;
    a->room -= padded;
    a->next = a->room ? a->next + padded : NULL;
    a->used += size;
    return memset(piece, 0, size);
}

void *arena_array(struct arena *a, size_t count, size_t size) {
    size_t total;
    return __builtin_mul_overflow(count, size, &total) ? refuse(a) : arena_alloc(a, total);
}

struct span arena_copy(struct arena *a, struct span s) {
    char *copy = s.at ? arena_alloc(a, s.len + 1) : NULL;
    if (!copy)
        return SPAN_NONE;
    return (struct span){memcpy(copy, s.at, s.len), s.len};
}

void arena_free(struct arena *a) {
    while (a->blocks) {
        struct arena_block *previous = a->blocks->previous;
        free(a->blocks);
        a->blocks = previous;
    }
    *a = arena_with_limit(a->limit);
}
