/* engine_trial.h: sends recorded calls to a fitted engine, to see how well it explains them, and
 * which delays it leaves to chance. Pure functions. Times are nanoseconds. */
#pragma once
#include "core/engine/fit.h"
#include "features/whatif/source.h"

/* Calls that followed each other. */
struct stretch {
    struct observation *calls;
    size_t count;
    double busy; /* the sum of their durations */
};

/* In one that is sorted by replica. */
static inline bool stretch_ends_replica(const struct stretch *stretch, size_t i) {
    return i + 1 == stretch->count || stretch->calls[i + 1].replica != stretch->calls[i].replica;
}

enum { DELAY_QUANTILES = 256 };

/* What holds up one call and not those around it, such as the network. Zeroed, nothing does. */
struct chance_delays {
    int64_t slower_half[DELAY_QUANTILES];
};

static inline int64_t chance_delays_draw(const struct chance_delays *delays,
                                         struct random *random) {
    uint64_t place = random_below(random, 2 * (uint64_t)DELAY_QUANTILES);
    return place < DELAY_QUANTILES ? delays->slower_half[place] : 0;
}

struct engine_trial {
    /* Root mean squares of the logarithm of time over predicted time: by the engine, and by the
     * calls' sizes alone. Both leave out a wait that chance has more than doubled. */
    double of_engine, of_size;
    struct chance_delays delays;
};

/* The calls are in order of replica, and then of time. False without memory. */
MUST_USE bool engine_trial_run(const struct engine_fitted *fitted, const struct stretch *stretch,
                               struct engine_trial *trial);
