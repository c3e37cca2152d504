#include "core/trace/field.h"

#define AT(member) .offset = offsetof(struct trace, member)
#define IN_ATTEMPT(member) .offset = offsetof(struct trace_attempt, member)
#define NAMES(array) .names = (array), .name_count = COUNT(array)

_Static_assert(sizeof(enum call_status) == sizeof(int), "FIELD_ENUM is read as an int");

const struct field trace_fields[] = {
    {"request_id", FIELD_UNSTORED, FIELD_ID, AT(id)},
    {"client_request_id", 1, FIELD_TEXT, AT(client_request_id)},
    {"upstream_request_id", 2, FIELD_TEXT, AT(upstream_request_id)},
    {"trace_id", 3, FIELD_TEXT, AT(trace_id)},
    {"parent_span_id", 100, FIELD_TEXT, AT(parent_span_id), .use = FIELD_INTERNAL},
    {"trace_sampled", 101, FIELD_BOOL, AT(trace_sampled), .use = FIELD_INTERNAL},
    {"time", FIELD_UNSTORED, FIELD_TIME, AT(id)},
    {"metrics_version", 4, FIELD_INT, AT(metrics_version)},
    {"workflow", 5, FIELD_TEXT, AT(workflow), .use = FIELD_ROLLED},
    {"tenant", 6, FIELD_TEXT, AT(tenant), .use = FIELD_LABEL},
    {"tier", 7, FIELD_TEXT, AT(tier), .use = FIELD_ROLLED},
    {"user", 8, FIELD_TEXT, AT(user), .use = FIELD_LABEL},
    {"role", 9, FIELD_TEXT, AT(role), .use = FIELD_LABEL},
    {"key", 62, FIELD_TEXT, AT(key), .use = FIELD_LABEL},
    {"run", 10, FIELD_TEXT, AT(run), .use = FIELD_LABEL},
    {"job", 80, FIELD_TEXT, AT(job), .use = FIELD_LABEL},
    {"risk", 11, FIELD_TEXT, AT(risk), .use = FIELD_LABEL},
    {"difficulty", 12, FIELD_TEXT, AT(difficulty), .use = FIELD_LABEL},
    {"route", 13, FIELD_ENUM, AT(api), .use = FIELD_LABEL, NAMES(api_names)},
    {"stream", 14, FIELD_BOOL, AT(stream), .use = FIELD_LABEL},
    {"upstream_stream", 15, FIELD_BOOL, AT(upstream_stream), .use = FIELD_INTERNAL},
    {"model", 16, FIELD_TEXT, AT(model), .use = FIELD_ROLLED},
    {"served_model", 17, FIELD_TEXT, AT(served_model), .use = FIELD_LABEL},
    {"upstream", 18, FIELD_TEXT, AT(upstream), .use = FIELD_LABEL},
    {"node", 105, FIELD_TEXT, AT(node), .use = FIELD_LABEL},
    {"status", 19, FIELD_ENUM, AT(status), .use = FIELD_ROLLED, NAMES(call_status_names)},
    {"http_status", 20, FIELD_INT, AT(http_status), .use = FIELD_LABEL},
    {"error_code", 21, FIELD_TEXT, AT(error_code), .use = FIELD_LABEL},
    {"failed_stage", 22, FIELD_ENUM, AT(failed_stage), .use = FIELD_LABEL, NAMES(stage_names)},
    {"content_sent", 23, FIELD_BOOL, AT(content_sent)},
    {"app_ms", 24, FIELD_MICROS, AT(stage_us[STAGE_APP]), .use = FIELD_STAGE},
    {"receive_ms", 25, FIELD_MICROS, AT(stage_us[STAGE_RECEIVE]), .use = FIELD_STAGE},
    {"prepare_ms", 26, FIELD_MICROS, AT(stage_us[STAGE_PREPARE]), .use = FIELD_STAGE},
    {"queue_ms", 27, FIELD_MICROS, AT(stage_us[STAGE_QUEUE]), .use = FIELD_STAGE},
    {"retry_ms", 28, FIELD_MICROS, AT(stage_us[STAGE_RETRY]), .use = FIELD_STAGE},
    {"connect_ms", 29, FIELD_MICROS, AT(stage_us[STAGE_CONNECT]), .use = FIELD_STAGE},
    {"model_ms", 30, FIELD_MICROS, AT(stage_us[STAGE_MODEL]), .use = FIELD_STAGE},
    {"deliver_ms", 31, FIELD_MICROS, AT(stage_us[STAGE_DELIVER]), .use = FIELD_STAGE},
    {"total_ms", 32, FIELD_MICROS, AT(total_us)},
    {"ttft_ms", 33, FIELD_MICROS, AT(ttft_us)},
    {"first_answer_ms", 34, FIELD_MICROS, AT(first_answer_us)},
    {"model_ttft_ms", 35, FIELD_MICROS, AT(model_ttft_us)},
    {"generation_ms", 36, FIELD_MICROS, AT(generation_us)},
    {"tpot_ms", 37, FIELD_NANOS, AT(tpot_ns)},
    {"chunks", 38, FIELD_COUNT, AT(chunks)},
    {"icl_max_ms", 39, FIELD_MICROS, AT(icl_max_us)},
    {"gaps", 40, FIELD_GAPS, AT(gaps), .use = FIELD_INTERNAL},
    {"client_wait_ms", 41, FIELD_MICROS, AT(client_wait_us)},
    {"input_tokens", 42, FIELD_COUNT, AT(usage.input)},
    {"cached_tokens", 43, FIELD_COUNT, AT(usage.cached)},
    {"cache_write_tokens", 44, FIELD_COUNT, AT(usage.cache_write)},
    {"cache_write_1h_tokens", 45, FIELD_COUNT, AT(usage.cache_write_1h), .use = FIELD_INTERNAL},
    {"output_tokens", 46, FIELD_COUNT, AT(usage.output)},
    {"reasoning_tokens", 47, FIELD_COUNT, AT(usage.reasoning)},
    {"usage_estimated", 48, FIELD_BOOL, AT(usage.estimated)},
    {"trimmed_tokens", 49, FIELD_COUNT, AT(trimmed_tokens)},
    {"context_dropped", 63, FIELD_WORDS, AT(context_dropped)},
    {"cost_usd", 50, FIELD_REAL, AT(cost_usd)},
    {"cost_estimated", 64, FIELD_BOOL, AT(cost_estimated), .use = FIELD_LABEL},
    {"wasted_usd", 51, FIELD_REAL, AT(wasted_usd)},
    {"attempts", 52, FIELD_ATTEMPTS, AT(attempts)},
    {"in_flight", 53, FIELD_COUNT, AT(in_flight)},
    {"queue_depth", 54, FIELD_COUNT, AT(queue_depth)},
    {"replica", 85, FIELD_INT, AT(replica), .use = FIELD_INTERNAL},
    {"background", 86, FIELD_BOOL, AT(background), .use = FIELD_INTERNAL},
    {"system_head", 87, FIELD_COUNT, AT(system_head), .use = FIELD_INTERNAL},
    {"system_tail", 88, FIELD_COUNT, AT(system_tail), .use = FIELD_INTERNAL},
    {"cache", 55, FIELD_ENUM, AT(cache), .use = FIELD_LABEL, NAMES(cache_result_names)},
    {"cache_off_reason", 70, FIELD_TEXT, AT(cache_off_reason), .use = FIELD_LABEL},
    {"saved_usd", 71, FIELD_REAL, AT(saved_usd)},
    {"rules", 56, FIELD_WORDS, AT(rules), .use = FIELD_LABEL},
    {"degraded", 57, FIELD_BITS, AT(degraded), .use = FIELD_LABEL, NAMES(degradation_names)},
    {"missed", 58, FIELD_BITS, AT(missed), .use = FIELD_SHOWN, NAMES(budget_key_names)},
    {"within_budget", 59, FIELD_BOOL, AT(within_budget)},
    {"counted_apart", 60, FIELD_BOOL, AT(excluded_from_slo)},
    {"replayed", 120, FIELD_BOOL, AT(replayed), .use = FIELD_LABEL},
    {"error_budget", 61, FIELD_REAL, AT(error_budget), .use = FIELD_INTERNAL},
    {"verdict", 72, FIELD_ENUM, AT(verdict), .use = FIELD_LABEL, NAMES(verdict_names)},
    {"run_verdict", 73, FIELD_ENUM, AT(run_verdict), .use = FIELD_INTERNAL, NAMES(verdict_names)},
    {"run_succeeded", 74, FIELD_BOOL, AT(run_succeeded), .use = FIELD_INTERNAL},
    {"run_limit", 75, FIELD_TEXT, AT(run_limit), .use = FIELD_LABEL},
    {"in_run", 76, FIELD_BOOL, AT(in_run), .use = FIELD_INTERNAL},
};
const size_t trace_field_count = COUNT(trace_fields);

const struct field attempt_fields[] = {
    {"model", 1, FIELD_TEXT, IN_ATTEMPT(model)},
    {"reason", 2, FIELD_TEXT, IN_ATTEMPT(reason)},
    {"outcome", 3, FIELD_TEXT, IN_ATTEMPT(outcome)},
    {"start_ms", 4, FIELD_MICROS, IN_ATTEMPT(start_us)},
    {"duration_ms", 5, FIELD_MICROS, IN_ATTEMPT(duration_us)},
    {"http_status", 6, FIELD_INT, IN_ATTEMPT(http_status)},
    {"cost_usd", 7, FIELD_REAL, IN_ATTEMPT(cost_usd)},
};
const size_t attempt_field_count = COUNT(attempt_fields);

const struct field *field_named(struct span name) {
    for (size_t i = 0; i < COUNT(trace_fields); i++) {
        if (span_is(name, trace_fields[i].name))
            return &trace_fields[i];
    }
    return NULL;
}
