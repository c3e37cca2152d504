/* prompt_curve.h: how far an engine's time for a prompt strays from a straight line. Kernels work
 * in tiles, so 63 tokens can take twice as long as 64. Plain data and pure functions. Zeroed, it
 * does not stray. */
#pragma once
#include "core/engine/fit.h"
#include "features/whatif/stretch.h"

enum { PROMPT_CURVE_POINTS = 256 };

struct prompt_curve {
    struct prompt_point {
        int64_t tokens;
        double excess;
    } points[PROMPT_CURVE_POINTS]; /* in order of their tokens */
    size_t count;
};

/* From the calls that found their replica idle. They are in order of replica, and then of time. */
void prompt_curve_fit(struct prompt_curve *curve, const struct engine_fitted *engine,
                      const struct stretch *stretch);
/* As in struct sequence, for that many tokens to compute. */
double prompt_curve_excess(const struct prompt_curve *curve, int64_t tokens);
