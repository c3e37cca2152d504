#include "features/telemetry/otlp.h"

#include <math.h>
#include <stdlib.h>

#include "core/trace/field.h"
#include "core/trace/request_id.h"
#include "features/telemetry/protobuf.h"
#include "lib/base/random.h"
#include "lib/base/text.h"

/* Field numbers, from opentelemetry-proto. */
enum { REQUEST_RESOURCE_SPANS = 1, RESOURCE = 1, RESOURCE_ATTRIBUTES = 1, SCOPE_SPANS = 2 };
enum { SCOPE = 1, SCOPE_NAME = 1, SCOPE_VERSION = 2, SPANS = 2 };
enum { SPAN_TRACE_ID = 1, SPAN_ID = 2, SPAN_PARENT_ID = 4, SPAN_NAME = 5, SPAN_KIND = 6 };
enum { SPAN_START = 7, SPAN_END = 8, SPAN_ATTRIBUTES = 9, SPAN_EVENTS = 11, SPAN_STATUS = 15 };
enum {
    EVENT_TIME = 1,
    EVENT_NAME = 2,
    STATUS_MESSAGE = 2,
    STATUS_CODE = 3,
    PAIR_KEY = 1,
    PAIR_VALUE = 2
};
enum {
    VALUE_TEXT = 1,
    VALUE_BOOL = 2,
    VALUE_INT = 3,
    VALUE_REAL = 4,
    VALUE_ARRAY = 5,
    ARRAY_VALUES = 1
};
enum { ANSWER_PARTIAL_SUCCESS = 1, PARTIAL_REJECTED_SPANS = 1 };
enum { SPAN_KIND_SERVER = 2, SPAN_KIND_CLIENT = 3, STATUS_ERROR = 2 };

/* One string that is not UTF-8 makes a collector refuse the whole request. */
static void add_utf8(struct buf *out, struct span text) {
    if (text_is_utf8(text))
        buf_add(out, text);
    else
        text_add_printable(out, text);
}

static void add_string(struct buf *out, uint64_t field, struct span text) {
    size_t start = proto_open(out, field);
    add_utf8(out, text);
    wire_close(out, start);
}

struct pair {
    size_t whole, value;
};

static struct pair open_pair(struct buf *out, uint64_t field, const char *prefix, const char *key) {
    struct pair pair = {.whole = proto_open(out, field)};
    size_t name = proto_open(out, PAIR_KEY);
    buf_add_text(out, prefix);
    buf_add_text(out, key);
    wire_close(out, name);
    pair.value = proto_open(out, PAIR_VALUE);
    return pair;
}

static void close_pair(struct buf *out, struct pair pair) {
    wire_close(out, pair.value);
    wire_close(out, pair.whole);
}

/* The attributes of one span whose keys share a prefix. What was not observed is left out. */
struct attributes {
    struct buf *out;
    const char *prefix;
    uint64_t field;
};

static void put_text(const struct attributes *a, const char *key, struct span text) {
    if (text.len == 0)
        return;
    struct pair pair = open_pair(a->out, a->field, a->prefix, key);
    add_string(a->out, VALUE_TEXT, text);
    close_pair(a->out, pair);
}

static void put_number(const struct attributes *a, const char *key, uint64_t type, int64_t number) {
    if (number < 0)
        return;
    struct pair pair = open_pair(a->out, a->field, a->prefix, key);
    proto_add_number(a->out, type, (uint64_t)number);
    close_pair(a->out, pair);
}

static void put_real(const struct attributes *a, const char *key, double real) {
    uint64_t bits;
    if (!(real >= 0 && isfinite(real)))
        return;
    memcpy(&bits, &real, sizeof bits);
    struct pair pair = open_pair(a->out, a->field, a->prefix, key);
    proto_add_fixed64(a->out, VALUE_REAL, bits);
    close_pair(a->out, pair);
}

static void add_element(struct buf *out, struct span text) {
    size_t start = proto_open(out, ARRAY_VALUES);
    add_string(out, VALUE_TEXT, text);
    wire_close(out, start);
}

