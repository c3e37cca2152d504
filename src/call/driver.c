/* The call's state machine. Each step reads facts and returns the next phase; one that returns its
 * own phase has asked to be woken. */
#include "call/attempts/attempts.h"
#include "call/attempts/subrequest.h"
#include "call/auth.h"
#include "call/gateway.h"
#include "call/item.h"
#include "call/response/deliver.h"
#include "call/response/relay.h"
#include "call/stages/affinity.h"
#include "call/stages/caching.h"
#include "call/stages/packing.h"
#include "call/stages/run_call.h"
#include "core/policy/budget/budget.h"

/* After the last finish reason only the usage is missing, which is not worth a long wait. */
enum { USAGE_WAIT_MS = 2000 };

static enum phase fail(struct call *call) {
    if (caching_answer_stale(call) || fallback_answer(call))
        return PHASE_DELIVER;
    deliver_failure(call);
    return PHASE_SETTLE;
}

static enum phase cancel(struct call *call) {
    subrequest_end(call, OUTCOME_CANCELLED, NULL);
    packing_end(call);
    attempts_end(call, OUTCOME_CANCELLED);
    call->trace.status = CALL_CANCELLED;
    call->trace.error_code = SPAN_NONE;
    return PHASE_SETTLE;
}

static enum phase time_out(struct call *call, enum budget_key key, int64_t now) {
    attempts_end(call, OUTCOME_TIMEOUT);
    explain_limit(call, key, now);
    return fail(call);
}

static enum phase wait_until(struct call *call, int64_t due, int64_t now) {
    int64_t next_comment = deliver_keep_alive(call, now);
    timer_wake_by(call->worker->loop, &call->timer, MIN(due, next_comment));
    return call->phase;
}

static int64_t deadline_of(const struct call *call) {
    return clock_after_ms(call->start_time, call->budget.max_total_ms);
}

static struct limit limit_before_content(const struct call *call) {
    struct progress progress = {.start_time = call->start_time,
                                .streams = call->trace.upstream_stream};
    return budget_next_limit(&call->budget, &progress);
}

static enum phase step_prepare(struct call *call) {
    bool identified = call_identify(call);
    if (http_exchange_is_gone(call->exchange))
        return cancel(call);
    if (!identified) {
        deliver_failure(call);
        return PHASE_SETTLE;
    }
    effective_budget_read_pressure(call);
    effective_budget_choose(call);
    return item_or_plain_is_allowed(call) ? PHASE_JOIN : fail(call);
}

static enum phase step_join(struct call *call) {
    enum idempotency idempotency = idempotency_claim(call);
    if (idempotency == IDEMPOTENCY_NO)
        return PHASE_ENTER;
    if (idempotency != IDEMPOTENCY_WAIT)
        return idempotency == IDEMPOTENCY_SENT ? PHASE_DELIVER : fail(call);
    /* It gets the answer only once that is whole, so only the deadline can apply. */
    int64_t now = clock_now(), deadline = deadline_of(call);
    return now >= deadline ? time_out(call, BUDGET_TOTAL, now) : wait_until(call, deadline, now);
}

static enum phase step_enter(struct call *call) {
    if (run_call_applies(call) && !call->counting && !reservation_is_pending(call)) {
        struct limit limit = limit_before_content(call);
        int64_t now = clock_now(), due = limit.at;
        enum run_entrance entrance = run_call_enter(call, &due);
        if (entrance == RUN_ENTRY_REFUSED)
            return fail(call);
        if (entrance == RUN_ENTRY_WAITS)
            return now >= limit.at ? time_out(call, limit.key, now) : wait_until(call, due, now);
    }
    if (!reservation_take(call))
        return reservation_is_pending(call) ? PHASE_ENTER : fail(call);
    return effective_budget_need_difficulty(call) ? PHASE_CLASSIFY : PHASE_LOOK_UP;
}

static enum phase step_classify(struct call *call) {
    int64_t now = clock_now();
    int64_t due = classify_advance(call, now);
    if (due)
        return wait_until(call, due, now);
    effective_budget_choose(call);
    return item_or_plain_is_allowed(call) ? PHASE_LOOK_UP : fail(call);
}

