/* The end of a call, and the only place that knows of its trace. */
#include <math.h>

#include "call/item.h"
#include "call/pair.h"
#include "call/stages/stage.h"
#include "services/runtime/monitor.h"

/* Time before the last attempt is not all retries, where pacer preempted the call. */
static void move_time(int64_t stage_us[STAGE_COUNT], enum stage to, int64_t ns) {
    int64_t moved_us =
        stage_us[to] == NONE ? 0 : MIN(ns / NS_PER_US, MAX(stage_us[STAGE_RETRY], 0));
    stage_us[STAGE_RETRY] -= moved_us;
    stage_us[to] += moved_us;
}

enum stage settle_stages(const struct call *call, int64_t now, int64_t stage_us[STAGE_COUNT]) {
    const struct attempts *attempts = &call->attempts;
    const struct attempt *attempt =
        attempts->dispatch.next.at || attempts->ended_in_queue ? NULL : call->attempt;
    const struct http_request *request = call->http;
    int64_t written_at = attempt ? attempt->fetch.written_at : 0;
    /* When each stage ended, or 0. */
    const int64_t ends[STAGE_COUNT] = {[STAGE_APP] = request->first_byte_at,
                                       [STAGE_RECEIVE] = request->fault ? 0 : request->received_at,
                                       [STAGE_PREPARE] = attempts->prepared_at,
                                       [STAGE_QUEUE] = attempts->admitted_at,
                                       [STAGE_RETRY] = attempt ? attempt->started_at : 0,
                                       [STAGE_CONNECT] =
                                           written_at ? written_at : call->response.answered_at,
                                       [STAGE_MODEL] = call->response.answered_at};
    enum stage current = STAGE_UNSET;
    int64_t passed_us = 0;
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        stage_us[stage] = NONE;
        if (current != STAGE_UNSET || (stage == STAGE_APP && !call->caller.has_app_time))
            continue;
        if (!ends[stage])
            current = stage;
        /* Rounding each end, and not each length, is what makes the lengths add up. */
        int64_t end_us = ((ends[stage] ? ends[stage] : now) - call->start_time) / NS_PER_US;
        stage_us[stage] = MAX(end_us - passed_us, 0);
        passed_us += stage_us[stage];
    }
    if (!attempts->dispatch.preemptions)
        return current;
    bool is_requeued = attempts->ended_in_queue && current == STAGE_RETRY;
    move_time(stage_us, STAGE_QUEUE,
              attempts->requeued_ns + (is_requeued ? now - call->attempt->ended_at : 0));
    move_time(stage_us, STAGE_MODEL, attempts->continued_ns);
    return is_requeued ? STAGE_QUEUE : current;
}

static int64_t us_between(int64_t from, int64_t to) {
    return to ? (to - from) / NS_PER_US : NONE;
}

static void describe_request(const struct call *call, struct trace *trace) {
    const struct caller *caller = &call->caller;
    const struct request_facts *facts = &call->request.facts;
    trace->id = call->id;
    trace->api = call->api;
    trace->node = span_of(call->worker->first_config->cluster.node);
    trace->client_request_id = caller->request_id;
    trace->trace_id = caller->trace_id;
    trace->parent_span_id = caller->parent_span_id;
    trace->trace_sampled = caller->trace_sampled;
    trace->key = caller->key_name;
    trace->workflow = caller->workflow_name;
    trace->tenant = caller->tenant;
    trace->tier = caller->tier;
    trace->user = caller->user;
    trace->role = caller->role;
    trace->job = caller->job;
    trace->risk = caller->risk;
    trace->replayed = caller->is_replay;
    trace->deadline_ms = caller->deadline_ms;
    trace->run = call_run_id(call);
    trace->difficulty = caller->difficulty.at ? caller->difficulty : call->classify.difficulty;
    trace->stream = facts->stream;
    trace->upstream_stream = call->streams;
    trace->rules = call->rules.names;
    trace->passed_over = call->plan.passed_over;
    if (call->attempt)
        trace->dropped_hints = pipeline_dropped_hints(&call->attempt->pipeline);
    trace->error_budget = call->rules.are_known ? call->budget->error_budget : NAN;
    if (!call->request.is_parsed)
        return;
    trace->requested_model = call->request.model;
    trace->requested_output_tokens = facts->max_output_tokens;
    trace->estimated_input_tokens = facts->input_tokens;
    trace->has_tools = facts->has_tools;
}

