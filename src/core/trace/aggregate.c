#include "core/trace/aggregate.h"

#include <math.h>

#include "core/trace/request_id.h"
#include "core/trace/wire.h"

enum {
    TAG_FIRST = 1,
    TAG_LAST = 2,
    TAG_RUNS_FIRST = 3,
    TAG_RUNS_LAST = 4,
    TAG_SUMS = 8,
    TAG_SPREADS = 1024
};
_Static_assert((int)STAGE_COUNT <= AGGREGATE_STAGES_MAX, "each stage has its sums");

const char *const view_names[VIEW_COUNT] = {"model", "feature"};

static int64_t earlier(int64_t a_us, int64_t b_us) {
    return a_us && b_us ? MIN(a_us, b_us) : MAX(a_us, b_us);
}

static void cover(struct aggregate *aggregate, int64_t first_us, int64_t last_us) {
    aggregate->first_us = earlier(aggregate->first_us, first_us);
    aggregate->last_us = MAX(aggregate->last_us, last_us);
}

static void cover_runs(struct aggregate *aggregate, int64_t first_us, int64_t last_us) {
    aggregate->runs_first_us = earlier(aggregate->runs_first_us, first_us);
    aggregate->runs_last_us = MAX(aggregate->runs_last_us, last_us);
}

static enum verdict verdict_of(const struct trace *trace) {
    return trace->verdict == VERDICT_UNSET ? trace->run_verdict : trace->verdict;
}

static bool is_success(const struct trace *trace) {
    if (trace->in_run)
        return trace->run_succeeded;
    return trace->status == CALL_OK && trace->verdict != VERDICT_WRONG &&
           !(trace->degraded & DEGRADED_BIT(DEGRADED_FALLBACK_REPLY));
}

static void add_offered(double *sums, const struct trace *trace) {
    sums[SUM_OFFERED]++;
    sums[SUM_WITHIN_BUDGET] += trace->within_budget;
    sums[SUM_ERRORS] += trace->status == CALL_ERROR || trace->status == CALL_REJECTED;
    sums[SUM_TIMEOUTS] += trace->status == CALL_TIMEOUT;
    if (trace->error_budget > 0) {
        sums[SUM_WITH_ERROR_BUDGET]++;
        bool is_good = trace->within_budget && verdict_of(trace) != VERDICT_WRONG;
        sums[SUM_BURN] += is_good ? 0 : 1 / trace->error_budget;
    }
}

static void add_outcome(double *sums, const struct trace *trace) {
    bool completed = trace->status == CALL_OK || trace->status == CALL_TRUNCATED;
    sums[SUM_CALLS]++;
    sums[SUM_REFUSED] += aggregate_is_refusal(trace);
    sums[SUM_REPLAYED] += trace->replayed;
    sums[SUM_COMPLETED] += completed;
    sums[SUM_CUT] += trace->status == CALL_TRUNCATED || trace->hit_output_cap;
    sums[SUM_SUCCESSES] += is_success(trace);
    sums[SUM_JUDGED] += verdict_of(trace) != VERDICT_UNSET;
    sums[SUM_CORRECT] += verdict_of(trace) == VERDICT_CORRECT;
    sums[SUM_RETRIED] += trace_answer_attempts(trace) > 1;
    sums[SUM_TRIMMED_TOKENS] += (double)MAX(trace->trimmed_tokens, 0);
    sums[SUM_CACHE_LOOKUPS] += trace->cache != CACHE_OFF;
    sums[SUM_CACHE_HITS] += trace->cache == CACHE_HIT || trace->cache == CACHE_SIMILAR;
    if (completed && trace->usage.output > 0 && trace->total_us > 0) {
        sums[SUM_ANSWER_TOKENS] += (double)trace->usage.output;
        sums[SUM_ANSWER_US] += (double)trace->total_us;
    }
}

static void add_preemptions(double *sums, const struct trace *trace) {
    double wasted =
        (double)MAX(trace->wasted_input_tokens, 0) + (double)MAX(trace->wasted_output_tokens, 0);
    sums[SUM_PREEMPTIONS] += (double)MAX(trace->preemptions, 0);
    sums[SUM_WASTED_TOKENS] += wasted;
    sums[SUM_COMPUTED_TOKENS] +=
        wasted + (double)MAX(trace->usage.input, 0) + (double)MAX(trace->usage.output, 0);
}

