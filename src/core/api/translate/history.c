#include "core/api/translate/history.h"

#include "core/api/codec.h"

void history_clean(enum api api, const struct jnode *body, struct history history,
                   struct buf *out) {
    const struct jnode *turns = jnode_get(body, codecs[api]->turns);
    if (!jnode_first(turns)) {
        buf_add(out, jnode_raw(body));
        return;
    }
    history.arena = arena_with_limit(4 * (size_t)body->len + MIB);
    buf_add(out, span_between(body->at, turns->at + 1));
    JNODE_EACH(turn, turns)
        codecs[api]->clean_turn(turn, &history, out);
    buf_add(out, span_between(turns->at + turns->len - 1, body->at + body->len));
    out->failed |= history.arena.failed;
    arena_free(&history.arena);
}
