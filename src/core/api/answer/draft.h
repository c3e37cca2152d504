/* draft.h: a JSON value that is built up from fragments, with every byte as it was spelled.
 * One thread at a time. A pool owns its drafts, up to its limit.
 * A failure returns NULL and sets the pool's `failed`, which sticks. All functions accept NULL. */
#pragma once
#include "lib/json/node.h"

struct draft_pool {
    struct draft *newest;
    size_t room;
    bool failed;
};

struct draft *draft_new(struct draft_pool *pool);
void draft_pool_free(struct draft_pool *pool);

/* A raw value, or what stands between a text's quotes or a list's brackets. */
struct span draft_bytes(const struct draft *d);

/* Each of these makes a draft of another kind start anew. */
void draft_set(struct draft *d, struct span json);
void draft_add_text(struct draft *d, struct span escaped);
void draft_add_elements(struct draft *d, struct span elements);
/* Finds a member, or adds it as null. `name` is as spelled in JSON. */
struct draft *draft_member(struct draft *object, struct span name);
/* Finds a slot, or adds it as null. */
struct draft *draft_slot(struct draft *slots, size_t index);
/* Makes a slot refer to a draft that stands elsewhere too. */
void draft_link(struct draft *slots, size_t index, struct draft *other);
#define MEMBER(object, name) draft_member(object, SPAN(name))
/* Sets it only if it is null. */
void draft_default(struct draft *d, struct span json);
/* Take a member by its key, or all of an object's. A later value stands, unless it is empty. */
void draft_replace(struct draft *object, const struct jnode *key);
void draft_replace_all(struct draft *object, const struct jnode *members);
/* Streamed strings and lists grow, objects merge to this depth, and the rest is replaced. */
enum { DRAFT_DEPTH_MAX = 8 };
void draft_merge(struct draft *object, const struct jnode *key, int depth);
/* Makes it null, and gives its own bytes back to the pool. */
void draft_clear(struct draft *d);

size_t draft_slot_count(const struct draft *slots);
/* NULL for a gap, or past the end. */
struct draft *draft_find_slot(const struct draft *slots, size_t index);

void draft_write(const struct draft *d, struct buf *out);
