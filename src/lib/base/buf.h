/* buf.h: a growable byte buffer that is born with a limit. One thread at a time.
 * Owns its bytes, and allocates nothing until first used.
 * A write that passes the limit or finds no memory adds nothing and sets `failed`, which sticks:
 * build the whole text, then check once. */
#pragma once
#include <stdarg.h>
#include <stdio.h>

#include "lib/base/span.h"

struct buf {
    char *data;
    size_t len, capacity, limit;
    bool failed;
};

static inline struct buf buf_with_limit(size_t limit) {
    return (struct buf){.limit = limit};
}

static inline struct span buf_span(const struct buf *b) {
    return b->data ? (struct span){b->data, b->len} : SPAN("");
}

/* Makes room for `count` more bytes and returns where they go, or NULL. Then add to `len`. */
char *buf_reserve(struct buf *b, size_t count);

static inline void buf_add(struct buf *b, struct span bytes) {
    if (bytes.len == 0 || b->failed)
        return;
    if (bytes.len > b->capacity - b->len && !buf_reserve(b, bytes.len))
        return;
    memcpy(b->data + b->len, bytes.at, bytes.len);
    b->len += bytes.len;
}

ALWAYS_INLINE void buf_add_text(struct buf *b, const char *text) {
    buf_add(b, span_of(text));
}

static inline void buf_add_char(struct buf *b, char c) {
    buf_add(b, (struct span){&c, 1});
}

void buf_add_int(struct buf *b, int64_t value);
/* `value` / 1000 with three decimals, such as microseconds written as milliseconds. */
void buf_add_thousandths(struct buf *b, int64_t value);
void buf_printf(struct buf *b, const char *format, ...) PRINTF_LIKE(2, 3);
void buf_vprintf(struct buf *b, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
/* The bytes as a C string, valid until the next write; "" if that cannot be had. */
const char *buf_text(struct buf *b);
/* Removes the first `count` bytes. */
void buf_drop(struct buf *b, size_t count);
/* Empties it and clears `failed`. Memory is kept for reuse, unless it has grown large. */
void buf_clear(struct buf *b);
/* Empties it and gives its memory back. It keeps its limit, and may be used again. */
void buf_free(struct buf *b);
/* Moves the bytes to a new owner, and leaves `b` empty. */
struct buf buf_take(struct buf *b);
/* Adds a whole file. On failure errno says why (EFBIG past the limit). Blocks. */
MUST_USE bool buf_add_file(struct buf *b, const char *path);
struct error;
/* The same, with the reason in words. */
MUST_USE bool buf_read_file(struct buf *b, const char *path, struct error *error);
MUST_USE bool buf_add_stream(struct buf *b, FILE *file);
