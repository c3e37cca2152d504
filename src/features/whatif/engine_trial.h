/* engine_trial.h: sends recorded calls to a fitted engine, to see how well it explains them, and
 * which delays it leaves to chance. Pure functions. Times are nanoseconds. */
#pragma once
#include "features/whatif/prompt_curve.h"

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

/* An engine, and all that its calls show beyond its costs. Its times are by its clock. */
struct learned_engine {
    struct engine_fitted fitted;
    struct prompt_curve prompts;
    struct chance_delays delays;
    /* Root mean squares of the logarithm of time over predicted time: by the engine, and by the
     * calls' sizes alone. Both leave out a wait that chance has more than doubled. */
    double error, size_error;
};

/* Sets all but `fitted`. The calls are in order of replica, and then of time. False without memory.
 */
MUST_USE bool engine_trial_run(struct learned_engine *engine, const struct stretch *stretch);
