#include "core/api/tool_answer.h"

#include "lib/net/http/sse.h"

#define NAME_MAX_BYTES KIB
#define ARGUMENTS_MAX (64 * KIB)
enum { DEPTH_MAX = 128 };

void tool_answer_init(struct tool_answer *answer, enum api api) {
    struct buf name = buf_with_limit(NAME_MAX_BYTES);
    *answer = (struct tool_answer){.api = api,
                                   .id = name,
                                   .name = name,
                                   .item_id = name,
                                   .response_id = name,
                                   .arguments = buf_with_limit(ARGUMENTS_MAX),
                                   .doc.max_depth = DEPTH_MAX};
}

void tool_answer_free(struct tool_answer *answer) {
    struct buf *const all[] = {&answer->id, &answer->name, &answer->arguments, &answer->item_id,
                               &answer->response_id};
    for (size_t i = 0; i < COUNT(all); i++)
        buf_free(all[i]);
    jdoc_free(&answer->doc);
}

static void add_arguments(struct buf *out, const struct jnode *arguments) {
    if (jnode_has_type(arguments, J_OBJECT))
        buf_add(out, jnode_raw(arguments));
    else
        jnode_add_text(out, arguments);
}

static void take_call(struct tool_answer *a, const struct tool_exchange *call, int64_t index) {
    if (a->has_call)
        return;
    a->has_call = true;
    a->index = index;
    jnode_add_text(&a->id, call->id);
    jnode_add_text(&a->name, call->name);
    add_arguments(&a->arguments, call->arguments);
}

/* Some providers give every call the same index, or none. */
static void read_chat_piece(struct tool_answer *a, const struct jnode *piece, bool is_stream) {
    struct tool_exchange call = tool_use_call(piece);
    int64_t index = jnode_count(jnode_get(piece, "index"));
    if (!a->has_call) {
        take_call(a, &call, index);
    } else if (is_stream && index == a->index) {
        a->is_past_call |= jnode_inner(call.id).len && !jnode_equals(call.id, buf_span(&a->id));
        if (!a->is_past_call)
            add_arguments(&a->arguments, call.arguments);
    }
}

static void read_chat(struct tool_answer *a, const struct jnode *json, bool is_stream) {
    JNODE_EACH(choice, jnode_get(json, "choices")) {
        if (jnode_count(jnode_get(choice, "index")) > 0)
            continue;
        const struct jnode *message = jnode_get(choice, is_stream ? "delta" : "message");
        JNODE_EACH(piece, jnode_get(message, "tool_calls"))
            read_chat_piece(a, piece, is_stream);
        if (jnode_is_set(jnode_get(message, "function_call")))
            read_chat_piece(a, jnode_get(message, "function_call"), is_stream);
        a->is_complete |= jnode_inner(jnode_get(choice, "finish_reason")).len > 0;
    }
}

static void read_block(struct tool_answer *a, const struct jnode *block, int64_t index) {
    if (!jnode_is(jnode_get(block, "type"), "tool_use"))
        return;
    struct tool_exchange call = tool_use_call(block);
    take_call(a, &call, index);
}

static void read_messages(struct tool_answer *a, const struct jnode *json) {
    int64_t index = jnode_count(jnode_get(json, "index"));
    const struct jnode *piece = jnode_get(jnode_get(json, "delta"), "partial_json");
    JNODE_EACH(block, jnode_get(json, "content"))
        read_block(a, block, NONE);
    read_block(a, jnode_get(json, "content_block"), index);
    if (a->has_call && index == a->index && jnode_inner(piece).len) {
        if (!a->has_pieces) /* the block began with an empty input */
            buf_clear(&a->arguments);
        a->has_pieces = true;
        jnode_add_text(&a->arguments, piece);
    }
    a->is_complete |= jnode_is(jnode_get(json, "type"), "message_delta");
}

static void read_item(struct tool_answer *a, const struct jnode *item) {
    if (!tool_use_is_call(item))
        return;
    struct tool_exchange call = tool_use_call(item);
    if (!a->has_call)
        jnode_add_text(&a->item_id, jnode_get(item, "id"));
    take_call(a, &call, NONE);
    if (a->visit)
        a->visit(a, &call);
}

static void read_responses(struct tool_answer *a, const struct jnode *json, bool is_stream) {
    const struct jnode *type = jnode_get(json, "type");
    if (jnode_is(type, "response.output_item.done"))
        read_item(a, jnode_get(json, "item"));
    if (is_stream && !jnode_is(type, "response.completed") &&
        !jnode_is(type, "response.incomplete"))
        return;
    const struct jnode *response = is_stream ? jnode_get(json, "response") : json;
    jnode_add_text(&a->response_id, jnode_get(response, "id"));
    JNODE_EACH(item, a->has_call ? NULL : jnode_get(response, "output"))
        read_item(a, item);
    a->is_complete = true;
}

static void read_json(struct tool_answer *a, struct span text, bool is_stream) {
    const struct jnode *json = jdoc_scan(&a->doc, text);
    if (a->api == API_RESPONSES)
        read_responses(a, json, is_stream);
    else if (a->api == API_MESSAGES)
        read_messages(a, json);
    else
        read_chat(a, json, is_stream);
    a->is_complete |= !is_stream || span_is(text, "[DONE]");
}

void tool_answer_read(struct tool_answer *answer, struct span bytes, bool is_stream) {
    if (!is_stream) {
        read_json(answer, bytes, false);
        return;
    }
    struct sse_reader reader = sse_reader_with_limit(bytes.len);
    struct sse_event event;
    while (!answer->is_complete && bytes.len && sse_next(&reader, &bytes, &event) == SSE_EVENT)
        if (event.data.len)
            read_json(answer, span_trim(event.data), true);
    sse_reader_free(&reader);
}

static uint64_t mix(uint64_t a, uint64_t b) {
    const uint64_t both[] = {a, b};
    return span_hash((struct span){(const char *)both, sizeof both});
}

static uint64_t hash_value(const struct jnode *value) {
    uint64_t hash = 0;
    if (value->type == J_NUMBER) {
        double number = jnode_number(value);
        return span_hash((struct span){(const char *)&number, sizeof number});
    }
    for (struct span inner = jnode_inner(value); inner.len;)
        hash = hash * 1000003 + jnode_take_character(&inner);
    JNODE_EACH(element, value)
        hash = mix(hash, hash_value(element));
    JNODE_EACH_KEY(key, value)
        hash += mix(hash_value(key), hash_value(jnode_value(key)));
    return hash + (value->type == J_TRUE);
}

static uint64_t hash_text(const struct buf *text, struct jdoc *doc) {
    if (text->failed || !text->len)
        return 0;
    const struct jnode *json = jdoc_scan(doc, buf_span(text));
    return json ? hash_value(json) : span_hash(buf_span(text));
}

uint64_t tool_answer_hash_arguments(struct tool_answer *answer) {
    return hash_text(&answer->arguments, &answer->doc);
}

uint64_t tool_hash_arguments(const struct jnode *arguments) {
    struct buf text = buf_with_limit(ARGUMENTS_MAX);
    struct jdoc doc = {.max_depth = DEPTH_MAX};
    add_arguments(&text, arguments);
    uint64_t hash = hash_text(&text, &doc);
    jdoc_free(&doc);
    buf_free(&text);
    return hash;
}
