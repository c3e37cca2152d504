/* Follows streams that are lists of items which open, grow and close, as in Responses and
 * Messages. A new attempt must repeat the client's items in order. Only those without any text,
 * such as hidden reasoning, may be in one stream and not in the other. */
#include "core/api/answer/resume_state.h"
#include "core/api/answer/writing.h"

struct item {
    struct span id; /* as spelled in JSON */
    size_t sent_log_from;
    bool is_silent;   /* it closed without text, and is not on the sent log */
    struct span json; /* of a silent item, for a response's last event */
};

static size_t item_count(const struct resume *r) {
    return r->items.len / sizeof(struct item);
}

static struct item *item_at(const struct resume *r, size_t index) {
    return (struct item *)(void *)r->items.data + index;
}

static size_t place_count(const struct resume *r) {
    return r->places.len / sizeof(int64_t);
}

static int64_t place_at(const struct resume *r, size_t index) {
    return ((const int64_t *)(const void *)r->places.data)[index];
}

static enum resume_verdict add_place(struct resume *r, int64_t place, enum resume_verdict verdict) {
    buf_add(&r->places, (struct span){(const char *)&place, sizeof place});
    return r->places.failed || r->items.failed ? RESUME_MISMATCH : verdict;
}

static enum resume_verdict repeat_item(struct resume *r, const struct move *m) {
    struct remainder rest;
    if (m->is_opaque)
        return RESUME_MISMATCH;
    if (!sent_log_put_mark(&r->sent_log, m->mark)) /* which is fine if it stays silent */
        return is_empty(m->text) ? add_place(r, NONE, RESUME_SWALLOWED) : RESUME_MISMATCH;
    while (r->next_item < item_count(r) && item_at(r, r->next_item)->is_silent)
        r->next_item++;
    if (r->next_item == item_count(r) ||
        !sent_log_put_text(&r->sent_log, m->channel, m->text, &rest) || !remainder_is_empty(&rest))
        return RESUME_MISMATCH;
    return add_place(r, (int64_t)r->next_item++, RESUME_SWALLOWED);
}

static enum resume_verdict open_item(struct resume *r, const struct move *m) {
    struct remainder rest;
    if (jnode_count(m->index) != (int64_t)place_count(r))
        return RESUME_MISMATCH;
    if (sent_log_is_behind(&r->sent_log))
        return repeat_item(r, m);
    struct item item = {.sent_log_from = r->sent_log.at};
    int64_t place = (int64_t)item_count(r);
    buf_add(&r->items, (struct span){(const char *)&item, sizeof item});
    r->quiet_item = is_empty(m->text) ? place : NONE;
    bool is_put = sent_log_put_mark(&r->sent_log, m->mark) &&
                  sent_log_put_text(&r->sent_log, m->channel, m->text, &rest);
    return add_place(r, place, is_put ? RESUME_WRITTEN : RESUME_MISMATCH);
}

static enum resume_verdict add_text(struct resume *r, const struct move *m,
                                    const struct jnode *event, struct jedit *edit) {
    struct remainder rest;
    bool was_behind = sent_log_is_behind(&r->sent_log);
    if (!sent_log_put_text(&r->sent_log, m->channel, m->text, &rest))
        return RESUME_MISMATCH;
    if (remainder_is_empty(&rest))
        return was_behind ? RESUME_SWALLOWED : RESUME_WRITTEN;
    if (rest.is_cut && !is_empty(jnode_get(event, "logprobs")))
        return RESUME_MISMATCH;
    if (rest.is_cut && edit)
        remainder_write(&rest, jedit_replace(edit, m->text));
    r->quiet_item = NONE;
    return RESUME_WRITTEN;
}

static enum resume_verdict add_mark(struct resume *r, const struct move *m, int64_t place) {
    bool was_behind = sent_log_is_behind(&r->sent_log);
    if (!sent_log_put_mark(&r->sent_log, m->mark))
        return RESUME_MISMATCH;
    if (was_behind)
        return RESUME_SWALLOWED;
    /* Text that came without deltas is not on the sent log, so a repeat could not be checked. */
    r->is_closed |= r->quiet_item == place && m->sums_up_text;
    if (r->quiet_item == place && m->kind == MOVE_CLOSE) {
        struct item *item = item_at(r, (size_t)place);
        item->is_silent = true;
        item->json = arena_copy(&r->kept, jnode_raw(m->item));
        sent_log_cut(&r->sent_log, item->sent_log_from);
    }
    if (r->quiet_item != place || m->kind == MOVE_CLOSE)
        r->quiet_item = NONE;
    return RESUME_WRITTEN;
}

