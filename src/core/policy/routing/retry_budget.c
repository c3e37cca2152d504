#include "core/policy/routing/retry_budget.h"

#include <math.h>

#include "lib/base/clock.h"

static void catch_up(struct retry_budget *budget, const struct retry_budget_settings *settings,
                     int64_t now) {
    int64_t before = budget->updated_at ? budget->updated_at : now - NS_PER_S;
    if (now <= before)
        return;
    int64_t last = now / NS_PER_S;
    for (int64_t second = MAX(before / NS_PER_S, last - RETRY_BUDGET_SECONDS); second < last;)
        budget->earned[++second % RETRY_BUDGET_SECONDS] = 0;
    double most =
        settings->per_second > 0 ? MAX(settings->per_second * RETRY_BUDGET_SECONDS, 1) : 0;
    budget->reserve =
        MIN(budget->reserve + settings->per_second * (double)(now - before) / NS_PER_S, most);
    budget->updated_at = now;
}

void retry_budget_earn(struct retry_budget *budget, const struct retry_budget_settings *settings,
                       int64_t now) {
    catch_up(budget, settings, now);
    budget->earned[budget->updated_at / NS_PER_S % RETRY_BUDGET_SECONDS] += settings->share;
}

bool retry_budget_spend(struct retry_budget *budget, const struct retry_budget_settings *settings,
                        int64_t now) {
    catch_up(budget, settings, now);
    double held = budget->reserve, owed = 1;
    for (int i = 0; i < RETRY_BUDGET_SECONDS; i++)
        held += budget->earned[i];
    if (held < owed - 1e-9) /* five fifths make one, whatever the rounding */
        return false;
    for (int age = 1; age <= RETRY_BUDGET_SECONDS; age++) { /* first what expires first */
        double *earned =
            &budget->earned[(budget->updated_at / NS_PER_S + age) % RETRY_BUDGET_SECONDS];
        double paid = fmin(*earned, owed);
        *earned -= paid;
        owed -= paid;
    }
    budget->reserve = fmax(budget->reserve - owed, 0);
    return true;
}
