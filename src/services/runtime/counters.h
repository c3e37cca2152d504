/* counters.h: running totals of the calls since the start, by workflow, model and tier.
 * Each shard belongs to one loop, which alone writes its cells and takes no lock to do so; any
 * thread may read them. Label sets are only ever added, up to a bound. Owns them all. */
#pragma once
#include "core/api/api_error.h"
#include "core/config/config.h"
#include "core/trace/trace.h"

enum { LABEL_WORKFLOW, LABEL_MODEL, LABEL_TIER, LABEL_COUNT };
enum {
    COUNTERS_SETS_MAX = 1024,
    COUNTERS_INVENTED_MAX = 128, /* of those, with a name that a caller made up */
};

/* The last of each stands for any other. */
enum { ATTEMPT_REASON_COUNT = 14, ATTEMPT_OUTCOME_COUNT = 18 };
extern const char *const attempt_reason_labels[ATTEMPT_REASON_COUNT];
extern const char *const attempt_outcome_labels[ATTEMPT_OUTCOME_COUNT];

enum curve {
    CURVE_TTFT,
    CURVE_FIRST_ANSWER,
    CURVE_TPOT,
    CURVE_ICL,
    CURVE_QUEUE,
    CURVE_TOTAL,
    CURVE_INPUT_TOKENS,
    CURVE_OUTPUT_TOKENS,
    CURVE_COUNT
};

/* A curve's cells: one for each bound, one for what is above them all, and the sum. */
enum { CURVE_BOUNDS = 16, CURVE_SUM = CURVE_BOUNDS + 1, CURVE_CELLS };
/* In microseconds, or tokens. */
const int64_t *curve_bounds(enum curve curve);

enum cell {
    CELL_STATUS,
    CELL_OFFERED = CELL_STATUS + CALL_STATUS_COUNT,
    CELL_WITHIN_BUDGET,
    CELL_FAILED,
    CELL_TIMED_OUT,
    CELL_RETRIED,
    CELL_WITH_ERROR_BUDGET,
    CELL_BURN,
    CELL_INPUT_TOKENS,
    CELL_CACHED_TOKENS,
    CELL_CACHE_WRITE_TOKENS,
    CELL_OUTPUT_TOKENS,
    CELL_REASONING_TOKENS,
    CELL_TRIMMED_TOKENS,
    CELL_PREEMPTIONS,
    CELL_WASTED_INPUT_TOKENS,
    CELL_WASTED_OUTPUT_TOKENS,
    CELL_PRICED,
    CELL_UNPRICED,
    CELL_COST_USD,
    CELL_WASTED_USD,
    CELL_SAVED_USD,
    CELL_STAGE_US,
    CELL_CACHE = CELL_STAGE_US + STAGE_COUNT,
    CELL_MISSED = CELL_CACHE + CACHE_RESULT_COUNT,
    CELL_DEGRADED = CELL_MISSED + BUDGET_KEY_COUNT,
    CELL_REASON = CELL_DEGRADED + DEGRADATION_COUNT,
    CELL_OUTCOME = CELL_REASON + ATTEMPT_REASON_COUNT,
    CELL_CODE = CELL_OUTCOME + ATTEMPT_OUTCOME_COUNT, /* pacer's own, then one for an upstream's */
    CELL_CURVES = CELL_CODE + CODE_COUNT + 1,
    CELL_COUNT = CELL_CURVES + CURVE_COUNT * CURVE_CELLS
};

struct counters;

/* NULL without memory. */
struct counters *counters_new(size_t shards);
void counters_free(struct counters *counters); /* accepts NULL */
/* `config` tells the names that it lists from those that callers made up. */
void counters_add(struct counters *counters, size_t shard, const struct config *config,
                  const struct trace *trace);

/* One label set's totals over all shards. The labels last as long as the counters. */
struct reading {
    struct span labels[LABEL_COUNT];
    double cells[CELL_COUNT];
};

size_t counters_count(const struct counters *counters);
void counters_read(const struct counters *counters, size_t index, struct reading *reading);
