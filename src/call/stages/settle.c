#include <ctype.h>
#include <math.h>

#include "call/attempts/attempt_use.h"
#include "call/stages/run_call.h"
#include "core/policy/budget/budget.h"
#include "core/policy/budget/cost.h"
#include "lib/base/text.h"
#include "services/runtime/monitor.h"

enum stage settle_stages(const struct call *call, int64_t now, int64_t stage_us[STAGE_COUNT]) {
    const struct attempt *attempt =
        call->plan.retry_at || call->plan.waiting.was_in_vain ? NULL : call->attempt;
    const struct http_request *request = call->request;
    int64_t written_at = attempt ? attempt->fetch.written_at : 0;
    /* When each stage ended, or 0. */
    const int64_t ends[STAGE_COUNT] = {[STAGE_APP] = request->first_byte_at,
                                       [STAGE_RECEIVE] = request->fault ? 0 : request->received_at,
                                       [STAGE_PREPARE] = call->prepared_at,
                                       [STAGE_QUEUE] = call->admitted_at,
                                       [STAGE_RETRY] = attempt ? attempt->started_at : 0,
                                       [STAGE_CONNECT] =
                                           written_at ? written_at : call->answered_at,
                                       [STAGE_MODEL] = call->answered_at};
    enum stage current = STAGE_UNSET;
    int64_t passed_us = 0;
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        stage_us[stage] = NONE;
        if (current != STAGE_UNSET || (stage == STAGE_APP && !call->has_app_time))
            continue;
        if (!ends[stage])
            current = stage;
        /* Rounding each end, and not each length, is what makes the lengths add up. */
        int64_t end_us = ((ends[stage] ? ends[stage] : now) - call->start_time) / NS_PER_US;
        stage_us[stage] = MAX(end_us - passed_us, 0);
        passed_us += stage_us[stage];
    }
    return current;
}

bool settle_open_attempt_record(struct call *call, struct attempt *attempt) {
    struct trace *trace = &call->trace;
    size_t count = trace->attempt_count;
    if ((count & (count - 1)) == 0) { /* the list is full at 0, 1, 2, 4... */
        size_t room = MAX(2 * count, 1);
        struct trace_attempt *grown =
            count < TRACE_ATTEMPTS_MAX
                ? arena_array(&call->arena, room, sizeof *grown + sizeof(struct attempt_use))
                : NULL;
        if (!grown)
            return false;
        struct attempt_use *uses = (void *)(grown + room);
        if (count) {
            memcpy(grown, call->booked, count * sizeof *grown);
            memcpy(uses, call->reservation.attempts, count * sizeof *uses);
        }
        trace->attempts = call->booked = grown;
        call->reservation.attempts = uses;
    }
    attempt->record = trace->attempt_count++;
    call->booked[attempt->record] =
        (struct trace_attempt){.model = call_model_name(call, attempt->model),
                               .reason = span_of(reason_names[attempt->target.reason]),
                               .start_us = (attempt->started_at - call->start_time) / NS_PER_US};
    return true;
}

/* The provider goes on with a background response, even if pacer hangs up. */
static struct span open_response_id(const struct attempt *attempt) {
    const struct reply *reply = &attempt->reply;
    bool is_open = attempt->call->reservation.is_background && attempt->api == API_RESPONSES &&
                   reply->usage.input <= 0 && reply->usage.output <= 0;
    for (size_t i = 0; is_open && i < reply->id.len; i++) /* it goes into a URL */
        is_open = isalnum((unsigned char)reply->id.at[i]) || strchr("_-=", reply->id.at[i]);
    return is_open ? reply->id : SPAN_NONE;
}

/* Of an attempt that is still open, it books what has happened so far: that is a probe that lost.
 */
void settle_attempt(struct attempt *attempt) {
    struct trace_attempt *booked = &attempt->call->booked[attempt->record];
    bool is_open = attempt->outcome == OUTCOME_OPEN;
    struct cost cost = attempt_cost(attempt);
    booked->outcome = span_of(is_open ? "lost" : attempt_outcome_name(attempt));
    booked->duration_us =
        ((is_open ? clock_now() : attempt->ended_at) - attempt->started_at) / NS_PER_US;
    booked->http_status = attempt->http_status;
    booked->cost_usd = cost.usd;
    attempt->call->reservation.attempts[attempt->record] =
        (struct attempt_use){attempt_usage(attempt), cost.estimated, attempt->model,
                             attempt->target.replica, open_response_id(attempt)};
}

