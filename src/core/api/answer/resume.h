/* resume.h: continues a client's broken stream from a new attempt that repeats what was sent.
 * One thread at a time. Owns a copy of the text sent so far, up to its limit.
 * It sees the client's API: translate first. */
#pragma once
#include "core/api/api.h"
#include "lib/json/node.h"
#include "lib/net/http/sse.h"

enum resume_verdict {
    RESUME_SWALLOWED, /* nothing was written: the client has had this already */
    RESUME_WRITTEN,   /* send what was added to `out` in place of the event */
    RESUME_MISMATCH,  /* this attempt cannot continue the stream; nothing was written */
};

struct resume;

/* For an API that generates. NULL without memory. */
struct resume *resume_new(enum api api, size_t limit);
void resume_free(struct resume *r); /* accepts NULL */

/* For each event that went to the client unchanged, before the first restart. Accepts NULL. */
void resume_note(struct resume *r, const struct jnode *event);
/* False once the client has seen a tool call, a second choice, signed reasoning or the answer's
 * end, or the text has passed the limit. */
bool resume_is_possible(const struct resume *r);

/* A new attempt starts from the beginning. All its events must go through resume_filter, to the
 * very end, but for errors and a usage-only chunk that the client does not want. */
void resume_restart(struct resume *r);
/* `json` is the event's data, or NULL for a comment or [DONE]. Notes what it writes, so another
 * restart may follow. After a mismatch, every event is one until the next restart. */
MUST_USE enum resume_verdict resume_filter(struct resume *r, const struct sse_event *event,
                                           const struct jnode *json, struct buf *out);
/* Whether this attempt has repeated all the text that the client had. */
bool resume_has_caught_up(const struct resume *r);
/* The sequence number of the last Responses event that the client got, or NONE. */
int64_t resume_sequence(const struct resume *r);
