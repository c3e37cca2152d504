/* A Responses stream ends by repeating all that it said, so truncating one needs a copy of that. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/api/responses/responses.h"
#include "lib/base/memory.h"

/* Each holds JSON as the provider spelled it. */
struct transcript {
    struct buf response;     /* from response.created */
    struct buf items, parts; /* those that are done, with commas between */
    struct buf item_id;
    struct buf text; /* of the open part, between its quotes */
    int64_t part_index;
    bool part_is_open, part_is_refusal, text_is_done;
};

void transcript_free(struct reply *reply) {
    struct transcript *t = reply->transcript;
    if (!t)
        return;
    struct buf *all[] = {&t->response, &t->items, &t->parts, &t->item_id, &t->text};
    for (size_t i = 0; i < COUNT(all); i++)
        buf_free(all[i]);
    free(t);
    reply->transcript = NULL;
}

static void add_element(struct buf *list, const struct jnode *value) {
    if (list->len && value)
        buf_add_char(list, ',');
    add_on_one_line(list, jnode_raw(value));
}

void transcript_add(struct reply *reply, struct span type, const struct jnode *event) {
    struct transcript *t = reply->transcript;
    if (!t && (t = reply->transcript = memory_noted(calloc(1, sizeof *t))))
        t->response = t->items = t->parts = t->item_id = t->text =
            buf_with_limit(reply->transcript_limit);
    if (!t) {
        reply->transcript_limit = 0; /* a later start would lack this event */
        return;
    }
    if (span_is(type, "output_text.delta") || span_is(type, "refusal.delta")) {
        t->part_is_open = true;
        t->part_is_refusal = span_starts(type, "refusal");
        t->part_index = MAX(jnode_count(jnode_get(event, "content_index")), 0);
        buf_add(&t->text, jnode_inner(jnode_get(event, "delta")));
    } else if (span_is(type, "output_text.done")) {
        t->text_is_done = true;
    } else if (span_is(type, "content_part.done")) {
        add_element(&t->parts, jnode_get(event, "part"));
        t->part_is_open = t->text_is_done = false;
        t->text.len = 0;
    } else if (span_is(type, "output_item.added")) {
        t->item_id.len = 0;
        buf_add(&t->item_id, jnode_inner(jnode_get(jnode_get(event, "item"), "id")));
    } else if (span_is(type, "output_item.done")) {
        add_element(&t->items, jnode_get(event, "item"));
        t->part_is_open = t->text_is_done = false;
        t->parts.len = t->text.len = 0;
    } else if (span_is(type, "created") && t->response.len == 0 &&
               jnode_has_type(jnode_get(event, "response"), J_OBJECT)) {
        add_element(&t->response, jnode_get(event, "response"));
    }
}

bool transcript_is_usable(const struct reply *reply) {
    const struct transcript *t = reply->transcript;
    return t && t->response.len && !t->part_is_refusal && !t->response.failed && !t->items.failed &&
           !t->parts.failed && !t->item_id.failed && !t->text.failed;
}

static void add_part(const struct transcript *t, struct buf *out) {
    buf_printf(out,
               "{\"type\":\"output_text\",\"annotations\":[],\"logprobs\":[],\"text\":\"%.*s\"}",
               SPAN_ARG(buf_span(&t->text)));
}

static void add_item(const struct transcript *t, struct buf *out) {
    buf_printf(out,
               "{\"id\":\"%.*s\",\"type\":\"message\",\"status\":\"incomplete\","
               "\"role\":\"assistant\",\"content\":[%.*s",
               SPAN_ARG(buf_span(&t->item_id)), SPAN_ARG(buf_span(&t->parts)));
    if (t->part_is_open) {
        buf_add_text(out, t->parts.len ? "," : "");
        add_part(t, out);
    }
    buf_add_text(out, "]}");
}

static void open_part_event(const struct reply *reply, const char *type, int64_t *sequence,
                            struct buf *out) {
    const struct transcript *t = reply->transcript;
    responses_open_event(out, type, "", ++*sequence);
    buf_printf(out, ",\"item_id\":\"%.*s\",\"output_index\":%" PRId64 ",\"content_index\":%" PRId64,
               SPAN_ARG(buf_span(&t->item_id)), reply->open_index, t->part_index);
}

static void close_item(const struct reply *reply, int64_t *sequence, struct buf *out) {
    const struct transcript *t = reply->transcript;
    if (t->part_is_open && !t->text_is_done) {
        open_part_event(reply, "output_text.done", sequence, out);
        buf_printf(out, ",\"logprobs\":[],\"text\":\"%.*s\"}\n\n", SPAN_ARG(buf_span(&t->text)));
    }
    if (t->part_is_open) {
        open_part_event(reply, "content_part.done", sequence, out);
        buf_add_text(out, ",\"part\":");
        add_part(t, out);
        buf_add_text(out, "}\n\n");
    }
    responses_open_event(out, "output_item.done", "", ++*sequence);
    buf_printf(out, ",\"output_index\":%" PRId64 ",\"item\":", reply->open_index);
    add_item(t, out);
    buf_add_text(out, "}\n\n");
}

static void edit_response(const struct reply *reply, const struct usage *usage,
                          const struct jnode *response, struct jedit *edit) {
    const struct transcript *t = reply->transcript;
    buf_add_text(jedit_set(edit, response, "status"), "\"incomplete\"");
    buf_add_text(jedit_set(edit, response, "incomplete_details"),
                 "{\"reason\":\"max_output_tokens\"}");
    struct buf *output = jedit_set(edit, response, "output");
    buf_printf(output, "[%.*s", SPAN_ARG(buf_span(&t->items)));
    if (reply->open_index != NONE || t->part_is_open) {
        buf_add_text(output, t->items.len ? "," : "");
        add_item(t, output);
    }
    buf_add_char(output, ']');
    buf_printf(jedit_set(edit, response, "usage"),
               "{\"input_tokens\":%" PRId64 ",\"input_tokens_details\":{\"cached_tokens\":0},"
               "\"output_tokens\":%" PRId64 ",\"output_tokens_details\":{\"reasoning_tokens\":0},"
               "\"total_tokens\":%" PRId64 "}",
               usage->input, usage->output, usage->input + usage->output);
}

void transcript_write_truncation(const struct reply *reply, const struct usage *usage,
                                 struct jdoc *doc, struct buf *out) {
    int64_t sequence = reply->sequence;
    if (reply->open_index != NONE)
        close_item(reply, &sequence, out);
    struct span text = buf_span(&reply->transcript->response), parts[JEDIT_PARTS_MAX];
    const struct jnode *response = jdoc_scan(doc, text);
    struct jedit edit;
    jedit_init(&edit, text, out->limit);
    if (response)
        edit_response(reply, usage, response, &edit);
    size_t count = response ? jedit_finish(&edit, parts) : 0;
    responses_open_event(out, "incomplete", "", sequence + 1);
    buf_add_text(out, ",\"response\":");
    for (size_t i = 0; i < count; i++)
        buf_add(out, parts[i]);
    buf_add_text(out, "}\n\n");
    out->failed |= count == 0;
    jedit_free(&edit);
}
