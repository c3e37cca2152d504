/* estimate.h: a figure of one run, with a confidence interval. Pure functions.
 * Calls that queue behind each other are not independent, so an interval is widened where the
 * stretches of a run differ by more than chance. */
#pragma once
#include "app/bench/pairing.h"

enum metric_kind {
    METRIC_PERCENTILE,
    METRIC_MEAN,
    METRIC_SHARE,
    METRIC_RATIO,
    METRIC_RATE, /* per second */
};

/* What one call adds to a figure's numerator and denominator. */
struct term {
    double amount, weight;
};

struct metric {
    const char *name;
    enum metric_kind kind;
    bool more_is_better;
    int measure; /* of a percentile or mean */
    double rank;
    struct term (*term)(const struct bench_record *record); /* of the other kinds */
};

enum { METRIC_COUNT = 24 };
extern const struct metric metrics[METRIC_COUNT];

/* `value` is NAN if the run has no such figure. A bound is infinite if it has too few calls. */
struct estimate {
    double value, low, high;
};

/* The interval reaches `z` standard errors to each side. Records are in order of their start. */
struct estimate estimate_of(const struct bench_result *result, const struct metric *metric,
                            double z);
/* `after` less `before`. */
struct estimate estimate_difference(struct estimate before, struct estimate after);
/* The same for a mean, share or ratio, where calls are paired. What makes a prompt hard or
 * expensive in both runs then does not widen the interval. */
struct estimate estimate_paired(const struct pairing *pairing, const struct metric *metric,
                                double z);
/* The z that leaves `chance` outside an interval, on both sides together. */
double estimate_z(double chance);
