#include "core/api/answer/assemble.h"

#include <stdlib.h>

#include "core/api/answer/draft.h"
#include "core/api/answer/writing.h"

enum { MERGE_DEPTH_MAX = 8 };

struct assembly {
    enum api api;
    struct draft_pool pool;
    struct draft *reply;
    /* What does not go into the reply as it is. Chat: each choice's tool calls, by the stream's
     * index. Messages: each block's partial JSON. Responses: the items that are done. */
    struct draft *aside;
    bool has_begun, has_deltas, has_output, has_lost_delta;
};

#define MEMBER(object, name) draft_member(object, SPAN(name))

struct assembly *assembly_new(enum api api, size_t limit) {
    INVARIANT(api != API_EMBEDDINGS);
    struct assembly *a = malloc(sizeof *a);
    if (!a)
        return NULL;
    *a = (struct assembly){.api = api, .pool.room = limit};
    a->reply = draft_new(&a->pool);
    a->aside = draft_new(&a->pool);
    return a;
}

void assembly_free(struct assembly *a) {
    if (a)
        draft_pool_free(&a->pool);
    free(a);
}

bool assembly_is_full(const struct assembly *a) {
    return a->pool.failed;
}

static size_t index_of(const struct jnode *holder) {
    return (size_t)MAX(jnode_count(jnode_get(holder, "index")), 0);
}

static void set_default(struct draft *d, struct span json) {
    if (draft_kind(d) == DRAFT_NULL)
        draft_set(d, json);
}

/* A later value stands, unless it is empty. */
static void replace(struct draft *object, const struct jnode *key) {
    const struct jnode *value = jnode_value(key);
    struct draft *member = draft_member(object, jnode_inner(key));
    if (!is_empty(value))
        draft_set(member, jnode_raw(value));
    else if (jnode_is_set(value))
        set_default(member, jnode_raw(value));
}

static void replace_all(struct draft *object, const struct jnode *members) {
    JNODE_EACH_KEY(key, members)
        replace(object, key);
}

/* The strings that streams send in pieces. Others, such as a role or an id, may be repeated. */
static bool is_streamed(const struct jnode *key) {
    static const char *const names[] = {"content", "text",      "reasoning", "reasoning_content",
                                        "refusal", "arguments", "input",     "thinking",
                                        "data",    "transcript"};
    return jnode_index(key, names, COUNT(names)) != NONE;
}

static void add_text_part(struct draft *parts, struct span escaped, struct draft_pool *pool) {
    struct buf part = buf_with_limit(pool->room);
    buf_add_text(&part, "{\"type\":\"text\",\"text\":\"");
    buf_add(&part, escaped);
    buf_add_text(&part, "\"}");
    pool->failed |= part.failed;
    draft_add_elements(parts, buf_span(&part));
    buf_free(&part);
}

/* Some providers send a message's content now as a string, now as a list of parts. */
static void extend(struct assembly *a, struct draft *d, const struct jnode *value) {
    if (is_empty(value) && draft_kind(d) != DRAFT_NULL)
        return;
    if (value->type == J_ARRAY) {
        if (draft_kind(d) == DRAFT_TEXT && draft_bytes(d).len)
            add_text_part(d, draft_bytes(d), &a->pool);
        draft_add_elements(d, inside_of(value));
    } else if (draft_kind(d) == DRAFT_LIST && draft_bytes(d).len) {
        add_text_part(d, jnode_inner(value), &a->pool);
    } else {
        draft_add_text(d, jnode_inner(value));
    }
}

/* Streamed strings and lists grow, objects merge, and the rest is replaced. */
static void merge(struct assembly *a, struct draft *object, const struct jnode *key, int depth) {
    const struct jnode *value = jnode_value(key);
    if (value->type == J_ARRAY || (value->type == J_STRING && is_streamed(key))) {
        extend(a, draft_member(object, jnode_inner(key)), value);
    } else if (jnode_first_key(value) && depth < MERGE_DEPTH_MAX) {
        struct draft *member = draft_member(object, jnode_inner(key));
        JNODE_EACH_KEY(inner, value)
            merge(a, member, inner, depth + 1);
    } else {
        replace(object, key);
    }
}

/* Gemini sends no index, and some engines send 0 for every call. Then a name starts a new call,
 * unless it comes with the id of the one that is open. */
static bool starts_call(struct draft *open, const struct jnode *fragment) {
    const struct jnode *id = jnode_get(fragment, "id");
    if (!open)
        return true;
    if (is_empty(jnode_get(jnode_get(fragment, "function"), "name")))
        return false;
    struct span open_id = draft_bytes(MEMBER(open, "id"));
    if (is_empty(id) || span_is(open_id, "\"\""))
        return !jnode_is_set(jnode_get(fragment, "index"));
    return !span_equal(open_id, jnode_raw(id));
}

