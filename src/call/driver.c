/* The call's state machine. Each step reads facts and returns the next phase; one that returns its
 * own phase has asked to be woken. */
#include "call/attempts/preempt.h"
#include "call/attempts/subrequest.h"
#include "call/gateway.h"
#include "call/pair.h"
#include "call/respond.h"
#include "call/response/deliver.h"
#include "call/response/relay.h"
#include "call/stages/stage.h"

enum phase {
    PHASE_IDENTIFY,
    PHASE_STAGES,
    PHASE_DISPATCH, /* until an attempt has something for the client */
    PHASE_RELAY,    /* that answer is passed on, or held until whole */
    PHASE_DELIVER,  /* all is written, but the client has not taken it yet */
    PHASE_SETTLE,
    PHASE_LINGER, /* only a probe is left */
    PHASE_ENDED,
};

const struct call_stage *const call_stages[] = {
    &rules_stage, &idempotency_stage, &run_stage,        &experiment_side_stage,
    &quota_stage, &classify_stage,    &experiment_stage, &cache_stage,
    &pack_stage,  &affinity_stage,    &input_size_stage, &quota_input_stage,
    NULL};

/* After the last finish reason only the usage is missing, which is not worth a long wait. */
enum { USAGE_WAIT_MS = 2000 };

static struct driver *own(const struct call *call) {
    return OWN(call, driver);
}

static enum phase fail(const struct call *call) {
    int64_t now = clock_now();
    if (count_answer(call, now) || caching_answer_stale(call, now) || fallback_answer(call, now))
        return PHASE_DELIVER;
    deliver_failure(call);
    return PHASE_SETTLE;
}

static enum phase cancel(const struct call *call) {
    subrequest_end(call, OUTCOME_CANCELLED, NULL);
    attempts_end(call, OUTCOME_CANCELLED);
    call_end_as(call, CALL_CANCELLED);
    return PHASE_SETTLE;
}

static enum phase time_out(const struct call *call, enum budget_key key, int64_t now) {
    subrequest_end(call, OUTCOME_TIMEOUT, NULL);
    attempts_end(call, OUTCOME_TIMEOUT);
    explain_limit(call, key, now);
    return fail(call);
}

static enum phase wake_by(const struct call *call, int64_t due) {
    timer_wake_by(call->worker->loop, &own(call)->timer, due);
    return call->driver.phase;
}

static enum phase wait_until(const struct call *call, int64_t due, int64_t now) {
    int64_t next_comment = deliver_keep_alive(call, now);
    return wake_by(call, MIN(due, next_comment));
}

static struct limit deadline_of(const struct call *call) {
    return (struct limit){clock_after_ms(call->start_time, call->budget->max_total_ms),
                          BUDGET_TOTAL};
}

static enum phase step_identify(const struct call *call) {
    bool identified = call_is_own(call) ? call_request_parse(call, &(struct span){"", 0})
                                        : call_identify(call, SPAN_NONE);
    if (http_exchange_is_gone(call->exchange))
        return cancel(call);
    if (identified)
        return PHASE_STAGES;
    deliver_failure(call);
    return PHASE_SETTLE;
}

static enum phase wait_for_stage(const struct call *call, const struct call_stage *stage,
                                 int64_t due, int64_t now) {
    if (stage->waits == UNTIL_DUE_QUIETLY)
        return wake_by(call, due);
    if (stage->waits == UNTIL_DUE)
        return wait_until(call, due, now);
    struct limit limit =
        stage->waits == UNTIL_DEADLINE ? deadline_of(call) : call_limit_before_content(call);
    return now >= limit.at ? time_out(call, limit.key, now)
                           : wait_until(call, MIN(due, limit.at), now);
}