static enum resume_verdict follow_item(struct resume *r, const struct move *m,
                                       const struct jnode *event, struct jedit *edit) {
    enum resume_verdict verdict = m->kind == MOVE_OPEN ? open_item(r, m) : RESUME_WRITTEN;
    int64_t index = jnode_count(m->index);
    if (verdict == RESUME_MISMATCH || index == NONE || (size_t)index >= place_count(r))
        return RESUME_MISMATCH;
    int64_t place = place_at(r, (size_t)index);
    if (place == NONE)
        return is_empty(m->text) ? RESUME_SWALLOWED : RESUME_MISMATCH;
    if (m->kind != MOVE_OPEN)
        verdict = m->kind == MOVE_TEXT ? add_text(r, m, event, edit) : add_mark(r, m, place);
    if (verdict != RESUME_WRITTEN)
        return verdict;
    r->is_closed |= m->is_opaque || m->is_signed;
    keep_first(r, &item_at(r, (size_t)place)->id,
               m->item ? jnode_get(m->item, "id") : jnode_get(event, "item_id"), edit);
    if (edit && place != index)
        buf_add_int(jedit_replace(edit, m->index), place);
    return verdict;
}

static void add_with_id(const struct jnode *json, struct span id, struct buf *out) {
    const struct jnode *own = id.at ? jnode_get(json, "id") : NULL;
    add_comma(out);
    if (!own) {
        buf_add(out, jnode_raw(json));
        return;
    }
    buf_add(out, span_between(json->at, own->at));
    buf_add(out, id);
    buf_add(out, span_between(own->at + own->len, json->at + json->len));
}

/* Adds the silent items from `*next` up to `end`, which this attempt did not make. */
static void add_silent(const struct resume *r, size_t *next, size_t end, struct buf *out) {
    for (; *next < end; ++*next) {
        struct span json = item_at(r, *next)->json;
        if (json.len)
            add_comma(out);
        buf_add(out, json);
    }
}

/* A response's output, as the client has seen it come. */
static void write_output(const struct resume *r, const struct jnode *output, struct buf *out) {
    size_t index = 0, next = 0;
    buf_add_char(out, '[');
    JNODE_EACH(json, output) {
        if (index >= place_count(r)) {
            add_with_id(json, SPAN_NONE, out);
        } else if (place_at(r, index) != NONE) {
            add_silent(r, &next, (size_t)place_at(r, index), out);
            add_with_id(json, item_at(r, next++)->id, out);
        }
        index++;
    }
    add_silent(r, &next, item_count(r), out);
    buf_add_char(out, ']');
}

/* The last event keeps its own id: a later request can go on only from a response that is whole. */
static void fit_response(struct resume *r, const struct jnode *response, bool is_last,
                         struct jedit *edit) {
    const struct jnode *output = jnode_get(response, "output");
    if (!is_last)
        keep_first(r, &r->id, jnode_get(response, "id"), edit);
    keep_first(r, &r->created, jnode_get(response, "created_at"), edit);
    if (edit && jnode_first(output))
        write_output(r, output, jedit_replace(edit, output));
}

enum resume_verdict follow_move(struct resume *r, struct move m, const struct jnode *event,
                                struct jedit *edit) {
    if (m.kind != MOVE_START && m.kind != MOVE_IDLE && m.kind != MOVE_END)
        return follow_item(r, &m, event, edit);
    if (sent_log_is_behind(&r->sent_log))
        return m.kind == MOVE_END ? RESUME_MISMATCH : RESUME_SWALLOWED;
    if (m.kind == MOVE_START && r->has_started)
        return RESUME_SWALLOWED;
    r->has_started |= m.kind == MOVE_START;
    r->is_closed |= m.kind == MOVE_END;
    fit_response(r, jnode_get(event, "response"), m.kind == MOVE_END, edit);
    return RESUME_WRITTEN;
}
