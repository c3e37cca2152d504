#include "core/api/answer/body_to_stream.h"

#include "core/api/answer/writing.h"

#define BUT(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool is_among(const struct jnode *key, const char *const *names) {
    while (*names && !jnode_is(key, *names))
        names++;
    return *names != NULL;
}

static void add_as_spelled(struct buf *out, const struct jnode *key) {
    add_comma(out);
    buf_add(out, jnode_raw(key));
    buf_add_char(out, ':');
    add_on_one_line(out, jnode_raw(jnode_value(key)));
}

static void add_members(struct buf *out, const struct jnode *object, const char *const *but) {
    JNODE_EACH_KEY(key, object)
        if (!is_among(key, but))
            add_as_spelled(out, key);
}

static void add_value(struct buf *out, const char *name, const struct jnode *value) {
    add_key(out, name);
    add_on_one_line(out, value ? jnode_raw(value) : SPAN("null"));
}

/* `members` is written with ' for ". */
static void add_fixed(struct buf *out, const char *members) {
    if (*members)
        add_comma(out);
    for (; *members; members++)
        buf_add_char(out, *members == '\'' ? '"' : *members);
}

/* Adds an object as it is at its start: with `fixed` in place of some members. */
static void add_opening(struct buf *out, const char *name, const struct jnode *object,
                        const char *const *but, const char *fixed) {
    add_key(out, name);
    buf_add_char(out, '{');
    add_members(out, object, but);
    add_fixed(out, fixed);
    buf_add_char(out, '}');
}

static void close_event(struct buf *out) {
    buf_add_text(out, "}\n\n");
}

static void open_chunk(struct buf *out, enum api api, const struct jnode *whole) {
    buf_add_text(out, api == API_CHAT ? "data: {\"object\":\"chat.completion.chunk\""
                                      : "data: {\"object\":\"text_completion\"");
    add_members(out, whole, BUT("object", "choices", "usage"));
    add_fixed(out, "'choices':[");
}

static void open_choice(struct buf *out, const struct jnode *whole, const struct jnode *choice) {
    open_chunk(out, API_CHAT, whole);
    buf_printf(out, "{\"index\":%lld", (long long)MAX(jnode_count(jnode_get(choice, "index")), 0));
}

static void stream_chat_choice(struct buf *out, const struct jnode *whole,
                               const struct jnode *choice) {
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
    add_members(out, choice, BUT("index", "message", "logprobs", "delta"));
    add_fixed(out, "'delta':{},'logprobs':null}]}\n\n");
}

static void stream_chunks(struct buf *out, enum api api, const struct jnode *whole,
                          bool wants_usage) {
    JNODE_EACH(choice, jnode_get(whole, "choices")) {
        if (api == API_CHAT) {
            stream_chat_choice(out, whole, choice);
        } else {
            open_chunk(out, api, whole);
            add_on_one_line(out, jnode_raw(choice));
            buf_add_text(out, "]}\n\n");
        }
    }
    if (wants_usage && jnode_is_set(jnode_get(whole, "usage"))) {
        open_chunk(out, api, whole);
        buf_add_char(out, ']');
        add_value(out, "usage", jnode_get(whole, "usage"));
        close_event(out);
    }
    buf_add_text(out, "data: [DONE]\n\n");
}

