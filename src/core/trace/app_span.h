/* app_span.h: the spans that an app exports by OTLP, and the steps of a run that they stand for.
 * Pure functions. Of a span's attributes only those listed here are read, so no content is. */
#pragma once
#include "core/trace/run.h"
#include "core/trace/traceparent.h"
#include "lib/base/error.h"

enum span_attribute {
    ATTRIBUTE_OPERATION,
    ATTRIBUTE_TOOL,
    ATTRIBUTE_DATA_SOURCE,
    ATTRIBUTE_OPENINFERENCE_KIND,
    ATTRIBUTE_OPENINFERENCE_TOOL,
    ATTRIBUTE_TRACELOOP_KIND,
    ATTRIBUTE_TRACELOOP_NAME,
    ATTRIBUTE_LANGSMITH_KIND,
    ATTRIBUTE_VERCEL_TOOL,
    ATTRIBUTE_DATABASE,
    ATTRIBUTE_OLD_DATABASE,
    ATTRIBUTE_ERROR,
    ATTRIBUTE_TENANT,
    ATTRIBUTE_OWN_STEP, /* pacer exported it */
    ATTRIBUTE_COUNT
};
extern const char *const span_attribute_names[ATTRIBUTE_COUNT];

enum { TRACE_ID_BYTES = 16, SPAN_ID_BYTES = 8 };

/* It borrows its text. What it lacks is absent, or 0. */
struct app_span {
    struct span trace_id, id, parent_id; /* bytes, of any length */
    struct span name;
    uint64_t start_ns, end_ns;
    bool has_failed;
    struct span
        attributes[ATTRIBUTE_COUNT]; /* those that are text; the tenant may be its resource's */
};

/* The span is valid during the call only. */
typedef void app_span_visitor(void *context, const struct app_span *span);
/* app_span_protobuf.c and app_span_json.c. Each visits the spans of an ExportTraceServiceRequest.
 * False if it is malformed, maybe after some visits, or with memory_lacked. */
MUST_USE bool app_spans_read_protobuf(struct span body, app_span_visitor *visit, void *context,
                                      struct error *error);
MUST_USE bool app_spans_read_json(struct span body, app_span_visitor *visit, void *context,
                                  struct error *error);

struct app_step {
    struct trace_id trace;
    struct run_part part; /* it borrows its name from the span */
};

enum app_span_use { SPAN_IS_STEP, SPAN_IS_IGNORED, SPAN_IS_INVALID };
/* The same span always gives a part of the same id. `*problem` is constant text, for the last. */
enum app_span_use app_span_to_step(const struct app_span *span, int64_t now_us,
                                   struct app_step *step, const char **problem);
