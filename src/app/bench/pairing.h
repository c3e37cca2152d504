/* pairing.h: matches the calls of two runs that sent the same row of a file. Pure functions.
 * Owns its pairs, and borrows the runs. */
#pragma once
#include "app/bench/result.h"

/* A call of each run, or of one alone. */
struct pair {
    const struct bench_record *calls[2];
};

struct pairing {
    const struct bench_result *runs[2];
    struct pair *pairs; /* every call of both runs, in order of time */
    size_t count;
    size_t matched; /* pairs that have both calls */
};

/* A row that was sent several times pairs its first sendings, then its second ones, and so on.
 * False without memory. Free it either way. */
MUST_USE bool pairing_build(struct pairing *pairing, const struct bench_result *before,
                            const struct bench_result *after);
void pairing_free(struct pairing *pairing);
