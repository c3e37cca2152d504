/* otlp_span.h: writes one span of an export request. Private to telemetry/. Pure functions.
 * A failure is left in the buffer. */
#pragma once
#include "core/trace/field.h"
#include "core/trace/otlp_fields.h"
#include "core/trace/protobuf.h"
#include "lib/base/random.h"

/* Ids are in network order. They follow from request ids, so that a request which is sent again
 * repeats them, and a run and its calls agree on them. */
struct span_place {
    uint64_t trace_id[2], id;
    uint64_t parent; /* or 0 */
};

/* Under the span that a traceparent named; without one, at the root of a trace that is named after
 * the call. Its id is the next of `ids`, which this seeds. */
struct span_place otlp_place_call(int64_t call_id, struct span trace_id, struct span parent_span_id,
                                  struct random *ids);
/* The same for the run that has this anchor. */
struct span_place otlp_place_run(int64_t anchor, struct span trace_id, struct span parent_span_id,
                                 struct random *ids);
/* With the next of `ids`. */
struct span_place otlp_place_under(const struct span_place *parent, struct random *ids);

/* Named by the operation, and the subject if there is one. Times are Unix microseconds. wire_close
 * ends it. */
size_t otlp_open_span(struct buf *out, const struct span_place *place, int kind,
                      const char *operation, struct span subject, int64_t start_us, int64_t end_us);
void otlp_mark_failed(struct buf *out, struct span type);
void otlp_add_string(struct buf *out, uint64_t field, struct span text);

/* The attributes of one span whose keys share a prefix. What was not observed is left out. */
struct attributes {
    struct buf *out;
    const char *prefix;
    uint64_t field;
};

void otlp_put_text(const struct attributes *a, const char *key, struct span text);
/* `type` is ANY_INT or ANY_BOOL. */
void otlp_put_number(const struct attributes *a, const char *key, uint64_t type, int64_t number);
void otlp_put_real(const struct attributes *a, const char *key, double real);
/* Each under the name and in the unit that `pacer trace` gives it. */
void otlp_put_fields(struct buf *out, const char *prefix, const struct field *fields, size_t count,
                     const void *owner);
