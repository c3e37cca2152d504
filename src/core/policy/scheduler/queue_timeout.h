/* queue_timeout.h: what a queued call should do about its wait. Pure function. */
#pragma once
#include "core/policy/scheduler/scheduler.h"

struct queue_timeout {
    int64_t look_elsewhere_at; /* from then on, another model that has room is better; or NEVER */
    int64_t give_up_at;        /* from then on, sending it would be wasted; or NEVER */
};

/* `start_time` is the call's start. Either time may be `now`. */
struct queue_timeout queue_timeout_of(const struct budget *budget, bool streams, int64_t start_time,
                                      const struct forecast *forecast, int64_t now);
