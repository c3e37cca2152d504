#include "call/response/relay.h"

#include "call/attempts/fleet.h"
#include "call/response/deliver.h"
#include "call/stages/affinity.h"
#include "call/stages/stage.h"
#include "core/api/accept.h"

static void send_events(const struct call *call, struct buf *events) {
    if (events->len == 0)
        return;
    deliver_events(call, buf_span(events));
    buf_clear(events);
}

/* From here on the answer cannot be taken back. What was held goes out with the next write. */
static void commit(const struct call *call) {
    struct attempt *attempt = call->attempt;
    OWN(call, relay)->committed = attempt->committed = true;
    buf_add(&call->worker->output, buf_span(&attempt->held));
    buf_free(&attempt->held);
}

/* A slow client pauses its upstream, and the time is put down to the client. */
static void keep_pace(const struct call *call, int64_t now) {
    struct attempt *attempt = call->attempt;
    bool behind = http_exchange_backlog(call->exchange) > 0;
    if (call->relay.paused_at) {
        OWN(call, relay)->client_wait_us += (now - call->relay.paused_at) / NS_PER_US;
        attempt->quiet_since = now;
    }
    if (behind && !call->relay.paused_at)
        caching_step_aside(call);
    OWN(call, relay)->paused_at = behind ? now : 0;
    if (attempt->fetch.paused && !behind)
        loop_post(call->worker->loop, call->task); /* what is decoded already brings no event */
    fetch_pause(&attempt->fetch, behind);
}

static void drop_request(const struct call *call) {
    if (!call->request.body.at || pipeline_can_resume(&call->attempt->pipeline) ||
        call->attempt->outgoing || partial_is_open(call->attempt->partial))
        return;
    http_exchange_drop_request(call->exchange);
    call_request_set_body(call, SPAN_NONE);
}

int64_t relay_advance(const struct call *call) {
    struct attempt *attempt = call->attempt;
    struct buf *output = &call->worker->output;
    bool was_silent = !attempt->content_at;
    buf_clear(output);
    if (!attempt->committed && attempt->in_events && !attempt->pipeline.assembly)
        commit(call);
    if (!http_exchange_is_gone(call->exchange))
        attempt_advance(attempt);
    affinity_note(attempt);
    if (was_silent && attempt->content_at)
        learn_first_content(attempt);
    bool flows = attempt->committed && attempt->outcome == OUTCOME_OPEN, writes = output->len > 0;
    if (flows) {
        send_events(call, output);
        drop_request(call);
    }
    int64_t now = clock_now();
    if (flows) {
        OWN(call, relay)->wrote_at = writes ? now : call->relay.wrote_at;
        keep_pace(call, now);
    }
    fleet_note_pace(attempt, call->relay.paused_at || attempt->reply.may_be_quiet, now);
    return now;
}

bool relay_truncate(const struct call *call) {
    return call->budget->on_deadline == DEADLINE_TRUNCATE && !call->request.facts.json_output &&
           !call->budget->accept && attempt_truncate(call->attempt);
}

bool relay_truncate_waiting(const struct call *call) {
    if (!call->attempts.dispatch.queue.waits || call->attempt->is_whole)
        return false;
    buf_clear(&call->worker->output);
    if (!relay_truncate(call))
        return false;
    attempts_end(call, OUTCOME_TIMEOUT);
    call->attempt->outcome = OUTCOME_TRUNCATED;

    return relay_conclude(call);
}

static bool overrule(struct attempt *attempt, enum outcome outcome, const char *problem) {
    attempt->outcome = outcome;
    attempt->problem = arena_copy(attempt->call->arena, span_of(problem));
    return false;
}

/* An answer that was held: `*whole` becomes its one body. */
static bool judge(struct attempt *attempt, struct span *whole) {
    const struct call *call = attempt->call;
    struct error why;
    if (!(*whole = pipeline_whole(attempt)).at)
        return overrule(attempt, OUTCOME_BROKEN, "its events make no reply within limits.reply");
    struct span breach = pipeline_breach(&attempt->pipeline);
    if (breach.at) {
        error_format(&why, "%.*s", SPAN_ARG(breach));
        return overrule(attempt, OUTCOME_REJECTED, why.message);
    }
    if (!call->budget->accept || call->counting ||
        accept_check(call->budget->accept, call->api, call_request_json(call),
                     jdoc_scan(&call->worker->reply_doc, *whole), &why))
        return true;
    return overrule(attempt, OUTCOME_REJECTED, why.message);
}

bool relay_judge(struct attempt *attempt) {
    return judge(attempt, &(struct span){0});
}

bool relay_conclude(const struct call *call) {
    struct attempt *attempt = call->attempt;
    struct span whole = SPAN_NONE;
    if (attempt->outcome != OUTCOME_OK && attempt->outcome != OUTCOME_TRUNCATED) {
        if (attempt->committed)
            send_events(call, &call->worker->output);
        OWN(call, relay)->paused_at = 0;
        return false;
    }
    if (!attempt->committed && !judge(attempt, &whole))
        return false;
    attempts_mark_degraded(call); /* again, now that its end is known */
    if (!caching_keep(call, &whole))
        return overrule(attempt, OUTCOME_BROKEN, "its reply lacks one vector for each input");
    if (attempt->outcome == OUTCOME_TRUNCATED)
        call_end_as(call, CALL_TRUNCATED);
    deliver_answer(call, whole);
    return true;
}