static enum phase step_stages(const struct call *call) {
    int64_t now = clock_now();
    for (const struct call_stage *stage; (stage = call_stages[call->driver.stage]);
         own(call)->stage++) {
        int64_t due = NEVER;
        enum step step = stage->advance(call, now, &due);
        if (step == STEP_WAIT)
            return wait_for_stage(call, stage, due, now);
        if (step != STEP_NEXT)
            return step == STEP_ANSWERED ? PHASE_DELIVER : fail(call);
    }
    now = clock_now();
    struct limit limit = call_limit_before_content(call);
    if (now >= limit.at)
        return time_out(call, limit.key, now);
    call_budget_share(call);
    if (!attempts_start(call, now))
        return fail(call);
    if (call->caller.wants_status && call_labels(call).degraded)
        deliver_status(call, "degraded");
    if (call->attempts.dispatch.open_count)
        deliver_status(call, "waiting");
    return PHASE_DISPATCH;
}

static enum phase step_dispatch(const struct call *call) {
    if (call->attempts.dispatch.queue.target.continues && clock_now() >= deadline_of(call).at &&
        relay_truncate_waiting(call))
        return PHASE_SETTLE;
    int64_t due;
    enum attempts_news news = attempts_advance(call, &due);
    if (news == ATTEMPTS_WAIT)
        return wait_until(call, due, clock_now());
    return news == ATTEMPTS_WON ? PHASE_RELAY : fail(call);
}

static struct limit limit_in_mid_answer(const struct call *call) {
    const struct attempt *attempt = call->attempt;
    bool pacer_made_it_wait = attempt->target.reason == REASON_CONTINUE && !attempt->content_at;
    struct progress progress = {
        .start_time = call->start_time,
        .streams = true,
        .has_content = attempt->meter.chunks > 0,
        .may_resume = !attempt->pipeline.is_resuming && attempt->target.reason != REASON_RESUME &&
                      pipeline_can_resume(&attempt->pipeline),
        .may_be_quiet = call->relay.paused_at || attempt->reply.may_be_quiet || pacer_made_it_wait,
        .quiet_since = attempt->quiet_since,
        .held_since = attempt->committed ? 0 : attempt->started_at};
    struct limit limit = budget_next_limit(call->budget, &progress);
    if (attempt->reply.all_finished && !call->relay.paused_at)
        limit.at = MIN(limit.at, clock_after_ms(attempt->quiet_since, USAGE_WAIT_MS));
    return limit;
}

/* Ends the attempt as that limit asks. False if the call has no time left either. */
static bool end_at_limit(const struct call *call, enum budget_key key) {
    struct attempt *attempt = call->attempt;
    if (attempt->reply.all_finished)
        attempt_complete(attempt);
    else if (key == BUDGET_STALL || key == BUDGET_ATTEMPT)
        attempt_end(attempt, key == BUDGET_STALL ? OUTCOME_STALLED : OUTCOME_TIMEOUT);
    else
        return key == BUDGET_TOTAL && relay_truncate(call);
    return true;
}

static enum phase after_attempt(const struct call *call) {
    struct attempt *attempt = call->attempt;
    if (relay_conclude(call)) { /* which has closed its record */
        learn_end(attempt);
        /* A truncated answer's deadline has passed, so its delivery is not waited for. */
        return attempt->outcome == OUTCOME_TRUNCATED ? PHASE_SETTLE : PHASE_DELIVER;
    }
    attempts_retire(attempt);
    if (http_exchange_is_gone(call->exchange))
        return cancel(call);
    enum attempts_news news = attempts_recover(call, clock_now());
    return news == ATTEMPTS_WAIT ? PHASE_DISPATCH : news == ATTEMPTS_WON ? PHASE_RELAY : fail(call);
}

static enum phase step_relay(const struct call *call) {
    struct attempt *attempt = call->attempt;
    bool was_behind = call->relay.paused_at;
    int64_t now = relay_advance(call);
    int64_t follow_at = attempt->outcome == OUTCOME_OPEN ? preempt_follow(attempt, now) : NEVER;
    if (attempt->outcome != OUTCOME_OPEN)
        return after_attempt(call);
    if (http_exchange_is_gone(call->exchange)) {
        if (!attempt->reply.all_finished || !attempt->committed || was_behind)
            return cancel(call);
        attempt_complete(attempt); /* some clients hang up at the finish reason */
        after_attempt(call);
        return PHASE_SETTLE;
    }
    struct limit limit = limit_in_mid_answer(call);
    if (now < limit.at)
        return wait_until(call, MIN(limit.at, follow_at), now);
    return end_at_limit(call, limit.key) ? after_attempt(call) : time_out(call, limit.key, now);
}

