#include "core/tokens/compose.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "lib/base/text.h"

/* utf8proc sorts a run of marks in quadratic time, so it gets short stretches. Only a run of marks
 * that is longer than any in writing is cut in a place where that could matter. */
enum { STRETCH_MIN = 128, STRETCH_MAX = 512 };

static bool leans_on_previous(uint32_t c) {
    utf8proc_category_t category = utf8proc_category((int32_t)c);
    bool continues_hangul = c >= 0x1160 && c <= 0x11FF;
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC || continues_hangul;
}

static struct span first_stretch(struct span text) {
    size_t len = text_clip(text, STRETCH_MIN).len;
    while (len < MIN(text.len, STRETCH_MAX)) {
        uint32_t c;
        size_t step = text_decode(span_after(text, len), &c);
        if (!step || !leans_on_previous(c))
            break;
        len += step;
    }
    return span_head(text, len);
}

static bool is_ascii(struct span text) {
    unsigned char bits = 0;
    for (size_t i = 0; i < text.len; i++)
        bits |= (unsigned char)text.at[i];
    return bits < 0x80;
}

static void compose_stretch(struct buf *out, struct span stretch) {
    uint8_t *composed = NULL;
    ptrdiff_t len = utf8proc_map((const uint8_t *)stretch.at, (ptrdiff_t)stretch.len, &composed,
                                 UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (len < 0)
        out->failed = true;
    else
        buf_add(out, (struct span){(const char *)composed, (size_t)len});
    free(composed);
}

void compose_text(struct buf *out, struct span text) {
    while (text.len && !out->failed) {
        struct span stretch = first_stretch(text);
        if (is_ascii(stretch))
            buf_add(out, stretch);
        else
            compose_stretch(out, stretch);
        text = span_after(text, stretch.len);
    }
}