static enum phase step_look_up(struct call *call) {
    if (call->budget.cache.ttl_ms == NONE || call->counting)
        return PHASE_PACK;
    int64_t now = clock_now(), deadline = deadline_of(call);
    int64_t due = deadline;
    enum looked lookup = caching_look(call, now, &due);
    if (lookup != LOOKUP_WAIT)
        return lookup == LOOKUP_SERVED ? PHASE_DELIVER : PHASE_PACK;
    if (now < deadline)
        return wait_until(call, due, now);
    subrequest_end(call, OUTCOME_TIMEOUT, NULL);
    return time_out(call, BUDGET_TOTAL, now);
}

static enum phase step_pack(struct call *call) {
    if (!count_input(call))
        return PHASE_COUNT;
    int64_t now = clock_now(), due;
    enum packing_news news = packing_advance(call, now, &due);
    if (news != PACKING_WAITS)
        return news == PACKING_DONE ? PHASE_START : fail(call);
    struct limit limit = limit_before_content(call);
    if (now < limit.at)
        return wait_until(call, MIN(due, limit.at), now);
    packing_end(call);
    return time_out(call, limit.key, now);
}

static enum phase step_count(struct call *call) {
    if (count_input(call))
        return PHASE_PACK;
    int64_t now = clock_now();
    struct limit limit = limit_before_content(call);
    return now >= limit.at ? time_out(call, limit.key, now) : wait_until(call, limit.at, now);
}

static enum phase step_start(struct call *call) {
    if (affinity_is_pending(call))
        return PHASE_START;
    if (!effective_budget_check(call) || !reservation_take_input(call))
        return reservation_is_pending(call) ? PHASE_START : fail(call);
    int64_t now = clock_now();
    struct limit limit = limit_before_content(call);
    if (now >= limit.at)
        return time_out(call, limit.key, now);
    if (!attempts_start(call, now))
        return fail(call);
    if (call->trace.degraded)
        deliver_status(call, "degraded");
    if (call->open_attempt_count)
        deliver_status(call, "waiting");
    return PHASE_AWAIT;
}

static enum phase step_await(struct call *call) {
    if (attempts_advance(call)) /* an answer in hand beats a timer due in the same tick */
        return PHASE_RELAY;
    if (!attempts_goes_on(call)) {
        attempts_explain(call);
        return fail(call);
    }
    int64_t now = clock_now();
    struct limit limit = attempts_has_content(call)
                             ? (struct limit){deadline_of(call), BUDGET_TOTAL}
                             : limit_before_content(call);
    if (now >= limit.at)
        return time_out(call, limit.key, now);
    return wait_until(call, MIN(limit.at, attempts_due(call)), now);
}

static struct limit limit_in_mid_answer(const struct call *call) {
    const struct attempt *attempt = call->attempt;
    struct progress progress = {.start_time = call->start_time,
                                .streams = true,
                                .has_content = attempt->meter.chunks > 0,
                                .may_resume = !attempt->pipeline.is_resuming &&
                                              pipeline_can_resume(&attempt->pipeline),
                                .may_be_quiet = call->paused_at || attempt->reply.may_be_quiet,
                                .quiet_since = attempt->quiet_since,
                                .held_since = attempt->committed ? 0 : attempt->started_at};
    struct limit limit = budget_next_limit(&call->budget, &progress);
    if (attempt->reply.all_finished && !call->paused_at)
        limit.at = MIN(limit.at, clock_after_ms(attempt->quiet_since, USAGE_WAIT_MS));
    return limit;
}

/* Ends the attempt as that limit asks. False if the call has no time left either. */
static bool end_at_limit(struct call *call, enum budget_key key) {
    struct attempt *attempt = call->attempt;
    if (attempt->reply.all_finished)
        attempt_complete(attempt);
    else if (key == BUDGET_STALL || key == BUDGET_ATTEMPT)
        attempt_end(attempt, key == BUDGET_STALL ? OUTCOME_STALLED : OUTCOME_TIMEOUT);
    else
        return key == BUDGET_TOTAL && relay_truncate(call);
    return true;
}

