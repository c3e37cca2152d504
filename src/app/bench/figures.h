/* figures.h: sums up the records of a run, under the names that `pacer report` uses.
 * Pure functions. The caller owns the result. */
#pragma once
#include <jansson.h>

#include "app/bench/result.h"

/* Of one group, or of all (NONE). */
json_t *figures_of(const struct bench_result *result, int group);
/* What the figures mean, by name. */
json_t *figures_definitions(void);