double settle_spent_usd(const struct call *call) {
    double spent = 0;
    for (size_t i = 0; i < call->trace.attempt_count; i++)
        spent += call->booked[i].cost_usd;
    return spent;
}

static void describe_answer(struct call *call, const struct attempt *attempt) {
    struct trace *trace = &call->trace;

    struct span served = call_keep_text(call, attempt->reply.model, IDENTIFIER_MAX);
    trace->served_model = text_is_identifier(served) ? served : SPAN_NONE;
    trace->upstream = span_of(attempt->model->upstream->name);
    trace->upstream_request_id = attempt->request_id;

    trace->usage = attempt_usage(attempt);
    if (!attempt->meter.chunks && !attempt->in_events)
        return;
    int64_t released_at = call->facts.stream && !call->committed ? call->answered_at : 0;
    meter_report(&attempt->meter, call->start_time,
                 reply_streamed_tokens(&attempt->reply, &trace->usage), trace);
    if (attempt->pipeline.is_resuming)
        trace->model_ttft_us = attempt->pipeline.first_wait / NS_PER_US;
    else if (attempt->content_at)
        trace->model_ttft_us = attempt_wait(attempt) / NS_PER_US;
    /* A client that streams sees nothing of an answer that is held for its checks. */
    if (call->facts.stream && !call->committed)
        trace->ttft_us = trace->first_answer_us =
            released_at ? (released_at - call->start_time) / NS_PER_US : NONE;
}

static void add_up_cost(struct call *call, const struct attempt *answer) {
    struct trace *trace = &call->trace;
    if (trace->attempt_count == 0)
        return;
    bool was_used = answer && (trace->status == CALL_OK || trace->status == CALL_TRUNCATED ||
                               (trace->status == CALL_CANCELLED && trace->content_sent));
    size_t subrequests = trace->attempt_count - trace_answer_attempts(&call->trace);
    trace->cost_usd = settle_spent_usd(call);
    for (size_t i = 0; i < trace->attempt_count; i++)
        trace->cost_estimated |=
            call->reservation.attempts[i].cost_is_estimated && call->booked[i].cost_usd > 0;
    trace->wasted_usd = isnan(trace->cost_usd) ? NAN : 0;
    if (trace->cache == CACHE_HIT || trace->cache == CACHE_SIMILAR)
        return;
    for (size_t i = 0; i < trace->attempt_count; i++)
        if (!was_used || (i >= subrequests && i != answer->record))
            trace->wasted_usd += trace->attempts[i].cost_usd;
}

void settle_call(struct call *call) {
    struct trace *trace = &call->trace;
    int64_t now = clock_now();
    enum stage last = settle_stages(call, now, trace->stage_us);
    trace->total_us = 0;
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        trace->total_us += MAX(trace->stage_us[stage], 0);
    if (trace->status != CALL_OK && trace->status != CALL_TRUNCATED)
        trace->failed_stage = last;
    bool fell_back = trace->degraded & DEGRADED_STAND_IN;
    const struct attempt *answer = fell_back ? NULL : call->attempt;
    if (answer)
        describe_answer(call, answer);
    add_up_cost(call, answer);
    trace->missed |= budget_missed_targets(&call->budget, trace);
    trace->within_budget = trace->status == CALL_OK && !trace->missed && !fell_back;
    if (trace->status == CALL_CANCELLED)
        trace->excluded_from_slo = !trace->missed;
    if (call->run)
        run_call_leave(call);
    if (call->counting)
        return;
    if (call->workflow)
        pressure_add(call->state->workflows[call->workflow->index], trace, now);
    store_add(call->worker->store, call->worker->shard, trace);
    monitor_add(call->worker->monitor, call->worker->shard, call->config, trace);
}
