/* feed.h: decides when each call of a group is due, and how large it is. It reads no clock: times
 * are nanoseconds since the run began. One thread at a time. Borrows the group. */
#pragma once
#include "app/bench/plan.h"
#include "lib/base/clock.h"
#include "lib/base/random.h"

/* A call that is ready to be written. */
struct order {
    const struct bench_group *group;
    struct shape shape;          /* with its route, stream and lengths settled */
    const struct prompt *prompt; /* NULL for synthetic text */
    int64_t due;
    bool is_warmup;
};

struct feed {
    const struct bench_group *group;
    struct random gaps, sizes; /* apart, so that another rate leaves the lengths as they were */
    int64_t taken, measured, limit;
    double next;            /* when the next call is due, from the group's start */
    int64_t measuring_from; /* likewise; NONE until the warm-up's end is known */
};

void feed_init(struct feed *feed, const struct bench_group *group, int64_t seed);
/* NEVER after the last call. In a closed loop that is no later than `now`, once it has begun. */
int64_t feed_due(const struct feed *feed, int64_t now);
/* Takes the call that is due at `due`. */
struct order feed_take(struct feed *feed, int64_t due);
/* From 0 to 1, once `ended` of its measured calls have. */
double feed_progress(const struct feed *feed, int64_t ended, int64_t now);
