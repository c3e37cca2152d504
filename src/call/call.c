#include "call/call.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/trace/request_id.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"

#define ARENA_LIMIT (256 * KIB)

struct call *call_new(struct worker *worker, struct http_exchange *exchange, enum api api) {
    struct call *call = calloc(1, sizeof *call);
    if (!call)
        return NULL;
    call->timer.wake = &call->task;
    call->worker = worker;
    call->exchange = exchange;
    call->request = http_exchange_request(exchange);
    call->body = call->request->body;
    call->start_time = call->request->first_byte_at;
    call->wrote_at = call->request->received_at;
    call->deadline_ms = NONE;
    call->state = state_hold(worker->state);
    call->config = call->state->config;
    call->budget = call->config->default_workflow->budget;
    call->arena = arena_with_limit(ARENA_LIMIT);
    trace_init(&call->trace);
    call->trace.id = request_id_next();
    call->trace.node = span_of(worker->first_config->cluster.node);
    call->trace.api = call->api = api;
    call->compacts = span_starts(call->request->path, "/v1/responses/compact");
    return call;
}

void call_free(struct call *call) {
    attempt_free(call->attempt);
    attempt_free(call->probe);
    offload_release(call->count.offload);
    link_remove(&call->lingering);
    timer_stop(call->worker->loop, &call->timer);
    task_cancel(&call->task);
    worker_trim(call->worker);
    arena_free(&call->arena);
    state_release(call->state);
    free(call);
}

const struct jnode *call_request_json(struct call *call) {
    struct worker *worker = call->worker;
    if (worker->request_doc_owner == call->trace.id)
        return worker->request_doc.nodes;
    worker->request_doc.max_depth = (size_t)call->config->limits.json_depth;
    const struct jnode *json = jdoc_scan(&worker->request_doc, call->body);
    worker->request_doc_owner = json ? call->trace.id : 0;
    return json;
}

struct span call_keep_text(struct call *call, struct span inner, size_t limit) {
    if (!inner.at || !memchr(inner.at, '\\', inner.len))
        return arena_copy(&call->arena, text_clip(inner, limit));
    struct buf text = buf_with_limit(limit + 4);
    while (inner.len && text.len < limit)
        text_add_code_point(&text, jnode_take_character(&inner));
    call->arena.failed |= text.failed && memory_lacked();
    struct span kept = arena_copy(&call->arena, text_clip(buf_span(&text), limit));
    buf_free(&text);
    return kept;
}

void call_refuse(struct call *call, struct api_error api_error) {
    struct trace *trace = &call->trace;
    call->api_error = api_error;
    call->passes_error_on = false;
    call->api_error.message = arena_copy(&call->arena, api_error.message);
    if (!call->api_error.message.at && memory_lacked())
        call->api_error = api_error = api_error_of(CODE_OVERLOADED, SPAN_NONE);
    int status = api_error.status;
    trace->error_code = api_error.code;
    trace->status = status == 504 ? CALL_TIMEOUT : status == 502 ? CALL_ERROR : CALL_REJECTED;
    trace->excluded_from_slo = status < 500;
}

bool call_fail(struct call *call, enum code code, const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    call_refuse(call, api_error_of(code, span_of(message)));
    return false;
}

struct purchase call_purchase(const struct call *call, const struct model *model) {
    struct purchase purchase = {.extras = call->facts.extras,
                                .unix_s = request_id_unix_us(call->trace.id) / 1000000};
    purchase.extras.marks_cache |=
        call->budget.prompt_cache == PROMPT_CACHE_AUTO && model->upstream->kind == KIND_ANTHROPIC;
    return purchase;
}

double call_cost_estimate(const struct call *call, const struct model *model, int64_t input,
                          int64_t output) {
    struct purchase purchase = call_purchase(call, model);
    return cost_estimate(&model->price, &purchase.extras, purchase.unix_s, input, output);
}

const struct model *call_named_model(const struct call *call) {
    const struct model *model = config_model(call->config, call->requested_name);
    return model ? model : call->unlisted ? call->unlisted : call->config->unlisted_model;
}

struct span call_model_name(const struct call *call, const struct model *model) {
    return model->name ? span_of(model->name) : call->requested_name;
}

void call_adopt(struct call *call, struct attempt *attempt) {
    if (call->attempt != attempt)
        attempt_free(call->attempt);
    call->attempt = attempt;
    call->trace.model = attempt ? call_model_name(call, attempt->model) : SPAN_NONE;
    if (attempt) /* a hedge may have started elsewhere */
        call->trace.replica = (int)attempt->target.replica + 1;
}
