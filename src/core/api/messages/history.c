/* Opens the seals of a message that stays in Messages, and takes out another maker's thinking. */
#include "core/api/translate/history.h"

#include "core/api/messages/messages.h"

static void add_block(const struct jnode *block, struct history *history, struct buf *out) {
    const struct jnode *type = jnode_get(block, "type");
    bool is_redacted = jnode_is(type, "redacted_thinking");
    bool is_thinking = is_redacted || jnode_is(type, "thinking");
    struct span seal = seal_find(jnode_inner(jnode_get(block, is_redacted ? "data" : "signature")));
    if (!is_thinking || (!seal.at && !history->drops_signatures)) {
        add_comma(out);
        buf_add(out, jnode_raw(block));
        return;
    }
    struct span list = seal.at ? seal_open(history->key, seal, &history->arena) : SPAN_NONE;
    for (struct llm_thought thought; seal_take_thought(&list, &thought);) {
        if (thought.signature.len) {
            messages_open_thinking(&thought, out);
            buf_add_char(out, '}');
        }
    }
}

void messages_clean_turn(const struct jnode *message, struct history *history, struct buf *out) {
    const struct jnode *content = jnode_get(message, "content");
    size_t before = out->len;
    add_comma(out);
    if (!jnode_first(content)) {
        buf_add(out, jnode_raw(message));
        return;
    }
    buf_add(out, span_between(message->at, content->at + 1));
    size_t start = out->len;
    JNODE_EACH(block, content)
        add_block(block, history, out);
    if (out->len == start) /* an empty message is refused */
        out->len = before;
    else
        buf_add(out, span_between(content->at + content->len - 1, message->at + message->len));
}