static void add_cost(double *sums, const struct trace *trace) {
    if (isfinite(trace->saved_usd)) {
        sums[SUM_SAVED_USD] += trace->saved_usd;
        sums[SUM_SAVINGS]++;
    }
    if (!isfinite(trace->cost_usd)) {
        sums[SUM_UNPRICED] += trace->attempt_count > 0;
        return;
    }
    sums[SUM_PRICED]++;
    sums[SUM_COST_ESTIMATED] += trace->cost_estimated;
    if (trace->replayed) {
        sums[SUM_REPLAYED_USD] += trace->cost_usd;
        return;
    }
    sums[SUM_COST_USD] += trace->cost_usd;
    sums[SUM_WASTED_USD] += isfinite(trace->wasted_usd) ? trace->wasted_usd : 0;
}

static inline bool keeps(const struct aggregate *aggregate, uint64_t spread) {
    return !(aggregate->skipped >> spread & 1);
}

static inline void observe(struct aggregate *aggregate, enum spread spread, int64_t value) {
    if (value >= 0 && keeps(aggregate, spread))
        histogram_add(&aggregate->spreads[spread], value);
}

static void add_call(double *sums, const struct trace *trace) {
    add_outcome(sums, trace);
    add_cost(sums, trace);
    add_preemptions(sums, trace);
    if (!trace->excluded_from_slo)
        add_offered(sums, trace);
}

/* The app's own time had passed before the call arrived. */
int64_t aggregate_end_us(const struct trace *trace) {
    int64_t stay_us = MAX(trace->total_us, 0) - MAX(trace->stage_us[STAGE_APP], 0);
    return request_id_unix_us(trace->id) + MIN(MAX(stay_us, 0), INT64_MAX / 2);
}

static void aggregate_add(struct aggregate *aggregate, const struct trace *trace) {
    add_call(aggregate->sums, trace);
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        if (trace->stage_us[stage] >= 0) {
            aggregate->sums[SUM_STAGE_US + stage] += (double)trace->stage_us[stage];
            aggregate->sums[SUM_STAGE_CALLS + stage]++;
        }
    }
    observe(aggregate, SPREAD_TTFT_US, trace_ttft_sample_us(trace));
    observe(aggregate, SPREAD_FIRST_ANSWER_US, trace->first_answer_us);
    observe(aggregate, SPREAD_TPOT_NS, trace->tpot_ns);
    observe(aggregate, SPREAD_QUEUE_US, trace->stage_us[STAGE_QUEUE]);
    observe(aggregate, SPREAD_TOTAL_US, trace->total_us);
    observe(aggregate, SPREAD_INPUT_TOKENS, trace->usage.input);
    observe(aggregate, SPREAD_OUTPUT_TOKENS, trace->usage.output);
    if (trace->gaps)
        histogram_merge(&aggregate->spreads[SPREAD_ICL_US], trace->gaps);
    cover(aggregate, request_id_unix_us(trace->id), aggregate_end_us(trace));
}

bool aggregate_add_record(struct aggregate *aggregate, const struct record *record) {
    struct span gaps = record->gaps;
    aggregate_add(aggregate, &record->trace);
    return !gaps.at || !keeps(aggregate, SPREAD_ICL_US) ||
           histogram_merge_encoded(&aggregate->spreads[SPREAD_ICL_US], &gaps);
}

static void add_run(double *sums, const struct run_summary *run) {
    sums[SUM_RUNS]++;
    sums[SUM_RUNS_FINISHED] += run->success != NONE;
    sums[SUM_RUN_SUCCESSES] += run_is_success(run);
    sums[SUM_RUNS_JUDGED] += run->verdict != VERDICT_UNSET;
    sums[SUM_RUNS_CORRECT] += run->verdict == VERDICT_CORRECT;
    sums[SUM_RUN_CALLS] += (double)run->calls;
    sums[SUM_RUN_UNPRICED_CALLS] += (double)run->unpriced_calls;
    sums[SUM_RUNS_PRICED] += isfinite(run->cost_usd) != 0;
    sums[SUM_RUN_COST_USD] += isfinite(run->cost_usd) ? run->cost_usd : 0;
    if (run_has(run, RUN_EXCLUDED_FROM_SLO))
        return;
    bool is_within = run_has(run, RUN_WITHIN_BUDGET);
    sums[SUM_RUNS_OFFERED]++;
    sums[SUM_RUNS_WITHIN_BUDGET] += is_within;
    sums[SUM_RUNS_FAILED] += !run_has(run, RUN_SUCCEEDED);
    sums[SUM_RUNS_LIMITED] += run->limit.at != NULL;
    if (run->error_budget > 0) {
        sums[SUM_RUNS_WITH_ERROR_BUDGET]++;
        sums[SUM_RUN_BURN] +=
            is_within && run->verdict != VERDICT_WRONG ? 0 : 1 / run->error_budget;
    }
}

