/* Writes a part of the file as JSON text, for a value that pacer does not take apart. */
#include <stdlib.h>

#include "core/config/sections.h"
#include "core/config/source.h"
#include "lib/json/scan.h"
#include "lib/json/write.h"

static bool is_json_number(struct span text) {
    struct jdoc doc = {.max_depth = 1};
    const struct jnode *root = jdoc_scan(&doc, text);
    bool is_number = root && root->type == J_NUMBER;
    jdoc_free(&doc);
    return is_number;
}

/* Such as .5, +1, 007 or 0x10, which would otherwise turn into text unnoticed. */
static bool looks_like_number(const char *text) {
    char *end;
    (void)strtod(text, &end);
    return end != text && !*end && strchr("+-.0123456789", *text);
}

static bool add_scalar(struct reader *reader, const struct node *node, struct buf *out) {
    static const char *const switches[] = {"false", "true", "False", "True", "FALSE", "TRUE"};
    buf_clear(&reader->text);
    if (!source_expand(span_of(node->text), &reader->text, reader->error))
        return REFUSE(reader, node, "%s", reader->error->message);
    struct span text = span_of(buf_text(&reader->text));
    out->failed |= reader->text.failed;
    int position = span_index(text, switches, COUNT(switches));
    if (node->plain && position != NONE)
        buf_add_text(out, switches[position % 2]);
    else if (!node->plain || !looks_like_number(text.at))
        jwrite_string(out, text);
    else if (is_json_number(text))
        buf_add(out, text);
    else
        return REFUSE(reader, node, "write %.40s as a JSON number, or quote it if it is text",
                      node->text);
    return true;
}

static bool add_children(struct reader *reader, const struct node *node, struct buf *out) {
    bool is_map = node->kind == NODE_MAP;
    buf_add_char(out, is_map ? '{' : '[');
    for (size_t i = 0; i < node->count; i++) {
        buf_add_text(out, i ? "," : "");
        if (is_map) {
            jwrite_string(out, span_of(node->children[i].key));
            buf_add_char(out, ':');
        }
        if (!add_as_json(reader, &node->children[i], out))
            return false;
    }
    buf_add_char(out, is_map ? '}' : ']');
    return true;
}

bool add_as_json(struct reader *reader, const struct node *node, struct buf *out) {
    if (node->kind == NODE_EMPTY)
        return REFUSE(reader, node, "a value is missing; quote text that holds a comma");
    if (node->kind == NODE_SCALAR)
        return add_scalar(reader, node, out);
    if (node->kind != NODE_NULL)
        return add_children(reader, node, out);
    buf_add_text(out, "null");
    return true;
}
