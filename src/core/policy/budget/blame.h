/* blame.h: whether the way in which an attempt ended tells against its model. Pure functions. */
#pragma once
#include "core/policy/routing/dispatch.h"

struct blame_facts {
    const struct model *model;
    const struct budget *budget;
    int64_t workflow_total_ms; /* max_total_ms, where the caller has set a deadline; else NONE */
    enum outcome outcome;
    enum error_class class; /* with OUTCOME_REFUSED, like the status */
    int status;
    int64_t retry_after_ms; /* or NONE */
    int64_t duration;
    bool streams, has_content;
    bool refers_to_state; /* of a provider's */
    bool met_idle_close, is_resuming;
    bool was_overtaken;  /* it lost to one that started later */
    bool has_usual_wait; /* its model's speed was known */
};

/* Whether a refusal of that class is the caller's own mistake. */
bool blame_is_callers(enum error_class class, const struct model *model, bool refers_to_state);
bool blame_is_models(const struct blame_facts *facts);
/* For an attempt that is the model's fault: how long hedges should keep away, or NONE. */
int64_t blame_busy_ms(const struct blame_facts *facts);
