/* hysteresis.h: turns a noisy signal into a steady yes or no. Pure functions; a zeroed latch is
 * off. */
#pragma once
#include "lib/base/clock.h"

#define LATCH_CALM_SHARE 0.8
#define LATCH_CALM_NS (30 * NS_PER_S)

struct latch {
    bool on, calm;
    int64_t calm_since;
};

struct reading {
    double value;
    bool trusted; /* it rests on enough calls to turn a latch on. Any reading can keep one on */
};

/* On once above the threshold. Off after LATCH_CALM_NS below LATCH_CALM_SHARE of it, or at 0.
 * A reading stands until the next one, so call this whenever the signal changes. */
struct latch latch_step(struct latch latch, struct reading reading, double threshold, int64_t now);
/* When it goes off if the signal stays as it is, or NEVER. */
int64_t latch_release_at(struct latch latch);
