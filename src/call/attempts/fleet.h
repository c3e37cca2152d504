/* fleet.h: a call's view of the live state that all calls share, and what its attempts tell their
 * scheduler. Loop thread only. A target owns its permit until an attempt takes it. */
#pragma once
#include "call/call.h"

struct fleet fleet_of(const struct call *call);
/* Gives the target a permit that waits. False if the queue is full. */
MUST_USE bool fleet_enqueue(const struct call *call, struct target *target, int64_t now);

/* These do nothing much for an attempt that has no permit. */
void fleet_note_head(struct attempt *attempt, const struct http_head *head);
void fleet_note_pace(struct attempt *attempt, bool is_paused, int64_t now);
void fleet_note_end(struct attempt *attempt);
