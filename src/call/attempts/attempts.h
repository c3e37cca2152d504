/* attempts.h: starts a call's attempts, and decides what follows each: a retry, another model, a
 * hedge, or the end. Private to gateway/. Loop thread only.
 * Attempts stay among the call's open attempts until one wins or fails, and is adopted by the call.
 */
#pragma once
#include "call/call.h"

/* Starts the first attempt, or queues for it. False, after call_fail, if no model can serve the
 * call. */
MUST_USE bool attempts_start(struct call *call, int64_t now);
/* Takes in what has arrived, and starts the retry or hedge that is due. Returns the attempt that
 * has won, or NULL. */
struct attempt *attempts_advance(struct call *call);
/* Whether a backup has begun an answer that must pass its checks before it wins. */
bool attempts_has_content(const struct call *call);
/* Whether an attempt is open or about to be. */
bool attempts_goes_on(const struct call *call);
/* If not: records why, with call_fail. */
void attempts_explain(struct call *call);
/* When attempts_advance has something to do even if nothing arrives. */
int64_t attempts_due(const struct call *call);

/* For a winner that failed before anything was sent: goes back to racing, if it can. */
void attempts_reopen(struct call *call, int64_t now);
/* For a winner that failed in mid-stream: makes another attempt the call's, if it can. */
MUST_USE bool attempts_resume(struct call *call, int64_t now);
/* Books a winner that has ended, and learns from it. */
void attempts_retire(struct attempt *attempt);
/* Ends all that is open. */
void attempts_end(struct call *call, enum outcome outcome);

/* Follows the probe that lost. Returns when to be woken, or NEVER once there is none. */
int64_t attempts_watch_probe(struct call *call);