static void put_list(const struct attributes *a, const struct field *field, const void *owner) {
    struct span words =
        field->type == FIELD_WORDS ? FIELD_VALUE(struct span, field, owner) : SPAN_NONE;
    unsigned bits = field->type == FIELD_BITS ? FIELD_VALUE(unsigned, field, owner) : 0;
    if (!words.len && !bits)
        return;
    struct pair pair = open_pair(a->out, a->field, a->prefix, field->name);
    size_t start = proto_open(a->out, VALUE_ARRAY);
    while (words.len)
        add_element(a->out, span_cut(&words, ','));
    for (size_t i = 0; i < field->name_count; i++)
        if (bits >> i & 1)
            add_element(a->out, span_of(field->names[i]));
    wire_close(a->out, start);
    close_pair(a->out, pair);
}

/* Under the name and in the unit that `pacer trace` gives it. */
static void put_field(const struct attributes *a, const struct field *field, const void *owner) {
    const char *key = field->name;
    char id[REQUEST_ID_TEXT_SIZE];
    switch (field->type) {
    case FIELD_ID:
        put_text(a, key, request_id_format(FIELD_VALUE(int64_t, field, owner), id));
        break;
    case FIELD_TEXT:
        put_text(a, key, FIELD_VALUE(struct span, field, owner));
        break;
    case FIELD_COUNT:
        put_number(a, key, VALUE_INT, FIELD_VALUE(int64_t, field, owner));
        break;
    case FIELD_MICROS:
    case FIELD_NANOS:
        put_real(a, key,
                 (double)FIELD_VALUE(int64_t, field, owner) /
                     (field->type == FIELD_MICROS ? 1e3 : 1e6));
        break;
    case FIELD_INT:
        put_number(a, key, VALUE_INT, FIELD_VALUE(int, field, owner));
        break;
    case FIELD_ENUM:
        if ((size_t)FIELD_VALUE(int, field, owner) < field->name_count)
            put_text(a, key, span_of(field->names[FIELD_VALUE(int, field, owner)]));
        break;
    case FIELD_BOOL:
        put_number(a, key, VALUE_BOOL, FIELD_VALUE(bool, field, owner));
        break;
    case FIELD_REAL:
        put_real(a, key, FIELD_VALUE(double, field, owner));
        break;
    case FIELD_WORDS:
    case FIELD_BITS:
        put_list(a, field, owner);
        break;
    default:
        break;
    }
}

static void put_fields(struct buf *out, const char *prefix, const struct field *fields,
                       size_t count, const void *owner) {
    for (const struct field *field = fields; field < fields + count; field++)
        if (field->use != FIELD_INTERNAL)
            put_field(&(struct attributes){out,
                                           field->use == FIELD_STAGE ? "pacer.stages." : prefix,
                                           SPAN_ATTRIBUTES},
                      field, owner);
}

/* What the spans of one call share. Ids are in network order. */
struct call_spans {
    const struct config *config;
    const struct trace *trace;
    struct random ids; /* seeded by the call, so a request that is sent again repeats them */
    uint64_t trace_id[2], call_id;
    int64_t start_us;
};

/* From 16 hex digits; 0 if there are fewer. */
static uint64_t id_of(struct span hex) {
    char digits[17] = {0};
    if (hex.len < 16)
        return 0;
    memcpy(digits, hex.at, 16);
    return htobe64(strtoull(digits, NULL, 16));
}

static uint64_t new_id(struct call_spans *call) {
    return random_next(&call->ids) | 1; /* never 0 */
}

static void add_id(struct buf *out, uint64_t field, const uint64_t *words, size_t count) {
    proto_add_bytes(out, field, (struct span){(const char *)words, count * sizeof *words});
}

static uint64_t nanoseconds(const struct call_spans *call, int64_t offset_us) {
    return (uint64_t)(call->start_us + MAX(offset_us, 0)) * 1000;
}

