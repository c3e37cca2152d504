#include <stdlib.h>

#include "core/api/answer/resume_state.h"
#include "core/api/answer/writing.h"
#include "core/api/codec.h"

struct resume *resume_new(enum api api, size_t limit) {
    INVARIANT(codecs[api]->generates);
    struct resume *r = malloc(sizeof *r);
    if (r)
        *r = (struct resume){.codec = codecs[api],
                             .sent_log.record = buf_with_limit(limit),
                             .kept = arena_with_limit(limit),
                             .sequence = NONE,
                             .items = buf_with_limit(limit),
                             .places = buf_with_limit(limit),
                             .quiet_item = NONE};
    return r;
}

void resume_free(struct resume *r) {
    if (!r)
        return;
    buf_free(&r->sent_log.record);
    buf_free(&r->items);
    buf_free(&r->places);
    arena_free(&r->kept);
    free(r);
}

void keep_first(struct resume *r, struct span *kept, const struct jnode *value,
                struct jedit *edit) {
    if (kept->at && value && edit)
        buf_add(jedit_replace(edit, value), *kept);
    else if (!kept->at && !is_empty(value) && jnode_count(value) != 0)
        *kept = arena_copy(&r->kept, jnode_raw(value));
}

bool resume_is_possible(const struct resume *r) {
    return !r->is_closed && !r->sent_log.record.failed && !r->kept.failed && !r->items.failed &&
           !r->places.failed;
}

void resume_note(struct resume *r, const struct jnode *event) {
    if (!event)
        return;
    if (r->codec->numbers_events)
        r->sequence = MAX(r->sequence + 1, jnode_count(jnode_get(event, "sequence_number")));
    if (resume_is_possible(r) && r->codec->follow(r, event, NULL) == RESUME_MISMATCH)
        r->is_closed = true;
}

void resume_restart(struct resume *r) {
    sent_log_rewind(&r->sent_log);
    r->places.len = r->next_item = 0;
    r->has_mismatched = !resume_is_possible(r);
}

bool resume_has_caught_up(const struct resume *r) {
    return !r->has_mismatched && !sent_log_is_behind(&r->sent_log);
}

int64_t resume_sequence(const struct resume *r) {
    return r->sequence;
}

static void write_edited(struct span name, struct jedit *edit, struct buf *out) {
    struct span parts[JEDIT_PARTS_MAX];
    size_t count = jedit_finish(edit, parts);
    out->failed |= count == 0;
    if (name.at)
        buf_printf(out, "event: %.*s\n", SPAN_ARG(name));
    buf_add_text(out, "data: ");
    for (size_t i = 0; i < count; i++)
        add_on_one_line(out, parts[i]);
    buf_add_text(out, "\n\n");
}

static enum resume_verdict filter_json(struct resume *r, struct span name, const struct jnode *json,
                                       struct buf *out) {
    struct jedit edit;
    jedit_init(&edit, jnode_raw(json), out->limit);
    size_t recorded = r->sent_log.record.len;
    enum resume_verdict verdict = r->codec->follow(r, json, &edit);
    if (verdict == RESUME_MISMATCH)
        sent_log_cut(&r->sent_log, recorded);
    if (verdict == RESUME_WRITTEN) {
        if (r->codec->numbers_events)
            buf_add_int(jedit_set(&edit, json, "sequence_number"), ++r->sequence);
        write_edited(name, &edit, out);
    }
    jedit_free(&edit);
    return verdict;
}

static enum resume_verdict filter_plain(struct resume *r, const struct sse_event *event,
                                        struct buf *out) {
    bool is_end = span_trim(event->data).len > 0;
    if (sent_log_is_behind(&r->sent_log))
        return is_end ? RESUME_MISMATCH : RESUME_SWALLOWED;
    r->is_closed |= is_end;
    sse_add_event(out, event);
    return RESUME_WRITTEN;
}

enum resume_verdict resume_filter(struct resume *r, const struct sse_event *event,
                                  const struct jnode *json, struct buf *out) {
    if (r->has_mismatched || (json && json->type != J_OBJECT)) {
        r->has_mismatched = true;
        return RESUME_MISMATCH;
    }
    enum resume_verdict verdict =
        json ? filter_json(r, event->name, json, out) : filter_plain(r, event, out);
    r->has_mismatched = verdict == RESUME_MISMATCH;
    return verdict;
}
