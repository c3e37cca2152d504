/* retry_budget.h: the retry budget. Each call earns a share of a retry, good for 10 s, and a
 * reserve fills at a steady rate. Pure: the time is passed in, and the caller does the locking. */
#pragma once
#include "core/config/config.h"

enum { ALLOWANCE_SECONDS = 10 };

/* Zeroed, it starts with one second's reserve. */
struct allowance {
    double earned[ALLOWANCE_SECONDS]; /* by the second in which it was earned */
    double reserve;
    int64_t updated_at;
};

void allowance_earn(struct allowance *allowance, const struct retry_budget *budget, int64_t now);
/* Pays for one retry or race, if it can. */
bool allowance_spend(struct allowance *allowance, const struct retry_budget *budget, int64_t now);
