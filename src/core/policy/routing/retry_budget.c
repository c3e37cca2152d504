#include "core/policy/routing/retry_budget.h"

#include <math.h>

#include "lib/base/clock.h"

static void catch_up(struct retry_budget *a, const struct retry_budget_settings *budget,
                     int64_t now) {
    int64_t before = a->updated_at ? a->updated_at : now - NS_PER_S;
    if (now <= before)
        return;
    int64_t last = now / NS_PER_S;
    for (int64_t second = MAX(before / NS_PER_S, last - RETRY_BUDGET_SECONDS); second < last;)
        a->earned[++second % RETRY_BUDGET_SECONDS] = 0;
    double most = budget->per_second > 0 ? MAX(budget->per_second * RETRY_BUDGET_SECONDS, 1) : 0;
    a->reserve = MIN(a->reserve + budget->per_second * (double)(now - before) / NS_PER_S, most);
    a->updated_at = now;
}

void retry_budget_earn(struct retry_budget *a, const struct retry_budget_settings *budget,
                       int64_t now) {
    catch_up(a, budget, now);
    a->earned[a->updated_at / NS_PER_S % RETRY_BUDGET_SECONDS] += budget->share;
}

bool retry_budget_spend(struct retry_budget *a, const struct retry_budget_settings *budget,
                        int64_t now) {
    catch_up(a, budget, now);
    double held = a->reserve, owed = 1;
    for (int i = 0; i < RETRY_BUDGET_SECONDS; i++)
        held += a->earned[i];
    if (held < owed - 1e-9) /* five fifths make one, whatever the rounding */
        return false;
    for (int age = 1; age <= RETRY_BUDGET_SECONDS; age++) { /* first what expires first */
        double *earned = &a->earned[(a->updated_at / NS_PER_S + age) % RETRY_BUDGET_SECONDS];
        double paid = fmin(*earned, owed);
        *earned -= paid;
        owed -= paid;
    }
    a->reserve = fmax(a->reserve - owed, 0);
    return true;
}
