/* subrequest.h: a request of pacer's own that a call makes before any attempt at its answer, one at
 * a time. It is booked in the call's cost. Private to gateway/. Loop thread only. The call owns it,
 * as `call->errand`, until errand_end. */
#pragma once
#include "call/call.h"

enum { ERRAND_FRAMING_TOKENS = 16 }; /* what a chat template puts around its two messages */

struct errand {
    const struct model
        *model; /* its upstream serves chat or messages; for REASON_EMBED, embeddings */
    enum reason reason;
    struct span instruction, text;
    int64_t max_tokens;
    double max_usd; /* or NAN */
};

/* When an errand must be over. Whatever its own limit, it leaves the answer two thirds of the time.
 */
int64_t errand_deadline(const struct call *call, int64_t started_at, int64_t timeout_ms);
/* False if the model cannot be asked at once, has been failing, or could cost too much. */
bool errand_start(struct call *call, const struct errand *errand);
/* When to be woken, or 0 once it is time for errand_end. */
int64_t errand_advance(struct call *call, int64_t timeout_ms, int64_t now);
/* `outcome` applies if it is still open. Adds any answer's text to `answer`, which may be NULL.
 * Does nothing if there is no errand. */
void errand_end(struct call *call, enum outcome outcome, struct buf *answer);
