/* protobuf.h: the little of the Protocol Buffers encoding that OTLP needs. Pure functions. */
#pragma once
#include "core/trace/wire.h"

enum { PROTO_VARINT = 0, PROTO_FIXED64 = 1, PROTO_BYTES = 2, PROTO_FIXED32 = 5 };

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

/* Takes one field off the front of a message. Its `bytes` are absent if it is a number of any
 * width. False if it is damaged. */
MUST_USE static inline bool proto_take(struct span *message, struct wire_value *field) {
    uint64_t key, len = 0;
    *field = (struct wire_value){0};
    if (!varint_take(message, &key) || !(field->tag = key >> 3))
        return false;
    unsigned type = key & 7;
    if (type == PROTO_VARINT)
        return varint_take(message, &field->number);
    if (type == PROTO_FIXED64 || type == PROTO_FIXED32)
        len = type == PROTO_FIXED64 ? sizeof(uint64_t) : sizeof(uint32_t);
    else if (type != PROTO_BYTES || !varint_take(message, &len))
        return false;
    if (len > message->len)
        return false;
    if (type == PROTO_BYTES)
        field->bytes = span_head(*message, len);
    else
        memcpy(&field->number, message->at, len);
    field->number = le64toh(field->number);
    *message = span_after(*message, len);
    return true;
}

/* The first field of that number; it has nothing if there is none before the end, or any damage. */
static inline struct wire_value proto_find(struct span message, uint64_t tag) {
    struct wire_value field;
    while (proto_take(&message, &field))
        if (field.tag == tag)
            return field;
    return (struct wire_value){0};
}
