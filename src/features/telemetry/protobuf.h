/* protobuf.h: the little of the Protocol Buffers encoding that OTLP needs. Pure functions. */
#pragma once
#include "core/trace/wire.h"

enum { PROTO_VARINT = 0, PROTO_FIXED64 = 1, PROTO_BYTES = 2 };

static inline void proto_add_number(struct buf *out, uint64_t field, uint64_t number) {
    wire_add(out, field << 3 | PROTO_VARINT, number, SPAN_NONE);
}

static inline void proto_add_fixed64(struct buf *out, uint64_t field, uint64_t bits) {
    bits = htole64(bits);
    varint_add(out, field << 3 | PROTO_FIXED64);
    buf_add(out, (struct span){(const char *)&bits, sizeof bits});
}

static inline void proto_add_bytes(struct buf *out, uint64_t field, struct span bytes) {
    wire_add(out, field << 3 | PROTO_BYTES, bytes.len, bytes);
}

/* For a message or text whose length is not known yet. wire_close ends it. */
static inline size_t proto_open(struct buf *out, uint64_t field) {
    proto_add_bytes(out, field, SPAN(""));
    return out->len;
}

/* False if the field is not there, or comes after one that is neither a number nor bytes. */
MUST_USE static inline bool proto_find(struct span message, uint64_t field,
                                       struct wire_value *value) {
    uint64_t key;
    while (varint_take(&message, &key) && varint_take(&message, &value->number)) {
        bool has_bytes = (key & 7) == PROTO_BYTES;
        if (has_bytes ? value->number > message.len : (key & 7) != PROTO_VARINT)
            return false;
        value->bytes = span_head(message, has_bytes ? value->number : 0);
        if (key >> 3 == field)
            return true;
        message = span_after(message, value->bytes.len);
    }
    return false;
}
