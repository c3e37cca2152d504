#include "features/whatif/prompt_curve.h"

#include <math.h>
#include <stdlib.h>

enum { POINTS_ENOUGH = 20 };
#define EXCESS_MIN (-0.9)
#define NEGLIGIBLE_EXCESS 0.05
/* The share of the excess that may be left once each point is told from its neighbour. Chance
 * alone leaves 1.4. */
#define UNEXPLAINED_MAX 0.85

static struct prompt_point point_of(const struct engine_fitted *engine,
                                    const struct observation *seen) {
    const struct engine_options *o = &engine->options;
    double steps = ceil((double)seen->input / (double)o->max_batched_tokens);
    double ms = (double)seen->wait / NS_PER_MS - engine->delay_ms - steps * o->step_ms;
    double usual_ms = o->prompt_ms + o->prompt_token_ms * (double)seen->input;
    return (struct prompt_point){seen->input, fmax(ms / fmax(usual_ms, 1) - 1, EXCESS_MIN)};
}

static int by_tokens(const void *a, const void *b) {
    return COMPARE(((const struct prompt_point *)a)->tokens,
                   ((const struct prompt_point *)b)->tokens);
}

static bool depends_on_size(const struct prompt_curve *curve) {
    double excess = 0, unexplained = 0;
    for (size_t i = 1; i < curve->count; i++) {
        excess += fabs(curve->points[i].excess);
        unexplained += fabs(curve->points[i].excess - curve->points[i - 1].excess);
    }
    return curve->count >= POINTS_ENOUGH && excess > NEGLIGIBLE_EXCESS * (double)curve->count &&
           unexplained < UNEXPLAINED_MAX * excess;
}

void prompt_curve_fit(struct prompt_curve *curve, const struct engine_fitted *engine,
                      const struct stretch *stretch) {
    int64_t busy_until = 0;
    curve->count = 0;
    for (size_t i = 0; i < stretch->count && curve->count < PROMPT_CURVE_POINTS; i++) {
        const struct observation *seen = &stretch->calls[i];
        if (seen->wait != NONE && seen->at >= busy_until)
            curve->points[curve->count++] = point_of(engine, seen);
        busy_until =
            stretch_ends_replica(stretch, i) ? 0 : MAX(busy_until, seen->at + seen->duration);
    }
    qsort(curve->points, curve->count, sizeof *curve->points, by_tokens);
    curve->count = depends_on_size(curve) ? curve->count : 0;
}

/* The median of the three nearest points, which keeps an edge and drops a chance delay. */
double prompt_curve_excess(const struct prompt_curve *curve, int64_t tokens) {
    const struct prompt_point *at = curve->points;
    if (!curve->count || tokens < at->tokens * 9 / 10 ||
        tokens > at[curve->count - 1].tokens * 11 / 10)
        return 0;
    while (at + 3 < curve->points + curve->count && at[3].tokens - tokens < tokens - at->tokens)
        at++;
    return fmax(fmin(at[0].excess, at[1].excess),
                fmin(fmax(at[0].excess, at[1].excess), at[2].excess));
}