void aggregate_add_run(struct aggregate *aggregate, const struct run_summary *run) {
    add_run(aggregate->sums, run);
    for (int time = 0; time < RUN_TIME_COUNT; time++)
        observe(aggregate, SPREAD_RUN_US + time, run->time_us[time]);
    cover_runs(aggregate, run->start_us, run->end_us);
}

static void add_difference(struct aggregate *aggregate, const double *before, const double *after) {
    for (size_t i = 0; i < SUM_COUNT; i++)
        aggregate->sums[i] += after[i] - before[i];
}

void aggregate_amend(struct aggregate *aggregate, const struct trace *before,
                     const struct trace *after) {
    double was[SUM_COUNT] = {0}, is[SUM_COUNT] = {0};
    add_call(was, before);
    add_call(is, after);
    add_difference(aggregate, was, is);
}

void aggregate_amend_run(struct aggregate *aggregate, const struct run_summary *before,
                         const struct run_summary *after) {
    double was[SUM_COUNT] = {0}, is[SUM_COUNT] = {0};
    add_run(was, before);
    add_run(is, after);
    add_difference(aggregate, was, is);
}

bool aggregate_is_empty(const struct aggregate *aggregate) {
    for (size_t i = 0; i < SUM_COUNT; i++)
        if (aggregate->sums[i] != 0)
            return false;
    return true;
}

void aggregate_merge(struct aggregate *into, const struct aggregate *from) {
    for (size_t i = 0; i < SUM_COUNT; i++)
        into->sums[i] += from->sums[i];
    for (size_t i = 0; i < SPREAD_COUNT; i++)
        histogram_merge(&into->spreads[i], &from->spreads[i]);
    cover(into, from->first_us, from->last_us);
    cover_runs(into, from->runs_first_us, from->runs_last_us);
}

void aggregate_encode(const struct aggregate *aggregate, struct buf *out) {
    wire_add_number(out, TAG_FIRST, (uint64_t)aggregate->first_us);
    wire_add_number(out, TAG_LAST, (uint64_t)aggregate->last_us);
    if (aggregate->runs_last_us) {
        wire_add_number(out, TAG_RUNS_FIRST, (uint64_t)aggregate->runs_first_us);
        wire_add_number(out, TAG_RUNS_LAST, (uint64_t)aggregate->runs_last_us);
    }
    for (size_t i = 0; i < SUM_COUNT; i++) {
        double sum = aggregate->sums[i];
        if (sum > 0 && sum < 0x1p53 && sum == floor(sum))
            wire_add_number(out, TAG_SUMS + i, (uint64_t)sum);
        else if (sum != 0)
            wire_add_real(out, TAG_SUMS + i, sum);
    }
    for (size_t i = 0; i < SPREAD_COUNT; i++) {
        if (aggregate->spreads[i].count == 0)
            continue;
        size_t start = wire_open(out, TAG_SPREADS + i);
        histogram_encode(&aggregate->spreads[i], out);
        wire_close(out, start);
    }
}

static bool merge_value(struct aggregate *into, struct wire_value *value) {
    if (value->tag >= TAG_FIRST && value->tag <= TAG_RUNS_LAST) {
        if (value->number > INT64_MAX)
            return false;
        int64_t at_us = (int64_t)value->number;
        if (value->tag <= TAG_LAST)
            cover(into, value->tag == TAG_FIRST ? at_us : 0, at_us);
        else
            cover_runs(into, value->tag == TAG_RUNS_FIRST ? at_us : 0, at_us);
    } else if (value->tag >= TAG_SUMS && value->tag < TAG_SUMS + SUM_COUNT) {
        double sum = (double)value->number;
        if (value->bytes.at && !wire_to_real(value, &sum))
            return false;
        into->sums[value->tag - TAG_SUMS] += sum;
    } else if (value->tag >= TAG_SPREADS && value->tag < TAG_SPREADS + SPREAD_COUNT) {
        return !keeps(into, value->tag - TAG_SPREADS) ||
               histogram_merge_encoded(&into->spreads[value->tag - TAG_SPREADS], &value->bytes);
    }
    return true;
}

bool aggregate_merge_encoded(struct aggregate *into, struct span bytes) {
    for (struct wire_value value; bytes.len;)
        if (!wire_take(&bytes, &value) || !merge_value(into, &value))
            return false;
    return true;
}

void aggregate_free(struct aggregate *aggregate) {
    for (size_t i = 0; i < SPREAD_COUNT; i++)
        histogram_free(&aggregate->spreads[i]);
    *aggregate = (struct aggregate){0};
}
