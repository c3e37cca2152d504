#include "features/reports/column.h"

#include <math.h>

enum { MS = 6, SHARE = 9, RATE = 9, USD = 12 }; /* decimals */

static const struct column columns[] = {
    {"calls", COLUMN_SUM, SUM_CALLS, NONE, 0, 1, VIEW_MODEL},
    {"offered", COLUMN_SUM, SUM_OFFERED, NONE, 0, 1, VIEW_MODEL},
    {"ttft_ms", COLUMN_SPREAD, SPREAD_TTFT_US, NONE, MS, 1e-3, VIEW_MODEL},
    {"first_answer_ms", COLUMN_SPREAD, SPREAD_FIRST_ANSWER_US, NONE, MS, 1e-3, VIEW_MODEL},
    {"tpot_ms", COLUMN_SPREAD, SPREAD_TPOT_NS, NONE, MS, 1e-6, VIEW_MODEL},
    {"icl_ms", COLUMN_SPREAD, SPREAD_ICL_US, NONE, MS, 1e-3, VIEW_MODEL},
    {"queue_ms", COLUMN_SPREAD, SPREAD_QUEUE_US, NONE, MS, 1e-3, VIEW_MODEL},
    {"total_ms", COLUMN_SPREAD, SPREAD_TOTAL_US, NONE, MS, 1e-3, VIEW_MODEL},
    {"input_tokens", COLUMN_SPREAD, SPREAD_INPUT_TOKENS, NONE, 3, 1, VIEW_MODEL},
    {"output_tokens", COLUMN_SPREAD, SPREAD_OUTPUT_TOKENS, NONE, 3, 1, VIEW_MODEL},
    {"trimmed_tokens", COLUMN_SUM, SUM_TRIMMED_TOKENS, NONE, 0, 1, VIEW_MODEL},
    {"stages", COLUMN_STAGES, SUM_STAGE_US, SUM_CALLS, MS, 1e-3, VIEW_MODEL},
    {"arrival_rate", COLUMN_RATE, SUM_CALLS, NONE, RATE, 1, VIEW_MODEL},
    {"completed_rate", COLUMN_RATE, SUM_COMPLETED, NONE, RATE, 1, VIEW_MODEL},
    {"output_tokens_per_s", COLUMN_SPREAD_RATE, SPREAD_OUTPUT_TOKENS, NONE, RATE, 1, VIEW_MODEL},
    {"user_tokens_per_s", COLUMN_SPREAD_INVERSE, SPREAD_TPOT_NS, NONE, RATE, 1e9, VIEW_MODEL},
    {"user_tokens_per_s_overall", COLUMN_RATIO, SUM_ANSWER_TOKENS, SUM_ANSWER_US, RATE, 1e6,
     VIEW_MODEL},
    {"attainment", COLUMN_RATIO, SUM_WITHIN_BUDGET, SUM_OFFERED, SHARE, 1, VIEW_MODEL},
    {"goodput", COLUMN_RATE, SUM_WITHIN_BUDGET, NONE, RATE, 1, VIEW_MODEL},
    {"error_rate", COLUMN_RATIO, SUM_ERRORS, SUM_OFFERED, SHARE, 1, VIEW_MODEL},
    {"timeout_rate", COLUMN_RATIO, SUM_TIMEOUTS, SUM_OFFERED, SHARE, 1, VIEW_MODEL},
    {"retry_rate", COLUMN_RATIO, SUM_RETRIED, SUM_CALLS, SHARE, 1, VIEW_MODEL},
    {"cache_hit_rate", COLUMN_RATIO, SUM_CACHE_HITS, SUM_CACHE_LOOKUPS, SHARE, 1, VIEW_MODEL},
    {"cost_usd", COLUMN_MONEY, SUM_COST_USD, NONE, USD, 1, VIEW_MODEL},
    {"wasted_usd", COLUMN_MONEY, SUM_WASTED_USD, NONE, USD, 1, VIEW_MODEL},
    {"saved_usd", COLUMN_SUM_IF_ANY, SUM_SAVED_USD, SUM_SAVINGS, USD, 1, VIEW_MODEL},
    {"cost_per_success", COLUMN_MONEY, SUM_COST_USD, SUM_SUCCESSES, USD, 1, VIEW_MODEL},
    {"unpriced_calls", COLUMN_SUM, SUM_UNPRICED, NONE, 0, 1, VIEW_MODEL},
    {"accuracy", COLUMN_RATIO, SUM_CORRECT, SUM_JUDGED, SHARE, 1, VIEW_MODEL},
    {"judged", COLUMN_SUM, SUM_JUDGED, NONE, 0, 1, VIEW_MODEL},
    {"burn_rate", COLUMN_RATIO, SUM_BURN, SUM_WITH_ERROR_BUDGET, SHARE, 1, VIEW_MODEL},
    {"refused", COLUMN_SUM, SUM_REFUSED, NONE, 0, 1, VIEW_MODEL},
    {"refusal_rate", COLUMN_RATIO, SUM_REFUSED, SUM_CALLS, SHARE, 1, VIEW_MODEL},
    {"replayed", COLUMN_SUM, SUM_REPLAYED, NONE, 0, 1, VIEW_MODEL},
    {"replayed_usd", COLUMN_SUM_IF_ANY, SUM_REPLAYED_USD, SUM_REPLAYED_USD, USD, 1, VIEW_MODEL},
    {"cost_estimated_calls", COLUMN_SUM, SUM_COST_ESTIMATED, NONE, 0, 1, VIEW_MODEL},
    {"cut_rate", COLUMN_RATIO, SUM_CUT, SUM_COMPLETED, SHARE, 1, VIEW_MODEL},
    {"preemptions", COLUMN_SUM, SUM_PREEMPTIONS, NONE, 0, 1, VIEW_MODEL},
    {"wasted_tokens", COLUMN_SUM, SUM_WASTED_TOKENS, NONE, 0, 1, VIEW_MODEL},
    {"wasted_token_share", COLUMN_RATIO, SUM_WASTED_TOKENS, SUM_COMPUTED_TOKENS, SHARE, 1,
     VIEW_MODEL},
};

