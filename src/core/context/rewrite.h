/* rewrite.h: copies JSON from front to back, with any number of changes on the way.
 * One thread at a time. Borrows the source and the output. Private to context/. */
#pragma once
#include "lib/json/node.h"

struct rewrite {
    struct span rest; /* of the source, not yet copied */
    struct buf *out;
    const char *first_change; /* in the source, or NULL */
};

/* Copies up to `removed`, which may be empty, and passes over it. Write what replaces it next. */
static inline struct buf *rewrite_splice(struct rewrite *rewrite, struct span removed) {
    INVARIANT(removed.at >= rewrite->rest.at);
    size_t before = (size_t)(removed.at - rewrite->rest.at);
    buf_add(rewrite->out, span_head(rewrite->rest, before));
    rewrite->rest = span_after(rewrite->rest, before + removed.len);
    rewrite->first_change = rewrite->first_change ? rewrite->first_change : removed.at;
    return rewrite->out;
}

/* Copies the rest. If nothing was changed, nothing at all has been written. */
static inline void rewrite_finish(struct rewrite *rewrite) {
    if (rewrite->first_change)
        buf_add(rewrite->out, rewrite->rest);
}
