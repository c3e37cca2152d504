#include "core/context/clip.h"

#include <ctype.h>

#include "core/api/prompt_size.h"
#include "core/context/history.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

/* Letters and digits run on, and so do digits around a separator: "12,000.50", "12 000". */
static bool splits_word(struct span text, size_t at) {
    const unsigned char *c = (const unsigned char *)text.at + at;
    bool separates_next =
        at + 1 < text.len && isdigit(c[-1]) && isdigit(c[1]) && strchr(".,' :/-", *c);
    bool separated_last = at > 1 && isdigit(c[-2]) && isdigit(*c) && strchr(".,' :/-", c[-1]);
    return (isalnum(c[-1]) && isalnum(*c)) || separates_next || separated_last;
}

/* A start of "12,000" or of "unsafe" says something else. A longer run is data, such as a list of
 * numbers, which is cut at any separator. */
static struct span end_between_words(struct span text, size_t len) {
    enum { WORD_MAX = 48 };
    size_t least = len > WORD_MAX ? len - WORD_MAX : 0;
    for (size_t at = len; at > least; at--)
        if (at == text.len || !splits_word(text, at))
            return span_head(text, at);
    for (size_t at = len; least && at > least; at--)
        if (!isalnum((unsigned char)text.at[at]) && text.at[at] != '.')
            return span_head(text, at);
    return span_head(text, least ? len : 0);
}

struct span clip_text(const struct counter *counter, struct span text, int64_t room) {
    const struct span whole = text;
    enum { BYTES_PER_TOKEN_MAX = 16 }; /* spares counting most of a long text */
    if (room <= 0)
        return span_head(text, 0);
    text = text_clip(text, (size_t)room * BYTES_PER_TOKEN_MAX / 100);
    /* Each round takes off more than the last, so that uneven text cannot make many. */
    double share = 1;
    for (int64_t size; text.len && (size = counter_text(counter, text)) > room;) {
        text = text_clip(text, (size_t)((double)text.len * share * (double)room / (double)size));
        share *= 0.98;
    }
    return end_between_words(whole, text.len);
}

struct clipping {
    const struct counter *counter;
    int64_t room;
    struct rewrite *rewrite;
};

static void clip_string(struct clipping *clipping, const struct jnode *string) {
    int64_t size = size_of_text(clipping->counter, string);
    if (!jnode_inner(string).len || size <= clipping->room) {
        clipping->room -= size;
        return;
    }
    struct buf text = buf_with_limit(string->len);
    jnode_add_text(&text, string);
    int64_t room = clipping->room - counter_text(clipping->counter, SPAN(CLIP_MARK));
    struct span kept = clip_text(clipping->counter, buf_span(&text), room);
    if (kept.len < text.len) { /* else only its escapes made it seem long */
        struct buf *out = rewrite_splice(clipping->rewrite, jnode_inner(string));
        jwrite_inner(out, kept);
        jwrite_inner(out, SPAN(CLIP_MARK));
    }
    clipping->rewrite->out->failed |= text.failed;
    clipping->room = 0;
    buf_free(&text);
}

/* The parts of one result share its room. */
static void clip_result(struct clipping clipping, const struct jnode *content) {
    clip_string(&clipping, content);
    JNODE_EACH(part, content)
        clip_string(&clipping, jnode_get(part, "text"));
}

void clip_tool_results(const struct jnode *list, const struct counter *counter, int64_t tokens,
                       struct rewrite *rewrite) {
    /* Calibration drifts, and a result that is cut elsewhere each turn defeats prompt caches. */
    struct clipping clipping = {counter_is_exact(counter) ? counter : NULL, tokens * 100, rewrite};
    JNODE_EACH(message, list) {
        const struct jnode *content = jnode_get(message, "content");
        if (history_is_result(message)) {
            clip_result(clipping, content ? content : jnode_get(message, "output"));
            continue;
        }
        JNODE_EACH(part, content)
            if (history_is_result(part))
                clip_result(clipping, jnode_get(part, "content"));
    }
}
