/* cost_model.h: how long an engine takes for its work, fitted to what it was seen to do. An engine
 * works in steps. Each gives every running stream a token, and takes in some prompt tokens. The
 * scheduler fits one online, and a replay fits one to traces. Pure; times are nanoseconds. */
#pragma once
#include "lib/base/clock.h"

enum work_unit {
    WORK_STEPS,
    WORK_PROMPT_TOKENS,  /* that the engine had to compute, so not those of its prefix cache */
    WORK_DECODED_TOKENS, /* one for each stream in each step */
    WORK_CONTEXT_TOKENS, /* the context that each of those had */
    WORK_SECOND_PROMPT_TOKENS, /* for a fit that prices two kinds of prompt apart */
    WORK_UNIT_COUNT
};

struct work {
    double of[WORK_UNIT_COUNT];
};

/* Zeroed, it knows nothing, and all work is free. */
struct cost_model {
    double time_of[WORK_UNIT_COUNT]; /* never negative; set by cost_model_fit */
    /* The normal equations, of errors relative to each sample's time. */
    double products[WORK_UNIT_COUNT][WORK_UNIT_COUNT], sums[WORK_UNIT_COUNT];
};

/* The engine was busy for `took`, with that work and no other. */
void cost_model_add(struct cost_model *model, const struct work *work, double took, double weight);
/* Where the samples cannot tell two units apart, the time goes to the one that grows with load. */
void cost_model_fit(struct cost_model *model);
double cost_model_time(const struct cost_model *model, const struct work *work);
