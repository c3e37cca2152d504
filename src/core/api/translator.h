/* translator.h: writes a reply of one API in another, through the events of llm.h.
 * One thread at a time. Between calls it is plain data, and borrows nothing.
 * Errors, as events or as bodies, are not translated here. Check `out->failed` after a reply. */
#pragma once
#include "core/api/llm.h"

struct translator {
    const struct codec *from, *to;
    int64_t unix_s; /* dates the reply */
    struct buf *out;
    struct buf *events; /* of a whole reply, which is written at its end; NULL for a stream */
    /* What the events have said so far. The texts are escaped. */
    char id[IDENTIFIER_MAX + 1], model[IDENTIFIER_MAX + 1], finish_word[62];
    enum finish finish;
    struct usage usage;
    /* The writer's. */
    int64_t calls; /* begun so far */
    bool call_is_open, call_has_arguments;
};

/* `from` is the upstream's API, and `to` the client's. */
struct translator translator_of(enum api from, enum api to, int64_t unix_s);
/* Writes the events, none or several, that stand for one. */
void translate_event(struct translator *t, const struct jnode *event, struct buf *out);
void translate_whole(struct translator t, const struct jnode *whole, struct buf *out);

/* For a codec's readers. */
void translator_put(struct translator *t, struct llm_event event);
