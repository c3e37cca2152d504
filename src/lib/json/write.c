#include "lib/json/write.h"

#include "lib/base/text.h"

static size_t plain_length(struct span text) {
    size_t len = 0;
    while (len < text.len) {
        uint32_t c = (unsigned char)text.at[len];
        size_t size = c < 0x80 ? 1 : text_decode(span_after(text, len), &c);
        if (size == 0 || c < 0x20 || c == '"' || c == '\\')
            break;
        len += size;
    }
    return len;
}

void jwrite_inner(struct buf *out, struct span text) {
    for (;;) {
        size_t plain = plain_length(text);
        buf_add(out, span_head(text, plain));
        if (plain == text.len)
            return;
        unsigned char c = (unsigned char)text.at[plain];
        if (c == '"' || c == '\\' || c == '\n')
            buf_add(out, (struct span){(char[]){'\\', (char)(c == '\n' ? 'n' : c)}, 2});
        else
            buf_printf(out, "\\u%04x", c < 0x20 ? c : 0xFFFD);
        text = span_after(text, plain + 1);
    }
}

void jwrite_string(struct buf *out, struct span text) {
    if (!text.at) {
        buf_add_text(out, "null");
        return;
    }
    buf_add_char(out, '"');
    jwrite_inner(out, text);
    buf_add_char(out, '"');
}
