/* otlp.h: traces as an OpenTelemetry export request in protobuf, with the GenAI attributes.
 * Pure functions. A failure is left in the buffer. docs/reference/export.md lists the attributes.
 */
#pragma once
#include "core/config/config.h"
#include "core/trace/run_log.h"

/* Where the messages that hold the spans began. */
struct otlp_request {
    size_t resource_spans, scope_spans;
};

struct otlp_request otlp_open(struct buf *out);
/* A span for the call, and one under it for each attempt. `config` says where a model is. */
void otlp_add_call(struct buf *out, const struct config *config, const struct trace *trace);
/* otlp_run.c. A span for the run, and one under it for each step that has none elsewhere. Nothing,
 * if its trace is not among the `sample` that is exported. */
void otlp_add_run(struct buf *out, double sample, const struct run_summary *run,
                  const struct run_log *log);
void otlp_close(struct buf *out, struct otlp_request request);

/* How many spans a collector's answer says that it refused. */
int64_t otlp_rejected_spans(struct span answer);
