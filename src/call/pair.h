/* pair.h: a call's answer, set against the one that the other side of its experiment gives. Once
 * the call has ended, its request is sent again as a shadow call, and any judge is asked in both
 * orders. These are background calls of pacer's own, which no tenant pays for and which leave no
 * trace. Loop thread only. A pair belongs to its call, and from pair_send on to its loop's list. It
 * holds the call's state, and owns copies of the request and both answers. */
#pragma once
#include "call/call.h"
#include "services/experiments/board.h"

/* What one call tells of its side. */
struct unit_side pair_scores_of(const struct call *call, const struct call_result *result);

/* Copies the request. `other` is the other side's budget. NULL if the call cannot be repeated, or
 * too many pairs are waiting. */
struct pair *pair_new(const struct call *call, const struct budget *other);
/* For a call that has ended. Takes the pair. */
void pair_send(struct pair *pair, const struct call *call, const struct call_result *result);
/* For a shadow or judge call that has ended. */
void pair_take_ending(const struct call *call, const struct call_result *result);
/* Drops those that wait. For the end of a drain. */
void pairs_abandon(struct worker *worker);
