#include "core/tokens/added.h"

#include <utf8proc.h>

#include "lib/base/text.h"

bool added_put(struct added *added, struct span token, int strips) {
    if (token.len > ADDED_LEN_MAX || !lexicon_put(&added->tokens, token, strips))
        return false;
    added->first_bytes[(unsigned char)*token.at] = added->lengths[token.len] = true;
    added->longest = MAX(added->longest, token.len);
    return true;
}

/* The length of the space that the text starts with, or 0. */
static size_t space_at(struct span text) {
    uint32_t c = 0;
    size_t len = text.len ? text_decode(text, &c) : 0;
    utf8proc_category_t category = utf8proc_category((int32_t)c);
    bool is_separator = category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
    return is_separator || (c >= '\t' && c <= '\r') || c == 0x85 ? len : 0;
}

static struct span with_spaces(struct span text, size_t from, size_t to, uint32_t strips) {
    while (strips & ADDED_STRIPS_LEFT && from) {
        size_t before = text_clip(text, from - 1).len;
        if (!space_at(span_after(text, before)))
            break;
        from = before;
    }
    for (size_t len; strips & ADDED_STRIPS_RIGHT && (len = space_at(span_after(text, to)));)
        to += len;
    return span_between(text.at + from, text.at + to);
}

struct span added_find(const struct added *added, struct span text) {
    for (size_t at = 0; added->longest && at < text.len; at++) {
        if (!added->first_bytes[(unsigned char)text.at[at]])
            continue;
        for (size_t len = MIN(added->longest, text.len - at); len; len--) {
            if (!added->lengths[len])
                continue;
            uint32_t strips = lexicon_get(&added->tokens, (struct span){text.at + at, len});
            if (strips != LEXICON_ABSENT)
                return with_spaces(text, at, at + len, strips);
        }
    }
    return SPAN_NONE;
}
