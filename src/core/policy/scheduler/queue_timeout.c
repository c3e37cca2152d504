#include "core/policy/scheduler/queue_timeout.h"

struct patience patience_of(const struct budget *budget, bool streams, int64_t zero,
                            const struct forecast *forecast, int64_t now) {
    int64_t deadline = clock_after_ms(zero, budget->max_total_ms);
    int64_t target = streams ? clock_after_ms(zero, budget->max_ttft_ms) : NEVER;
    int64_t margin = forecast->ttft + forecast->ttft / 4;
    struct patience patience = {NEVER, NEVER};
    /* A wait is only a guess, so against the deadline it must be wrong by half to matter. */
    if (now + forecast->wait / 2 + margin > deadline)
        patience.give_up_at = now;
    if (budget->on_late == LATE_FAIL && target != NEVER) {
        /* Short of the target itself, so that the caller is told when to come back. */
        int64_t last_start = target - MAX(margin, (target - zero) / 20);
        patience.give_up_at =
            MIN(patience.give_up_at, now + forecast->wait > last_start ? now : last_start);
    }
    /* Background work is there to wait for the model that it prefers. */
    if (budget->class != CLASS_BACKGROUND) {
        int64_t half_time = zero + (MIN(target, deadline) - zero) / 2;
        bool fits = now + forecast->wait + margin <= (target < deadline ? target : half_time);
        patience.look_elsewhere_at = fits ? half_time : now;
    }
    patience.look_elsewhere_at = MIN(patience.look_elsewhere_at, patience.give_up_at);
    return patience;
}
