/* sweep.h: chooses the load for each step of a sweep from how the last one went. Pure functions. */
#pragma once
#include "lib/base/base.h"

enum sweep_kind { SWEEP_RATE, SWEEP_CONCURRENCY };
enum { SWEEP_STEPS_MAX = 32 };

struct sweep {
    enum sweep_kind kind;
    double load;    /* of the next step; 0 when there is none */
    double ceiling; /* the most to try */
    double floor;   /* the least */
    double held;    /* the highest load that held the budget so far, or 0 */
    double broke;   /* the lowest that did not, or 0 */
    size_t steps;
};

struct sweep sweep_start(enum sweep_kind kind, double first, double ceiling);
/* A rate doubles until it breaks the budget, and is then narrowed down to within 5%.
 * Concurrency doubles up to the ceiling. */
void sweep_advance(struct sweep *sweep, bool held);
