/* engine_request.h: what a self-hosted engine is asked for beyond the call's own request: a
 * priority, a stream that the scheduler can follow, and the rest of a partial answer.
 * Loop thread only. */
#pragma once
#include "call/call.h"

/* What can be done with a request, in the upstream's API, at that target. */
struct engine_plan {
    bool adds_stream; /* to a whole call */
    bool keeps_text;  /* so that its answer may be continued */
};

struct engine_plan engine_plan_of(const struct call *call, const struct target *target,
                                  enum api api, const struct jnode *body);
/* Whether and how the target's model goes on from a partial answer. */
enum last_turn engine_last_turn(const struct call *call, const struct target *target, enum api api);

/* For the events of an attempt while that is not known. */
void engine_note_event(const struct attempt *attempt, const struct jnode *event);

/* Takes the request, and returns it as the engine is to get it, or NULL without memory. Sets
 * `*partial` to a new one where a new answer's text is to be kept, and else to NULL. */
struct outgoing *engine_request_fit(const struct call *call, const struct target *target,
                                    struct outgoing *outgoing, struct partial **partial);
