#include "core/api/answer/writing.h"

void add_on_one_line(struct buf *out, struct span json) {
    while (json.len) {
        struct span line = span_cut(&json, '\n');
        while (line.len)
            buf_add(out, span_cut(&line, '\r'));
    }
}

static bool has_just_opened(const struct buf *out) {
    return out->len && (out->data[out->len - 1] == '[' || out->data[out->len - 1] == '{');
}

void add_comma(struct buf *out) {
    if (!has_just_opened(out) && !span_ends(buf_span(out), ":"))
        buf_add_char(out, ',');
}

void close_or_undo(struct buf *out, size_t start, char bracket) {
    if (has_just_opened(out))
        out->len = start;
    else
        buf_add_char(out, bracket);
}

void add_key(struct buf *out, const char *name) {
    add_comma(out);
    buf_add_char(out, '"');
    buf_add_text(out, name);
    buf_add_text(out, "\":");
}

void add_member(struct buf *out, const char *name, const struct jnode *value) {
    if (!jnode_is_set(value))
        return;
    add_key(out, name);
    buf_add(out, jnode_raw(value));
}

void add_escaped(struct buf *out, const char *name, struct span text) {
    add_key(out, name);
    buf_add_char(out, '"');
    buf_add(out, text);
    buf_add_char(out, '"');
}

void add_count(struct buf *out, const char *name, int64_t count) {
    add_key(out, name);
    buf_add_int(out, count);
}

void add_as_spelled(struct buf *out, const struct jnode *key) {
    add_comma(out);
    buf_add(out, jnode_raw(key));
    buf_add_char(out, ':');
    add_on_one_line(out, jnode_raw(jnode_value(key)));
}

void add_members(struct buf *out, const struct jnode *object, const char *const *but) {
    JNODE_EACH_KEY(key, object)
        if (!is_one_of(key, but))
            add_as_spelled(out, key);
}

void add_value(struct buf *out, const char *name, const struct jnode *value) {
    add_key(out, name);
    add_on_one_line(out, value ? jnode_raw(value) : SPAN("null"));
}

void add_fixed(struct buf *out, const char *members) {
    if (*members)
        add_comma(out);
    size_t start = out->len;
    buf_add_text(out, members);
    for (size_t i = start; i < out->len; i++)
        out->data[i] = out->data[i] == '\'' ? '"' : out->data[i];
}

void add_opening(struct buf *out, const char *name, const struct jnode *object,
                 const char *const *but, const char *fixed) {
    add_key(out, name);
    buf_add_char(out, '{');
    add_members(out, object, but);
    add_fixed(out, fixed);
    buf_add_char(out, '}');
}

struct span inside_of(const struct jnode *container) {
    if (!jnode_has_type(container, J_ARRAY) && !jnode_has_type(container, J_OBJECT))
        return SPAN_NONE;
    return span_trim((struct span){container->at + 1, container->len - 2});
}

bool is_empty(const struct jnode *value) {
    if (!jnode_is_set(value))
        return true;
    if (value->type == J_ARRAY || value->type == J_OBJECT)
        return inside_of(value).len == 0;
    return value->type == J_STRING && jnode_inner(value).len == 0;
}

bool is_one_of(const struct jnode *string, const char *const *names) {
    while (*names && !jnode_is(string, *names))
        names++;
    return *names != NULL;
}

size_t count_matching(const struct jnode *list, element_test *matches, const void *context) {
    size_t count = 0;
    JNODE_EACH(element, list)
        count += matches(element, context);
    return count;
}

void add_list_without(struct buf *out, const struct jnode *list, element_test *goes,
                      const void *context) {
    buf_add_char(out, '[');
    JNODE_EACH(element, list) {
        if (!goes(element, context)) {
            add_comma(out);
            buf_add(out, jnode_raw(element));
        }
    }
    buf_add_char(out, ']');
}

bool thin_out(const struct jnode *list, element_test *goes, const void *context,
              struct jedit *edit) {
    size_t gone = count_matching(list, goes, context);
    bool leaves_some = gone < jnode_length(list);
    if (gone && leaves_some)
        add_list_without(jedit_replace(edit, list), list, goes, context);
    return !gone || leaves_some;
}
