/* Which calls are paired, and what a pair finds. */
#include <math.h>
#include <stdlib.h>

#include "call/pair_parts.h"
#include "core/api/answer/assemble.h"
#include "core/policy/experiment/judging.h"

enum { PAIRS_MAX = 2048 };    /* on one loop */
#define BYTES_MAX (128 * MIB) /* on all together */
#define BODY_MAX (4 * MIB)    /* copying more would hold up the other calls on this loop */

struct unit_side pair_scores_of(const struct call *call, const struct call_result *result) {
    bool passed = call->ending.status == CALL_OK && !(result->degraded & DEGRADED_STAND_IN) &&
                  !result->hit_output_cap;
    bool is_unpriced = isnan(result->cost_usd);
    return (struct unit_side){.calls = 1,
                              .usd = is_unpriced ? 0 : result->cost_usd,
                              .unpriced_calls = is_unpriced && call->records.count,
                              .of[CRITERION_CHECKS] = {1, passed}};
}

/* Its answer rests on what a provider keeps, or is to be kept there. */
static bool has_stored_state(const struct call *call) {
    const struct references *pins = &call->request.facts.pins;
    const struct jnode *json = call_request_json(call);
    return references_bind(pins) || pins->has_reasoning_id || call->quota.is_background ||
           jnode_has_type(jnode_get(json, "store"), J_TRUE);
}

/* Under forward_auth the provider bills whoever sent the key. */
static bool would_bill_tenant(const struct call *call, const struct model *const *models,
                              size_t count) {
    const struct model *judge = call->caller.workflow->experiment->judge.model;
    bool forwards = judge && judge->upstream->forward_auth;
    for (size_t i = 0; i < count; i++)
        forwards |= models[i]->upstream->forward_auth;
    return forwards && (call->caller.job.at || !span_is(call->caller.tenant, "default"));
}

static bool may_repeat(const struct call *call) {
    const struct pair_list *list = pair_list_of(call->worker);
    size_t room = MAX(BYTES_MAX / call->state->commons->experiments->loop_count, 2 * BODY_MAX);
    return list->count < PAIRS_MAX && list->bytes < room && call->request.body.len <= BODY_MAX &&
           !call->request.facts.hosted_tools && !call->budget->approval.is_required &&
           !span_is(span_of(call_cache_objection(call, &(bool){0})), "no_store") &&
           !has_stored_state(call);
}

/* Each upstream then takes those that it would have taken from the call. */
static void copy_headers(const struct http_head *head, struct buf *out) {
    static const char *const left_out[] = {
        "content-length",  "transfer-encoding", "connection",  "expect", "upgrade",
        "idempotency-key", "x-request-id",      "traceparent", "prefer", "origin"};
    for (size_t i = 0; i < head->header_count; i++) {
        struct span name = head->headers[i].name;
        if (!span_starts(name, "x-pacer-") && span_index(name, left_out, COUNT(left_out)) == NONE)
            http_add_header(out, name, head->headers[i].value);
    }
}

static struct budget shadow_budget(const struct call *call, struct budget budget) {
    if (!call->caller.job.at)
        budget.job = (struct job_settings){.parallel = NONE};
    budget_make_background(&budget);
    budget.job.set = NULL;
    budget.cache.ttl_ms = NONE;
    budget.classify.model = NULL;
    budget.backup_after_ms = BACKUP_OFF;
    budget.stream_upstream |= call->request.facts.stream;
    return budget;
}

static struct estimate most_of_shadow(const struct call *call, const struct budget *budget,
                                      const struct model *const *models, size_t count) {
    struct request_facts facts = call->request.facts;
    facts.stream = false;
    struct terms terms = {budget, &facts, call_unix_s(call), true, budget->stream_upstream, false};
    struct estimate most = terms_most_of_answer(&terms, models, count);
    if (budget->context.summarize_with)
        most.cost += terms_most_of_attempt(&terms, budget->context.summarize_with).cost;
    return most;
}

static struct buf copy_of(struct span text) {
    struct buf copy = buf_with_limit(text.len);
    buf_add(&copy, text);
    return copy;
}

struct pair *pair_new(const struct call *call, const struct budget *other) {
    struct budget budget = shadow_budget(call, *other);
    const struct model *named = budget.model_count ? NULL : call_named_model(call);
    const struct model *const *models = named ? &named : budget.models;
    size_t count = named ? 1 : budget.model_count;
    struct pair *pair = count && may_repeat(call) && !would_bill_tenant(call, models, count)
                            ? calloc(1, sizeof *pair)
                            : NULL;
    if (!pair)
        return NULL;
    const struct experiment *experiment = call->caller.workflow->experiment;
    pair->worker = call->worker;
    pair->state = state_hold(call->state);
    pair->workflow = call->caller.workflow;
    pair->api = call->api;
    pair->shadow_side = call->experiment.is_candidate ? SIDE_BASELINE : SIDE_CANDIDATE;
    pair->tenant = copy_of(call->caller.tenant);
    pair->target = copy_of(call->http->head->target);
    pair->body = copy_of(call->request.body);
    pair->headers = buf_with_limit(2 * MIB);
    copy_headers(call->http->head, &pair->headers);
    pair->budget = budget;
    pair->model_index = models[0]->index;
    pair->counts_timeouts = call->budget->on_late == LATE_WAIT && other->on_late == LATE_WAIT &&
                            call->caller.deadline_ms == NONE && call->run.left_ms == NONE;
    pair->most = most_of_shadow(call, &budget, models, count);
    pair->point = (struct data_point){experiment->id, experiment->basis,
                                      .unit = call->experiment.unit, .call = call->id};
    for (int i = 0; i < EXAMPLE_TEXTS; i++)
        pair->texts[i] = buf_with_limit(2 * JUDGING_TEXT_MAX);
    pair->bytes = sizeof *pair + 2 * pair->body.len + pair->headers.len;
    pair_list_of(pair->worker)->count++;
    pair_list_of(pair->worker)->bytes += pair->bytes;
    return pair;
}

