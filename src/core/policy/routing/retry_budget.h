/* retry_budget.h: the retry budget. Each call earns a share of a retry, good for 10 s, and a
 * reserve fills at a steady rate. Pure: the time is passed in, and the caller does the locking. */
#pragma once
#include "core/config/config.h"

enum { RETRY_BUDGET_SECONDS = 10 };

/* Zeroed, it starts with one second's reserve. */
struct retry_budget {
    double earned[RETRY_BUDGET_SECONDS]; /* by the second in which it was earned */
    double reserve;
    int64_t updated_at;
};

void retry_budget_earn(struct retry_budget *budget, const struct retry_budget_settings *settings,
                       int64_t now);
/* Pays for one retry or hedge, if it can. */
bool retry_budget_spend(struct retry_budget *budget, const struct retry_budget_settings *settings,
                        int64_t now);