static void add_call(struct assembly *a, struct draft *calls, struct draft *by_index,
                     const struct jnode *fragment) {
    struct draft *call = draft_find_slot(by_index, index_of(fragment));
    if (starts_call(call, fragment)) {
        call = draft_slot(calls, draft_slot_count(calls));
        draft_link(by_index, index_of(fragment), call);
        draft_set(MEMBER(call, "id"), SPAN("\"\""));
        draft_set(MEMBER(call, "type"), SPAN("\"function\""));
        if (!jnode_is_set(jnode_get(fragment, "custom")))
            draft_add_text(MEMBER(MEMBER(call, "function"), "arguments"), SPAN(""));
    }
    JNODE_EACH_KEY(key, fragment)
        if (!jnode_is(key, "index"))
            merge(a, call, key, 0);
}

static void add_delta(struct assembly *a, struct draft *message, size_t choice,
                      const struct jnode *delta) {
    JNODE_EACH_KEY(key, delta) {
        if (!jnode_is(key, "tool_calls"))
            merge(a, message, key, 0);
        else
            JNODE_EACH(fragment, jnode_value(key))
                add_call(a, MEMBER(message, "tool_calls"), draft_slot(a->aside, choice), fragment);
    }
}

static void add_choice(struct assembly *a, const struct jnode *json) {
    struct draft *choice = draft_slot(MEMBER(a->reply, "choices"), index_of(json));
    a->has_begun = true;
    JNODE_EACH_KEY(key, json) {
        if (jnode_is(key, "delta"))
            add_delta(a, MEMBER(choice, "message"), index_of(json), jnode_value(key));
        else if (!jnode_is(key, "message")) /* a few providers repeat all that was said so far */
            merge(a, choice, key, 0);
    }
}

static void add_chunk(struct assembly *a, const struct jnode *chunk) {
    JNODE_EACH_KEY(key, chunk) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "choices")) {
            JNODE_EACH(choice, value)
                add_choice(a, choice);
        } else if (jnode_is(key, "id") || jnode_is(key, "created")) {
            if (!is_empty(value) && jnode_count(value) != 0) /* as in Azure's first chunk */
                set_default(draft_member(a->reply, jnode_inner(key)), jnode_raw(value));
        } else if (!jnode_is(key, "obfuscation")) {
            replace(a->reply, key);
        }
    }
}

static void finish_message(struct draft *message, bool has_calls) {
    struct draft *content = MEMBER(message, "content"), *refusal = MEMBER(message, "refusal");
    set_default(MEMBER(message, "role"), SPAN("\"assistant\""));
    if (draft_bytes(refusal).len == 0)
        draft_clear(refusal);
    if (draft_bytes(content).len == 0 && (has_calls || draft_bytes(refusal).len))
        draft_clear(content);
}

static void finish_choices(struct assembly *a) {
    struct draft *choices = MEMBER(a->reply, "choices");
    draft_set(MEMBER(a->reply, "object"),
              a->api == API_CHAT ? SPAN("\"chat.completion\"") : SPAN("\"text_completion\""));
    set_default(MEMBER(a->reply, "id"), SPAN("\"\""));
    set_default(MEMBER(a->reply, "created"), SPAN("0"));
    for (size_t i = 0; i < draft_slot_count(choices); i++) {
        struct draft *choice = draft_find_slot(choices, i);
        set_default(MEMBER(choice, "index"), SPAN("0"));
        MEMBER(choice, "logprobs");
        if (a->api == API_CHAT)
            finish_message(MEMBER(choice, "message"), draft_find_slot(a->aside, i) != NULL);
        else
            set_default(MEMBER(choice, "text"), SPAN("\"\""));
    }
}

static void add_block_start(struct assembly *a, struct draft *block, const struct jnode *start) {
    JNODE_EACH_KEY(key, start) {
        if (jnode_is(key, "input"))
            replace(block, key);
        else
            merge(a, block, key, MERGE_DEPTH_MAX);
    }
}

static void add_block_delta(struct assembly *a, const struct jnode *event) {
    struct draft *block = draft_find_slot(MEMBER(a->reply, "content"), index_of(event));
    a->has_lost_delta |= !block;
    JNODE_EACH_KEY(key, jnode_get(event, "delta")) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "partial_json"))
            draft_add_text(draft_slot(a->aside, index_of(event)), jnode_inner(value));
        else if (jnode_is(key, "citation"))
            draft_add_elements(MEMBER(block, "citations"), jnode_raw(value));
        else if (!jnode_is(key, "type"))
            merge(a, block, key, 0);
    }
}

