/* resume_state.h: what resume.c shares with the followers of each kind of stream.
 * Private to answer/. Noting an event is following it, at the end of the sent log, with no edit. */
#pragma once
#include "core/api/answer/resume.h"
#include "core/api/answer/sent_log.h"
#include "lib/base/arena.h"
#include "lib/json/edit.h"

struct resume {
    enum api api;
    struct sent_log sent_log;
    struct arena kept;
    struct span id, created; /* of the client's stream, as spelled in JSON */
    bool is_closed;          /* the client has had something that cannot be repeated */
    bool has_mismatched;

    /* Chat. */
    bool has_role;
    unsigned reasoning_names; /* a bit for each that the client has seen */

    /* Responses and Messages, whose blocks are called items here. */
    bool has_started;
    int64_t sequence;
    struct buf items;   /* struct item, for each that the client has seen */
    struct buf places;  /* int64_t, for each of this attempt's: the client's index, or NONE */
    size_t next_item;   /* the first of the client's that this attempt has not repeated */
    int64_t quiet_item; /* the one that opened last, until there is text or another's event */
};

/* Each puts an event to the sent log. If the client needs it, they add the changes that make it fit
 * to `edit`, which is NULL for an event that has gone out already. */
enum resume_verdict follow_chunk(struct resume *r, const struct jnode *chunk, struct jedit *edit);
enum resume_verdict follow_item_event(struct resume *r, const struct jnode *event,
                                      struct jedit *edit);

/* Keeps the first value that says something, and puts that in the place of later ones. */
void keep_first(struct resume *r, struct span *kept, const struct jnode *value, struct jedit *edit);
