/* sent_log.h: a record of what a client was sent, in a form that depends neither on how the text
 * was cut into events nor on how it was escaped. One thread at a time. Whatever is put to it is
 * compared with the record while there is some left, and added to it from then on. */
#pragma once
#include "lib/json/node.h"

enum channel { CHANNEL_NONE, CHANNEL_REASONING, CHANNEL_TEXT, CHANNEL_REFUSAL };

struct sent_log {
    struct buf record;
    size_t at;
    enum channel channel; /* of the last text */
};

/* The end of a string that was new. */
struct remainder {
    struct span escaped;
    uint32_t low_surrogate; /* not 0 if the record ended between a character's halves */
    bool is_cut;            /* the string's start was on the record */
};

static inline bool sent_log_is_behind(const struct sent_log *sent_log) {
    return sent_log->at < sent_log->record.len;
}

static inline bool remainder_is_empty(const struct remainder *rest) {
    return rest->escaped.len == 0 && !rest->low_surrogate;
}

void sent_log_rewind(struct sent_log *sent_log);
/* Drops the record from `len` on. */
void sent_log_cut(struct sent_log *sent_log, size_t len);
/* For an event that is not text. False, without moving, if the record has something else. */
MUST_USE bool sent_log_put_mark(struct sent_log *sent_log, uint64_t mark);
/* False if the record has something else. Anything but a string counts as empty. */
MUST_USE bool sent_log_put_text(struct sent_log *sent_log, enum channel channel,
                                const struct jnode *string, struct remainder *rest);
/* As a JSON string. */
void remainder_write(const struct remainder *rest, struct buf *out);
