/* The call's state machine. Each step reads facts and returns the next phase; one that returns its
 * own phase has asked to be woken. */
#include "gateway/call.h"
#include "gateway/door.h"
#include "gateway/gateway.h"
#include "gateway/outgoing.h"
#include "policy/budget.h"

/* After the last finish reason only the usage is missing, which is not worth a long wait. */
enum { USAGE_WAIT_MS = 2000 };

static enum phase fail(struct call *call) {
    deliver_failure(call);
    return PHASE_ENDED;
}

static enum phase cancel(struct call *call) {
    if (call->attempt)
        attempt_end(call->attempt, OUTCOME_CANCELLED);
    call->trace.status = CALL_CANCELLED;
    call->trace.error_code = SPAN_NONE;
    return PHASE_ENDED;
}

static enum phase wait_until(struct call *call, int64_t due) {
    timer_wake_by(call->worker->loop, &call->timer, due);
    return call->phase;
}

static struct limit next_limit(const struct call *call) {
    const struct attempt *attempt = call->attempt;
    struct progress progress = {.zero = call->zero, .streams = call->trace.upstream_stream};
    if (attempt && attempt->meter.chunks) {
        progress.has_content = true;
        progress.may_be_quiet = call->paused_at || attempt->reply.may_be_quiet;
        progress.quiet_since = attempt->quiet_since;
    }
    return budget_next_limit(&call->budget, &progress);
}

static enum phase time_out(struct call *call, enum budget_key key, int64_t now) {
    if (call->attempt)
        attempt_end(call->attempt, key == BUDGET_STALL ? OUTCOME_STALLED : OUTCOME_TIMEOUT);
    explain_limit(call, key, now);
    return fail(call);
}

/* Starts the first candidate that can serve the call. */
static bool start_attempt(struct call *call) {
    struct misfit first, later;
    for (size_t i = 0; i < call->budget.model_count; i++) {
        const struct model *model = call->budget.models[i];
        size_t replica = random_below(&call->worker->random, model->upstream->replica_count);
        struct outgoing *outgoing = outgoing_new(call, model, replica, i ? &later : &first);
        if (!outgoing)
            continue;
        if (!(call->attempt = attempt_new(call, model, replica, outgoing, "first")))
            return call_fail(call, CODE_OVERLOADED, "pacer is out of memory.");
        call->prepared_at = call->attempt->started_at;
        return true;
    }
    return call_fail(call, first.code, "The model \"%.*s\" cannot serve this call%s: %s.",
                     SPAN_ARG(call_model_name(call, call->budget.models[0])),
                     call->budget.model_count > 1 ? ", nor can the others" : "", first.why.message);
}

static enum phase step_prepare(struct call *call) {
    bool identified = call_identify(call);
    if (http_exchange_is_gone(call->exchange))
        return cancel(call);
    if (!identified)
        return fail(call);
    call->trace.upstream_stream = call->facts.stream;
    struct limit limit = next_limit(call);
    if (call->request->received_at >= limit.at)
        return time_out(call, limit.key, clock_now());
    return start_attempt(call) ? PHASE_AWAIT : fail(call);
}

static enum phase answer_whole(struct call *call) {
    call->answered_at = call->attempt->ended_at;
    deliver_whole(call, call->attempt);
    return PHASE_DELIVER;
}

static void send_events(struct call *call, struct span events) {
    bool last = call->attempt->outcome == OUTCOME_OK;
    if (last)
        call->answered_at = call->attempt->ended_at;
    if (events.len || last)
        deliver_events(call, events, last);
    call->trace.content_sent = call->attempt->meter.chunks > 0;
}

static enum phase commit(struct call *call) {
    struct attempt *attempt = call->attempt;
    call->trace.client_wait_us = 0;
    send_events(call, buf_span(&attempt->held));
    attempt->committed = true;
    buf_free(&attempt->held);
    http_exchange_drop_request(call->exchange);
    call->body = SPAN_NONE;
    return PHASE_RELAY;
}

static enum phase step_await(struct call *call) {
    struct attempt *attempt = call->attempt;
    if (http_exchange_is_gone(call->exchange))
        return cancel(call);
    attempt_advance(attempt);
    if (attempt_is_ready(attempt)) /* an answer in hand beats a timer due in the same tick */
        return attempt->in_events ? commit(call) : answer_whole(call);
    if (attempt->outcome != OUTCOME_OPEN) {
        explain_attempt(call, attempt);
        return fail(call);
    }
    struct limit limit = next_limit(call);
    int64_t now = clock_now();
    return now >= limit.at ? time_out(call, limit.key, now) : wait_until(call, limit.at);
}