static const char *operation_of(enum api api) {
    return api == API_EMBEDDINGS    ? "embeddings"
           : api == API_COMPLETIONS ? "text_completion"
                                    : "chat";
}

static size_t open_span(struct buf *out, const struct call_spans *call, uint64_t id,
                        uint64_t parent, const char *operation, struct span subject) {
    size_t start = proto_open(out, SPANS);
    add_id(out, SPAN_TRACE_ID, call->trace_id, 2);
    add_id(out, SPAN_ID, &id, 1);
    if (parent)
        add_id(out, SPAN_PARENT_ID, &parent, 1);
    size_t name = proto_open(out, SPAN_NAME);
    buf_add_text(out, operation);
    if (subject.len)
        buf_add_char(out, ' ');
    add_utf8(out, subject);
    wire_close(out, name);
    put_text(&(struct attributes){out, "", SPAN_ATTRIBUTES}, "gen_ai.operation.name",
             span_of(operation));
    return start;
}

static void mark_failed(struct buf *out, struct span type) {
    put_text(&(struct attributes){out, "", SPAN_ATTRIBUTES}, "error.type", type);
    size_t start = proto_open(out, SPAN_STATUS);
    add_string(out, STATUS_MESSAGE, type);
    proto_add_number(out, STATUS_CODE, STATUS_ERROR);
    wire_close(out, start);
}

/* Returns its upstream, or NULL if the configuration no longer says. */
static const struct upstream *put_model(const struct attributes *a, const struct config *config,
                                        struct span name) {
    const struct model *model = name.len ? config_model(config, name) : NULL;
    put_text(a, "gen_ai.request.model", model ? span_of(model->upstream_name) : name);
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
    put_text(a, "gen_ai.provider.name", span_of(provider));
    return model->upstream;
}

/* Usage is on the call's span alone, so that a sum over spans counts it once. */
static void put_answer(const struct attributes *a, const struct trace *trace) {
    put_number(a, "gen_ai.request.stream", VALUE_BOOL, trace->stream);
    put_text(a, "gen_ai.response.model", trace->served_model);
    put_real(a, "gen_ai.response.time_to_first_chunk",
             trace->ttft_us < 0
                 ? NAN
                 : (double)(trace->ttft_us - MAX(trace->stage_us[STAGE_APP], 0)) / 1e6);
    put_text(a, "gen_ai.conversation.id", trace->run);
    put_number(a, "gen_ai.usage.input_tokens", VALUE_INT, trace->usage.input);
    put_number(a, "gen_ai.usage.output_tokens", VALUE_INT, trace->usage.output);
    put_number(a, "gen_ai.usage.cache_read.input_tokens", VALUE_INT, trace->usage.cached);
    put_number(a, "gen_ai.usage.cache_creation.input_tokens", VALUE_INT, trace->usage.cache_write);
    put_number(a, "gen_ai.usage.reasoning.output_tokens", VALUE_INT, trace->usage.reasoning);
    put_number(a, "http.response.status_code", VALUE_INT, trace->http_status);
}

