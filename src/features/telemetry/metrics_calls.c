#include "features/telemetry/metrics_calls.h"

#include <stdio.h>
#include <stdlib.h>

#define EACH(name, array) .label = (name), .values = (array), .value_count = COUNT(array)

/* A counter is written as 0 from its label set's first call, so that a rate sees its first rise.
 * Rare ones are `sparse`, and money is left out where no call had a price. */
static const struct family {
    const char *name;
    enum cell cell;
    const char *help;
    const char *label, *const *values; /* NULL for a single cell */
    size_t value_count;
    bool sparse, is_money, is_microseconds;
} families[] = {
    {"calls_total", CELL_STATUS, "Calls that have ended.", EACH("status", call_status_names)},
    {"calls_offered_total", CELL_OFFERED,
     .help = "Calls but for callers' own mistakes, quota refusals and cancels inside the budget."},
    {"calls_within_budget_total", CELL_WITHIN_BUDGET,
     .help = "Offered calls that kept their budget."},
    {"calls_failed_total", CELL_FAILED,
     .help = "Offered calls that ended in an error or a refusal."},
    {"calls_timed_out_total", CELL_TIMED_OUT, .help = "Offered calls that ran out of time."},
    {"calls_retried_total", CELL_RETRIED, .help = "Calls with more than one attempt at an answer."},
    {"calls_unpriced_total", CELL_UNPRICED, "Calls that went upstream at an unknown cost.",
     .sparse = true},
    {"calls_degraded_total", CELL_DEGRADED, "Calls that got less than the usual service.",
     EACH("how", degradation_names), .sparse = true},
    {"budget_misses_total", CELL_MISSED, "Budget keys that calls broke.",
     EACH("key", budget_key_names), .sparse = true},
    {"error_budget_calls_total", CELL_WITH_ERROR_BUDGET,
     .help = "Offered calls that had an error budget."},
    {"error_budget_burn_total", CELL_BURN,
     .help = "Those that were not within budget, each divided by its error budget."},
    {"attempts_total", CELL_OUTCOME, "Attempts, under the model that each asked.",
     EACH("outcome", attempt_outcome_labels), .sparse = true},
    {"attempt_reasons_total", CELL_REASON, "The same attempts, by why they began.",
     EACH("reason", attempt_reason_labels), .sparse = true},
    {"stage_seconds_total", CELL_STAGE_US, "Time that calls spent in each stage.",
     EACH("stage", stage_names), .is_microseconds = true},
    {"input_tokens_total", CELL_INPUT_TOKENS, .help = "Input tokens, cached ones included."},
    {"cached_tokens_total", CELL_CACHED_TOKENS,
     .help = "Input tokens read from an upstream's cache."},
    {"cache_write_tokens_total", CELL_CACHE_WRITE_TOKENS,
     "Input tokens written to an upstream's cache.", .sparse = true},
    {"output_tokens_total", CELL_OUTPUT_TOKENS, .help = "Output tokens, reasoning included."},
    {"reasoning_tokens_total", CELL_REASONING_TOKENS, "Output tokens spent on reasoning.",
     .sparse = true},
    {"trimmed_tokens_total", CELL_TRIMMED_TOKENS, "Input tokens that packing left out.",
     .sparse = true},
    {"preemptions_total", CELL_PREEMPTIONS, "Attempts that gave their place to another call.",
     .sparse = true},
    {"wasted_input_tokens_total", CELL_WASTED_INPUT_TOKENS,
     "Input tokens that were computed again after a preemption.", .sparse = true},
    {"wasted_output_tokens_total", CELL_WASTED_OUTPUT_TOKENS,
     "Output tokens that a preemption threw away.", .sparse = true},
    {"cost_usd_total", CELL_COST_USD, "What all attempts cost.", .is_money = true},
    {"wasted_usd_total", CELL_WASTED_USD, "The part of the cost that bought nothing.",
     .is_money = true},
    {"saved_usd_total", CELL_SAVED_USD, "What the answers from the cache had cost.",
     .sparse = true},
    {"cache_results_total", CELL_CACHE, "Calls by what the response cache did for them.",
     EACH("result", cache_result_names), .sparse = true},
};

