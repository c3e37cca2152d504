#include "call/call.h"
#include "core/policy/budget/blame.h"
#include "lib/base/log.h"

static void note_sign(const struct attempt *attempt, enum sign sign, int64_t now) {
    const struct model *model = attempt->model;
    int change = health_note_sign(call_health(attempt->call, model), attempt->target.replica,
                                  &model->upstream->breaker, sign, attempt->started_at, now);
    if (change)
        log_line(change > 0 ? LOG_WARNING : LOG_INFO,
                 "the breaker of model %s on upstream %s, replica %zu, has %s",
                 model->name ? model->name : "(any)", model->upstream->name,
                 attempt->target.replica + 1, change > 0 ? "opened" : "closed");
}

static void note_speed(const struct attempt *attempt, enum measure measure, int64_t sample,
                       int64_t now) {
    health_note_speed(call_health(attempt->call, attempt->model), attempt->call->plan.workload,
                      measure, sample, attempt->target.reason == REASON_PROBE, now);
}

void learn_first_content(struct attempt *attempt) {
    if (attempt->call->counting || (!attempt->content_at && attempt->outcome != OUTCOME_OK))
        return;
    bool streams = attempt->streams && !attempt->is_whole;
    int64_t now = streams && attempt->content_at ? attempt->content_at : attempt->ended_at;
    resend_learn(attempt);
    if (!attempt->target.continues)
        note_speed(attempt, streams ? MEASURE_FIRST_CONTENT : MEASURE_WHOLE_REPLY,
                   attempt_wait(attempt), now);
    if (streams)
        note_sign(attempt, SIGN_BEGAN, now);
}

static void learn_success(const struct attempt *attempt) {
    const struct call *call = attempt->call;
    const struct meter *meter = &attempt->meter;
    note_sign(attempt, SIGN_COMPLETED, attempt->ended_at);
    if (attempt->target.continues) /* its counts and its pace cover earlier attempts too */
        return;
    count_learn(attempt);
    if (meter->chunks < 2 || call->relay.client_wait_us > 0 || attempt->pipeline.is_resuming)
        return;
    struct usage usage = attempt_usage(attempt);
    int64_t tokens = reply_streamed_tokens(&attempt->reply, &usage);
    if (tokens > 1)
        note_speed(attempt, MEASURE_TPOT, (meter->last_at - meter->first_at) / (tokens - 1),
                   attempt->ended_at);
}

static struct blame_facts blame_facts_of(const struct attempt *attempt) {
    const struct call *call = attempt->call;
    const struct candidate *candidate = attempt->target.candidate;
    return (struct blame_facts){
        attempt->model,
        &call->budget,
        call->caller.deadline_ms == NONE ? NONE : call->caller.workflow->budget.max_total_ms,
        attempt->outcome,
        attempt->error.class,
        attempt->error.status,
        attempt->error.retry_after_ms,
        .duration = attempt->ended_at - attempt->started_at,
        .streams = attempt->streams && !attempt->is_whole,
        .has_content = attempt->content_at,
        .refers_to_state = call->request.facts.pins.any,
        .met_idle_close = attempt_met_idle_close(attempt),
        .is_resuming = attempt->pipeline.is_resuming,
        .was_overtaken = attempt->was_overtaken,
        .has_usual_wait = candidate && candidate->usual_wait != NONE};
}

void learn_end(struct attempt *attempt) {
    int64_t now = attempt->ended_at;
    if (attempt->call->counting)
        return;
    if (attempt->outcome == OUTCOME_OK || attempt->outcome == OUTCOME_REJECTED)
        learn_success(attempt);
    struct blame_facts facts = blame_facts_of(attempt);
    if (!blame_is_models(&facts))
        return;
    note_sign(attempt, attempt->content_at && !attempt->is_whole ? SIGN_BROKE : SIGN_FAILED, now);
    int64_t busy_ms = blame_busy_ms(&facts);
    if (busy_ms != NONE)
        health_note_busy(call_health(attempt->call, attempt->model), attempt->target.replica,
                         clock_after_ms(now, busy_ms));
}

void learn_subrequest(const struct attempt *attempt, bool had_its_time) {
    const struct model *model = attempt->model;
    bool is_ok = attempt->outcome == OUTCOME_OK;
    struct blame_facts facts = blame_facts_of(attempt);
    if (is_ok && (attempt->reply.has_text || attempt->api == API_EMBEDDINGS))
        resend_learn(attempt);
    if (!is_ok && !(attempt->outcome == OUTCOME_TIMEOUT ? had_its_time : blame_is_models(&facts)))
        return;
    _Static_assert(REASON_EMBED - REASON_CLASSIFY < SUBREQUEST_KINDS, "each has a breaker");
    int change = health_note_subrequest(
        call_health(attempt->call, model), attempt->target.reason - REASON_CLASSIFY,
        &model->upstream->breaker, is_ok ? SIGN_COMPLETED : SIGN_FAILED, attempt->started_at,
        attempt->ended_at);
    if (change)
        log_line(change > 0 ? LOG_WARNING : LOG_INFO, "the %s breaker of model %s has %s",
                 reason_names[attempt->target.reason], model->name,
                 change > 0 ? "opened" : "closed");
}
