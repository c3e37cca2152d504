/* hysteresis.h: turns a noisy signal into a steady yes or no. Pure. Zeroed, it is off. */
#pragma once
#include "lib/base/clock.h"

#define HYSTERESIS_CALM_SHARE 0.8
#define HYSTERESIS_CALM_NS (30 * NS_PER_S)

struct hysteresis {
    bool on, calm;
    int64_t calm_since;
};

struct reading {
    double value;
    bool trusted; /* it rests on enough calls to turn one on. Any reading can keep one on */
};

/* On once above the threshold. Off after HYSTERESIS_CALM_NS below HYSTERESIS_CALM_SHARE of it, or
 * at 0. A reading stands until the next one, so call this whenever the signal changes. */
struct hysteresis hysteresis_step(struct hysteresis hysteresis, struct reading reading,
                                  double threshold, int64_t now);
/* When it goes off if the signal stays as it is, or NEVER. */
int64_t hysteresis_release_at(struct hysteresis hysteresis);
