#include "call/call.h"
#include "lib/base/log.h"

/* After a rate limit that names no time, hedges keep away for this long. */
enum { BUSY_MS = 1000, LONGEST_BUSY_MS = 60000 };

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

/* A silence counts only if the model had a fair share of the workflow's own limit: the caller may
 * have spent the rest, or have asked for less. */
static bool had_its_chance(const struct attempt *attempt) {
    const struct call *call = attempt->call;
    const struct budget *budget = &call->budget;
    int64_t limit_ms = call->caller.deadline_ms == NONE
                           ? budget->max_total_ms
                           : call->caller.workflow->budget.max_total_ms;
    limit_ms = tighter_limit(limit_ms, budget->max_attempt_ms);
    limit_ms = tighter_limit(limit_ms, attempt->streams ? budget->max_ttft_ms : NONE);
    return 2 * (attempt->ended_at - attempt->started_at) >= limit_ms * NS_PER_MS;
}

/* A caller's tight deadline brings a hedge forward, unless the model's own median holds it back. */
static bool was_hedged_fairly(const struct attempt *attempt) {
    return attempt->call->caller.deadline_ms == NONE ||
           attempt->target.candidate->usual_wait != NONE || had_its_chance(attempt);
}

static bool counts_against_it(const struct attempt *attempt) {
    switch (attempt->outcome) {
    case OUTCOME_UNREACHABLE:
    case OUTCOME_STALLED:
        return true;
    case OUTCOME_BROKEN:
        return !attempt_met_idle_close(attempt) && !attempt->pipeline.is_resuming;
    case OUTCOME_REFUSED:
        /* A forwarded key has its own rate limit, and bulk work is meant to run up to pacer's.
         * A 413 is about the size of one request. */
        if (attempt->error.class == ERROR_RATE_LIMIT)
            return !attempt->model->upstream->forward_auth && attempt->error.status != 413 &&
                   attempt->call->budget.class != CLASS_BACKGROUND;
        return attempt->error.class != ERROR_UNKNOWN && attempt->error.class != ERROR_EDIT &&
               !attempt_failed_by_caller(attempt);
    case OUTCOME_TIMEOUT:
        return !attempt->content_at && had_its_chance(attempt);
    case OUTCOME_LOST:
        return attempt->was_overtaken && was_hedged_fairly(attempt);
    default:
        return false;
    }
}

void learn_end(struct attempt *attempt) {
    int64_t now = attempt->ended_at;
    if (attempt->call->counting)
        return;
    if (attempt->outcome == OUTCOME_OK || attempt->outcome == OUTCOME_REJECTED)
        learn_success(attempt);
    if (!counts_against_it(attempt))
        return;
    note_sign(attempt, attempt->content_at && !attempt->is_whole ? SIGN_BROKE : SIGN_FAILED, now);
    const struct upstream_error *error = &attempt->error;
    if (error->class == ERROR_RATE_LIMIT || error->retry_after_ms != NONE)
        health_note_busy(
            call_health(attempt->call, attempt->model), attempt->target.replica,
            clock_after_ms(now, MIN(MAX(error->retry_after_ms, BUSY_MS), LONGEST_BUSY_MS)));
}

void learn_subrequest(const struct attempt *attempt, bool had_its_time) {
    const struct model *model = attempt->model;
    bool is_ok = attempt->outcome == OUTCOME_OK;
    if (is_ok && (attempt->reply.has_text || attempt->api == API_EMBEDDINGS))
        resend_learn(attempt);
    if (!is_ok &&
        !(attempt->outcome == OUTCOME_TIMEOUT ? had_its_time : counts_against_it(attempt)))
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
