/* maximum_use.h: the most that a call can use of its limits and its run's, which is what it
 * reserves. Loop thread only. */
#pragma once
#include "call/call.h"
#include "services/runtime/terms.h"

/* The requests that pacer may make before any attempt at the answer. */
struct estimate maximum_use_of_subrequests(const struct call *call);
/* All attempts at the answer. */
struct estimate maximum_use_of_answer(const struct call *call);
/* One attempt at it, on that model. */
struct estimate maximum_use_of_attempt(const struct call *call, const struct model *model);
