/* items.h: a request's context items, cleaned, ranked and chosen. One thread at a time.
 * Owns all its text, so it outlives the request. Private to context/. */
#pragma once
#include "core/tokens/counter.h"
#include "lib/json/node.h"

struct item {
    size_t position; /* in the request */
    double priority;
    bool required;
    bool eligible;      /* not empty, and not a duplicate */
    bool is_unreadable; /* and so empty */
    bool chosen;
    int64_t size;     /* in hundredths of a token */
    struct buf id;    /* plain */
    struct buf piece; /* a JSON string: "[id] text", and a blank line */
    size_t text_at;   /* where the text starts in it */
};

struct items {
    struct item *all;     /* in the request's order */
    struct item **ranked; /* the required first, then by priority */
    size_t count;
};

/* Reads a list that pacer_member_check accepted. False without memory. Free it either way. */
MUST_USE bool items_read(struct items *items, const struct jnode *list,
                         const struct counter *counter);
/* Chooses the required, then the best that fit `room` and `most` (or NONE). Returns their size. */
int64_t items_choose(struct items *items, int64_t room, int64_t most);
/* The chosen ones, as what stands between a JSON string's quotes. */
void items_write(const struct items *items, struct buf *out);
/* The ids of the rest, percent-encoded and with commas between. Those that would take it past
 * `limit` bytes are counted instead, as in "a,b,+7". */
void items_list_dropped(const struct items *items, size_t limit, struct buf *out);
void items_free(struct items *items);
