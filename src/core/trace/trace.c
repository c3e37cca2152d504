#include "core/trace/trace.h"

#include <math.h>

const char *const call_status_names[CALL_STATUS_COUNT] = {"ok",      "truncated", "error",
                                                          "timeout", "rejected",  "cancelled"};
const char *const stage_names[STAGE_COUNT] = {"app",   "receive", "prepare", "queue",
                                              "retry", "connect", "model",   "deliver"};
const char *const budget_key_names[BUDGET_KEY_COUNT] = {
    "max_ttft_ms",  "max_tpot_ms",      "max_first_answer_ms", "max_total_ms",
    "max_stall_ms", "max_input_tokens", "max_cost_usd",        "max_attempt_ms"};
const char *const degradation_names[DEGRADATION_COUNT] = {
    "failover", "pressure", "stale",   "fallback_reply", "cost",
    "classify", "summary",  "wrap_up", "truncated"};
const char *const cache_result_names[CACHE_RESULT_COUNT] = {"off", "miss", "hit", "similar",
                                                            "stale"};
const char *const verdict_names[VERDICT_COUNT] = {"wrong", "correct"};

void trace_init(struct trace *trace) {
    *trace = (struct trace){
        .metrics_version = METRICS_VERSION,
        .requested_output_tokens = NONE,
        .estimated_input_tokens = NONE,
        .deadline_ms = NONE,
        .http_status = NONE,
        .failed_stage = STAGE_UNSET,
        .total_us = NONE,
        .ttft_us = NONE,
        .first_answer_us = NONE,
        .model_ttft_us = NONE,
        .generation_us = NONE,
        .tpot_ns = NONE,
        .chunks = NONE,
        .icl_max_us = NONE,
        .client_wait_us = NONE,
        .usage = USAGE_UNKNOWN,
        .trimmed_tokens = NONE,
        .cost_usd = NAN,
        .wasted_usd = NAN,
        .saved_usd = NAN,
        .preemptions = NONE,
        .wasted_input_tokens = NONE,
        .wasted_output_tokens = NONE,
        .in_flight = NONE,
        .queue_depth = NONE,
        .replica = NONE,
        .system_head = NONE,
        .system_tail = NONE,
        .prompt_bytes = NONE,
        .error_budget = NAN,
        .run_anchor = NONE,
        .verdict = VERDICT_UNSET,
        .run_verdict = VERDICT_UNSET,
    };
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        trace->stage_us[stage] = NONE;
}

int64_t trace_ttft_sample_us(const struct trace *trace) {
    if (trace->ttft_us != NONE || !trace->upstream_stream)
        return trace->ttft_us;
    bool waited_too_long =
        trace->status == CALL_TIMEOUT || (trace->missed & BUDGET_BIT(BUDGET_TTFT));
    return waited_too_long ? trace->total_us : NONE;
}

size_t trace_answer_attempts(const struct trace *trace) {
    static const char *const subrequests[] = {"classify", "summary", "embed"};
    size_t count = 0;
    for (size_t i = 0; i < trace->attempt_count; i++)
        count += span_index(trace->attempts[i].reason, subrequests, COUNT(subrequests)) == NONE;
    return count - (size_t)MIN(MAX(trace->preemptions, 0), MAX((int64_t)count - 1, 0));
}
