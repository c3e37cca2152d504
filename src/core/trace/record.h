/* record.h: a trace's stored form: the fields that were observed, as tagged values (wire.h).
 * The id is kept beside it, not in it. Any thread. */
#pragma once
#include "core/trace/field.h"

/* Longer text is cut, since an upstream can call itself anything. */
enum { RECORD_TEXT_MAX = 2048 };

/* A trace that was read back. It borrows the record's bytes, and points into itself. */
struct record {
    struct trace trace; /* with no `gaps`; an enum may hold a value that only a later pacer names */
    struct span gaps;   /* the encoded histogram, or absent */
    struct trace_attempt attempts[TRACE_ATTEMPTS_MAX];
};

void record_encode(const struct trace *trace, struct buf *out);
/* A record of these fields alone, which serves as the key of a group. */
void record_encode_fields(const struct trace *trace, const struct field *const *fields,
                          size_t count, struct buf *out);
/* False if the bytes are damaged. */
MUST_USE bool record_decode(struct record *record, int64_t id, struct span bytes);
