/* plan.h: what dispatch needs to know of a call's request: which models can serve it, and where it
 * must or should go. Loop thread only. Lives in its call, with its list in the call's arena. */
#pragma once
#include "call/attempts/outgoing.h"
#include "core/api/references.h"

struct plan {
    uint64_t workload;          /* see health.h */
    struct references prefixes; /* of the prompt, if any candidate has replicas */
    const struct model *author; /* of the request's signatures and ids, or NULL */
    size_t author_replica;
    const struct model *counted_model; /* pacer counts for it, if no upstream does; or NULL */
    struct span passed_over;           /* the models that cannot serve the call, and why */
};

/* Makes the dispatch ready to begin. False, after call_fail, if no model can serve the call. */
MUST_USE bool plan_make(const struct call *call, struct dispatch *dispatch);
/* Keeps the first reason for each model. */
void plan_note_passed_over(const struct call *call, const struct model *model, const char *why);
/* Notes that the target now has the prompt's prefix. */
void plan_note_asked(const struct call *call, const struct target *target);
