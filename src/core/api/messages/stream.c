/* Makes a message of a stream, and the reverse, and follows a stream that may be resumed. Assembly
 * sets aside each block's partial JSON. */
#include "core/api/answer/assemble.h"
#include "core/api/answer/resume_state.h"
#include "core/api/messages/messages.h"

static void add_block_start(struct draft *block, const struct jnode *start) {
    JNODE_EACH_KEY(key, start) {
        if (jnode_is(key, "input"))
            draft_replace(block, key);
        else
            draft_merge(block, key, DRAFT_DEPTH_MAX);
    }
}

static void add_block_delta(struct assembly *a, const struct jnode *event) {
    struct draft *block = draft_find_slot(MEMBER(a->reply, "content"), index_in(event, "index"));
    a->has_lost_delta |= !block;
    JNODE_EACH_KEY(key, jnode_get(event, "delta")) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "partial_json"))
            draft_add_text(draft_slot(a->aside, index_in(event, "index")), jnode_inner(value));
        else if (jnode_is(key, "citation"))
            draft_add_elements(MEMBER(block, "citations"), jnode_raw(value));
        else if (!jnode_is(key, "type"))
            draft_merge(block, key, 0);
    }
}

static void add_message_members(struct assembly *a, const struct jnode *members) {
    JNODE_EACH_KEY(key, members) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "usage")) {
            draft_replace_all(MEMBER(a->reply, "usage"), value);
        } else if (jnode_is(key, "delta")) {
            draft_replace_all(a->reply, value);
        } else if (jnode_is(key, "content")) {
            struct draft *blocks = MEMBER(a->reply, "content");
            JNODE_EACH(block, value)
                add_block_start(draft_slot(blocks, draft_slot_count(blocks)), block);
        } else if (!jnode_is(key, "type")) {
            draft_replace(a->reply, key);
        }
    }
}

void messages_assemble_event(struct assembly *a, const struct jnode *event) {
    const struct jnode *type = jnode_get(event, "type");
    if (jnode_is(type, "content_block_delta")) {
        add_block_delta(a, event);
    } else if (jnode_is(type, "content_block_start")) {
        add_block_start(draft_slot(MEMBER(a->reply, "content"), index_in(event, "index")),
                        jnode_get(event, "content_block"));
    } else if (jnode_is(type, "message_start")) {
        a->has_begun = true;
        add_message_members(a, jnode_get(event, "message"));
    } else if (jnode_is(type, "message_delta")) {
        add_message_members(a, event);
    }
}

/* False if a tool's input is not JSON, though no token cap cut it off. */
bool messages_assemble_end(struct assembly *a, struct jdoc *scratch, size_t limit) {
    struct draft *blocks = MEMBER(a->reply, "content");
    struct span reason = draft_bytes(MEMBER(a->reply, "stop_reason"));
    bool hit_cap =
        span_is(reason, "\"max_tokens\"") || span_is(reason, "\"model_context_window_exceeded\"");
    bool is_whole = true;
    struct buf quoted = buf_with_limit(limit), input = buf_with_limit(limit);
    draft_set(MEMBER(a->reply, "type"), SPAN("\"message\""));
    draft_default(blocks, SPAN("[]"));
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

static void open_event(struct buf *out, const char *type) {
    buf_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void write_delta(struct buf *out, size_t index, const char *kind, const char *name,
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
        add_opening(out, "content_block", block, NAMES("text", "citations"), "'text':''");
        buf_add_text(out, "}\n\n");
        JNODE_EACH(citation, jnode_get(block, "citations"))
            write_delta(out, index, "citations", "citation", citation);
        write_delta(out, index, "text", "text", jnode_get(block, "text"));
    } else if (jnode_is(type, "thinking")) {
        add_opening(out, "content_block", block, NAMES("thinking", "signature"),
                    "'thinking':'','signature':''");
        buf_add_text(out, "}\n\n");
        write_delta(out, index, "thinking", "thinking", jnode_get(block, "thinking"));
        write_delta(out, index, "signature", "signature", jnode_get(block, "signature"));
    } else {
        add_value(out, "content_block", block);
        buf_add_text(out, "}\n\n");
    }
    open_event(out, "content_block_stop");
    buf_printf(out, ",\"index\":%zu}\n\n", index);
}

void messages_to_stream(const struct jnode *whole, bool wants_usage, struct buf *out) {
    (void)wants_usage;
    open_event(out, "message_start");
    add_opening(out, "message", whole, NAMES("content", "stop_reason", "stop_sequence"),
                "'content':[],'stop_reason':null,'stop_sequence':null");
    buf_add_text(out, "}\n\n");
    size_t index = 0;
    JNODE_EACH(block, jnode_get(whole, "content"))
        stream_block(out, index++, block);
    open_event(out, "message_delta");
    add_opening(out, "delta", whole, NAMES("id", "type", "role", "model", "content", "usage"), "");
    add_value(out, "usage", jnode_get(whole, "usage"));
    buf_add_text(out, "}\n\n");
    open_event(out, "message_stop");
    buf_add_text(out, "}\n\n");
}

enum resume_verdict messages_follow(struct resume *r, const struct jnode *event,
                                    struct jedit *edit) {
    const struct jnode *type = jnode_get(event, "type"), *block = jnode_get(event, "content_block");
    const struct jnode *subject = block ? block : jnode_get(event, "delta");
    const struct jnode *thinking = jnode_get(subject, "thinking");
    struct move m = {.kind = MOVE_IDLE,
                     .index = jnode_get(event, "index"),
                     .text = thinking ? thinking : jnode_get(subject, "text"),
                     .channel = thinking ? CHANNEL_REASONING : CHANNEL_TEXT,
                     .mark = mark_of(type, subject),
                     .is_signed = !is_empty(jnode_get(subject, "signature"))};
    if (jnode_is(type, "content_block_delta"))
        m.kind = m.text ? MOVE_TEXT : MOVE_MARK;
    else if (jnode_is(type, "content_block_start"))
        m.kind = MOVE_OPEN;
    else if (jnode_is(type, "content_block_stop"))
        m.kind = MOVE_CLOSE;
    else if (jnode_is(type, "message_start"))
        m.kind = MOVE_START;
    else if (jnode_is(type, "message_delta") || jnode_is(type, "message_stop"))
        m.kind = MOVE_END;
    const struct jnode *kind = jnode_get(block, "type");
    m.is_opaque = m.kind == MOVE_OPEN && !jnode_is(kind, "text") && !jnode_is(kind, "thinking");
    return follow_move(r, m, event, edit);
}
