/* aggregate.h: the sums and distributions of many calls and runs, from which every report figure
 * follows. Aggregates merge without loss, so a report over rollups equals one over traces. One
 * thread at a time. Owns its histograms; a zeroed one is empty. Both enums are stored on disk: add
 * at the end only. */
#pragma once
#include "core/trace/record.h"
#include "core/trace/run.h"

enum { AGGREGATE_STAGES_MAX = 12 };

/* What a report counts: calls, or runs. */
enum view { VIEW_MODEL, VIEW_FEATURE, VIEW_COUNT };
extern const char *const view_names[VIEW_COUNT];

enum sum {
    SUM_CALLS,
    SUM_OFFERED, /* not counted apart; the next five are among these */
    SUM_WITHIN_BUDGET,
    SUM_ERRORS,
    SUM_TIMEOUTS,
    SUM_WITH_ERROR_BUDGET,
    SUM_BURN,      /* 1 / error_budget for each of those that was not within budget, or wrong */
    SUM_COMPLETED, /* ok or truncated */
    SUM_SUCCESSES, /* ok, no fallback reply and not wrong; a run counts as one */
    SUM_RETRIED,
    SUM_CACHE_LOOKUPS,
    SUM_CACHE_HITS,
    SUM_PRICED,
    SUM_UNPRICED, /* went upstream, at a cost that is not known */
    SUM_COST_USD,
    SUM_WASTED_USD,
    SUM_ANSWER_TOKENS, /* of completed calls that had output */
    SUM_ANSWER_US,     /* and their total time */
    SUM_STAGE_US,
    SUM_STAGE_CALLS = SUM_STAGE_US + AGGREGATE_STAGES_MAX,
    SUM_SAVED_USD = SUM_STAGE_CALLS + AGGREGATE_STAGES_MAX,
    SUM_SAVINGS, /* calls whose saving is known */
    SUM_TRIMMED_TOKENS,
    SUM_JUDGED,
    SUM_CORRECT,

    SUM_RUNS, /* from here on, the feature view's */
    SUM_RUNS_OFFERED,
    SUM_RUNS_WITHIN_BUDGET,
    SUM_RUNS_FAILED,
    SUM_RUNS_LIMITED,
    SUM_RUNS_FINISHED,
    SUM_RUNS_WITH_ERROR_BUDGET,
    SUM_RUN_BURN,
    SUM_RUN_SUCCESSES,
    SUM_RUNS_JUDGED,
    SUM_RUNS_CORRECT,
    SUM_RUN_CALLS,
    SUM_RUNS_PRICED,
    SUM_RUN_UNPRICED_CALLS,
    SUM_RUN_COST_USD,

    SUM_REFUSED, /* the model view's again */
    SUM_REPLAYED,
    SUM_REPLAYED_USD, /* which is in no other sum of money */
    SUM_COST_ESTIMATED,
    SUM_CUT, /* by the deadline or an output cap */
    SUM_PREEMPTIONS,
    SUM_WASTED_TOKENS,   /* by those */
    SUM_COMPUTED_TOKENS, /* input and output, with the wasted ones */
    SUM_COUNT
};

enum spread {
    SPREAD_TTFT_US,
    SPREAD_FIRST_ANSWER_US,
    SPREAD_TPOT_NS,
    SPREAD_ICL_US,
    SPREAD_QUEUE_US,
    SPREAD_TOTAL_US,
    SPREAD_INPUT_TOKENS,
    SPREAD_OUTPUT_TOKENS,
    SPREAD_RUN_US, /* one for each enum run_time */
    SPREAD_COUNT = SPREAD_RUN_US + RUN_TIME_COUNT
};

struct aggregate {
    double sums[SUM_COUNT];
    struct histogram spreads[SPREAD_COUNT];
    int64_t first_us, last_us; /* Unix time of the first arrival and the last end; 0 when empty */
    int64_t runs_first_us, runs_last_us; /* likewise, of the runs' starts and ends */
    unsigned skipped; /* a bit for each spread that nobody will read, and that may stay empty */
};

/* Unix time of the call's end. */
int64_t aggregate_end_us(const struct trace *trace);
/* It was counted apart, and not for a cancel: pacer or the upstream turned it down. */
static inline bool aggregate_is_refusal(const struct trace *trace) {
    return trace->excluded_from_slo && trace->status != CALL_CANCELLED;
}

/* False if the record's gaps are damaged. */
MUST_USE bool aggregate_add_record(struct aggregate *aggregate, const struct record *record);
void aggregate_add_run(struct aggregate *aggregate, const struct run_summary *run);
/* Corrects the sums for a call or run that has been counted as `before`. */
void aggregate_amend(struct aggregate *aggregate, const struct trace *before,
                     const struct trace *after);
void aggregate_amend_run(struct aggregate *aggregate, const struct run_summary *before,
                         const struct run_summary *after);
/* Its calls, or its runs. */
static inline double aggregate_count(const struct aggregate *aggregate, enum view view) {
    return aggregate->sums[view == VIEW_MODEL ? SUM_CALLS : SUM_RUNS];
}
bool aggregate_is_empty(const struct aggregate *aggregate);

void aggregate_merge(struct aggregate *into, const struct aggregate *from);
void aggregate_encode(const struct aggregate *aggregate, struct buf *out);
/* False if the bytes are damaged. */
MUST_USE bool aggregate_merge_encoded(struct aggregate *into, struct span bytes);

void aggregate_free(struct aggregate *aggregate);
