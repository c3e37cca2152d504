#include "core/trace/record.h"

#include <limits.h>
#include <math.h>
#include <pthread.h>

#include "core/trace/wire.h"
#include "lib/base/text.h"

static inline void add_if_known(struct buf *out, unsigned tag, int64_t number) {
    if (number >= 0)
        wire_add_number(out, tag, (uint64_t)number);
}

/* Always inlined: in an unrolled loop over a constant table, the switch then costs nothing. */
__attribute__((always_inline)) static inline void encode_plain(const struct field *field,
                                                               const void *owner, struct buf *out) {
    switch (field->type) {
    case FIELD_TEXT:
    case FIELD_WORDS: {
        struct span text = FIELD_VALUE(struct span, field, owner);
        if (text.len > RECORD_TEXT_MAX)
            text = text_clip(text, RECORD_TEXT_MAX);
        if (field->type == FIELD_TEXT ? text.at != NULL : text.len > 0)
            wire_add_bytes(out, field->tag, text);
        break;
    }
    case FIELD_COUNT:
    case FIELD_MICROS:
    case FIELD_NANOS:
        add_if_known(out, field->tag, FIELD_VALUE(int64_t, field, owner));
        break;
    case FIELD_INT:
    case FIELD_ENUM:
        add_if_known(out, field->tag, FIELD_VALUE(int, field, owner));
        break;
    case FIELD_BITS:
        if (FIELD_VALUE(unsigned, field, owner))
            wire_add_number(out, field->tag, FIELD_VALUE(unsigned, field, owner));
        break;
    case FIELD_BOOL:
        if (FIELD_VALUE(bool, field, owner))
            wire_add_number(out, field->tag, 1);
        break;
    case FIELD_REAL:
        if (isfinite(FIELD_VALUE(double, field, owner)))
            wire_add_real(out, field->tag, FIELD_VALUE(double, field, owner));
        break;
    default:
        break;
    }
}

static void encode_attempts(unsigned tag, const struct trace *trace, struct buf *out) {
    for (size_t i = 0; i < MIN(trace->attempt_count, (size_t)TRACE_ATTEMPTS_MAX); i++) {
        size_t start = wire_open(out, tag);
#pragma GCC unroll 16
        for (size_t j = 0; j < attempt_field_count; j++)
            encode_plain(&attempt_fields[j], &trace->attempts[i], out);
        wire_close(out, start);
    }
}

static void encode_gaps(unsigned tag, const struct histogram *gaps, struct buf *out) {
    if (!gaps || gaps->count == 0)
        return;
    size_t start = wire_open(out, tag);
    histogram_encode(gaps, out);
    wire_close(out, start);
}

void record_encode(const struct trace *trace, struct buf *out) {
#pragma GCC unroll 128
    for (size_t i = 0; i < trace_field_count; i++) {
        const struct field *field = &trace_fields[i];
        if (field->type == FIELD_ATTEMPTS)
            encode_attempts(field->tag, trace, out);
        else if (field->type == FIELD_GAPS)
            encode_gaps(field->tag, trace->gaps, out);
        else
            encode_plain(field, trace, out);
    }
}

void record_encode_fields(const struct trace *trace, const struct field *const *fields,
                          size_t count, struct buf *out) {
    for (size_t i = 0; i < count; i++)
        encode_plain(fields[i], trace, out);
}

static const struct field *trace_field_by_tag[FIELD_TAG_END], *attempt_field_by_tag[FIELD_TAG_END];
static struct trace unobserved;

static void index_fields(const struct field *fields, size_t count, const struct field **by_tag) {
    for (size_t i = 0; i < count; i++) {
        if (fields[i].tag == FIELD_UNSTORED)
            continue;
        INVARIANT(fields[i].tag < FIELD_TAG_END && !by_tag[fields[i].tag]);
        by_tag[fields[i].tag] = &fields[i];
    }
}

static void prepare_decoding(void) {
    index_fields(trace_fields, trace_field_count, trace_field_by_tag);
    index_fields(attempt_fields, attempt_field_count, attempt_field_by_tag);
    trace_init(&unobserved);
}

static inline bool decode_plain(const struct field *field, const struct wire_value *value,
                                void *owner) {
    void *member = (char *)owner + field->offset;
    bool is_number = !value->bytes.at;
    switch (field->type) {
    case FIELD_TEXT:
    case FIELD_WORDS:
        *(struct span *)member = value->bytes;
        return !is_number;
    case FIELD_COUNT:
    case FIELD_MICROS:
    case FIELD_NANOS:
        *(int64_t *)member = (int64_t)value->number;
        return is_number && value->number <= INT64_MAX;
    case FIELD_INT:
    case FIELD_ENUM:
    case FIELD_BITS:
        *(int *)member = (int)value->number;
        return is_number && value->number <= INT_MAX;
    case FIELD_BOOL:
        *(bool *)member = value->number != 0;
        return is_number;
    case FIELD_REAL:
        return wire_to_real(value, member);
    default:
        return false;
    }
}

static bool decode_attempt(struct record *record, struct span bytes) {
    if (record->trace.attempt_count == TRACE_ATTEMPTS_MAX)
        return true;
    struct trace_attempt *attempt = &record->attempts[record->trace.attempt_count++];
    *attempt = (struct trace_attempt){.start_us = NONE,
                                      .duration_us = NONE,
                                      .http_status = NONE,
                                      .cost_usd = NAN,
                                      .replica = NONE,
                                      .first_token_us = NONE,
                                      .retry_after_ms = NONE,
                                      .rate_limits = {NONE, NONE, NONE, NONE}};
    while (bytes.len) {
        struct wire_value value;
        if (!wire_take(&bytes, &value))
            return false;
        const struct field *field =
            value.tag < FIELD_TAG_END ? attempt_field_by_tag[value.tag] : NULL;
        if (field && !decode_plain(field, &value, attempt))
            return false;
    }
    return true;
}

bool record_decode(struct record *record, int64_t id, struct span bytes) {
    static pthread_once_t prepared = PTHREAD_ONCE_INIT;
    pthread_once(&prepared, prepare_decoding);
    record->trace = unobserved;
    record->trace.id = id;
    record->trace.attempts = record->attempts;
    record->gaps = SPAN_NONE;
    while (bytes.len) {
        struct wire_value value;
        if (!wire_take(&bytes, &value))
            return false;
        const struct field *field =
            value.tag < FIELD_TAG_END ? trace_field_by_tag[value.tag] : NULL;
        if (!field)
            continue;
        if (field->type == FIELD_GAPS)
            record->gaps = value.bytes;
        else if (field->type == FIELD_ATTEMPTS ? !decode_attempt(record, value.bytes)
                                               : !decode_plain(field, &value, &record->trace))
            return false;
    }
    return true;
}
