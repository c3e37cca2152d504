#include "features/telemetry/otlp.h"

#include <math.h>
#include <stdlib.h>

#include "core/trace/request_id.h"
#include "features/telemetry/otlp_span.h"

/* What the spans of one call share. */
struct call_spans {
    const struct config *config;
    const struct trace *trace;
    struct random ids;
    struct span_place place;
    int64_t start_us;
};

static int64_t time_at(const struct call_spans *call, int64_t offset_us) {
    return call->start_us + MAX(offset_us, 0);
}

static const char *operation_of(enum api api) {
    return api == API_EMBEDDINGS    ? "embeddings"
           : api == API_COMPLETIONS ? "text_completion"
                                    : "chat";
}

/* Returns its upstream, or NULL if the configuration no longer says. */
static const struct upstream *put_model(const struct attributes *a, const struct config *config,
                                        struct span name) {
    const struct model *model = name.len ? config_model(config, name) : NULL;
    otlp_put_text(a, "gen_ai.request.model", model ? span_of(model->upstream_name) : name);
    if (!model && name.len)
        model = config->unlisted_model;
    if (!model)
        return NULL;
    enum kind kind = model->upstream->kind;
    static const char *const standard_names[KIND_COUNT] = {[KIND_AZURE] = "azure.ai.openai",
                                                           [KIND_GEMINI] = "gcp.gemini",
                                                           [KIND_VERTEX] = "gcp.vertex_ai",
                                                           [KIND_BEDROCK] = "aws.bedrock"};
    const char *provider = standard_names[kind]   ? standard_names[kind]
                           : kind == KIND_GENERIC ? model->upstream->name
                                                  : kind_names[kind];
    otlp_put_text(a, "gen_ai.provider.name", span_of(provider));
    return model->upstream;
}

/* Usage is on the call's span alone, so that a sum over spans counts it once. */
static void put_answer(const struct attributes *a, const struct trace *trace) {
    otlp_put_number(a, "gen_ai.request.stream", ANY_BOOL, trace->stream);
    otlp_put_text(a, "gen_ai.response.model", trace->served_model);
    otlp_put_real(a, "gen_ai.response.time_to_first_chunk",
                  trace->ttft_us < 0
                      ? NAN
                      : (double)(trace->ttft_us - MAX(trace->stage_us[STAGE_APP], 0)) / 1e6);
    otlp_put_text(a, "gen_ai.conversation.id", trace->run);
    otlp_put_number(a, "gen_ai.usage.input_tokens", ANY_INT, trace->usage.input);
    otlp_put_number(a, "gen_ai.usage.output_tokens", ANY_INT, trace->usage.output);
    otlp_put_number(a, "gen_ai.usage.cache_read.input_tokens", ANY_INT, trace->usage.cached);
    otlp_put_number(a, "gen_ai.usage.cache_creation.input_tokens", ANY_INT,
                    trace->usage.cache_write);
    otlp_put_number(a, "gen_ai.usage.reasoning.output_tokens", ANY_INT, trace->usage.reasoning);
    otlp_put_number(a, "http.response.status_code", ANY_INT, trace->http_status);
}

static void add_call_span(struct buf *out, const struct call_spans *call) {
    const struct trace *trace = call->trace;
    const struct attributes a = {out, "", SPAN_ATTRIBUTES};
    size_t start = otlp_open_span(out, &call->place, SPAN_KIND_SERVER, operation_of(trace->api),
                                  trace->workflow, time_at(call, trace->stage_us[STAGE_APP]),
                                  time_at(call, trace->total_us));
    put_model(&a, call->config, trace->model);
    put_answer(&a, trace);
    otlp_put_fields(out, "pacer.", trace_fields, trace_field_count, trace);
    if (trace->ttft_us >= 0) {
        size_t event = proto_open(out, SPAN_EVENTS);
        proto_add_fixed64(out, EVENT_TIME, (uint64_t)time_at(call, trace->ttft_us) * 1000);
        otlp_add_string(out, EVENT_NAME, SPAN("first_token"));
        wire_close(out, event);
    }
    bool failed = trace->status == CALL_ERROR || trace->status == CALL_TIMEOUT ||
                  trace->status == CALL_REJECTED;
    if (failed && !trace->excluded_from_slo)
        otlp_mark_failed(out, trace->error_code.len ? trace->error_code
                                                    : span_of(call_status_names[trace->status]));
    wire_close(out, start);
}

