/* Reads a Messages reply as neutral events. */
#include "core/api/messages/messages.h"
#include "core/api/translator.h"

static int64_t count_or(const struct jnode *object, const char *name, int64_t so_far) {
    int64_t reported = jnode_count(jnode_get(object, name));
    return reported == NONE ? so_far : reported;
}

/* What an event lacks stays as it was. This API's input leaves out the cache. */
static void read_outcome(const struct jnode *usage, const struct jnode *reason,
                         struct translator *t) {
    struct usage u = t->usage;
    int64_t fresh = count_or(usage, "input_tokens", u.input - u.cached - u.cache_write);
    u.cached = count_or(usage, "cache_read_input_tokens", u.cached);
    u.cache_write = count_or(usage, "cache_creation_input_tokens", u.cache_write);
    u.input = fresh + u.cached + u.cache_write;
    u.output = count_or(usage, "output_tokens", u.output);
    u.reasoning =
        count_or(jnode_get(usage, "output_tokens_details"), "thinking_tokens", u.reasoning);
    translator_put(t, (struct llm_event){LLM_USAGE, .usage = &u});
    if (finish_of(reason))
        translator_put(
            t, (struct llm_event){LLM_FINISH, .finish = finish_of(reason),
                                  .text = reason->escaped ? SPAN_NONE : jnode_inner(reason)});
}

static void read_start(const struct jnode *message, struct translator *t) {
    translator_put(t, (struct llm_event){LLM_START, .id = jnode_get(message, "id"),
                                         .name = jnode_get(message, "model")});
    read_outcome(jnode_get(message, "usage"), jnode_get(message, "stop_reason"), t);
}

static void read_deltas(const struct jnode *holder, struct translator *t) {
    static const char *const names[] = {
        [CONTENT_REASONING] = "thinking", [CONTENT_TEXT] = "text", [CONTENT_TOOL] = "partial_json"};
    for (enum content content = CONTENT_REASONING; content <= CONTENT_TOOL; content++) {
        struct span text = jnode_inner(jnode_get(holder, names[content]));
        if (text.len)
            translator_put(t, (struct llm_event){LLM_DELTA, content, .text = text});
    }
}

static void read_block(const struct jnode *block, struct translator *t) {
    const struct jnode *type = jnode_get(block, "type"), *input = jnode_get(block, "input");
    enum content content = jnode_is(type, "tool_use")   ? CONTENT_TOOL
                           : jnode_is(type, "text")     ? CONTENT_TEXT
                           : jnode_is(type, "thinking") ? CONTENT_REASONING
                                                        : CONTENT_NONE;
    translator_put(
        t, (struct llm_event){LLM_OPEN, content, jnode_get(block, "id"), jnode_get(block, "name"),
                              .arguments = is_empty(input) ? SPAN_NONE : jnode_raw(input)});
    read_deltas(block, t);
}

void messages_read_event(const struct jnode *event, struct translator *t) {
    const struct jnode *type = jnode_get(event, "type"), *delta = jnode_get(event, "delta");
    if (jnode_is(type, "content_block_delta"))
        read_deltas(delta, t);
    else if (jnode_is(type, "content_block_start"))
        read_block(jnode_get(event, "content_block"), t);
    else if (jnode_is(type, "content_block_stop"))
        translator_put(t, (struct llm_event){.type = LLM_CLOSE});
    else if (jnode_is(type, "message_start"))
        read_start(jnode_get(event, "message"), t);
    else if (jnode_is(type, "message_delta"))
        read_outcome(jnode_get(event, "usage"), jnode_get(delta, "stop_reason"), t);
    else if (jnode_is(type, "message_stop"))
        translator_put(t, (struct llm_event){.type = LLM_END});
}

void messages_read_body(const struct jnode *whole, struct translator *t) {
    read_start(whole, t);
    JNODE_EACH(block, jnode_get(whole, "content")) {
        read_block(block, t);
        translator_put(t, (struct llm_event){.type = LLM_CLOSE});
    }
    translator_put(t, (struct llm_event){.type = LLM_END});
}