/* Ends a stream whose upstream is still open with `events`, as a whole answer. */
static enum phase cut_short(struct call *call, enum outcome outcome, struct span events) {
    attempt_end(call->attempt, outcome);
    call->answered_at = call->attempt->ended_at;
    deliver_events(call, events, true);
    return PHASE_ENDED;
}

static enum phase meet_limit(struct call *call, enum budget_key key, int64_t now) {
    const struct reply *reply = &call->attempt->reply;
    if (reply->all_finished)
        return cut_short(call, OUTCOME_OK, reply_missing_end(reply));
    if (key != BUDGET_TOTAL || call->budget.on_deadline != DEADLINE_TRUNCATE ||
        call->facts.json_output || !reply_can_truncate(reply))
        return time_out(call, key, now);
    struct worker *worker = call->worker;
    struct usage usage = attempt_usage(call->attempt);
    buf_clear(&worker->output);
    reply_write_truncation(reply, &usage, call->facts.wants_usage, &worker->reply_doc,
                           &worker->output);
    if (worker->output.failed)
        return time_out(call, key, now);
    call->trace.status = CALL_TRUNCATED;
    call->trace.missed |= BUDGET_BIT(BUDGET_TOTAL);
    return cut_short(call, OUTCOME_TRUNCATED, buf_span(&worker->output));
}

/* A slow client pauses its upstream, and the time is put down to the client. */
static void keep_pace(struct call *call, int64_t now) {
    struct attempt *attempt = call->attempt;
    bool behind = http_exchange_backlog(call->exchange) > 0;
    if (call->paused_at) {
        call->trace.client_wait_us += (now - call->paused_at) / NS_PER_US;
        attempt->quiet_since = now;
    }
    call->paused_at = behind ? now : 0;
    if (attempt->fetch.paused && !behind)
        loop_post(call->worker->loop, &call->task); /* what is decoded already brings no event */
    fetch_pause(&attempt->fetch, behind);
}

static enum phase step_relay(struct call *call) {
    struct attempt *attempt = call->attempt;
    struct buf *output = &call->worker->output;
    if (attempt->outcome == OUTCOME_OPEN && !http_exchange_is_gone(call->exchange)) {
        buf_clear(output);
        attempt_advance(attempt);
        send_events(call, buf_span(output));
    }
    if (attempt->outcome == OUTCOME_OK)
        return PHASE_DELIVER;
    if (attempt->outcome != OUTCOME_OPEN) {
        explain_attempt(call, attempt);
        return fail(call);
    }
    bool was_behind = call->paused_at;
    int64_t now = clock_now();
    keep_pace(call, now);
    if (http_exchange_is_gone(call->exchange)) /* some clients hang up at the finish reason */
        return attempt->reply.all_finished && !was_behind ? cut_short(call, OUTCOME_OK, SPAN(""))
                                                          : cancel(call);
    struct limit limit = next_limit(call);
    if (attempt->reply.all_finished && !call->paused_at)
        limit.at = MIN(limit.at, clock_after_ms(attempt->quiet_since, USAGE_WAIT_MS));
    return now >= limit.at ? meet_limit(call, limit.key, now) : wait_until(call, limit.at);
}

static enum phase step_deliver(struct call *call) {
    if (http_exchange_was_delivered(call->exchange))
        return PHASE_ENDED;
    if (http_exchange_is_gone(call->exchange))
        return cancel(call);
    int64_t now = clock_now(), deadline = clock_after_ms(call->zero, call->budget.max_total_ms);
    if (now < deadline)
        return wait_until(call, deadline);
    explain_limit(call, BUDGET_TOTAL, now);
    http_exchange_abort(call->exchange);
    return PHASE_ENDED;
}

static void drive(struct task *task) {
    static enum phase (*const steps[])(struct call *) = {[PHASE_PREPARE] = step_prepare,
                                                         [PHASE_AWAIT] = step_await,
                                                         [PHASE_RELAY] = step_relay,
                                                         [PHASE_DELIVER] = step_deliver};
    struct call *call = CONTAINER_OF(task, struct call, task);
    for (enum phase next; (next = steps[call->phase](call)) != call->phase;) {
        if ((call->phase = next) == PHASE_ENDED) {
            settle_call(call);
            call_free(call);
            return;
        }
    }
}

void gateway_start_call(struct worker *worker, struct http_exchange *exchange, enum route route,
                        bool counting) {
    struct call *call = call_new(worker, exchange, route);
    if (!call) {
        door_refuse(worker, exchange, refusal_of(CODE_OVERLOADED, SPAN("pacer is out of memory.")));
        return;
    }
    call->counting = counting;
    call->task.run = drive;
    http_exchange_watch(exchange, &call->task);
    loop_post(worker->loop, &call->task);
}
