#include "features/telemetry/exposition.h"

#include <math.h>

#include "lib/base/text.h"

void exposition_family(struct exposition *e, const char *name, const char *type, const char *help) {
    *e = (struct exposition){.out = e->out, .name = name, .type = type, .help = help};
}

void exposition_open(struct exposition *e, const char *suffix) {
    if (!e->has_heading)
        buf_printf(e->out, "# HELP pacer_%s %s\n# TYPE pacer_%s %s\n", e->name, e->help, e->name,
                   e->type);
    e->has_heading = true;
    buf_add_text(e->out, "pacer_");
    buf_add_text(e->out, e->name);
    buf_add_text(e->out, suffix);
}

static bool has_labels(const struct buf *out) {
    return out->len && out->data[out->len - 1] == '"';
}

/* The format has no escape for a control character, and people read the page in terminals. So one
 * is spelled out, as is a backslash that would pass for the start of such a spelling. */
static void add_escaped(struct buf *out, struct span value) {
    while (value.len) {
        uint32_t c;
        size_t len = text_decode(value, &c);
        if (len == 0)
            buf_printf(out, "\\\\x%02x", (unsigned char)value.at[0]);
        else if (text_moves_the_cursor(c))
            buf_printf(out, "\\\\u%04x", c);
        else if (c == '\\')
            buf_add_text(out, span_starts(value, "\\u") || span_starts(value, "\\x") ? "\\\\u005c"
                                                                                     : "\\\\");
        else if (c == '"')
            buf_add_text(out, "\\\"");
        else
            buf_add(out, span_head(value, len));
        value = span_after(value, MAX(len, (size_t)1));
    }
}

void exposition_label(struct exposition *e, const char *label, struct span value) {
    if (value.len == 0)
        return;
    buf_add_char(e->out, has_labels(e->out) ? ',' : '{');
    buf_add_text(e->out, label);
    buf_add_text(e->out, "=\"");
    add_escaped(e->out, value);
    buf_add_char(e->out, '"');
}

void exposition_close(struct exposition *e, double value) {
    buf_add_text(e->out, has_labels(e->out) ? "} " : " ");
    if (value == floor(value) && fabs(value) < 0x1p53)
        buf_add_int(e->out, (int64_t)value);
    else
        buf_printf(e->out, "%.15g", value);
    buf_add_char(e->out, '\n');
}

void exposition_sample(struct exposition *e, const char *label, const char *text, double value) {
    exposition_open(e, "");
    exposition_label(e, label, span_of(text));
    exposition_close(e, value);
}
