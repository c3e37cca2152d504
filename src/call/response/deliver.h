/* deliver.h: all that a call writes to its client. Private to gateway/. Loop thread only.
 * Bytes are sent or copied before these return. */
#pragma once
#include "call/call.h"

/* `content_type` may be absent, for the usual one. */
void deliver_whole(struct call *call, struct span content_type, struct span body);
void deliver_events(struct call *call, struct span events);
/* Ends the stream. Its last event starts at `ending_at`, and the `done` status goes before it. */
void deliver_last_events(struct call *call, struct span events, size_t ending_at);
/* A body, or all the events of a stream, that no attempt of this call made. */
void deliver_ready_answer(struct call *call, struct span answer, int64_t now);
/* The call's refusal, as a status and body, or as a frame once the head has gone. */
void deliver_failure(struct call *call);

/* Does nothing unless the client asked for status events. `stage` is "waiting" or the like. */
void deliver_status(struct call *call, const char *stage);
/* The same with a message that the app posted to the run. A client that is behind misses it. */
void deliver_app_status(struct call *call, const char *message);
void deliver_queued(struct call *call, int64_t position);
/* Sends a comment if a stream has been silent for long. Returns when to call it again. */
int64_t deliver_keep_alive(struct call *call, int64_t now);
