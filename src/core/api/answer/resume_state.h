/* resume_state.h: what resume.c shares with each codec's `follow`.
 * Noting an event is following it, at the end of the sent log, with no edit. */
#pragma once
#include "core/api/answer/resume.h"
#include "core/api/answer/sent_log.h"
#include "lib/base/arena.h"
#include "lib/json/edit.h"

struct resume {
    const struct codec *codec;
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

enum move_kind { MOVE_START, MOVE_IDLE, MOVE_OPEN, MOVE_TEXT, MOVE_MARK, MOVE_CLOSE, MOVE_END };

/* What an event does to a stream of items, whatever its API. */
struct move {
    enum move_kind kind;
    const struct jnode *index, *item, *text;
    enum channel channel;
    uint64_t mark;
    bool is_opaque, is_signed;
    bool sums_up_text; /* it ends a part or an item, and has all its text */
};

static inline uint64_t mark_of(const struct jnode *type, const struct jnode *subject) {
    return span_hash(jnode_inner(type)) * 31 + span_hash(jnode_inner(jnode_get(subject, "type")));
}

/* Does the work of `follow` for a codec whose streams are items. */
enum resume_verdict follow_move(struct resume *r, struct move m, const struct jnode *event,
                                struct jedit *edit);

/* Keeps the first value that says something, and puts that in the place of later ones. */
void keep_first(struct resume *r, struct span *kept, const struct jnode *value, struct jedit *edit);
