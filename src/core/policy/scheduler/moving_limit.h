/* moving_limit.h: a limit on requests in flight, for those that show no first token. It falls by a
 * tenth on trouble and rises by one, at most twice a second. With nothing to protect, it doubles
 * for as long as that raises throughput. Pure; times are nanoseconds. */
#pragma once
#include "lib/base/clock.h"

struct moving_limit {
    double limit;
    int64_t in_flight;
    int64_t moved_at, used_at;
    bool was_reached, had_trouble; /* since then */
    /* A round lasts until as many have ended as the limit allows at once. */
    int64_t round_began_at, round_ends, round_service;
    bool round_was_full;
    double best_rate; /* service a second, over a round */
};

/* Call it before each decision. */
void moving_limit_tick(struct moving_limit *m, int64_t now);
bool moving_limit_has_room(struct moving_limit *m);
/* Whether it has been unused for so long that what it found no longer holds. */
bool moving_limit_is_stale(const struct moving_limit *m, int64_t now);
void moving_limit_enter(struct moving_limit *m, int64_t now);
void moving_limit_leave(struct moving_limit *m, int64_t service, bool may_double, int64_t now);
