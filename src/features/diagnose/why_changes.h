/* why_changes.h: the changes to the configuration that may ease each cause. Private to the why_
 * files. Nothing here is advice until a replay has shown that it helps. No change moves a target.
 */
#pragma once
#include "features/diagnose/why_study.h"

/* It borrows all. `upstream` is the finding's, or NULL. */
struct why_case {
    const struct study *study;
    const struct why_finding *finding;
    const struct config *config;
    const struct workflow *workflow;
    const struct budget *budget; /* the workflow's */
    const struct upstream *upstream;
    bool is_engine; /* by its kind, or as its calls were seen to slow each other */
};

/* One kind of change, in steps from the smallest on. Fills `change`, which starts as zero. False if
 * there is no such step, and so no later one. */
typedef bool why_remedy(const struct why_case *c, int step, struct why_change *change);

/* A NULL follows the last. */
why_remedy *const *why_remedies(enum why_cause cause);