/* Or a candidate that cannot finish the hard calls would be judged on the easy ones alone. */
static bool timed_out_by_itself(const struct pair *pair, const struct call *call,
                                const struct call_result *result) {
    return pair->counts_timeouts && !call->attempts.dispatch.preemptions &&
           result->queue_us < result->total_us / 10 &&
           (call->ending.status == CALL_TIMEOUT || call->ending.status == CALL_TRUNCATED);
}

/* One side is background work, so neither is held to a lack of room. Both are left out alike, which
 * favours neither. */
bool pair_note_side(struct pair *pair, enum side side, const struct call *call,
                    const struct call_result *result) {
    int status = call->ending.status == CALL_OK ? 200 : call->ending.error.status;
    bool lacked_room = status == 429 || call->attempts.ended_in_queue ||
                       (status >= 500 && (!call->attempt || call->ending.status == CALL_REJECTED));
    pair->point.scores.sides[side] = pair_scores_of(call, result);
    pair->point.total_us[side] = result->total_us - result->queue_us;
    return !lacked_room &&
           (call->ending.status == CALL_OK || call->ending.status == CALL_ERROR ||
            call->ending.status == CALL_REJECTED || timed_out_by_itself(pair, call, result));
}

void pair_note_answer(struct pair *pair, enum side side, struct span whole) {
    const struct experiment *experiment = pair->workflow->experiment;
    if (!experiment->judge.model && !experiment->examples)
        return;
    struct buf *text = &pair->texts[EXAMPLE_BASELINE + side];
    const struct jnode *reply = jdoc_scan(&pair->worker->reply_doc, whole);
    if (reply)
        judging_add_answer(text, pair->api, reply);
    pair->has_answer[side] = reply && !text->failed;
    pair->bytes += text->len;
    pair_list_of(pair->worker)->bytes += text->len;
}

static void note_own_answer(struct pair *pair, enum side side, const struct call *call) {
    struct assembly *copy = call->attempt->pipeline.copy;
    struct buf assembled = buf_with_limit((size_t)call->config->limits.reply);
    if (!copy && !call->attempt->committed)
        pair_note_answer(pair, side, pipeline_whole(call->attempt));
    else if (copy && assembly_write(copy, &call->worker->reply_doc, &assembled))
        pair_note_answer(pair, side, buf_span(&assembled));
    buf_free(&assembled);
}

void pair_send(struct pair *pair, const struct call *call, const struct call_result *result) {
    enum side side = pair->shadow_side == SIDE_BASELINE ? SIDE_CANDIDATE : SIDE_BASELINE;
    bool is_reused = call->response.is_ready && !(result->degraded & DEGRADED_STAND_IN);
    bool is_whole =
        !pair->tenant.failed && !pair->target.failed && !pair->headers.failed && !pair->body.failed;
    bool counts = is_whole && !is_reused && !call->ending.excluded_from_slo &&
                  pair_note_side(pair, side, call, result);
    if (counts && call->ending.status == CALL_OK && call_answering_attempt(call))
        note_own_answer(pair, side, call);
    /* A canary's checks come from its own calls, so it pairs them only for the judge. */
    if (counts && (side == SIDE_BASELINE || pair->has_answer[side])) {
        pair_queue(pair);
        return;
    }
    pair->step = PAIR_DROPPED;
    pair_end(pair);
}

static void record(struct pair *pair) {
    const struct experiment *experiment = pair->workflow->experiment;
    struct data_point *point = &pair->point;
    point->tenant = buf_span(&pair->tenant);
    for (int side = 0; experiment->mode == EXPERIMENT_CANARY && side < SIDE_COUNT; side++)
        point->scores.sides[side].of[CRITERION_CHECKS] = (struct scores){0};
    for (int i = 0; experiment->examples && i < EXAMPLE_TEXTS; i++)
        point->example[i] = buf_span(&pair->texts[i]);
    experiments_observe(pair_board(pair), point);
}

void pair_end(struct pair *pair) {
    if (pair->step == PAIR_DONE)
        record(pair);
    struct pair_list *list = pair_list_of(pair->worker);
    list->count--;
    list->bytes -= pair->bytes;
    link_remove(&pair->link);
    struct buf *bufs[] = {&pair->tenant, &pair->target, &pair->headers, &pair->body};
    for (size_t i = 0; i < COUNT(bufs); i++)
        buf_free(bufs[i]);
    for (int i = 0; i < EXAMPLE_TEXTS; i++)
        buf_free(&pair->texts[i]);
    state_release(pair->state);
    free(pair);
}
