/* trace_listing.h: what the lists of calls and of runs share. On the thread that has the handler.
 */
#pragma once
#include "app/admin/query.h"

#define LISTING_PARAMETERS "view", "id", "order", "limit", "before"

struct listing {
    struct period period;
    struct filters filters;
    struct span id; /* absent for any */
    bool slowest;
    size_t limit;
};

/* All but `before`. `own` is as for query_scope. Refuses the request where it returns false. */
MUST_USE bool listing_read(struct handler *h, const char *const *own, struct listing *listing);
/* The last members of the answer, and its end. `next` may be NULL, and the time NONE. */
void listing_add_rest(struct buf *out, const char *next, int64_t searched_from_us);