static void open_event(struct buf *out, const char *type) {
    buf_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void add_block_delta(struct buf *out, size_t index, const char *kind, const char *name,
                            const struct jnode *value) {
    if (is_empty(value))
        return;
    open_event(out, "content_block_delta");
    buf_printf(out, ",\"index\":%zu,\"delta\":{\"type\":\"%s_delta\"", index, kind);
    add_value(out, name, value);
    buf_add_text(out, "}}\n\n");
}

static void stream_block(struct buf *out, size_t index, const struct jnode *block) {
    const struct jnode *type = jnode_get(block, "type");
    open_event(out, "content_block_start");
    buf_printf(out, ",\"index\":%zu", index);
    if (jnode_is(type, "text")) {
        add_opening(out, "content_block", block, BUT("text", "citations"), "'text':''");
        close_event(out);
        JNODE_EACH(citation, jnode_get(block, "citations"))
            add_block_delta(out, index, "citations", "citation", citation);
        add_block_delta(out, index, "text", "text", jnode_get(block, "text"));
    } else if (jnode_is(type, "thinking")) {
        add_opening(out, "content_block", block, BUT("thinking", "signature"),
                    "'thinking':'','signature':''");
        close_event(out);
        add_block_delta(out, index, "thinking", "thinking", jnode_get(block, "thinking"));
        add_block_delta(out, index, "signature", "signature", jnode_get(block, "signature"));
    } else {
        add_value(out, "content_block", block);
        close_event(out);
    }
    open_event(out, "content_block_stop");
    buf_printf(out, ",\"index\":%zu}\n\n", index);
}

static void stream_message(struct buf *out, const struct jnode *whole) {
    open_event(out, "message_start");
    add_opening(out, "message", whole, BUT("content", "stop_reason", "stop_sequence"),
                "'content':[],'stop_reason':null,'stop_sequence':null");
    close_event(out);
    size_t index = 0;
    JNODE_EACH(block, jnode_get(whole, "content"))
        stream_block(out, index++, block);
    open_event(out, "message_delta");
    add_opening(out, "delta", whole, BUT("id", "type", "role", "model", "content", "usage"), "");
    add_value(out, "usage", jnode_get(whole, "usage"));
    close_event(out);
    open_event(out, "message_stop");
    close_event(out);
}

/* Where a Responses stream has got to. */
struct place {
    struct buf *out;
    size_t sequence, output_index, part_index;
    const struct jnode *item;
    const char *part_index_name;
};

static void open_step(struct place *at, const char *subject, const char *verb) {
    buf_printf(at->out,
               "event: response.%s%s\ndata: {\"type\":\"response.%s%s\",\"sequence_number\":%zu",
               subject, verb, subject, verb, at->sequence++);
}

static void open_part_step(struct place *at, const char *subject, const char *verb) {
    open_step(at, subject, verb);
    add_value(at->out, "item_id", jnode_get(at->item, "id"));
    buf_printf(at->out, ",\"output_index\":%zu,\"%s\":%zu", at->output_index, at->part_index_name,
               at->part_index);
}

static const struct part_kind {
    const char *type, *subject, *member, *blank;
} part_kinds[] = {
    {"output_text", "output_text", "text", "'text':''"},
    {"refusal", "refusal", "refusal", "'refusal':''"},
    {"reasoning_text", "reasoning_text", "text", "'text':''"},
    {"summary_text", "reasoning_summary_text", "text", "'text':''"},
};

static void add_text_step(struct place *at, const struct part_kind *kind, const struct jnode *part,
                          bool is_done) {
    open_part_step(at, kind->subject, is_done ? ".done" : ".delta");
    add_value(at->out, is_done ? kind->member : "delta", jnode_get(part, kind->member));
    if (kind == part_kinds) {
        const struct jnode *logprobs = jnode_get(part, "logprobs");
        add_key(at->out, "logprobs");
        add_on_one_line(at->out, jnode_is_set(logprobs) ? jnode_raw(logprobs) : SPAN("[]"));
    }
    close_event(at->out);
}

static void stream_part(struct place *at, const char *subject, const struct jnode *part) {
    const struct part_kind *kind = NULL;
    for (size_t i = 0; i < COUNT(part_kinds); i++)
        if (jnode_is(jnode_get(part, "type"), part_kinds[i].type))
            kind = &part_kinds[i];
    open_part_step(at, subject, ".added");
    add_opening(at->out, "part", part, BUT(kind ? kind->member : NULL), kind ? kind->blank : "");
    close_event(at->out);
    if (kind) {
        add_text_step(at, kind, part, false);
        add_text_step(at, kind, part, true);
    }
    open_part_step(at, subject, ".done");
    add_value(at->out, "part", part);
    close_event(at->out);
}

static void stream_parts(struct place *at, const char *list, const char *subject,
                         const char *index_name) {
    at->part_index_name = index_name;
    at->part_index = 0;
    JNODE_EACH(part, jnode_get(at->item, list)) {
        stream_part(at, subject, part);
        at->part_index++;
    }
}

static void open_item_step(struct place *at, const char *verb) {
    open_step(at, "output_item", verb);
    buf_printf(at->out, ",\"output_index\":%zu,\"item\":", at->output_index);
}

static void stream_item(struct place *at) {
    struct buf *out = at->out;
    open_item_step(at, ".added");
    buf_add_char(out, '{');
    add_members(out, at->item, BUT("content", "summary", "status"));
    add_fixed(out, jnode_get(at->item, "content") ? "'content':[]" : "");
    add_fixed(out, jnode_get(at->item, "summary") ? "'summary':[]" : "");
    add_fixed(out, "'status':'in_progress'}}\n\n");
    stream_parts(at, "summary", "reasoning_summary_part", "summary_index");
    stream_parts(at, "content", "content_part", "content_index");
    open_item_step(at, ".done");
    add_on_one_line(out, jnode_raw(at->item));
    close_event(out);
}

static void stream_response(struct buf *out, const struct jnode *whole) {
    struct place at = {.out = out};
    for (int i = 0; i < 2; i++) {
        open_step(&at, i ? "in_progress" : "created", "");
        add_opening(out, "response", whole, BUT("status", "output", "usage", "incomplete_details"),
                    "'status':'in_progress','output':[],'usage':null,'incomplete_details':null");
        close_event(out);
    }
    JNODE_EACH(item, jnode_get(whole, "output")) {
        at.item = item;
        stream_item(&at);
        at.output_index++;
    }
    bool was_cut = jnode_is(jnode_get(whole, "status"), "incomplete");
    open_step(&at, was_cut ? "incomplete" : "completed", "");
    add_value(out, "response", whole);
    close_event(out);
}

void body_to_stream(enum api api, const struct jnode *whole, bool wants_usage, struct buf *out) {
    INVARIANT(api != API_EMBEDDINGS);
    if (api == API_MESSAGES)
        stream_message(out, whole);
    else if (api == API_RESPONSES)
        stream_response(out, whole);
    else
        stream_chunks(out, api, whole, wants_usage);
}