static const struct column feature_columns[] = {
    {"runs", COLUMN_SUM, SUM_RUNS, NONE, 0, 1, VIEW_FEATURE},
    {"offered", COLUMN_SUM, SUM_RUNS_OFFERED, NONE, 0, 1, VIEW_FEATURE},
    {"finished", COLUMN_SUM, SUM_RUNS_FINISHED, NONE, 0, 1, VIEW_FEATURE},
    {"calls", COLUMN_SUM, SUM_RUN_CALLS, NONE, 0, 1, VIEW_FEATURE},
    {"calls_per_run", COLUMN_RATIO, SUM_RUN_CALLS, SUM_RUNS, 3, 1, VIEW_FEATURE},
    {"end_to_end_ms", COLUMN_SPREAD, SPREAD_RUN_US + TIME_END_TO_END, NONE, MS, 1e-3, VIEW_FEATURE},
    {"first_visible_ms", COLUMN_SPREAD, SPREAD_RUN_US + TIME_FIRST_VISIBLE, NONE, MS, 1e-3,
     VIEW_FEATURE},
    {"queue_ms", COLUMN_SPREAD, SPREAD_RUN_US + TIME_QUEUE, NONE, MS, 1e-3, VIEW_FEATURE},
    {"model_ms", COLUMN_SPREAD, SPREAD_RUN_US + TIME_MODEL, NONE, MS, 1e-3, VIEW_FEATURE},
    {"tool_ms", COLUMN_SPREAD, SPREAD_RUN_US + TIME_TOOL, NONE, MS, 1e-3, VIEW_FEATURE},
    {"retrieval_ms", COLUMN_SPREAD, SPREAD_RUN_US + TIME_RETRIEVAL, NONE, MS, 1e-3, VIEW_FEATURE},
    {"validation_ms", COLUMN_SPREAD, SPREAD_RUN_US + TIME_VALIDATION, NONE, MS, 1e-3, VIEW_FEATURE},
    {"persistence_ms", COLUMN_SPREAD, SPREAD_RUN_US + TIME_PERSISTENCE, NONE, MS, 1e-3,
     VIEW_FEATURE},
    {"approval_ms", COLUMN_SPREAD, SPREAD_RUN_US + TIME_APPROVAL, NONE, MS, 1e-3, VIEW_FEATURE},
    {"other_ms", COLUMN_SPREAD, SPREAD_RUN_US + TIME_OTHER, NONE, MS, 1e-3, VIEW_FEATURE},
    {"arrival_rate", COLUMN_RATE, SUM_RUNS, NONE, RATE, 1, VIEW_FEATURE},
    {"attainment", COLUMN_RATIO, SUM_RUNS_WITHIN_BUDGET, SUM_RUNS_OFFERED, SHARE, 1, VIEW_FEATURE},
    {"goodput", COLUMN_RATE, SUM_RUNS_WITHIN_BUDGET, NONE, RATE, 1, VIEW_FEATURE},
    {"error_rate", COLUMN_RATIO, SUM_RUNS_FAILED, SUM_RUNS_OFFERED, SHARE, 1, VIEW_FEATURE},
    {"limited_rate", COLUMN_RATIO, SUM_RUNS_LIMITED, SUM_RUNS_OFFERED, SHARE, 1, VIEW_FEATURE},
    {"successes", COLUMN_SUM, SUM_RUN_SUCCESSES, NONE, 0, 1, VIEW_FEATURE},
    {"cost_usd", COLUMN_MONEY, SUM_RUN_COST_USD, NONE, USD, 1, VIEW_FEATURE},
    {"cost_per_success", COLUMN_MONEY, SUM_RUN_COST_USD, SUM_RUN_SUCCESSES, USD, 1, VIEW_FEATURE},
    {"unpriced_calls", COLUMN_SUM, SUM_RUN_UNPRICED_CALLS, NONE, 0, 1, VIEW_FEATURE},
    {"accuracy", COLUMN_RATIO, SUM_RUNS_CORRECT, SUM_RUNS_JUDGED, SHARE, 1, VIEW_FEATURE},
    {"judged", COLUMN_SUM, SUM_RUNS_JUDGED, NONE, 0, 1, VIEW_FEATURE},
    {"burn_rate", COLUMN_RATIO, SUM_RUN_BURN, SUM_RUNS_WITH_ERROR_BUDGET, SHARE, 1, VIEW_FEATURE},
};

