/* Makes a response of a stream, and the reverse, and follows a stream that may be resumed. Assembly
 * sets aside the items that are done. */
#include <inttypes.h>

#include "core/api/answer/assemble.h"
#include "core/api/answer/resume_state.h"
#include "core/api/responses/responses.h"

/* The last event has the whole response, though some servers leave its output out. */
void responses_assemble_event(struct assembly *a, const struct jnode *event) {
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
            draft_replace_all(a->reply, response);
        }
    }
}

bool responses_assemble_end(struct assembly *a, struct jdoc *scratch, size_t limit) {
    (void)scratch, (void)limit;
    if (a->has_output)
        return true;
    struct draft *output = MEMBER(a->reply, "output");
    draft_clear(output);
    draft_add_elements(output, draft_bytes(a->aside));
    return draft_bytes(output).len || !a->has_deltas;
}

/* Where a stream has got to. */
struct place {
    struct buf *out;
    int64_t sequence;
    size_t output_index, part_index;
    const struct jnode *item;
    const char *part_index_name;
};

void responses_open_event(struct buf *out, const char *subject, const char *verb,
                          int64_t sequence) {
    buf_printf(
        out, "event: response.%s%s\ndata: {\"type\":\"response.%s%s\",\"sequence_number\":%" PRId64,
        subject, verb, subject, verb, sequence);
}

static void open_part_step(struct place *at, const char *subject, const char *verb) {
    responses_open_event(at->out, subject, verb, at->sequence++);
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
    buf_add_text(at->out, "}\n\n");
}

static void stream_part(struct place *at, const char *subject, const struct jnode *part) {
    const struct part_kind *kind = NULL;
    for (size_t i = 0; i < COUNT(part_kinds); i++)
        if (jnode_is(jnode_get(part, "type"), part_kinds[i].type))
            kind = &part_kinds[i];
    open_part_step(at, subject, ".added");
    add_opening(at->out, "part", part, NAMES(kind ? kind->member : NULL), kind ? kind->blank : "");
    buf_add_text(at->out, "}\n\n");
    if (kind) {
        add_text_step(at, kind, part, false);
        add_text_step(at, kind, part, true);
    }
    open_part_step(at, subject, ".done");
    add_value(at->out, "part", part);
    buf_add_text(at->out, "}\n\n");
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
    responses_open_event(at->out, "output_item", verb, at->sequence++);
    buf_printf(at->out, ",\"output_index\":%zu,\"item\":", at->output_index);
}

static void stream_item(struct place *at) {
    struct buf *out = at->out;
    open_item_step(at, ".added");
    buf_add_char(out, '{');
    add_members(out, at->item, NAMES("content", "summary", "status"));
    add_fixed(out, jnode_get(at->item, "content") ? "'content':[]" : "");
    add_fixed(out, jnode_get(at->item, "summary") ? "'summary':[]" : "");
    add_fixed(out, "'status':'in_progress'}}\n\n");
    stream_parts(at, "summary", "reasoning_summary_part", "summary_index");
    stream_parts(at, "content", "content_part", "content_index");
    open_item_step(at, ".done");
    add_on_one_line(out, jnode_raw(at->item));
    buf_add_text(out, "}\n\n");
}

void responses_to_stream(const struct jnode *whole, bool wants_usage, struct buf *out) {
    (void)wants_usage;
    struct place at = {.out = out};
    for (int i = 0; i < 2; i++) {
        responses_open_event(out, i ? "in_progress" : "created", "", at.sequence++);
        add_opening(out, "response", whole,
                    NAMES("status", "output", "usage", "incomplete_details"),
                    "'status':'in_progress','output':[],'usage':null,'incomplete_details':null");
        buf_add_text(out, "}\n\n");
    }
    JNODE_EACH(item, jnode_get(whole, "output")) {
        at.item = item;
        stream_item(&at);
        at.output_index++;
    }
    bool was_cut = jnode_is(jnode_get(whole, "status"), "incomplete");
    responses_open_event(out, was_cut ? "incomplete" : "completed", "", at.sequence++);
    add_value(out, "response", whole);
    buf_add_text(out, "}\n\n");
}

static enum move_kind responses_move_kind(struct span type, const struct jnode *event) {
    if (span_is(type, "response.created"))
        return MOVE_START;
    if (span_is(type, "response.completed") || span_is(type, "response.incomplete") ||
        span_is(type, "response.failed"))
        return MOVE_END;
    if (span_is(type, "response.output_item.added"))
        return MOVE_OPEN;
    if (span_is(type, "response.output_item.done"))
        return MOVE_CLOSE;
    if (span_ends(type, ".delta"))
        return MOVE_TEXT;
    return jnode_get(event, "output_index") ? MOVE_MARK : MOVE_IDLE;
}

enum resume_verdict responses_follow(struct resume *r, const struct jnode *event,
                                     struct jedit *edit) {
    const struct jnode *type = jnode_get(event, "type"), *item = jnode_get(event, "item");
    const struct jnode *kind = jnode_get(item, "type");
    struct span name = jnode_inner(type);
    struct move m = {.kind = responses_move_kind(name, event),
                     .index = jnode_get(event, "output_index"),
                     .item = item,
                     .text = jnode_get(event, "delta"),
                     .channel = span_starts(name, "response.reasoning") ? CHANNEL_REASONING
                                : span_starts(name, "response.refusal") ? CHANNEL_REFUSAL
                                                                        : CHANNEL_TEXT,
                     .mark = mark_of(type, item ? item : jnode_get(event, "part")),
                     .is_signed = !is_empty(jnode_get(item, "encrypted_content"))};
    m.is_opaque = m.kind == MOVE_OPEN && !jnode_is(kind, "message") && !jnode_is(kind, "reasoning");
    m.sums_up_text = !is_empty(jnode_get(event, "text")) ||
                     !is_empty(jnode_get(jnode_first(jnode_get(item, "content")), "text"));
    return follow_move(r, m, event, edit);
}