static const struct {
    const char *name, *help;
    double unit;
} curves[CURVE_COUNT] = {
    [CURVE_TTFT] = {"ttft_seconds",
                    "Time to first content, or the wait of a late call that got none.", 1e6},
    [CURVE_FIRST_ANSWER] = {"first_answer_seconds",
                            "Time to the first content that is not reasoning.", 1e6},
    [CURVE_TPOT] = {"tpot_seconds", "A call's time per output token after the first.", 1e6},
    [CURVE_ICL] = {"icl_seconds", "Gaps between content events.", 1e6},
    [CURVE_QUEUE] = {"queue_seconds", "Time in pacer's queue.", 1e6},
    [CURVE_TOTAL] = {"call_duration_seconds", "Total time of a call, failures included.", 1e6},
    [CURVE_INPUT_TOKENS] = {"call_input_tokens", "Input tokens of a call.", 1},
    [CURVE_OUTPUT_TOKENS] = {"call_output_tokens", "Output tokens of a call.", 1},
};

static void add_sample(struct exposition *e, const char *suffix, const struct reading *reading,
                       const char *label, const char *text, double value) {
    static const char *const names[LABEL_COUNT] = {"workflow", "model", "tier"};
    exposition_open(e, suffix);
    for (int i = 0; i < LABEL_COUNT; i++)
        exposition_label(e, names[i], reading->labels[i]);
    exposition_label(e, label, span_of(text));
    exposition_close(e, value);
}

static double sum_of(const double *cells, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += cells[i];
    return sum;
}

static void add_counter(struct exposition *e, const struct family *family,
                        const struct reading *reading) {
    const double *cells = reading->cells;
    bool shows_zero = !family->sparse && sum_of(cells + CELL_STATUS, CALL_STATUS_COUNT) > 0 &&
                      (!family->is_money || (cells[CELL_PRICED] > 0 && cells[CELL_UNPRICED] == 0));
    for (size_t i = 0; i < MAX(family->value_count, (size_t)1); i++) {
        double value = cells[family->cell + i] / (family->is_microseconds ? 1e6 : 1);
        if (value > 0 || shows_zero)
            add_sample(e, "", reading, family->label, family->values ? family->values[i] : NULL,
                       value);
    }
}

static void add_curve(struct exposition *e, enum curve curve, const struct reading *reading) {
    const double *cells = reading->cells + CELL_CURVES + (size_t)curve * CURVE_CELLS;
    double count = sum_of(cells, CURVE_BOUNDS + 1), so_far = 0;
    if (count == 0)
        return;
    for (size_t i = 0; i < CURVE_BOUNDS; i++) {
        char bound[32];
        snprintf(bound, sizeof bound, "%.10g", (double)curve_bounds(curve)[i] / curves[curve].unit);
        add_sample(e, "_bucket", reading, "le", bound, so_far += cells[i]);
    }
    add_sample(e, "_bucket", reading, "le", "+Inf", count);
    add_sample(e, "_sum", reading, NULL, NULL, cells[CURVE_SUM] / curves[curve].unit);
    add_sample(e, "_count", reading, NULL, NULL, count);
}

void metrics_add_calls(struct exposition *e, const struct counters *counters) {
    size_t count = counters_count(counters);
    struct reading *readings = malloc(count * sizeof *readings);
    if (!readings) {
        e->out->failed = true;
        return;
    }
    for (size_t i = 0; i < count; i++)
        counters_read(counters, i, &readings[i]);
    for (const struct family *family = families; family < families + COUNT(families); family++) {
        exposition_family(e, family->name, "counter", family->help);
        for (size_t i = 0; i < count; i++)
            add_counter(e, family, &readings[i]);
    }
    exposition_family(e, "errors_total", "counter", "Calls by their error code.");
    for (size_t i = 0; i < count; i++)
        for (enum code code = 0; code <= CODE_COUNT; code++)
            if (readings[i].cells[CELL_CODE + code] > 0)
                add_sample(e, "", &readings[i], "code",
                           code < CODE_COUNT ? code_name(code) : "other",
                           readings[i].cells[CELL_CODE + code]);
    for (enum curve curve = 0; curve < CURVE_COUNT; curve++) {
        exposition_family(e, curves[curve].name, "histogram", curves[curve].help);
        for (size_t i = 0; i < count; i++)
            add_curve(e, curve, &readings[i]);
    }
    free(readings);
}
