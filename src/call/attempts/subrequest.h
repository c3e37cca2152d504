/* subrequest.h: a request of pacer's own that a call makes before any attempt at its answer, one at
 * a time. It counts in the call's cost. Loop thread only. The call owns it,
 * as `call->subrequest`, until subrequest_end. */
#pragma once
#include "call/call.h"

enum { SUBREQUEST_FRAMING_TOKENS = 16 }; /* what a chat template puts around its two messages */

struct subrequest {
    const struct model *model; /* chat reaches it; for REASON_EMBED, embeddings */
    enum reason reason;
    struct span instruction, text;
    int64_t max_tokens;
    double max_usd; /* or NAN */
};

/* When a subrequest must be over. Whatever its own limit, it leaves the answer two thirds of the
 * time.
 */
int64_t subrequest_deadline(const struct call *call, int64_t started_at, int64_t timeout_ms);
/* False if the model cannot be asked at once, has been failing, or could cost too much. */
bool subrequest_start(const struct call *call, const struct subrequest *subrequest);
/* When to be woken, or 0 once it is time for subrequest_end. */
int64_t subrequest_advance(const struct call *call, int64_t timeout_ms, int64_t now);
/* Valid within this task. In chat or embeddings; NULL unless it has ended well. */
const struct jnode *subrequest_reply(const struct call *call);
/* `outcome` applies if it is still open. Adds any answer's text to `answer`, which may be NULL.
 * Does nothing if there is no subrequest. */
void subrequest_end(const struct call *call, enum outcome outcome, struct buf *answer);
