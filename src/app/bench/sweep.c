#include "app/bench/sweep.h"

#include <math.h>

#define CLOSE_ENOUGH 1.05
enum { HALVINGS_MAX = 3 };

struct sweep sweep_start(enum sweep_kind kind, double first, double ceiling) {
    first = fmin(first, ceiling);
    return (struct sweep){kind, first, ceiling, .floor = first / (1 << HALVINGS_MAX)};
}

static double next_load(const struct sweep *s) {
    if (s->kind == SWEEP_CONCURRENCY || !s->broke)
        return s->load < s->ceiling ? fmin(s->load * 2, s->ceiling) : 0;
    if (!s->held)
        return s->load > s->floor ? s->load / 2 : 0;
    return s->broke > s->held * CLOSE_ENOUGH ? (s->held + s->broke) / 2 : 0;
}

void sweep_advance(struct sweep *sweep, bool held) {
    if (held)
        sweep->held = fmax(sweep->held, sweep->load);
    else
        sweep->broke = sweep->broke ? fmin(sweep->broke, sweep->load) : sweep->load;
    sweep->load = ++sweep->steps < SWEEP_STEPS_MAX ? next_load(sweep) : 0;
}
