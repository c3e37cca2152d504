/* wire.h: tagged values, the stored form of traces and aggregates. Pure functions.
 * Each value is a varint key (its tag, doubled, plus 1 for bytes), then a varint: the number, or
 * the length of the bytes that follow. Readers skip tags they don't know, so fields can be added.
 * A real number is 8 bytes of IEEE 754, least significant first. */
#pragma once
#include <endian.h>

#include "lib/base/varint.h"

struct wire_value {
    uint64_t tag;
    uint64_t number;
    struct span bytes; /* absent for a number */
};

static inline char *wire_put_varint(char *at, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        *at++ = (char)(value | 0x80);
    *at++ = (char)value;
    return at;
}

static inline void wire_add(struct buf *out, uint64_t key, uint64_t number, struct span bytes) {
    size_t most = 20 + bytes.len;
    if (most > out->capacity - out->len && !buf_reserve(out, most))
        return;
    char *at = wire_put_varint(wire_put_varint(out->data + out->len, key), number);
    out->len = (size_t)(at - out->data) + bytes.len;
    if (bytes.len)
        memcpy(at, bytes.at, bytes.len);
}

static inline void wire_add_number(struct buf *out, uint64_t tag, uint64_t number) {
    wire_add(out, tag * 2, number, SPAN_NONE);
}

static inline void wire_add_bytes(struct buf *out, uint64_t tag, struct span bytes) {
    wire_add(out, tag * 2 + 1, bytes.len, bytes);
}

static inline void wire_add_real(struct buf *out, uint64_t tag, double real) {
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    bits = htole64(bits);
    wire_add_bytes(out, tag, (struct span){(const char *)&bits, sizeof bits});
}

/* For bytes whose length is not known yet: open, add them to `out`, then close with the result. */
static inline size_t wire_open(struct buf *out, uint64_t tag) {
    wire_add(out, tag * 2 + 1, 0, SPAN_NONE);
    return out->len;
}

static inline void wire_close(struct buf *out, size_t start) {
    char length[10];
    size_t len = out->len - start;
    size_t extra = (size_t)(wire_put_varint(length, len) - length) - 1;
    if (out->failed || (extra && !buf_reserve(out, extra)))
        return;
    if (extra)
        memmove(out->data + start + extra, out->data + start, len);
    wire_put_varint(out->data + start - 1, len);
    out->len += extra;
}

/* Takes one value off the front of `*bytes`. False if it is damaged. */
MUST_USE static inline bool wire_take(struct span *bytes, struct wire_value *value) {
    uint64_t key;
    if (!varint_take(bytes, &key) || !varint_take(bytes, &value->number))
        return false;
    value->tag = key / 2;
    value->bytes = SPAN_NONE;
    if (key % 2 == 0)
        return true;
    if (value->number > bytes->len)
        return false;
    value->bytes = (struct span){bytes->at, value->number};
    bytes->at += value->number;
    bytes->len -= value->number;
    return true;
}

MUST_USE static inline bool wire_to_real(const struct wire_value *value, double *real) {
    uint64_t bits;
    if (value->bytes.len != sizeof bits)
        return false;
    memcpy(&bits, value->bytes.at, sizeof bits);
    bits = le64toh(bits);
    memcpy(real, &bits, sizeof bits);
    return true;
}