static void describe_ending(const struct call *call, int64_t now, struct trace *trace) {
    struct answer_labels labels = call_labels(call);
    trace->model = labels.model;
    trace->served_model = labels.served_model;
    trace->context_dropped = labels.context_dropped;
    trace->degraded = labels.degraded;
    trace->trimmed_tokens = labels.trimmed_tokens;
    trace->cache = labels.cache;
    trace->saved_usd = labels.saved_usd;
    trace->cache_off_reason = call->cache.off_reason;
    trace->status = call->ending.status;
    trace->error_code = call->ending.error_code;
    trace->http_status = call->response.status;
    trace->content_sent = call->response.content_sent;
    trace->client_wait_us = call->relay.committed ? call->relay.client_wait_us : NONE;
    enum stage last = settle_stages(call, now, trace->stage_us);
    trace->total_us = 0;
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        trace->total_us += MAX(trace->stage_us[stage], 0);
    if (trace->status != CALL_OK && trace->status != CALL_TRUNCATED)
        trace->failed_stage = last;
    if (call->ending.missed & BUDGET_BIT(BUDGET_INPUT_TOKENS)) {
        trace->usage.input = call->request.facts.input_tokens;
        trace->usage.estimated = true;
    }
}

static void describe_answer(const struct call *call, const struct attempt *attempt,
                            struct trace *trace) {
    trace->served_model = attempt_served_model(attempt);
    trace->upstream = span_of(attempt->model->upstream->name);
    trace->upstream_request_id = attempt->request_id;
    trace->usage = attempt_usage(attempt);
    trace->hit_output_cap = attempt->reply.finish == FINISH_LENGTH;
    if (!attempt->meter.chunks && (!attempt->in_events || attempt->is_whole))
        return;
    meter_report(&attempt->meter, call->start_time,
                 reply_streamed_tokens(&attempt->reply, &trace->usage), trace);
    if (attempt->pipeline.is_resuming)
        trace->model_ttft_us = attempt->pipeline.first_wait / NS_PER_US;
    else if (attempt->target.continues)
        trace->model_ttft_us = attempt->first_wait / NS_PER_US;
    else if (attempt->content_at)
        trace->model_ttft_us = attempt_wait(attempt) / NS_PER_US;
}

static void describe_prompt(const struct kept_marks *prompt, struct trace *trace) {
    if (prompt->hashes.len) {
        trace->prompt_marks = prompt->hashes;
        trace->prompt_bytes = prompt->bytes;
    }
    if (prompt->has_long_system) {
        trace->system_head = prompt->system_head;
        trace->system_tail = prompt->system_tail;
    }
}

static void describe_attempts(const struct call *call, const struct attempt *answer,
                              struct trace_attempt *list, struct trace *trace) {
    const struct records *records = &call->records;
    bool is_reused = trace->cache == CACHE_HIT || trace->cache == CACHE_SIMILAR;
    bool was_used = answer && (trace->status == CALL_OK || trace->status == CALL_TRUNCATED ||
                               (trace->status == CALL_CANCELLED && trace->content_sent));
    trace->attempts = list;
    trace->attempt_count = records->count;
    trace->in_flight = call->attempts.in_flight;
    trace->queue_depth = call->attempts.queue_depth;
    describe_prompt(&call->attempts.prompt, trace);
    trace->replica = call->attempt ? (int)call->attempt->target.replica + 1 : NONE;
    trace->background = call->attempt && call->budget->class == CLASS_BACKGROUND;
    trace->cost_usd = call_cost_usd(call);
    trace->wasted_usd = isnan(trace->cost_usd) ? NAN : 0;
    for (size_t i = 0; i < records->count; i++) {
        const struct attempt_record *one = &records->at[i];
        list[i] =
            (struct trace_attempt){.model = call_model_name(call, one->model),
                                   .reason = span_of(reason_names[one->reason]),
                                   .outcome = span_of(one->outcome),
                                   .start_us = us_between(call->start_time, one->started_at),
                                   .duration_us = us_between(one->started_at, one->ended_at),
                                   .http_status = one->http_status,
                                   .cost_usd = one->cost.usd,
                                   .replica = (int)one->replica + 1,
                                   .first_token_us = us_between(one->started_at, one->content_at),
                                   .retry_after_ms = one->retry_after_ms};
        for (int unit = 0; unit < RATE_UNIT_COUNT; unit++)
            list[i].rate_limits[unit] = one->rate_limits[unit] ? one->rate_limits[unit] : NONE;
        trace->cost_estimated |= one->cost.estimated && one->cost.usd > 0;
        if (!is_reused && (!was_used || (i >= records->subrequests && i != answer->record)))
            trace->wasted_usd += one->cost.usd;
    }
}

