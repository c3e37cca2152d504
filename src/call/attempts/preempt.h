/* preempt.h: a call's side of preemption. It tells the scheduler what cancelling an attempt would
 * cost, gives the place back when asked, and hands a partial answer to the next attempt.
 * Loop thread only. */
#pragma once
#include "call/call.h"

/* Completes a new entry: whether its upstream will stream, what earlier attempts left it, and what
 * would become of it once it has output. */
void preempt_describe(const struct call *call, const struct target *target,
                      struct queue_entry *entry);
/* For an attempt that has taken in what has arrived. Ends it as OUTCOME_PREEMPTED if the scheduler
 * wants its place. Returns when to call it again, or NEVER. */
int64_t preempt_follow(struct attempt *attempt, int64_t now);

/* Whether another request to the same model can go on from where the attempt is. */
bool preempt_can_continue(const struct attempt *attempt);
/* Makes `next` go on with the answer of `earlier`, which is left with nothing of it. */
void preempt_hand_over(struct attempt *next, struct attempt *earlier);
