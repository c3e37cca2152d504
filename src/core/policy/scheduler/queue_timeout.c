#include "core/policy/scheduler/queue_timeout.h"

struct queue_timeout queue_timeout_of(const struct budget *budget, bool streams, int64_t start_time,
                                      const struct forecast *forecast, int64_t now) {
    int64_t deadline = clock_after_ms(start_time, budget->max_total_ms);
    int64_t target = streams ? clock_after_ms(start_time, budget->max_ttft_ms) : NEVER;
    int64_t margin = forecast->ttft + forecast->ttft / 4;
    struct queue_timeout queue_timeout = {NEVER, NEVER};
    /* A wait is only a guess, so against the deadline it must be wrong by half to matter. */
    if (now + forecast->wait / 2 + margin > deadline)
        queue_timeout.give_up_at = now;
    if (budget->on_late == LATE_FAIL && target != NEVER) {
        /* Short of the target itself, so that the caller is told when to come back. */
        int64_t last_start = target - MAX(margin, (target - start_time) / 20);
        queue_timeout.give_up_at =
            MIN(queue_timeout.give_up_at, now + forecast->wait > last_start ? now : last_start);
    }
    /* Background work is there to wait for the model that it prefers. */
    if (budget->class != CLASS_BACKGROUND) {
        int64_t half_time = start_time + (MIN(target, deadline) - start_time) / 2;
        bool fits = now + forecast->wait + margin <= (target < deadline ? target : half_time);
        queue_timeout.look_elsewhere_at = fits ? half_time : now;
    }
    queue_timeout.look_elsewhere_at =
        MIN(queue_timeout.look_elsewhere_at, queue_timeout.give_up_at);
    return queue_timeout;
}