static enum phase after_attempt(struct call *call) {
    struct attempt *attempt = call->attempt;
    bool answered = relay_conclude(call);
    attempts_retire(attempt);
    if (answered) /* a truncated answer's deadline has passed, so its delivery is not waited for */
        return attempt->outcome == OUTCOME_TRUNCATED ? PHASE_SETTLE : PHASE_DELIVER;
    if (http_exchange_is_gone(call->exchange))
        return cancel(call);
    if (!call->committed) {
        attempts_reopen(call, clock_now());
        return PHASE_AWAIT;
    }
    if (attempts_resume(call, clock_now()))
        return PHASE_RELAY;
    explain_attempt(call, attempt);
    return fail(call);
}

static enum phase step_relay(struct call *call) {
    struct attempt *attempt = call->attempt;
    bool was_behind = call->paused_at;
    int64_t now = relay_advance(call);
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
        return wait_until(call, limit.at, now);
    return end_at_limit(call, limit.key) ? after_attempt(call) : time_out(call, limit.key, now);
}

static enum phase step_deliver(struct call *call) {
    if (http_exchange_was_delivered(call->exchange))
        return PHASE_SETTLE;
    if (http_exchange_is_gone(call->exchange))
        return cancel(call);
    caching_end(call);
    idempotency_release(call); /* those who wait for this answer should not wait for this client */
    int64_t now = clock_now(), deadline = deadline_of(call);
    if (now < deadline)
        return wait_until(call, deadline, now);
    explain_limit(call, BUDGET_TOTAL, now);
    http_exchange_abort(call->exchange);
    return PHASE_SETTLE;
}

static enum phase step_settle(struct call *call) {
    affinity_end(call);
    idempotency_release(call);
    caching_end(call);
    settle_call(call);
    reservation_settle(call);
    item_report(call);
    http_exchange_release(call->exchange);
    call->exchange = NULL;
    call->request = NULL;
    list_append(&call->worker->lingering, &call->lingering);
    return PHASE_LINGER;
}

static enum phase step_linger(struct call *call) {
    return call->probe ? PHASE_LINGER : PHASE_ENDED;
}

static void drive(struct task *task) {
    static enum phase (*const steps[])(struct call *) = {
        [PHASE_PREPARE] = step_prepare,   [PHASE_JOIN] = step_join,
        [PHASE_CLASSIFY] = step_classify, [PHASE_START] = step_start,
        [PHASE_AWAIT] = step_await,       [PHASE_RELAY] = step_relay,
        [PHASE_DELIVER] = step_deliver,   [PHASE_SETTLE] = step_settle,
        [PHASE_LINGER] = step_linger,     [PHASE_COUNT] = step_count,
        [PHASE_LOOK_UP] = step_look_up,   [PHASE_PACK] = step_pack,
        [PHASE_ENTER] = step_enter};
    struct call *call = CONTAINER_OF(task, struct call, task);
    for (;;) {
        if (call->probe)
            timer_wake_by(call->worker->loop, &call->timer, attempts_watch_probe(call));
        bool has_no_answer = call->phase > PHASE_PREPARE && call->phase <= PHASE_AWAIT;
        enum phase next = has_no_answer && http_exchange_is_gone(call->exchange)
                              ? cancel(call)
                              : steps[call->phase](call);
        if (next == PHASE_ENDED)
            call_free(call);
        if (next == PHASE_ENDED || next == call->phase)
            return;
        call->phase = next;
    }
}

void gateway_start_call(struct worker *worker, struct http_exchange *exchange, enum api api,
                        bool counting) {
    struct call *call = call_new(worker, exchange, api);
    if (!call) {
        respond_error(worker, exchange,
                      api_error_of(CODE_OVERLOADED, SPAN("pacer is out of memory.")));
        return;
    }
    call->counting = counting;
    call->task.run = drive;
    http_exchange_watch(exchange, &call->task);
    loop_post(worker->loop, &call->task);
}

void gateway_abandon_probes(struct worker *worker) {
    LIST_EACH(link, &worker->lingering)
        call_free(CONTAINER_OF(link, struct call, lingering));
}
