/* varint.h: unsigned LEB128, for compact stored forms. Pure functions. */
#pragma once
#include "lib/base/buf.h"

static inline void varint_add(struct buf *out, uint64_t value) {
    if (value < 0x80) {
        buf_add_char(out, (char)value);
        return;
    }
    char bytes[10];
    size_t len = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[len++] = (char)(value | 0x80);
    bytes[len++] = (char)value;
    buf_add(out, (struct span){bytes, len});
}

/* Takes one number off the front of `*bytes`. */
MUST_USE static inline bool varint_take(struct span *bytes, uint64_t *value) {
    if (bytes->len && !(bytes->at[0] & 0x80)) { /* as most are */
        *value = (uint64_t)*bytes->at++;
        bytes->len--;
        return true;
    }
    *value = 0;
    for (size_t i = 0; i < bytes->len && i < 10; i++) {
        *value |= (uint64_t)(bytes->at[i] & 0x7F) << (7 * i);
        if (!(bytes->at[i] & 0x80)) {
            *bytes = span_after(*bytes, i + 1);
            return true;
        }
    }
    return false;
}
