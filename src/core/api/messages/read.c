/* Reads the content of a Messages reply, for a client of another API. */
#include "core/api/messages/messages.h"
#include "core/api/translate/translator.h"

/* A block, or a delta. A hosted tool's input finds no call to go to. */
static void read_content(const struct jnode *holder, int64_t index, struct translator *t) {
    const struct jnode *signature = NULL;
    JNODE_EACH_KEY(key, holder) {
        struct span text = jnode_inner(jnode_value(key));
        if (jnode_is(key, "text"))
            translator_text(t, text);
        else if (jnode_is(key, "thinking"))
            translator_reasoning(t, text);
        else if (jnode_is(key, "partial_json"))
            translator_arguments(t, index, text);
        else if (jnode_is(key, "signature"))
            signature = jnode_value(key);
    }
    if (signature)
        translator_signature(t, (struct llm_thought){.signature = jnode_inner(signature)});
}

static void read_block(const struct jnode *block, int64_t index, struct translator *t) {
    const struct jnode *type = jnode_get(block, "type");
    if (jnode_is(type, "tool_use")) {
        translator_call(t, index, jnode_inner(jnode_get(block, "id")),
                        jnode_inner(jnode_get(block, "name")));
        translator_arguments_object(t, index, jnode_get(block, "input"));
    } else if (jnode_is(type, "redacted_thinking")) {
        translator_signature(
            t, (struct llm_thought){.signature = jnode_inner(jnode_get(block, "data")),
                                    .is_redacted = true});
    } else {
        read_content(block, index, t);
    }
}

/* Citations cut a text into many blocks, which other APIs have as one. */
static void end_block(struct translator *t) {
    if (t->open && t->open->content != CONTENT_TEXT)
        translator_close(t);
}

void messages_read_event(const struct jnode *event, struct translator *t) {
    const struct jnode *type = jnode_get(event, "type"), *delta = jnode_get(event, "delta");
    int64_t index = t->reply->open_index;
    if (jnode_is(type, "content_block_delta"))
        read_content(delta, index, t);
    else if (jnode_is(type, "content_block_start"))
        read_block(jnode_get(event, "content_block"), index, t);
    else if (jnode_is(type, "content_block_stop"))
        end_block(t);
    else if (jnode_is(type, "message_start"))
        messages_read_body(jnode_get(event, "message"), t);
    else if (jnode_is(type, "message_delta"))
        translator_finish_word(t, jnode_get(delta, "stop_reason"));
}

void messages_read_body(const struct jnode *whole, struct translator *t) {
    int64_t index = 0;
    JNODE_EACH(block, jnode_get(whole, "content")) {
        read_block(block, index++, t);
        end_block(t);
    }
    translator_finish_word(t, jnode_get(whole, "stop_reason"));
}
