#include <ctype.h>

#include "features/diagnose/yaml_name.h"

#include "lib/base/text.h"

bool yaml_name_fits(struct span name) {
    return !span_contains(name, "${") && !span_is(name, "<<") && span_trim(name).len == name.len;
}

bool yaml_name_is_plain(struct span name) {
    return span_is_word(name, "_-.") && isalpha((unsigned char)name.at[0]) &&
           span_choice(name, "null|true|false|yes|no|on|off|y|n") == NONE;
}

void yaml_name_add_quoted(struct buf *out, struct span name) {
    buf_add_char(out, '"');
    while (name.len) {
        uint32_t c = 0xFFFD;
        size_t len = text_decode(name, &c);
        if (c == '"' || c == '\\')
            buf_printf(out, "\\%c", (char)c);
        else if (len == 0 || text_moves_the_cursor(c) || c == 0xFEFF || c == 0xFFFE || c == 0xFFFF)
            buf_printf(out, "\\u%04x", c);
        else
            buf_add(out, span_head(name, len));
        name = span_after(name, MAX(len, (size_t)1));
    }
    buf_add_char(out, '"');
}
