/* Makes a whole reply of a stream of chunks, and the reverse. Assembly sets aside the tool calls of
 * each choice, by their index in the stream. */
#include "core/api/answer/assemble.h"
#include "core/api/chat/chat.h"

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

static void add_call(struct draft *calls, struct draft *by_index, const struct jnode *fragment) {
    struct draft *call = draft_find_slot(by_index, index_in(fragment, "index"));
    if (starts_call(call, fragment)) {
        call = draft_slot(calls, draft_slot_count(calls));
        draft_link(by_index, index_in(fragment, "index"), call);
        draft_set(MEMBER(call, "id"), SPAN("\"\""));
        draft_set(MEMBER(call, "type"), SPAN("\"function\""));
        if (!jnode_is_set(jnode_get(fragment, "custom")))
            draft_add_text(MEMBER(MEMBER(call, "function"), "arguments"), SPAN(""));
    }
    JNODE_EACH_KEY(key, fragment)
        if (!jnode_is(key, "index"))
            draft_merge(call, key, 0);
}

static void add_delta(struct assembly *a, struct draft *message, size_t choice,
                      const struct jnode *delta) {
    JNODE_EACH_KEY(key, delta) {
        if (!jnode_is(key, "tool_calls"))
            draft_merge(message, key, 0);
        else
            JNODE_EACH(fragment, jnode_value(key))
                add_call(MEMBER(message, "tool_calls"), draft_slot(a->aside, choice), fragment);
    }
}

static void add_choice(struct assembly *a, const struct jnode *json) {
    struct draft *choice = draft_slot(MEMBER(a->reply, "choices"), index_in(json, "index"));
    a->has_begun = true;
    JNODE_EACH_KEY(key, json) {
        if (jnode_is(key, "delta"))
            add_delta(a, MEMBER(choice, "message"), index_in(json, "index"), jnode_value(key));
        else if (!jnode_is(key, "message")) /* a few providers repeat all that was said so far */
            draft_merge(choice, key, 0);
    }
}

void chat_assemble_event(struct assembly *a, const struct jnode *event) {
    JNODE_EACH_KEY(key, event) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "choices")) {
            JNODE_EACH(choice, value)
                add_choice(a, choice);
        } else if (jnode_is(key, "id") || jnode_is(key, "created")) {
            if (!is_empty(value) && jnode_count(value) != 0) /* as in Azure's first chunk */
                draft_default(draft_member(a->reply, jnode_inner(key)), jnode_raw(value));
        } else if (!jnode_is(key, "obfuscation")) {
            draft_replace(a->reply, key);
        }
    }
}

static void finish_message(struct draft *message, bool has_calls) {
    struct draft *content = MEMBER(message, "content"), *refusal = MEMBER(message, "refusal");
    draft_default(MEMBER(message, "role"), SPAN("\"assistant\""));
    if (draft_bytes(refusal).len == 0)
        draft_clear(refusal);
    if (draft_bytes(content).len == 0 && (has_calls || draft_bytes(refusal).len))
        draft_clear(content);
}

bool chat_assemble_end(struct assembly *a, struct jdoc *scratch, size_t limit) {
    (void)scratch, (void)limit;
    struct draft *choices = MEMBER(a->reply, "choices");
    draft_set(MEMBER(a->reply, "object"),
              a->api == API_CHAT ? SPAN("\"chat.completion\"") : SPAN("\"text_completion\""));
    draft_default(MEMBER(a->reply, "id"), SPAN("\"\""));
    draft_default(MEMBER(a->reply, "created"), SPAN("0"));
    for (size_t i = 0; i < draft_slot_count(choices); i++) {
        struct draft *choice = draft_find_slot(choices, i);
        draft_default(MEMBER(choice, "index"), SPAN("0"));
        MEMBER(choice, "logprobs");
        if (a->api == API_CHAT)
            finish_message(MEMBER(choice, "message"), draft_find_slot(a->aside, i) != NULL);
        else
            draft_default(MEMBER(choice, "text"), SPAN("\"\""));
    }
    return true;
}

static void open_chunk(struct buf *out, enum api api, const struct jnode *whole) {
    buf_add_text(out, api == API_CHAT ? "data: {\"object\":\"chat.completion.chunk\""
                                      : "data: {\"object\":\"text_completion\"");
    add_members(out, whole, NAMES("object", "choices", "usage"));
    add_fixed(out, "'choices':[");
}

static void open_choice(struct buf *out, const struct jnode *whole, const struct jnode *choice) {
    open_chunk(out, API_CHAT, whole);
    buf_printf(out, "{\"index\":%zu", index_in(choice, "index"));
}

static void stream_choice(struct buf *out, const struct jnode *whole, const struct jnode *choice) {
    open_choice(out, whole, choice);
    add_fixed(out, "'delta':{'role':'assistant'},'logprobs':null,'finish_reason':null}]}\n\n");
    open_choice(out, whole, choice);
    add_fixed(out, "'delta':{");
    JNODE_EACH_KEY(key, jnode_get(choice, "message"))
        if (jnode_is(key, "content") || (!jnode_is(key, "role") && !is_empty(jnode_value(key))))
            add_as_spelled(out, key);
    buf_add_char(out, '}');
    add_value(out, "logprobs", jnode_get(choice, "logprobs"));
    add_fixed(out, "'finish_reason':null}]}\n\n");
    open_choice(out, whole, choice);
    add_members(out, choice, NAMES("index", "message", "logprobs", "delta"));
    add_fixed(out, "'delta':{},'logprobs':null}]}\n\n");
}

static void end_stream(struct buf *out, enum api api, const struct jnode *whole, bool wants_usage) {
    if (wants_usage && jnode_is_set(jnode_get(whole, "usage"))) {
        open_chunk(out, api, whole);
        buf_add_char(out, ']');
        add_value(out, "usage", jnode_get(whole, "usage"));
        buf_add_text(out, "}\n\n");
    }
    buf_add_text(out, "data: [DONE]\n\n");
}

void chat_to_stream(const struct jnode *whole, bool wants_usage, struct buf *out) {
    JNODE_EACH(choice, jnode_get(whole, "choices"))
        stream_choice(out, whole, choice);
    end_stream(out, API_CHAT, whole, wants_usage);
}

void completions_to_stream(const struct jnode *whole, bool wants_usage, struct buf *out) {
    JNODE_EACH(choice, jnode_get(whole, "choices")) {
        open_chunk(out, API_COMPLETIONS, whole);
        add_on_one_line(out, jnode_raw(choice));
        buf_add_text(out, "]}\n\n");
    }
    end_stream(out, API_COMPLETIONS, whole, wants_usage);
}
