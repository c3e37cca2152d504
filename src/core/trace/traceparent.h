/* traceparent.h: reads the header of W3C Trace Context. Pure function; the result borrows the text.
 */
#pragma once
#include "lib/base/span.h"

struct traceparent {
    struct span trace_id, span_id; /* 32 and 16 hex digits */
    bool sampled;
};

/* In lower case, as OTLP's ids are compared. */
struct trace_id {
    char text[33];
};
/* Empty unless `digits` is a trace id. */
struct trace_id trace_id_of(struct span digits);

/* Whether a trace that pacer starts, and names after this call, is among the `share` that is
 * exported. */
bool trace_is_picked(int64_t call_id, double share);

/* False for a malformed one, which its specification says to ignore. */
MUST_USE bool traceparent_parse(struct span text, struct traceparent *out);