static void describe_preemptions(const struct call *call, struct trace_attempt *list,
                                 struct trace *trace) {
    trace->preemptions = call->attempts.dispatch.preemptions;
    trace->wasted_input_tokens = trace->wasted_output_tokens = 0;
    for (size_t i = 0; i < call->records.count; i++) {
        const struct attempt_record *one = &call->records.at[i];
        double usd = record_wasted_usd(call, one);
        trace->wasted_input_tokens += one->wasted_input;
        trace->wasted_output_tokens += one->wasted_output;
        trace->wasted_usd += usd;
        trace->cost_usd += usd;
        list[i].cost_usd += usd;
    }
}

static void tell_experiment(const struct call *call, const struct trace *trace) {
    struct call_result result = {.degraded = trace->degraded,
                                 .hit_output_cap = trace->hit_output_cap,
                                 .within_budget = trace->within_budget,
                                 .cost_usd = trace->cost_usd,
                                 .total_us = trace->total_us - MAX(trace->stage_us[STAGE_APP], 0),
                                 .queue_us = MAX(trace->stage_us[STAGE_QUEUE], 0)};
    (call_is_own(call) ? pair_take_ending : experiment_settle)(call, &result);
}

void settle_call(const struct call *call, int64_t now) {
    const struct attempt *answer = call_answering_attempt(call);
    struct trace_attempt attempts[TRACE_ATTEMPTS_MAX];
    struct trace trace;
    trace_init(&trace);
    describe_request(call, &trace);
    describe_ending(call, now, &trace);
    if (answer)
        describe_answer(call, answer, &trace);
    /* A client that streams sees nothing of an answer that is held, or ready, until it is whole. */
    if (trace.stream && !call->relay.committed)
        trace.ttft_us = trace.first_answer_us =
            us_between(call->start_time, call->response.answered_at);
    describe_attempts(call, answer, attempts, &trace);
    if (call->attempts.dispatch.preemptions) {
        describe_preemptions(call, attempts, &trace);
        records_book_waste(call);
    }
    call_conclude(call, budget_missed_targets(call->budget, &trace));
    trace.missed = call->ending.missed;
    trace.excluded_from_slo = call->ending.excluded_from_slo;
    trace.within_budget = budget_was_kept(&trace);
    for (const struct call_stage *const *stage = call_stages; *stage; stage++)
        if ((*stage)->end)
            (*stage)->end(call);
    trace.run_limit = call->run.limit;
    trace.in_run = call->run.is_logged;
    trace.run_anchor = call->run.is_logged ? call->run.anchor : NONE;
    item_report(call, &trace.usage);
    if (call->experiment.takes_part || call_is_own(call))
        tell_experiment(call, &trace);
    if (call->counting || call_is_own(call))
        return;
    if (call->caller.workflow)
        pressure_add(call->state->workflows[call->caller.workflow->index], &trace, now);
    store_add(call->worker->store, call->worker->shard, &trace);
    monitor_add(call->worker->monitor, call->worker->shard, call->config, &trace);
}
