/* tally.h: the sums and distributions of many traces, from which every report figure follows.
 * Tallies merge without loss, so a report over rollups equals one over traces.
 * One thread at a time. Owns its histograms; a zeroed one is empty.
 * Both enums are stored on disk: add at the end only. */
#pragma once
#include "trace/record.h"

enum { TALLY_STAGES_MAX = 12 };

enum sum {
    SUM_CALLS,
    SUM_OFFERED, /* not counted apart; the next five are among these */
    SUM_WITHIN_BUDGET,
    SUM_ERRORS,
    SUM_TIMEOUTS,
    SUM_WITH_ERROR_BUDGET,
    SUM_BURN,      /* 1 / error_budget for each of those that was not within budget */
    SUM_COMPLETED, /* ok or truncated */
    SUM_SUCCESSES, /* ok, and no fallback reply */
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
    SUM_STAGE_CALLS = SUM_STAGE_US + TALLY_STAGES_MAX,
    SUM_SAVED_USD = SUM_STAGE_CALLS + TALLY_STAGES_MAX,
    SUM_SAVINGS, /* calls whose saving is known */
    SUM_TRIMMED_TOKENS,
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
    SPREAD_COUNT
};

struct tally {
    double sums[SUM_COUNT];
    struct histogram spreads[SPREAD_COUNT];
    int64_t first_us, last_us; /* Unix time of the first arrival and the last end; 0 when empty */
};

void tally_add(struct tally *tally, const struct trace *trace);
/* False if the record's gaps are damaged. */
MUST_USE bool tally_add_record(struct tally *tally, const struct record *record);
void tally_merge(struct tally *into, const struct tally *from);
void tally_encode(const struct tally *tally, struct buf *out);
/* False if the bytes are damaged. */
MUST_USE bool tally_merge_encoded(struct tally *into, struct span bytes);
void tally_free(struct tally *tally);
