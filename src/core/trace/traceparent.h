/* traceparent.h: reads the header of W3C Trace Context. Pure function; the result borrows the text.
 */
#pragma once
#include "lib/base/span.h"

struct traceparent {
    struct span trace_id, span_id; /* 32 and 16 hex digits */
    bool sampled;
};

/* False for a malformed one, which its specification says to ignore. */
MUST_USE bool traceparent_parse(struct span text, struct traceparent *out);
