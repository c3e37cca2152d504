/* attempt_use.h: what one attempt used, as the ledger counts it. Plain data. */
#pragma once
#include <math.h>

#include "core/policy/budget/cost.h"
#include "core/policy/quota/quota.h"
#include "services/quota/ledger_batch.h"

struct attempt_use {
    struct usage usage;
    bool cost_is_estimated;
    const struct model *model;
    size_t replica;
    struct span open_id; /* of a background response whose usage has not been seen */
};

/* Sets the figures of one attempt, but for USED_CALLS. */
static inline void attempt_use_fill_entry(struct ledger_entry *entry, const struct usage *usage,
                                          struct cost cost) {
    int64_t *figures = entry->figures;
    bool did_work = usage->input != NONE;
    figures[USED_ATTEMPTS] = 1;
    figures[USED_INPUT] = MAX(usage->input, 0);
    figures[USED_CACHED] = MAX(usage->cached, 0);
    figures[USED_OUTPUT] = MAX(usage->output, 0);
    figures[USED_NANOS] = quota_nanos(cost.usd);
    figures[UNPRICED_ATTEMPTS] = did_work && isnan(cost.usd);
    if (did_work && (usage->estimated || (cost.estimated && !isnan(cost.usd))))
        ledger_entry_mark_estimated(entry);
    if (!usage->estimated) /* only a price was in doubt */
        figures[ESTIMATED_INPUT] = figures[ESTIMATED_OUTPUT] = 0;
}