static enum phase step_deliver(const struct call *call) {
    if (http_exchange_was_delivered(call->exchange))
        return PHASE_SETTLE;
    if (http_exchange_is_gone(call->exchange))
        return cancel(call);
    cache_stage.end(call); /* those who wait for this answer should not wait for this client */
    idempotency_stage.end(call);
    int64_t now = clock_now(), deadline = deadline_of(call).at;
    if (now < deadline)
        return wait_until(call, deadline, now);
    explain_limit(call, BUDGET_TOTAL, now);
    http_exchange_abort(call->exchange);
    return PHASE_SETTLE;
}

static enum phase step_settle(const struct call *call) {
    settle_call(call, call->driver.ended_at);
    call_request_set_body(call, SPAN_NONE);
    http_exchange_release(call->exchange);
    *OWN(call, exchange) = NULL;
    *OWN(call, http) = NULL;
    list_append(&call->worker->lingering, &own(call)->lingering);
    return PHASE_LINGER;
}

static enum phase step_linger(const struct call *call) {
    return call->attempts.probe ? PHASE_LINGER : PHASE_ENDED;
}

/* Where calls on a busy loop wait for each other: see loop_yield. Not before the request is
 * written, as the worker keeps one scan; and a long one is sent while it is still in the cache.
 * A first token goes out at once, as it is timed when it is read. */
static bool yields_before(const struct call *call, enum phase phase) {
    return (phase == PHASE_RELAY && !call->request.facts.stream) || phase == PHASE_SETTLE ||
           (phase == PHASE_DISPATCH && call->request.body.len < 16 * KIB);
}

static void drive(struct task *task) {
    static enum phase (*const steps[])(const struct call *) = {
        [PHASE_IDENTIFY] = step_identify, [PHASE_STAGES] = step_stages,
        [PHASE_DISPATCH] = step_dispatch, [PHASE_RELAY] = step_relay,
        [PHASE_DELIVER] = step_deliver,   [PHASE_SETTLE] = step_settle,
        [PHASE_LINGER] = step_linger};
    const struct call *call = CONTAINER_OF(task, struct call, driver.task);
    for (;;) {
        enum phase phase = call->driver.phase;
        if (call->attempts.probe)
            wake_by(call, attempts_watch_probe(call));
        bool has_no_answer = phase == PHASE_STAGES || phase == PHASE_DISPATCH;
        enum phase next = has_no_answer && http_exchange_is_gone(call->exchange)
                              ? cancel(call)
                              : steps[phase](call);
        if (next == PHASE_ENDED)
            call_free(call);
        if (next == PHASE_ENDED || next == phase)
            return;
        own(call)->phase = next;
        if (next == PHASE_SETTLE) /* what other calls do from here on is not this one's time */
            own(call)->ended_at = clock_now();
        if (yields_before(call, next) && loop_yield(call->worker->loop, task))
            return;
    }
}

/* `call` is NULL without memory. */
static void start(const struct call *call, struct worker *worker, struct http_exchange *exchange) {
    if (!call) {
        respond_lack_memory(worker, exchange);
        return;
    }
    call->task->run = drive;
    http_exchange_watch(exchange, call->task);
    loop_post(worker->loop, call->task);
}

void gateway_start_call(struct worker *worker, struct http_exchange *exchange, enum api api,
                        bool counting) {
    start(call_new(worker, exchange, api, counting, http_exchange_request(exchange)->body), worker,
          exchange);
}

void gateway_start_own_call(struct worker *worker, struct http_exchange *exchange, enum api api,
                            const struct own_call *own) {
    const struct call *call =
        call_new(worker, exchange, api, false, http_exchange_request(exchange)->body);
    if (call && !call_make_own(call, own)) {
        call_free(call);
        call = NULL;
    }
    start(call, worker, exchange);
}

void gateway_abandon_probes(struct worker *worker) {
    pairs_abandon(worker);
    LIST_EACH(link, &worker->lingering)
        call_free(CONTAINER_OF(link, struct call, driver.lingering));
}
