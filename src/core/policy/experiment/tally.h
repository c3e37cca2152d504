/* tally.h: what an experiment has seen, unit by unit and summed. A unit is a user, else a run, else
 * a call. It counts once, with the mean of its scores, however many calls it makes.
 * Plain data and pure functions. Zeroed, each struct is empty. Both are stored as lists of doubles,
 * so a change to their layout needs a migration. */
#pragma once
#include "core/policy/experiment/betting.h"

enum side { SIDE_BASELINE, SIDE_CANDIDATE, SIDE_COUNT };

/* Each gives scores from 0 to 1. */
enum criterion {
    CRITERION_CHECKS, /* the call gave a whole answer, which passed any `accept` */
    CRITERION_RUNS,   /* the app reported its run as a success */
    CRITERION_FEEDBACK,
    CRITERION_JUDGE,
    CRITERION_BUDGET, /* the call was within its budget; the others measure quality */
    CRITERION_COUNT
};
extern const char *const criterion_names[CRITERION_COUNT];

/* Whether callers give it, so that it may be missing, or be made up. */
static inline bool criterion_is_reported(enum criterion criterion) {
    return criterion == CRITERION_RUNS || criterion == CRITERION_FEEDBACK;
}

struct scores {
    double count, sum;
};

/* A canary's unit has one side. One whose calls were paired has both. */
struct unit {
    struct unit_side {
        double calls, usd, unpriced_calls;
        struct scores of[CRITERION_COUNT];
    } sides[SIDE_COUNT];
};

struct tally {
    struct tally_side {
        double units, calls, calls_squared, unpriced_calls;
        double usd, successes, usd_squared, successes_squared, usd_by_successes;
        double coverage[CRITERION_COUNT]; /* the sum of each unit's share of calls with a score */
        struct bet_sample of[CRITERION_COUNT];
    } sides[SIDE_COUNT];
    struct bet_sample differences[CRITERION_COUNT]; /* candidate less baseline, moved to [0, 1] */
};

void unit_merge(struct unit *into, const struct unit *from);
/* A `weight` of -1 takes back what was added. */
void tally_add(struct tally *tally, const struct unit *unit, double weight);
void tally_merge(struct tally *into, const struct tally *from, double weight);
/* How many units have a score that callers reported. */
double tally_reports(const struct tally *tally);

/* Whether the candidate's mean less the baseline's is shown to be on that side of `bound`. */
bool tally_shows(const struct tally *tally, enum criterion criterion, enum direction direction,
                 double bound, double odds);
/* That difference, as it stands; NAN unless both sides have a score. */
double tally_difference(const struct tally *tally, enum criterion criterion);
