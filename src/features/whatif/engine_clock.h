/* engine_clock.h: how an engine's speed varied over time, as on a shared or throttled machine. The
 * clock runs slow while the engine did, so by that clock the engine has one speed. Plain data of a
 * fixed size, for one thread at a time. Zeroed, it keeps real time. Times are nanoseconds. */
#pragma once
#include "core/engine/engine.h"
#include "features/whatif/stretch.h"

enum { CLOCK_SLICES = 1024 };

struct engine_clock {
    /* Each sums some streams' times, and the work that the engine did during them. */
    struct clock_slice {
        int64_t from, engine_from;
        struct work work;
        double took, slowness;
        int64_t streams;
    } slices[CLOCK_SLICES + 1];
    size_t count;
    int doublings; /* of the slices' size, each time that they ran out */
    int64_t until;
    bool is_set; /* otherwise it keeps real time */
};

/* Stretches come in order, and each is sorted by time. */
void engine_clock_add(struct engine_clock *clock, const struct stretch *stretch);
/* Sets it for an engine of those costs, unless that kept about one speed. Returns `is_set`. */
bool engine_clock_set(struct engine_clock *clock, const struct engine_options *options);

int64_t engine_clock_read(const struct engine_clock *clock, int64_t time);
/* The time by which it has reached that reading. Both accept NEVER. */
int64_t engine_clock_reaches(const struct engine_clock *clock, int64_t reading);
/* The attempt with its times by the clock. */
struct observation engine_clock_retime(const struct engine_clock *clock, struct observation seen);
