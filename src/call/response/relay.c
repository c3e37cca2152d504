#include "call/response/relay.h"

#include "call/attempts/queue.h"
#include "call/response/deliver.h"
#include "call/stages/affinity.h"
#include "call/stages/caching.h"
#include "core/api/accept.h"

static void send_events(struct call *call, struct buf *events) {
    if (events->len == 0)
        return;
    deliver_events(call, buf_span(events));
    call->trace.content_sent = call->attempt->meter.chunks > 0;
    buf_clear(events);
}

/* From here on the answer cannot be taken back. What was held goes out with the next write. */
static void commit(struct call *call) {
    struct attempt *attempt = call->attempt;
    call->committed = attempt->committed = true;
    call->trace.client_wait_us = 0;
    buf_add(&call->worker->output, buf_span(&attempt->held));
    buf_free(&attempt->held);
}

/* A slow client pauses its upstream, and the time is put down to the client. */
static void keep_pace(struct call *call, int64_t now) {
    struct attempt *attempt = call->attempt;
    bool behind = http_exchange_backlog(call->exchange) > 0;
    if (call->paused_at) {
        call->trace.client_wait_us += (now - call->paused_at) / NS_PER_US;
        attempt->quiet_since = now;
    }
    if (behind && !call->paused_at)
        caching_step_aside(call);
    call->paused_at = behind ? now : 0;
    if (attempt->fetch.paused && !behind)
        loop_post(call->worker->loop, &call->task); /* what is decoded already brings no event */
    fetch_pause(&attempt->fetch, behind);
}

static void drop_request(struct call *call) {
    if (!call->body.at || pipeline_can_resume(&call->attempt->pipeline) || call->attempt->outgoing)
        return;
    http_exchange_drop_request(call->exchange);
    call->body = SPAN_NONE;
}

int64_t relay_advance(struct call *call) {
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
        call->wrote_at = writes ? now : call->wrote_at;
        keep_pace(call, now);
    }
    queue_note_pace(attempt, call->paused_at || attempt->reply.may_be_quiet, now);
    return now;
}

bool relay_truncate(struct call *call) {
    return call->budget.on_deadline == DEADLINE_TRUNCATE && !call->facts.json_output &&
           !call->budget.accept && attempt_truncate(call->attempt);
}

static bool overrule(struct attempt *attempt, enum outcome outcome, const char *problem) {
    attempt->outcome = outcome;
    attempt->problem = arena_copy(&attempt->call->arena, span_of(problem));

    return false;
}

/* An answer that was held: `*whole` becomes its one body. */
static bool judge(struct attempt *attempt, struct span *whole) {
    struct call *call = attempt->call;
    struct error why;
    if (!(*whole = pipeline_whole(attempt)).at)
        return overrule(attempt, OUTCOME_BROKEN, "its events make no reply within limits.reply");
    if (!call->budget.accept || call->counting ||
        accept_check(call->budget.accept, call->api, call_request_json(call),
                     jdoc_scan(&call->worker->reply_doc, *whole), &why))
        return true;
    return overrule(attempt, OUTCOME_REJECTED, why.message);
}

bool relay_judge(struct attempt *attempt) {
    return judge(attempt, &(struct span){0});
}

bool relay_conclude(struct call *call) {
    struct attempt *attempt = call->attempt;
    struct span whole = SPAN_NONE;
    if (attempt->outcome != OUTCOME_OK && attempt->outcome != OUTCOME_TRUNCATED) {
        if (attempt->committed)
            send_events(call, &call->worker->output);
        return false;
    }
    if (!attempt->committed && !judge(attempt, &whole))
        return false;
    if (!caching_keep(call, &whole))
        return overrule(attempt, OUTCOME_BROKEN, "its reply lacks one vector for each input");
    call->answered_at = attempt->ended_at;
    if (attempt->outcome == OUTCOME_TRUNCATED) {
        call->trace.status = CALL_TRUNCATED;
        call->trace.degraded |= DEGRADED_BIT(DEGRADED_TRUNCATED);
        call->trace.missed |= BUDGET_BIT(BUDGET_TOTAL);
    }
    if (call->facts.stream) {
        call->trace.content_sent = attempt->meter.chunks > 0;
        deliver_last_events(call, buf_span(attempt_sink(attempt)), attempt->pipeline.ending_at);
    } else {
        deliver_whole(call, attempt->content_type, whole);
    }
    return true;
}
