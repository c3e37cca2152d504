/* Takes seals, and another provider's signatures, out of a message that stays in chat. */
#include "core/api/translate/history.h"

#include "core/api/chat/chat.h"

void chat_add_signature(struct span signature, struct buf *out) {
    if (!signature.len)
        return;
    add_fixed(out, "'extra_content':{'google':{");
    add_escaped(out, "thought_signature", signature);
    buf_add_text(out, "}}");
}

static void add_call(const struct jnode *call, struct history *history, struct buf *out) {
    struct span id = jnode_inner(jnode_get(call, "id")), seal = seal_find(id), list = SPAN_NONE;
    struct llm_thought thought = {0};
    bool is_gemini = span_is(history->key->issuer, ISSUER_GOOGLE);
    if (seal.at && is_gemini)
        list = seal_open(history->key, seal, &history->arena);
    while (seal_take_thought(&list, &thought))
        continue; /* the last is the call's own */
    bool drops = history->drops_signatures || thought.signature.len;
    add_fixed(out, "{");
    if (id.at)
        add_escaped(out, "id", seal_strip(id));
    add_members(out, call, drops ? NAMES("id", "extra_content") : NAMES("id"));
    if (is_gemini && (drops || !jnode_get(call, "extra_content")))
        chat_add_signature(thought.signature.len ? thought.signature : NO_SIGNATURE, out);
    buf_add_char(out, '}');
}

static bool is_sealed(const struct jnode *detail, const void *context) {
    (void)context;
    return seal_find(jnode_inner(jnode_get(detail, "data"))).at;
}

void chat_clean_turn(const struct jnode *message, struct history *history, struct buf *out) {
    add_comma(out);
    if (message->type != J_OBJECT) {
        buf_add(out, jnode_raw(message));
        return;
    }
    buf_add_char(out, '{');
    JNODE_EACH_KEY(key, message) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "tool_call_id") && value->type == J_STRING) {
            add_escaped(out, "tool_call_id", seal_strip(jnode_inner(value)));
        } else if (jnode_is(key, "tool_calls") && jnode_first(value)) {
            add_fixed(out, "'tool_calls':[");
            JNODE_EACH(call, value)
                add_call(call, history, out);
            buf_add_char(out, ']');
        } else if (!is_one_of(key, NAMES("reasoning_details", "thinking_blocks")) ||
                   !(history->drops_signatures || count_matching(value, is_sealed, NULL))) {
            add_as_spelled(out, key);
        }
    }
    buf_add_char(out, '}');
}
