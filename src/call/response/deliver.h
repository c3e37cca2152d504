/* deliver.h: all that a call writes to its client. Loop thread only.
 * Bytes are sent or copied before these return. */
#pragma once
#include "call/call.h"

/* The next events of the call's attempt. */
void deliver_events(const struct call *call, struct span events);
/* The rest of that attempt's stream, or for a client that wants none, `whole`. */
void deliver_answer(const struct call *call, struct span whole);
/* A body, or all the events of a stream, that no attempt of this call made. */
void deliver_ready_answer(const struct call *call, struct span answer, struct answer_labels labels,
                          int64_t now);
/* fallback.c: answers a failed call with the workflow's fallback_reply, if that is allowed. */
bool fallback_answer(const struct call *call, int64_t now);
/* The call's error, as a status and body, or as a frame once the head has gone. */
void deliver_failure(const struct call *call);

/* Does nothing unless the client asked for status events. `stage` is "waiting" or the like. */
void deliver_status(const struct call *call, const char *stage);
/* The same with a message that the app posted to the run. A client that is behind misses it. */
void deliver_app_status(const struct call *call, const char *message);
void deliver_queued(const struct call *call, int64_t position);
/* Sends a comment if a stream has been silent for long. Returns when to call it again. */
int64_t deliver_keep_alive(const struct call *call, int64_t now);
