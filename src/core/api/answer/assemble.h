/* assemble.h: builds from a stream the reply that the call would have had without streaming.
 * One thread at a time. An assembly owns copies of what it keeps, up to its limit. */
#pragma once
#include "core/api/answer/draft.h"
#include "core/api/api.h"

struct assembly {
    enum api api;
    struct draft_pool pool;
    struct draft *reply;
    struct draft *aside; /* the codec's own, for what does not go into the reply as it is */
    bool has_begun, has_deltas, has_output, has_lost_delta;
};

/* For an API that generates. NULL without memory. */
struct assembly *assembly_new(enum api api, size_t limit);
void assembly_free(struct assembly *a); /* accepts NULL */

/* Takes each event in turn, the usage-only chunk too. NULL (a comment or [DONE]) adds nothing. */
void assembly_add(struct assembly *a, const struct jnode *event);
/* Whether the answer has passed the limit, so that there is no point in reading on. */
bool assembly_is_full(const struct assembly *a);
/* Adds the whole reply, once the stream has ended properly. False if the answer passed the limit or
 * that of `out`, or if its events do not make a reply. Ends the life of the nodes in `scratch`. */
MUST_USE bool assembly_write(struct assembly *a, struct jdoc *scratch, struct buf *out);