const struct column *columns_of(enum view view, size_t *count) {
    *count = view == VIEW_MODEL ? COUNT(columns) : COUNT(feature_columns);
    return view == VIEW_MODEL ? columns : feature_columns;
}

column_set column_bit(const struct column *column) {
    _Static_assert(COUNT(columns) <= 64 && COUNT(feature_columns) <= 64, "each has a bit");
    return UINT64_C(1) << (column - (column->view == VIEW_MODEL ? columns : feature_columns));
}

unsigned columns_skip(enum view view, column_set set) {
    size_t count;
    unsigned skipped = ~0U;
    const struct column *all = columns_of(view, &count);
    for (const struct column *column = all; column < all + count; column++)
        if (column->kind >= COLUMN_SPREAD && column->kind <= COLUMN_SPREAD_INVERSE &&
            column_is_in(column, set))
            skipped &= ~(1U << column->of);
    return skipped;
}

enum { PART_P50, PART_P95, PART_P99, PART_MEAN, PART_N, PART_COUNT };

size_t column_part_count(const struct column *column) {
    if (column->kind == COLUMN_SPREAD)
        return PART_COUNT;
    return column->kind == COLUMN_STAGES ? STAGE_COUNT : 0;
}

const char *column_part_name(const struct column *column, size_t part) {
    static const char *const names[PART_COUNT] = {"p50", "p95", "p99", "mean", "n"};
    if (column->kind == COLUMN_SPREAD)
        return names[part];
    const struct field *first_stage = field_named(SPAN("app_ms"));
    return first_stage[part].name;
}

