#include "lib/json/edit.h"

void jedit_init(struct jedit *edit, struct span source, size_t text_limit) {
    edit->source = source;
    edit->text = buf_with_limit(text_limit);
    edit->count = 0;
}

void jedit_free(struct jedit *edit) {
    buf_free(&edit->text);
}

static void end_last_splice(struct jedit *edit) {
    if (edit->count)
        edit->splices[edit->count - 1].text_to = edit->text.len;
}

static struct buf *start_splice(struct jedit *edit, struct span removed, bool adds_member) {
    end_last_splice(edit);
    if (edit->count == JEDIT_MAX)
        edit->text.failed = true;
    else
        edit->splices[edit->count++] = (struct splice){
            .removed = removed, .text_from = edit->text.len, .adds_member = adds_member};
    return &edit->text;
}

struct buf *jedit_splice(struct jedit *edit, struct span removed) {
    return start_splice(edit, removed, false);
}

struct buf *jedit_replace(struct jedit *edit, const struct jnode *node) {
    return jedit_splice(edit, jnode_raw(node));
}

struct buf *jedit_set(struct jedit *edit, const struct jnode *object, const char *name) {
    const struct jnode *value = jnode_get(object, name);
    if (value)
        return jedit_replace(edit, value);
    struct buf *text = start_splice(edit, (struct span){object->at + object->len - 1, 0}, true);
    buf_add(text, SPAN(",\"")); /* jedit_finish drops the comma if nothing stands before it */
    buf_add_text(text, name);
    buf_add(text, SPAN("\":"));
    return text;
}

static const char *end_of(const struct jnode *node) {
    return node->at + node->len;
}

void jedit_remove(struct jedit *edit, const struct jnode *object, const char *const *names,
                  size_t count) {
    const struct jnode *previous = NULL;
    bool any_kept = false;
    JNODE_EACH_KEY(key, object) {
        const struct jnode *value = jnode_value(key), *next = jnode_next_key(key);
        if (jnode_index(key, names, count) == NONE)
            any_kept = true;
        else if (any_kept) /* with the comma before it */
            jedit_splice(edit, span_between(end_of(previous), end_of(value)));
        else /* with the comma after it */
            jedit_splice(edit, span_between(key->at, next ? next->at : end_of(value)));
        previous = value;
    }
}

/* Stable, so that members added to one object keep their order. */
static void sort_splices(struct jedit *edit) {
    for (size_t i = 1; i < edit->count; i++) {
        struct splice moved = edit->splices[i];
        size_t at = i;
        for (; at && edit->splices[at - 1].removed.at > moved.removed.at; at--)
            edit->splices[at] = edit->splices[at - 1];
        edit->splices[at] = moved;
    }
}

static bool ends_in_open_brace(const struct span *parts, size_t count) {
    while (count && span_trim(parts[count - 1]).len == 0)
        count--;
    return count && span_ends(span_trim(parts[count - 1]), "{");
}

size_t jedit_finish(struct jedit *edit, struct span parts[JEDIT_PARTS_MAX]) {
    end_last_splice(edit);
    if (edit->text.failed)
        return 0;
    sort_splices(edit);
    size_t count = 0;
    const char *at = edit->source.at;
    for (size_t i = 0; i < edit->count; i++) {
        const struct splice *splice = &edit->splices[i];
        INVARIANT(splice->removed.at >= at);
        parts[count++] = span_between(at, splice->removed.at);
        size_t from = splice->text_from + (splice->adds_member && ends_in_open_brace(parts, count));
        parts[count++] = span_after(span_head(buf_span(&edit->text), splice->text_to), from);
        at = splice->removed.at + splice->removed.len;
    }
    parts[count++] = span_between(at, edit->source.at + edit->source.len);
    return count;
}
