/* queue.h: a call's dealings with admission: getting a pass for each attempt, waiting for one, and
 * telling the scheduler how the attempt goes. Private to gateway/. Loop thread only.
 * A target owns its pass until an attempt takes it. */
#pragma once
#include "call/call.h"

/* True if the target may go now, to the replica that this sets. */
MUST_USE bool queue_try(struct call *call, struct target *target, int64_t now);
/* Makes it the plan's waiting target. False, with the reason, if the queue is full. */
MUST_USE bool queue_join(struct call *call, const struct target *target, int64_t now);

enum queue_news {
    QUEUE_WAITS,
    QUEUE_GRANTED,
    QUEUE_TOO_SLOW, /* another model that has room would be better */
    QUEUE_HOPELESS,
};

/* Also sends the `queued` status, and sets when the plan next needs to look. */
enum queue_news queue_poll(struct call *call, int64_t now);
/* Gives up a target's place or grant. */
void queue_leave(struct target *target);

/* These do nothing much for an attempt that has no pass. */
void queue_note_head(struct attempt *attempt, const struct http_head *head);
void queue_note_pace(struct attempt *attempt, bool is_paused, int64_t now);
void queue_note_end(struct attempt *attempt);
