/* fit_sample.h: the calls that a fit keeps, and their replay. Private to the fit. */
#pragma once
#include "core/engine/fit.h"
#include "lib/base/random.h"

enum { STRETCH_CALLS = 512, OPEN_CALLS_MAX = 2048, STRETCHES = 4, CALL_TOKENS_MAX = 2000000 };

/* Calls in a row. The first `inherited` stand for what was left of earlier calls when it began.
 * After `count` come `guessed` more, which stand for the later calls that the last ones met. */
struct stretch {
    struct engine_call calls[OPEN_CALLS_MAX + 2 * STRETCH_CALLS];
    int count, inherited, guessed;
    int64_t known_until; /* calls sent later are not here */
    double busy;         /* the sum of its calls' times, over its length */
};

struct engine_fit {
    struct stretch kept[STRETCHES]; /* the busiest, then some drawn evenly */
    struct stretch filling;
    int64_t stretches_seen;
    struct random random;
    struct engine_call open[OPEN_CALLS_MAX]; /* among them all that have not ended */
    int open_count;
    int64_t open_unknown_until; /* there were too many to keep */
};

/* A time that the real engine took, and the work that a replay did in its place. */
struct timing {
    struct work work;
    double took, replayed, weight;
    bool from_sending; /* so the delay is part of both */
};

struct timings {
    struct timing *all; /* room for two a call */
    size_t count;
    int64_t calls, most_running;
};

/* Adds the stretch's timings on that engine. Those that later calls may have slowed need the
 * guesses. False without memory. */
MUST_USE bool stretch_replay(const struct stretch *stretch, const struct engine_fitted *model,
                             bool with_guesses, struct timings *timings);
