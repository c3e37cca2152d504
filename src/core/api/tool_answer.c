#include "core/api/tool_answer.h"

#include "core/api/codec.h"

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

void tool_add_arguments(struct buf *out, const struct jnode *arguments) {
    if (jnode_has_type(arguments, J_OBJECT))
        buf_add(out, jnode_raw(arguments));
    else
        jnode_add_text(out, arguments);
}

void tool_answer_take(struct tool_answer *a, const struct tool_exchange *call, int64_t index) {
    if (a->has_call)
        return;
    a->has_call = true;
    a->index = index;
    jnode_add_text(&a->id, call->id);
    jnode_add_text(&a->name, call->name);
    tool_add_arguments(&a->arguments, call->arguments);
}

static void read_json(struct tool_answer *a, struct span text, bool is_stream) {
    if (codecs[a->api]->read_tool_answer)
        codecs[a->api]->read_tool_answer(a, jdoc_scan(&a->doc, text), is_stream);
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
    tool_add_arguments(&text, arguments);
    uint64_t hash = hash_text(&text, &doc);
    jdoc_free(&doc);
    buf_free(&text);
    return hash;
}
