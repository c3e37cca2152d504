#include "core/api/answer/writing.h"

void add_on_one_line(struct buf *out, struct span json) {
    while (json.len) {
        struct span line = span_cut(&json, '\n');
        while (line.len)
            buf_add(out, span_cut(&line, '\r'));
    }
}

void add_comma(struct buf *out) {
    if (!span_ends(buf_span(out), "[") && !span_ends(buf_span(out), "{"))
        buf_add_char(out, ',');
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