static void add_attempt_span(struct buf *out, struct call_spans *call,
                             const struct trace_attempt *attempt) {
    static const char *const harmless[] = {"ok", "truncated", "cancelled", "lost", "preempted"};
    const struct attributes a = {out, "", SPAN_ATTRIBUTES};
    const struct model *model =
        attempt->model.len ? config_model(call->config, attempt->model) : NULL;
    enum api api = span_is(attempt->reason, "embed") ? API_EMBEDDINGS : call->trace->api;
    struct span_place place = otlp_place_under(&call->place, &call->ids);
    size_t start = otlp_open_span(out, &place, SPAN_KIND_CLIENT, operation_of(api),
                                  model ? span_of(model->upstream_name) : attempt->model,
                                  time_at(call, attempt->start_us),
                                  time_at(call, attempt->start_us + MAX(attempt->duration_us, 0)));
    const struct upstream *upstream = put_model(&a, call->config, attempt->model);
    if (upstream && upstream->replica_count == 1) {
        otlp_put_text(&a, "server.address", span_of(upstream->replicas[0]->host));
        otlp_put_number(&a, "server.port", ANY_INT, upstream->replicas[0]->url.port);
    }
    otlp_put_number(&a, "http.response.status_code", ANY_INT, attempt->http_status);
    otlp_put_fields(out, "pacer.attempt.", attempt_fields, attempt_field_count, attempt);
    if (attempt->outcome.len && span_index(attempt->outcome, harmless, COUNT(harmless)) == NONE)
        otlp_mark_failed(out, attempt->outcome);
    wire_close(out, start);
}

void otlp_add_call(struct buf *out, const struct config *config, const struct trace *trace) {
    /* A call gets its id once the whole request has come. */
    struct call_spans call = {.config = config,
                              .trace = trace,
                              .start_us = request_id_unix_us(trace->id) -
                                          MAX(trace->stage_us[STAGE_APP], 0) -
                                          MAX(trace->stage_us[STAGE_RECEIVE], 0)};
    call.place = otlp_place_call(trace->id, trace->trace_id, trace->parent_span_id, &call.ids);
    if (!trace->trace_id.at && trace->run_anchor != NONE) {
        struct span_place run =
            otlp_place_run(trace->run_anchor, SPAN_NONE, SPAN_NONE, &(struct random){0});
        call.place = otlp_place_under(&run, &call.ids);
    }
    add_call_span(out, &call);
    for (size_t i = 0; i < trace->attempt_count; i++)
        add_attempt_span(out, &call, &trace->attempts[i]);
}

struct otlp_request otlp_open(struct buf *out) {
    struct otlp_request request = {.resource_spans = proto_open(out, REQUEST_RESOURCE_SPANS)};
    size_t resource = proto_open(out, RESOURCE);
    const struct attributes a = {out, "service.", RESOURCE_ATTRIBUTES};
    const char *name = getenv("OTEL_SERVICE_NAME");
    otlp_put_text(&a, "name", span_of(name && *name ? name : "pacer"));
    otlp_put_text(&a, "version", SPAN(PACER_VERSION));
    wire_close(out, resource);
    request.scope_spans = proto_open(out, SCOPE_SPANS);
    size_t scope = proto_open(out, SCOPE);
    otlp_add_string(out, SCOPE_NAME, SPAN("pacer"));
    otlp_add_string(out, SCOPE_VERSION, SPAN(PACER_VERSION));
    wire_close(out, scope);
    return request;
}

void otlp_close(struct buf *out, struct otlp_request request) {
    wire_close(out, request.scope_spans);
    wire_close(out, request.resource_spans);
}

int64_t otlp_rejected_spans(struct span answer) {
    struct span partial = proto_find(answer, ANSWER_PARTIAL_SUCCESS).bytes;
    return (int64_t)MIN(proto_find(partial, PARTIAL_REJECTED_SPANS).number, (uint64_t)INT32_MAX);
}
