/* why_stats.h: the statistics of one comparison. Private to the why_ files. Pure functions over a
 * workflow's calls, in order of time, each of which has been given a side or none.
 * Means are weighted, and leave out calls that lack the measure; they are NAN if all do. */
#pragma once
#include "features/diagnose/why_sample.h"

struct cohort {
    struct why_call **calls;
    size_t count;
    float *scratch; /* room for a value of each call */
    double *sums;   /* room for two values of each name */
};

struct shift {
    double before, after;
    double change;   /* 0 where either is not known */
    double coverage; /* the share of the suspect calls that `after` is about */
    bool rose, fell; /* beyond chance, and in more than a moment or two */
};

double cohort_mean(const struct cohort *cohort, int measure, enum why_side side);
double cohort_weight(const struct cohort *cohort, enum why_side side);
/* Unweighted. `rank` is in [0, 1]. */
double cohort_quantile(const struct cohort *cohort, int measure, enum why_side side, double rank);

/* The suspect value below which lies half of all that they exceed `floor` by. */
double cohort_middle_of_excess(const struct cohort *cohort, int measure, double floor);
/* The number of calls, where those of one run count as one. */
size_t cohort_independent(const struct cohort *cohort, enum why_side side);

struct shift cohort_shift(const struct cohort *cohort, int measure);
/* Sets each suspect call against the usual ones of its own model, so that a change in the mix of
 * models is not taken for a change in a model. */
struct shift cohort_shift_by_model(const struct cohort *cohort, int measure);
/* Sets the suspect calls against zero. */
struct shift cohort_shift_from_zero(const struct cohort *cohort, int measure);

struct line {
    double slope, correlation; /* 0 where `x` does not vary */
};
struct line cohort_fit(const struct cohort *cohort, int x, int y, enum why_side side);

/* Whether, from one suspect call to the next, `y` rises clearly more often where `x` rises than
 * where it falls. A trend in both does not show that. */
bool cohort_moves_in_step(const struct cohort *cohort, int x, int y);

struct leader {
    uint16_t name;
    double share;      /* of all excess */
    double call_share; /* of the calls on both sides */
    size_t names;      /* how many the suspect calls have */
};
/* The name under which the suspect calls exceed `floor` by most. With NONE for the measure, the
 * name that most of them have. */
struct leader cohort_leader(const struct cohort *cohort, enum label_of_call label, int measure,
                            double floor);

struct episode {
    size_t first, end;
    double strength; /* in standard errors, which allow for calls that fare alike */
};
/* The stretch of calls in which the measure stands highest above the others. `sign` -1 finds the
 * lowest. At least WHY_CALLS_MIN calls are inside, and as many outside. */
struct episode cohort_episode(const struct cohort *cohort, int measure, int sign);