static double divided(double amount, double by) {
    return by > 0 ? amount / by : NAN;
}

static double spread_value(const struct histogram *spread, size_t part, double factor) {
    static const double ranks[] = {[PART_P50] = 0.5, [PART_P95] = 0.95, [PART_P99] = 0.99};
    if (part == PART_N)
        return (double)spread->count;
    return factor * (part < COUNT(ranks) ? histogram_percentile(spread, ranks[part])
                                         : histogram_mean(spread));
}

/* A refusal that cost nothing must not make unpriced traffic look free. */
static bool cost_is_known(const double *sums, enum view view) {
    if (view == VIEW_FEATURE)
        return sums[SUM_RUN_COST_USD] > 0 ||
               (sums[SUM_RUNS_PRICED] > 0 && sums[SUM_RUN_UNPRICED_CALLS] == 0);
    return sums[SUM_COST_USD] > 0 || (sums[SUM_PRICED] > 0 && sums[SUM_UNPRICED] == 0);
}

static double sum_value(const struct column *column, const double *sums, size_t part) {
    double sum = sums[column->of + part] * column->factor;
    if (column->over == SUM_SUCCESSES) /* replayed calls are among those */
        sum += sums[SUM_REPLAYED_USD];
    return column->over == NONE ? sum : divided(sum, sums[column->over]);
}

double column_value(const struct column *column, size_t part, const struct aggregate *aggregate,
                    double seconds) {
    const struct histogram *spreads = aggregate->spreads;
    switch (column->kind) {
    case COLUMN_SUM:
    case COLUMN_RATIO:
        return sum_value(column, aggregate->sums, 0);
    case COLUMN_SUM_IF_ANY:
        return aggregate->sums[column->over] > 0 ? aggregate->sums[column->of] : NAN;
    case COLUMN_RATE:
        return divided(aggregate->sums[column->of], seconds);
    case COLUMN_MONEY:
        return cost_is_known(aggregate->sums, column->view) ? sum_value(column, aggregate->sums, 0)
                                                            : NAN;
    case COLUMN_SPREAD:
        return spread_value(&spreads[column->of], part, column->factor);
    case COLUMN_SPREAD_RATE:
        return spreads[column->of].count ? divided(spreads[column->of].sum, seconds) : NAN;
    case COLUMN_SPREAD_INVERSE:
        return divided(column->factor, histogram_mean(&spreads[column->of]));
    case COLUMN_STAGES:
        return aggregate->sums[SUM_STAGE_CALLS + part] > 0
                   ? sum_value(column, aggregate->sums, part)
                   : NAN;
    }
    return NAN;
}

const struct column *column_whole(enum view view, struct span name) {
    size_t count;
    const struct column *all = columns_of(view, &count);
    for (const struct column *column = all; column < all + count; column++) {
        if (span_is(name, column->name))
            return column;
    }
    return NULL;
}

const struct column *column_in_view(enum view view, struct span name, size_t *part) {
    struct span whole = name, head = span_cut(&name, '.');
    const struct column *column = column_whole(view, head);
    for (*part = 0; column && *part < column_part_count(column); ++*part) {
        if (span_is(name, column_part_name(column, *part)))
            return column;
    }
    return *part == 0 && head.len == whole.len ? column : NULL;
}

const struct column *column_named(struct span name, size_t *part) {
    const struct column *column = column_in_view(VIEW_MODEL, name, part);
    return column ? column : column_in_view(VIEW_FEATURE, name, part);
}
