/* contrast.h: the candidate's figures against the baseline's, each with a 95% interval that holds
 * whenever it is read. Pure functions. What is not known is NAN.
 * Costs and times have no bound, so their intervals rest on the normal approximation. No verdict
 * depends on them. */
#pragma once
#include "core/policy/experiment/tally.h"
#include "lib/base/histogram.h"

struct contrast {
    double sides[SIDE_COUNT];
    double low, high; /* of the candidate's less the baseline's */
};

struct contrast contrast_of_scores(const struct tally *tally, enum criterion criterion);
struct contrast contrast_of_cost_per_success(const struct tally *tally);
/* `times` has one histogram for each side. */
struct contrast contrast_of_p95(const struct tally *tally, const struct histogram *times);
