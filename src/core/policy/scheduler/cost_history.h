/* cost_history.h: the samples that an engine's cost model is fitted to, online. It keeps the latest
 * of each kind, so that a rare kind of work or load is not forgotten. Pure; times are nanoseconds.
 * Zeroed, it is empty. */
#pragma once
#include "core/policy/scheduler/cost_model.h"

/* Each kind of prompt, with streams and without; then no prompt, by the context of a step. */
enum { HISTORY_KINDS = 18, HISTORY_DEPTH = 8 };

struct cost_history {
    struct cost_sample {
        struct work work;
        int64_t took, at; /* 0 where there is none */
    } samples[HISTORY_KINDS][HISTORY_DEPTH];
    uint8_t next[HISTORY_KINDS];
    int news; /* how much the samples since the last fit have told */
};

/* Adds a sample, and fits `model` again once there is enough news. */
void cost_history_add(struct cost_history *history, struct cost_sample sample,
                      struct cost_model *model);
