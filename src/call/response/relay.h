/* relay.h: carries the winning attempt's answer to the client: as it comes, or once it is whole and
 * has passed its checks. Loop thread only. */
#pragma once
#include "call/call.h"

/* Commits if it can, and passes on what has arrived. Returns the time. */
int64_t relay_advance(const struct call *call);
/* Ends the answer as at a token cap, if the budget and the answer allow it. */
MUST_USE bool relay_truncate(const struct call *call);
/* The same for a call whose queued target continues an answer. It sends the end too. */
MUST_USE bool relay_truncate_waiting(const struct call *call);
/* For an attempt that has ended, in the same task as relay_advance: sends what is left.
 * False if there is no whole answer; the attempt's outcome says why. */
MUST_USE bool relay_conclude(const struct call *call);
/* Checks a held answer that has ended well. False, with another outcome, if it is not to be used.
 */
MUST_USE bool relay_judge(struct attempt *attempt);
