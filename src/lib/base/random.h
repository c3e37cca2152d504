/* random.h: a seeded generator (SplitMix64) for jitter, simulation and tests. Not for secrets.
 * One thread per generator. */
#pragma once
#include "lib/base/base.h"

struct random {
    uint64_t state;
};

static inline uint64_t random_next(struct random *r) {
    uint64_t z = r->state += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
}

/* In [0, 1). */
static inline double random_unit(struct random *r) {
    return (double)(random_next(r) >> 11) * 0x1p-53;
}

/* In [0, bound), for a bound above 0. */
static inline uint64_t random_below(struct random *r, uint64_t bound) {
    return random_next(r) % bound;
}
