/* stretch.h: attempts that followed each other at one upstream. Plain data. */
#pragma once
#include "features/whatif/source.h"

struct stretch {
    struct observation *calls;
    size_t count;
    double busy; /* the sum of their durations */
};

/* In one that is sorted by replica. */
static inline bool stretch_ends_replica(const struct stretch *stretch, size_t i) {
    return i + 1 == stretch->count || stretch->calls[i + 1].replica != stretch->calls[i].replica;
}
