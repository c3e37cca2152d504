/* budget.h: when a call must stop, what it may ask of a model, and what it missed.
 * Pure functions: facts go in, a verdict comes out. Times are monotonic nanoseconds. */
#pragma once
#include "core/api/request.h"
#include "core/config/config.h"
#include "core/trace/trace.h"

struct progress {
    int64_t start_time;
    bool streams; /* the upstream does, so there is a first token to wait for */
    bool has_content;
    bool may_resume;     /* and has not been resumed yet */
    bool may_be_quiet;   /* a slow client holds it back, or a reasoning or tool item is open */
    int64_t held_since;  /* the start of an attempt whose answer is being held, or 0 */
    int64_t quiet_since; /* the last content, or the end of the last such pause */
};

struct limit {
    int64_t at;
    enum budget_key key;
};

/* The first hard limit that the call will meet if nothing more happens. */
struct limit budget_next_limit(const struct budget *budget, const struct progress *progress);

/* The BUDGET_BITs of the targets that a finished call missed. */
unsigned budget_missed_targets(const struct budget *budget, const struct trace *trace);

/* The model's limit on output, or NONE. A listed one may be too low to bound a caller's own cap. */
static inline int64_t budget_model_limit(const struct model *model,
                                         const struct request_facts *facts) {
    return model->output_limit_is_listed && facts->max_output_tokens != NONE
               ? NONE
               : model->max_output_tokens;
}

/* The output cap to enforce on a model, or NONE to leave the request alone. */
int64_t budget_output_cap(const struct budget *budget, const struct model *model,
                          const struct request_facts *facts, bool api_needs_one,
                          bool is_callers_choice);

/* Once the rules have been applied: gives an unset max_stall_ms a default before the deadline. */
void budget_imply_stall(struct budget *budget);
/* For an item of a job. */
void budget_make_background(struct budget *budget);
/* Whether a finished call, with its `missed` and `degraded` set, counts as within its budget. */
static inline bool budget_was_kept(const struct trace *trace) {
    return trace->status == CALL_OK && !trace->missed && !(trace->degraded & DEGRADED_STAND_IN);
}
