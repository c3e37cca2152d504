#include "core/api/prompt_mix.h"

enum { WINDOWS = 64, WINDOW_BYTES = 32 };
/* Shorter strings are mostly keys and roles. */
enum { TEXT_MIN = 16 };
enum { ESCAPE_BYTES_MAX = 6, BASE64_MIN = 512 };

static inline struct span text_in(const struct jnode *node) {
    struct span inner = jnode_inner(node);
    if (inner.len < TEXT_MIN)
        return SPAN_NONE;
    bool is_base64 = !node->wide && inner.len >= BASE64_MIN && !memchr(inner.at, ' ', BASE64_MIN);
    return is_base64 ? SPAN_NONE : inner;
}

/* Whether a window is ASCII that no \u escape may touch. A fixed count lets the compiler vectorize.
 */
static bool is_plain(struct span text, size_t at, bool is_coded) {
    enum { BEFORE = 16 };
    if (at < BEFORE || text.len - at < WINDOW_BYTES)
        return false;
    const uint8_t *from = (const uint8_t *)text.at + at - BEFORE;
    uint8_t seen = 0, escape = is_coded ? 0x80 : 0;
    for (size_t i = 0; i < BEFORE + WINDOW_BYTES; i++)
        seen |= from[i] | (from[i] == '\\' ? escape : 0);
    return seen < 0x80;
}

/* The start of a character near `at`, or NONE. In a run of backslashes, only the first is sure to
 * begin an escape. */
static int64_t character_near(struct span text, size_t at) {
    for (size_t back = 0; back < ESCAPE_BYTES_MAX && back <= at; back++)
        if (text.at[at - back] == '\\') {
            at -= back;
            break;
        }
    for (size_t back = 0; back < WINDOW_BYTES; back++, at--)
        if (at == 0 || (text.at[at - 1] != '\\' && (text.at[at] & 0xC0) != 0x80))
            return (int64_t)at;
    return NONE;
}

static void read_window(struct script_mix *mix, struct span text, size_t at, bool is_coded) {
    if (is_plain(text, at, is_coded)) {
        script_mix_add_ascii(mix, (struct span){text.at + at, WINDOW_BYTES});
        return;
    }
    int64_t start = character_near(text, at);
    if (start == NONE)
        return;
    struct span rest = span_after(text, (size_t)start);
    if (start) /* it may be the second half of a surrogate pair */
        jnode_take_character(&rest);
    size_t left_over = span_after(rest, WINDOW_BYTES).len;
    while (rest.len > left_over) {
        size_t plain = 0;
        while (plain < rest.len - left_over && (uint8_t)rest.at[plain] < 0x80 &&
               rest.at[plain] != '\\')
            plain++;
        script_mix_add_ascii(mix, span_head(rest, plain));
        rest = span_after(rest, plain);
        if (rest.len > left_over)
            script_mix_add(mix, jnode_take_character(&rest));
    }
}

struct script_mix prompt_mix(const struct jnode *body) {
    struct script_mix mix = {0};
    size_t count = body ? body->size : 0, total = 0, at = 0;
    for (size_t i = 0; i < count; i++)
        total += text_in(body + i).len;
    size_t stride = MAX(total / WINDOWS, WINDOW_BYTES);
    for (size_t i = 0; i < count; i++) {
        struct span text = text_in(body + i);
        for (; at < text.len; at += stride)
            read_window(&mix, text, at, body[i].coded);
        at -= text.len;
    }
    return mix;
}
