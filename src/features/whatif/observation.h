/* observation.h: what one recorded attempt shows of its model. Plain data and pure functions.
 * Times are nanoseconds. */
#pragma once
#include "core/policy/routing/dispatch.h"

struct source;

struct observation {
    int64_t call_id;
    struct source *source;
    int64_t at;       /* when it was sent */
    int64_t duration; /* until it ended */
    int64_t wait;     /* for its first token; NONE if none was seen */
    int64_t pause;    /* its one long silence, or 0 */
    double pace;      /* for each later token; 0 where that was not seen */
    int64_t input;    /* tokens, less those that were cached */
    int64_t cached;
    int64_t output; /* NONE where it is not known */
    /* What the model did. With OUTCOME_CANCELLED it had not answered yet: that is a lower bound. */
    enum outcome outcome;
    enum error_class class;
    int status;
    int64_t retry_after_ms;
    size_t replica;
    bool streams, is_complete, is_background;
    bool met_idle_close; /* as in struct attempt_failure */
    double slowness;     /* its time over what is usual for its size; set by its source */
};

/* The place of the attempt whose usage the trace gives, or NONE. */
int observation_answer(const struct trace *trace);
/* False for an attempt that tells nothing of its model. `start_time` is the call's. */
MUST_USE bool observation_of(const struct trace *trace, size_t place, int64_t start_time,
                             struct observation *seen);
bool attempt_is_subrequest(const struct trace_attempt *attempt);

static inline bool observation_is_bound(const struct observation *seen) {
    return seen->outcome == OUTCOME_CANCELLED;
}

static inline bool observation_has_answer(const struct observation *seen) {
    return seen->outcome == OUTCOME_OK || seen->outcome == OUTCOME_REJECTED;
}

static inline bool observation_is_timed(const struct observation *seen) {
    return seen->is_complete && seen->output != NONE;
}

static inline bool observation_is_failure(const struct observation *seen) {
    return !observation_is_bound(seen) && !observation_has_answer(seen);
}

/* The request was at fault, so another call would not have met it. */
static inline bool observation_is_callers(const struct observation *seen) {
    return seen->outcome == OUTCOME_REFUSED &&
           (error_class_is_final(seen->class) || seen->class == ERROR_TOO_LONG);
}
