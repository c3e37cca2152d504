/* attempts.h: starts a call's attempts, and decides what follows each: a retry, another model, a
 * race, or the end. Private to gateway/. Loop thread only.
 * Attempts stay among the call's racers until one wins or fails, and is adopted by the call. */
#pragma once
#include "call/call.h"

/* Starts the first attempt, or queues for it. False, after call_fail, if no model can serve the
 * call. */
MUST_USE bool contest_start(struct call *call, int64_t now);
/* Takes in what has arrived, and starts the retry or race that is due. Returns the attempt that has
 * won, or NULL. */
struct attempt *contest_advance(struct call *call);
/* Whether a backup has begun an answer that must pass its checks before it wins. */
bool contest_has_content(const struct call *call);
/* Whether an attempt is open or about to be. */
bool contest_goes_on(const struct call *call);
/* If not: records why, with call_fail. */
void contest_explain(struct call *call);
/* When contest_advance has something to do even if nothing arrives. */
int64_t contest_due(const struct call *call);

/* For a winner that failed before anything was sent: goes back to racing, if it can. */
void contest_reopen(struct call *call, int64_t now);
/* For a winner that failed in mid-stream: makes another attempt the call's, if it can. */
MUST_USE bool contest_resume(struct call *call, int64_t now);
/* Books a winner that has ended, and learns from it. */
void contest_retire(struct attempt *attempt);
/* Ends all that is open. */
void contest_end(struct call *call, enum outcome outcome);

/* Follows the probe that lost. Returns when to be woken, or NEVER once there is none. */
int64_t contest_watch_probe(struct call *call);
