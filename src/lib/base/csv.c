#include "lib/base/csv.h"

#include "lib/base/text.h"

static bool looks_like_formula(struct span text) {
    text = span_trim(text);
    return text.len && text.at[0] && strchr("=+-@", text.at[0]);
}

void csv_add_text(struct buf *out, struct span text) {
    /* Some spreadsheets split at semicolons. */
    bool quoted = span_contains(text, ",") || span_contains(text, "\"") || span_contains(text, ";");
    buf_add_text(out, quoted ? "\"" : "");
    buf_add_text(out, looks_like_formula(text) ? "'" : "");
    while (text.len) {
        size_t len = text.len;
        struct span piece = span_cut(&text, '"');
        text_add_printable(out, piece);
        buf_add_text(out, piece.len < len ? "\"\"" : "");
    }
    buf_add_text(out, quoted ? "\"" : "");
}
