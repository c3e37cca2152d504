/* sample.h: one workflow's calls in one or several replays, or as they happened. One thread at a
 * time. Owns its aggregates. */
#pragma once
#include "features/whatif/whatif.h"

struct site;
struct source;

enum { REPLAYS_MAX = 8, SITES_MAX = 64 };

struct whatif_sample {
    struct aggregate *runs; /* one for each replay */
    size_t run_count;
    struct aggregate all; /* set by sample_conclude */
    double cost_squares;

    /* Counts of calls, over all replays. */
    double guessed;  /* it rests on a time or a length beyond any that was seen */
    double drawn;    /* its attempt was drawn from other calls' */
    double rarity;   /* for each of those, 1 over how many there were to draw from */
    double switched; /* another model answered it than did */
    double packed;   /* its prompt would have been packed */
    double unknown;  /* it went to a model with no history */
    char unknown_model[IDENTIFIER_MAX + 1];
    uint64_t sites; /* a bit for each that it used */

    /* For a prediction: the two whose difference is its own error. */
    const struct whatif_sample *actual, *check;
};

/* False without memory. */
MUST_USE bool sample_init(struct whatif_sample *sample, size_t run_count);
void sample_add(struct whatif_sample *sample, size_t run, const struct trace *trace);
void sample_conclude(struct whatif_sample *sample);
void sample_free(struct whatif_sample *sample);

/* Of its calls. */
static inline double sample_share(const struct whatif_sample *sample, double count) {
    return count / MAX(sample->all.sums[SUM_CALLS], 1);
}
