/* run_needs.h: what a call asks of its run, live or replayed. One thread at a time. */
#pragma once
#include "core/policy/budget/run_limits.h"
#include "services/runtime/terms.h"

/* Widens the figures, which start as NAN and a duration of 0, so that they hold under those terms
 * too. `other_nanos` is the most that pacer's own requests may cost. */
void run_needs_cover(const struct terms *terms, const struct model *const *models, size_t count,
                     int64_t other_nanos, struct run_part *part, struct run_ask *ask);
/* Enters a call of that workflow in a log that is the caller's alone. A later part of the same call
 * replaces an open one. False without memory. */
MUST_USE bool run_needs_log(struct run_log *log, const struct workflow *workflow, struct span name,
                            struct run_part part);
