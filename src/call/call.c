#include "call/call.h"

#include <math.h>
#include <stdlib.h>

#include "call/gateway.h"
#include "core/trace/request_id.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"

#define ARENA_LIMIT (256 * KIB)

const struct call *call_new(struct worker *worker, struct http_exchange *exchange, enum api api,
                            bool counting, struct span body) {
    struct call *call = calloc(1, sizeof *call);
    if (!call || !call_budget_init(call, &worker->state->config->default_workflow->budget)) {
        free(call);
        return NULL;
    }
    call->id = request_id_next();
    call->api = api;
    call->counting = counting;
    call->worker = worker;
    call->state = state_hold(worker->state);
    call->config = call->state->config;
    call->task = call->driver.timer.wake = &call->driver.task;
    call->arena_storage = arena_with_limit(ARENA_LIMIT);
    call->arena = &call->arena_storage;
    call->exchange = exchange;
    call->http = http_exchange_request(exchange);
    call->compacts = span_starts(call->http->path, "/v1/responses/compact");
    call->start_time = call->http->first_byte_at;
    call->request.body = body;
    call->response = (struct response){NONE, .wrote_at = call->http->received_at};
    call->caller.deadline_ms = call->run.left_ms = call->pack.trimmed_tokens = NONE;
    call->attempts.in_flight = call->attempts.queue_depth = NONE;
    call->run.granted_usd = call->cache.saved_usd = NAN;
    return call;
}

bool call_make_own(const struct call *made, const struct own_call *own) {
    struct call *call = (struct call *)made;
    struct state *latest = call->state;
    call->state = state_hold(own->state);
    call->config = own->state->config;
    state_release(latest);
    call->given_budget = own->budget;
    call->caller.workflow = own->workflow;
    call_budget_begin(call);
    call->caller.workflow_name = arena_copy(call->arena, own->name);
    call->caller.tenant = SPAN("(experiments)"); /* so that it takes no tenant's turn in a queue */
    call->caller.plan.tier = *call->config->default_tier;
    call->caller.tier = span_of(call->caller.plan.tier.name);
    call->caller.is_replay = true;
    return !call->arena->failed;
}

void call_free(const struct call *call) {
    if (!call)
        return;
    attempt_free(call->attempt);
    attempt_free(call->attempts.probe);
    offload_release(call->count.offload);
    link_remove(&((struct call *)call)->driver.lingering);
    timer_stop(call->worker->loop, &((struct call *)call)->driver.timer);
    task_cancel(call->task);
    worker_trim(call->worker);
    call_budget_free(call);
    arena_free(call->arena);
    state_release(call->state);
    free((void *)call);
}

int64_t call_unix_s(const struct call *call) {
    return request_id_unix_us(call->id) / 1000000;
}

struct span call_keep_text(const struct call *call, struct span inner, size_t limit) {
    if (!inner.at || !memchr(inner.at, '\\', inner.len))
        return arena_copy(call->arena, text_clip(inner, limit));
    struct buf text = buf_with_limit(limit + 4);
    while (inner.len && text.len < limit)
        text_add_code_point(&text, jnode_take_character(&inner));
    call->arena->failed |= text.failed && memory_lacked();
    struct span kept = arena_copy(call->arena, text_clip(buf_span(&text), limit));
    buf_free(&text);
    return kept;
}

double call_cost_estimate(const struct call *call, const struct model *model, int64_t input,
                          int64_t output) {
    struct terms terms = call_terms(call);
    struct purchase purchase = terms_purchase(&terms, model);
    return cost_estimate(&model->price, &purchase.extras, purchase.unix_s, input, output);
}

const struct model *call_named_model(const struct call *call) {
    const struct model *model = config_model(call->config, call->request.model);
    return model                  ? model
           : call->rules.unlisted ? call->rules.unlisted
                                  : call->config->unlisted_model;
}

struct span call_model_name(const struct call *call, const struct model *model) {
    return model->name ? span_of(model->name) : call->request.model;
}

struct answer_labels call_labels(const struct call *call) {
    if (call->response.is_ready)
        return *call->response.labels;
    const bool marks[DEGRADATION_COUNT] = {[DEGRADED_PRESSURE] = call->rules.by_pressure,
                                           [DEGRADED_CLASSIFY] = call->classify.lacks_verdict,
                                           [DEGRADED_SUMMARY] = call->pack.lacks_summary,
                                           [DEGRADED_WRAP_UP] = call->run.wraps_up,
                                           [DEGRADED_TRUNCATED] =
                                               call->ending.status == CALL_TRUNCATED};
    struct answer_labels labels = {
        .model = call->attempt ? call_model_name(call, call->attempt->model) : SPAN_NONE,
        .context_dropped = call->pack.dropped,
        .degraded = call->attempts.degraded,
        .trimmed_tokens = call->pack.trimmed_tokens,
        .cache = call->cache.result,
        .saved_usd = call->cache.saved_usd};
    for (int how = 0; how < DEGRADATION_COUNT; how++)
        labels.degraded |= marks[how] ? DEGRADED_BIT(how) : 0;
    return labels;
}

struct answer_labels call_labels_of_entry(const struct call *call,
                                          const struct cache_entry *entry) {
    return (struct answer_labels){
        .model = arena_copy(call->arena, entry->model),
        .served_model = arena_copy(call->arena, entry->served_model),
        .context_dropped = arena_copy(call->arena, entry->context_dropped),
        .degraded = call_labels(call).degraded | entry->degraded,
        .trimmed_tokens = entry->was_packed ? entry->trimmed_tokens : NONE,
        .cache = CACHE_HIT,
        .saved_usd = NAN};
}

void call_label_entry(const struct call *call, struct cache_entry *entry) {
    struct answer_labels labels = call_labels(call);
    entry->model = labels.model;
    entry->degraded = labels.degraded;
    entry->was_packed = labels.trimmed_tokens != NONE;
    entry->trimmed_tokens = labels.trimmed_tokens;
    entry->context_dropped = labels.context_dropped;
}

double call_cost_usd(const struct call *call) {
    return call->records.count || call_labels(call).cache > CACHE_MISS ? records_spent_usd(call)
                                                                       : NAN;
}

const struct attempt *call_answering_attempt(const struct call *call) {
    return call->response.is_ready ? NULL : call->attempt;
}
