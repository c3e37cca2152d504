#include "app/import/yaml_text.h"

#include <ctype.h>

#include "lib/base/text.h"

enum { LINE_MAX_WIDTH = 100 };

static bool may_be_plain(struct span text) {
    bool is_word = span_choice(text, "true|false|yes|no|y|n|on|off|null") != NONE;
    return span_is_word(text, "-_./@") && isalpha((unsigned char)text.at[0]) && !is_word;
}

static void add_text(struct buf *out, struct span text) {
    if (may_be_plain(text)) {
        buf_add(out, text);
        return;
    }
    buf_add_char(out, '"');
    while (text.len) {
        uint32_t c = '?';
        size_t len = text_decode(text, &c);
        if (text_moves_the_cursor(c) || c == 0xFEFF || (c >= 0xFFFE && c <= 0xFFFF))
            buf_printf(out, "\\U%08X", c);
        else if (c == '"' || c == '\\')
            buf_printf(out, "\\%c", (char)c);
        else
            text_add_code_point(out, c);
        text = span_after(text, MAX(len, (size_t)1));
    }
    buf_add_char(out, '"');
}

static void add_decimal(struct buf *out, double number) {
    buf_printf(out, "%.9f", number);
    while (!out->failed && span_ends(buf_span(out), "0"))
        out->len--;
    out->len -= span_ends(buf_span(out), ".");
}

static void add_flow(struct buf *out, json_t *value) {
    const char *key, *separator = "";
    json_t *item;
    size_t index;
    if (json_is_object(value)) {
        buf_add_char(out, '{');
        json_object_foreach(value, key, item) {
            buf_add_text(out, separator);
            add_text(out, span_of(key));
            buf_add_text(out, ": ");
            add_flow(out, item);
            separator = ", ";
        }
        buf_add_char(out, '}');
    } else if (json_is_array(value)) {
        buf_add_char(out, '[');
        json_array_foreach(value, index, item) {
            buf_add_text(out, index ? ", " : "");
            add_flow(out, item);
        }
        buf_add_char(out, ']');
    } else if (json_is_number(value)) {
        add_decimal(out, json_number_value(value));
    } else if (json_is_string(value)) {
        add_text(out, span_of(json_string_value(value)));
    } else {
        buf_add_text(out, json_is_true(value) ? "true" : "false");
    }
}

/* After the key's colon. What is too long for its line gets a line for each of its parts. */
static void add_value(struct buf *out, json_t *value, size_t line_start, int depth) {
    size_t start = out->len, index;
    const char *key;
    json_t *item;
    buf_add_char(out, ' ');
    add_flow(out, value);
    bool has_parts = json_object_size(value) || json_array_size(value);
    if (!has_parts || (depth && out->len - line_start <= LINE_MAX_WIDTH)) {
        buf_add_char(out, '\n');
        return;
    }
    out->len = start;
    buf_add_char(out, '\n');
    json_array_foreach(value, index, item) {
        buf_printf(out, "%*s- ", 2 * depth + 2, "");
        add_flow(out, item);
        buf_add_char(out, '\n');
    }
    json_object_foreach(value, key, item) {
        start = out->len;
        buf_printf(out, "%*s", 2 * depth + 2, "");
        add_text(out, span_of(key));
        buf_add_char(out, ':');
        add_value(out, item, start, depth + 1);
    }
}

void yaml_text_add(struct buf *out, json_t *document) {
    const char *key;
    json_t *section;
    json_object_foreach(document, key, section) {
        if (!json_object_size(section) && !json_array_size(section))
            continue;
        buf_printf(out, "\n%s:", key);
        add_value(out, section, out->len, 0);
    }
}