static void add_call_span(struct buf *out, const struct call_spans *call) {
    const struct trace *trace = call->trace;
    const struct attributes a = {out, "", SPAN_ATTRIBUTES};
    size_t start = open_span(out, call, call->call_id, id_of(trace->parent_span_id),
                             operation_of(trace->api), trace->workflow);
    proto_add_number(out, SPAN_KIND, SPAN_KIND_SERVER);
    proto_add_fixed64(out, SPAN_START, nanoseconds(call, trace->stage_us[STAGE_APP]));
    proto_add_fixed64(out, SPAN_END, nanoseconds(call, trace->total_us));
    put_model(&a, call->config, trace->model);
    put_answer(&a, trace);
    put_fields(out, "pacer.", trace_fields, trace_field_count, trace);
    if (trace->ttft_us >= 0) {
        size_t event = proto_open(out, SPAN_EVENTS);
        proto_add_fixed64(out, EVENT_TIME, nanoseconds(call, trace->ttft_us));
        add_string(out, EVENT_NAME, SPAN("first_token"));
        wire_close(out, event);
    }
    bool failed = trace->status == CALL_ERROR || trace->status == CALL_TIMEOUT ||
                  trace->status == CALL_REJECTED;
    if (failed && !trace->excluded_from_slo)
        mark_failed(out, trace->error_code.len ? trace->error_code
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
    size_t start = open_span(out, call, new_id(call), call->call_id, operation_of(api),
                             model ? span_of(model->upstream_name) : attempt->model);
    proto_add_number(out, SPAN_KIND, SPAN_KIND_CLIENT);
    proto_add_fixed64(out, SPAN_START, nanoseconds(call, attempt->start_us));
    proto_add_fixed64(out, SPAN_END,
                      nanoseconds(call, attempt->start_us + MAX(attempt->duration_us, 0)));
    const struct upstream *upstream = put_model(&a, call->config, attempt->model);
    if (upstream && upstream->replica_count == 1) {
        put_text(&a, "server.address", span_of(upstream->replicas[0]->host));
        put_number(&a, "server.port", VALUE_INT, upstream->replicas[0]->url.port);
    }
    put_number(&a, "http.response.status_code", VALUE_INT, attempt->http_status);
    put_fields(out, "pacer.attempt.", attempt_fields, attempt_field_count, attempt);
    if (attempt->outcome.len && span_index(attempt->outcome, harmless, COUNT(harmless)) == NONE)
        mark_failed(out, attempt->outcome);
    wire_close(out, start);
}

void otlp_add_call(struct buf *out, const struct config *config, const struct trace *trace) {
    /* A call gets its id once the whole request has come. */
    struct call_spans call = {
        .config = config,
        .trace = trace,
        .ids = {(uint64_t)trace->id},
        .trace_id = {id_of(trace->trace_id), id_of(span_after(trace->trace_id, 16))},
        .start_us = request_id_unix_us(trace->id) - MAX(trace->stage_us[STAGE_APP], 0) -
                    MAX(trace->stage_us[STAGE_RECEIVE], 0)};
    if (!trace->trace_id.at) {
        call.trace_id[0] = htobe64((uint64_t)trace->id);
        call.trace_id[1] = new_id(&call);
    }
    call.call_id = new_id(&call);
    add_call_span(out, &call);
    for (size_t i = 0; i < trace->attempt_count; i++)
        add_attempt_span(out, &call, &trace->attempts[i]);
}

struct otlp_request otlp_open(struct buf *out) {
    struct otlp_request request = {.resource_spans = proto_open(out, REQUEST_RESOURCE_SPANS)};
    size_t resource = proto_open(out, RESOURCE);
    const struct attributes a = {out, "service.", RESOURCE_ATTRIBUTES};
    const char *name = getenv("OTEL_SERVICE_NAME");
    put_text(&a, "name", span_of(name && *name ? name : "pacer"));
    put_text(&a, "version", SPAN(PACER_VERSION));
    wire_close(out, resource);
    request.scope_spans = proto_open(out, SCOPE_SPANS);
    size_t scope = proto_open(out, SCOPE);
    add_string(out, SCOPE_NAME, SPAN("pacer"));
    add_string(out, SCOPE_VERSION, SPAN(PACER_VERSION));
    wire_close(out, scope);
    return request;
}

void otlp_close(struct buf *out, struct otlp_request request) {
    wire_close(out, request.scope_spans);
    wire_close(out, request.resource_spans);
}

int64_t otlp_rejected_spans(struct span answer) {
    struct wire_value partial, rejected;
    bool says = proto_find(answer, ANSWER_PARTIAL_SUCCESS, &partial) &&
                proto_find(partial.bytes, PARTIAL_REJECTED_SPANS, &rejected);
    return says ? (int64_t)MIN(rejected.number, (uint64_t)INT32_MAX) : 0;
}
