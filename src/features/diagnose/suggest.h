/* suggest.h: budgets that fit the traffic of a period, and the attainment that each would have had.
 * Blocks; on the connection's thread. It reads rollups and a bounded sample of traces, and replays
 * the newest calls under those budgets. Failures are
 * left in the database. The result owns all that it points to. docs/internals/methods.md gives the
 * method. */
#pragma once
#include "features/diagnose/why.h"
#include "features/reports/report.h"

enum { SUGGEST_CALLS_MIN = 30, SUGGEST_SAMPLE = 200000 };

enum suggested_key {
    SUGGEST_TTFT,
    SUGGEST_TPOT,
    SUGGEST_TOTAL,
    SUGGEST_INPUT,
    SUGGEST_OUTPUT,
    SUGGEST_KEY_COUNT
};
extern const char *const suggested_key_names[SUGGEST_KEY_COUNT];

/* Of the calls that succeeded, in the key's unit. */
struct suggested_limit {
    int64_t value; /* NONE where too few calls showed it */
    double p50, p95, p99;
    double kept; /* the share that stayed inside it */
    int64_t own; /* what the workflow sets now, or NONE. The value is never looser */
};

enum attainment_basis { BASIS_EXACT, BASIS_SAMPLE, BASIS_AT_LEAST, BASIS_COUNT };
extern const char *const attainment_basis_names[BASIS_COUNT];

/* How much of a budget is left, after replays in which it did harm. */
enum suggested_extent { EXTENT_WHOLE, EXTENT_TARGETS, EXTENT_NOTHING };

struct suggestion {
    struct span workflow;
    double offered, succeeded, timeout_rate;
    double benched;  /* of the calls, those that pacer bench sent again */
    bool has_enough; /* without that, the rest is not set */
    struct suggested_limit limits[SUGGEST_KEY_COUNT];
    double attainment, attainment_then; /* under this budget, and under the one that it had */
    enum attainment_basis basis;
    bool should_be_async;

    const struct why_incident *incidents; /* that its times are not fitted to */
    size_t incident_count;

    enum suggested_extent extent;
    struct trial_effect harm;   /* for which the extent was last cut */
    struct trial_effect effect; /* of what is left */
    const char *no_figure;      /* a sentence, in place of `effect`; or NULL */

    const struct aggregate *good;
    int64_t read, read_within; /* traces */
};

struct suggest_query {
    struct period period;
    struct span workflow;     /* absent for all */
    double rank;              /* of the calls that a target should hold for, such as 0.99 */
    int64_t sample;           /* about how many traces to read */
    const struct config *was; /* as in struct whatif_query */
};

struct suggestions {
    struct suggestion *all; /* in order of their names */
    size_t count;
    struct report report;
    struct why why; /* has the incidents, and the memory for text */
};

/* Free the result after a failure too. */
void suggestions_build(struct suggestions *result, struct database *db,
                       const struct suggest_query *query);
void suggestions_free(struct suggestions *result);

/* Private to the suggest files. */

/* Gives each key from `first` on the workflow's own value. */
void suggestion_withdraw(struct suggestion *s, enum suggested_key first);
/* Makes the limits no looser than the workflow's own, and able to hold together. */
void suggestion_reconcile(struct suggestion *s);
/* Reads the workflows' own limits, replays the budgets, and withdraws what does harm. */
void suggestions_try(struct suggestions *result, struct database *db,
                     const struct suggest_query *query);
