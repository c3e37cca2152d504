#include <math.h>

#include "base/text.h"
#include "gateway/call.h"
#include "policy/budget.h"
#include "policy/cost.h"

enum stage settle_stages(const struct call *call, int64_t now, int64_t stage_us[STAGE_COUNT]) {
    const struct attempt *attempt = call->attempt;
    const struct http_request *request = call->request;
    int64_t written_at = attempt ? attempt->fetch.written_at : 0;
    /* When each stage ended, or 0. */
    const int64_t ends[STAGE_COUNT] = {[STAGE_APP] = request->first_byte_at,
                                       [STAGE_RECEIVE] = request->fault ? 0 : request->received_at,
                                       [STAGE_PREPARE] = call->prepared_at,
                                       [STAGE_QUEUE] = call->prepared_at,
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
        int64_t end_us = ((ends[stage] ? ends[stage] : now) - call->zero) / NS_PER_US;
        stage_us[stage] = MAX(end_us - passed_us, 0);
        passed_us += stage_us[stage];
    }
    return current;
}

void settle_attempt(struct call *call, const struct attempt *attempt) {
    struct trace *trace = &call->trace;
    size_t count = trace->attempt_count;
    if ((count & (count - 1)) == 0) { /* the list is full at 0, 1, 2, 4... */
        struct trace_attempt *grown = arena_array(&call->arena, MAX(2 * count, 1), sizeof *grown);
        if (!grown)
            return;
        if (count)
            memcpy(grown, call->booked, count * sizeof *grown);
        trace->attempts = call->booked = grown;
    }
    struct usage usage = attempt_usage(attempt);
    call->booked[trace->attempt_count++] =
        (struct trace_attempt){.model = call_model_name(call, attempt->model),
                               .reason = span_of(attempt->reason),
                               .outcome = span_of(attempt_outcome_name(attempt)),
                               .start_us = (attempt->started_at - call->zero) / NS_PER_US,
                               .duration_us = (attempt->ended_at - attempt->started_at) / NS_PER_US,
                               .http_status = attempt->http_status,
                               .cost_usd = cost_of_usage(&attempt->model->price, &usage)};
}

static void describe_answer(struct call *call, const struct attempt *attempt) {
    struct trace *trace = &call->trace;
    trace->model = call_model_name(call, attempt->model);
    struct span served = call_keep_text(call, attempt->reply.model, IDENTIFIER_MAX);
    trace->served_model = text_is_identifier(served) ? served : SPAN_NONE;
    trace->upstream = span_of(attempt->model->upstream->name);
    trace->upstream_request_id = attempt->request_id;
    trace->in_flight = attempt->in_flight;
    trace->queue_depth = 0;
    trace->usage = attempt_usage(attempt);
    if (attempt->in_events)
        meter_report(&attempt->meter, call->zero, attempt->fetch.written_at,
                     reply_streamed_tokens(&attempt->reply, &trace->usage), trace);
}

/* The latest attempt is booked last. */
static void add_up_cost(struct call *call) {
    struct trace *trace = &call->trace;
    if (trace->attempt_count == 0)
        return;
    bool was_used = trace->status == CALL_OK || trace->status == CALL_TRUNCATED ||
                    (trace->status == CALL_CANCELLED && trace->content_sent);
    trace->cost_usd = trace->wasted_usd = 0;
    for (size_t i = 0; i < trace->attempt_count; i++) {
        trace->cost_usd += trace->attempts[i].cost_usd;
        if (!was_used || i + 1 < trace->attempt_count)
            trace->wasted_usd += trace->attempts[i].cost_usd;
    }
    if (isnan(trace->cost_usd))
        trace->wasted_usd = NAN;
}

void settle_call(struct call *call) {
    struct trace *trace = &call->trace;
    enum stage last = settle_stages(call, clock_now(), trace->stage_us);
    trace->total_us = 0;
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        trace->total_us += MAX(trace->stage_us[stage], 0);
    if (trace->status != CALL_OK && trace->status != CALL_TRUNCATED)
        trace->failed_stage = last;
    if (call->attempt) {
        settle_attempt(call, call->attempt);
        describe_answer(call, call->attempt);
    }
    add_up_cost(call);
    trace->missed |= budget_missed_targets(&call->budget, trace);
    trace->within_budget = trace->status == CALL_OK && !trace->missed;
    if (trace->status == CALL_CANCELLED)
        trace->counted_apart = !trace->missed;
    if (!call->counting)
        store_add(call->worker->store, call->worker->lane, trace);
}