static void add_message_members(struct assembly *a, const struct jnode *members) {
    JNODE_EACH_KEY(key, members) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "usage")) {
            replace_all(MEMBER(a->reply, "usage"), value);
        } else if (jnode_is(key, "delta")) {
            replace_all(a->reply, value);
        } else if (jnode_is(key, "content")) {
            struct draft *blocks = MEMBER(a->reply, "content");
            JNODE_EACH(block, value)
                add_block_start(a, draft_slot(blocks, draft_slot_count(blocks)), block);
        } else if (!jnode_is(key, "type")) {
            replace(a->reply, key);
        }
    }
}

static void add_messages_event(struct assembly *a, const struct jnode *event) {
    const struct jnode *type = jnode_get(event, "type");
    if (jnode_is(type, "content_block_delta")) {
        add_block_delta(a, event);
    } else if (jnode_is(type, "content_block_start")) {
        add_block_start(a, draft_slot(MEMBER(a->reply, "content"), index_of(event)),
                        jnode_get(event, "content_block"));
    } else if (jnode_is(type, "message_start")) {
        a->has_begun = true;
        add_message_members(a, jnode_get(event, "message"));
    } else if (jnode_is(type, "message_delta")) {
        add_message_members(a, event);
    }
}

/* False if a tool's input is not JSON, though no token cap cut it off. */
static bool finish_blocks(struct assembly *a, struct jdoc *scratch, size_t limit) {
    struct draft *blocks = MEMBER(a->reply, "content");
    struct span reason = draft_bytes(MEMBER(a->reply, "stop_reason"));
    bool hit_cap =
        span_is(reason, "\"max_tokens\"") || span_is(reason, "\"model_context_window_exceeded\"");
    bool is_whole = true;
    struct buf quoted = buf_with_limit(limit), input = buf_with_limit(limit);
    draft_set(MEMBER(a->reply, "type"), SPAN("\"message\""));
    set_default(blocks, SPAN("[]"));
    for (size_t i = 0; i < draft_slot_count(a->aside) && is_whole; i++) {
        struct draft *partial = draft_find_slot(a->aside, i);
        if (draft_bytes(partial).len == 0)
            continue;
        quoted.len = input.len = 0;
        draft_write(partial, &quoted);
        draft_clear(partial);
        jnode_add_text(&input, jdoc_scan(scratch, buf_span(&quoted)));
        if (!quoted.failed && !input.failed && jdoc_scan(scratch, buf_span(&input)))
            draft_set(MEMBER(draft_find_slot(blocks, i), "input"), buf_span(&input));
        else
            is_whole = hit_cap && !quoted.failed && !input.failed;
    }
    buf_free(&quoted);
    buf_free(&input);
    return is_whole;
}

/* The last event has the whole response, though some servers leave its output out. */
static void add_responses_event(struct assembly *a, const struct jnode *event) {
    const struct jnode *type = jnode_get(event, "type"), *response = jnode_get(event, "response");
    if (span_ends(jnode_inner(type), ".delta")) {
        a->has_deltas = true;
    } else if (jnode_is(type, "response.output_item.done")) {
        draft_add_elements(a->aside, jnode_raw(jnode_get(event, "item")));
    } else if (jnode_is(type, "response.completed") || jnode_is(type, "response.incomplete")) {
        a->has_begun = jnode_first_key(response) != NULL;
        a->has_output = !is_empty(jnode_get(response, "output"));
        if (a->has_output) {
            draft_clear(a->aside);
            draft_set(a->reply, jnode_raw(response));
        } else {
            replace_all(a->reply, response);
        }
    }
}

static bool finish_response(struct assembly *a) {
    if (a->has_output)
        return true;
    struct draft *output = MEMBER(a->reply, "output");
    draft_clear(output);
    draft_add_elements(output, draft_bytes(a->aside));
    return draft_bytes(output).len || !a->has_deltas;
}

void assembly_add(struct assembly *a, const struct jnode *event) {
    if (a->pool.failed)
        return;
    if (a->api == API_MESSAGES)
        add_messages_event(a, event);
    else if (a->api == API_RESPONSES)
        add_responses_event(a, event);
    else
        add_chunk(a, event);
}

bool assembly_write(struct assembly *a, struct jdoc *scratch, struct buf *out) {
    bool is_whole = a->has_begun && !a->has_lost_delta && !a->pool.failed;
    if (is_whole && a->api == API_MESSAGES)
        is_whole = finish_blocks(a, scratch, out->limit);
    else if (is_whole && a->api == API_RESPONSES)
        is_whole = finish_response(a);
    else if (is_whole)
        finish_choices(a);
    if (!is_whole || a->pool.failed)
        return false;
    draft_write(a->reply, out);
    return !out->failed;
}
