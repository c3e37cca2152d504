/* plan.h: what dispatch needs to know of a call's request: which models can serve it, and where it
 * must or should go. Loop thread only. Lives in its call, with its list in the call's arena. */
#pragma once
#include "call/attempts/outgoing.h"
#include "core/api/references.h"

struct plan {
    uint64_t workload;          /* see health.h */
    struct references prefixes; /* of the prompt, if any candidate has replicas */
};

/* Makes the dispatch ready to begin. False, after call_fail, if no model can serve the call. */
MUST_USE bool plan_make(const struct call *call, struct dispatch *dispatch);
/* Notes that the target now has the prompt's prefix. */
void plan_note_asked(const struct call *call, const struct target *target);
