/* retry.h: when to repeat a failed attempt, and when to hedge a silent one. Pure functions.
 * Times are monotonic nanoseconds. */
#pragma once
#include "core/config/config.h"
#include "lib/base/clock.h"

struct retry_facts {
    int64_t start_time, now;
    bool streams;
    int64_t retries;     /* made so far in this call */
    int64_t retry_after; /* the wait that the upstream asked for, or NONE */
    int64_t usual_wait;  /* the model's, for first content or a whole reply; or NONE */
    bool needs_no_pause; /* another replica will be asked, or only an idle connection had died */
    bool has_other_model;
    double jitter; /* in [0, 1) */
};

/* When the repeat should start, or NEVER if it would not fit the budget. */
int64_t retry_at(const struct budget *budget, const struct retry_facts *facts);

struct hedge_facts {
    int64_t start_time;
    int64_t started_at; /* of the newest attempt */
    bool streams;
    bool high_risk;
    bool is_probe;                   /* that attempt goes to a model under suspicion */
    int64_t usual_wait, backup_wait; /* of its model and of the backup; NONE until measured */
};

/* When a backup should start, or NEVER. */
int64_t hedge_at(const struct budget *budget, const struct hedge_facts *facts);
