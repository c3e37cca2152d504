/* verdict.h: what an experiment's tallies show. Pure functions, which may be asked after each call.
 * Each criterion is tested by itself, so that one which every call has cannot drown a rare one.
 * `worse` takes any one of them, and `no_worse` all that are in use. */
#pragma once
#include "core/policy/experiment/tally.h"

/* A wrong verdict of either kind has a chance of 1 in this. That is half of the 5% that is
 * promised: the bound is exact for units that have ended, and the rest covers those that go on. */
#define VERDICT_ODDS 40.0

/* Stored: add at the end only. */
enum result { RESULT_UNDECIDED, RESULT_NO_WORSE, RESULT_WORSE, RESULT_COUNT };
extern const char *const result_names[RESULT_COUNT];

/* Why the result is undecided. */
enum doubt { DOUBT_NONE, DOUBT_FEW_UNITS, DOUBT_NO_MEASURE, DOUBT_UNEQUAL_RATES, DOUBT_ONE_TENANT };

/* The pairs; or what a canary saw at one share. Shares are tested apart, as the sides would
 * otherwise be from different times, and hold some of the same users. */
struct stratum {
    const struct tally *all;
    const struct tally *tenants; /* of those with the most reports; none if there is one tenant */
    size_t tenant_count;
};

struct evidence {
    double margin, error_budget; /* the second may be NAN */
    bool has_accept, has_judge;
    int64_t other_nodes; /* that each judge their own calls */
    const struct stratum *strata;
    size_t count;
    const struct stratum *pairs,
        *current;      /* among those. The same for a shadow; else may be NULL */
    bool was_no_worse; /* which then stands until little speaks for it */
};

struct finding {
    enum result result;
    enum doubt doubt;
    enum criterion criterion;      /* that decided it, or tells the most */
    const struct stratum *stratum; /* where it was decided, or else the current one */
    bool breaks_budget;
    bool may_grow;  /* the current share has shown by itself that the candidate is no worse */
    bool is_judged; /* the judge has shown that */
};

struct finding verdict_find(const struct evidence *evidence);
/* About how many times as many units would decide it, if they were like these; or NAN. */
double verdict_growth_needed(const struct evidence *evidence);
/* The share that follows under `promote: auto`. */
double verdict_next_share(double share);
