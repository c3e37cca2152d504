#include "core/api/chat/partial.h"

#include <stdlib.h>

#include "core/api/answer/writing.h"
#include "lib/base/memory.h"

/* What is in doubt comes off the cap, so an answer with more of it would be cut short. */
enum { DOUBT_MAX = 8 };

struct partial *partial_new(enum api api, int64_t cap, size_t limit) {
    struct partial *p = memory_noted(malloc(sizeof *p));
    struct buf empty = buf_with_limit(limit);
    if (p)
        *p = (struct partial){.api = api,
                              .text = empty,
                              .cap = cap,
                              .input = NONE,
                              .work = {NONE, NONE, NONE, 0},
                              .join = {.before = empty, .stops = empty, .held = empty},
                              .events = empty};
    return p;
}

void partial_free(struct partial *p) {
    if (!p)
        return;
    buf_free(&p->text);
    buf_free(&p->join.before);
    buf_free(&p->join.stops);
    buf_free(&p->join.held);
    buf_free(&p->events);
    free(p);
}

const struct jnode *partial_text_of(const struct jnode *choice, bool *has_more) {
    const struct jnode *delta = jnode_get(choice, "delta"), *text = NULL;
    if (!delta)
        return jnode_get(choice, "text");
    JNODE_EACH_KEY(key, delta) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "content") && value->type == J_STRING)
            text = value;
        else
            *has_more |= !jnode_is(key, "role") && !is_empty(value);
    }
    return text;
}

static bool is_all_space(struct span escaped) {
    while (escaped.len) {
        uint32_t c = jnode_take_character(&escaped);
        if (c != ' ' && c != '\n' && c != '\t' && c != '\r')
            return false;
    }
    return true;
}

/* An engine without a parser for it leaves reasoning in the text, and templates then cut it out.
 * A tag that ends in the last `added` bytes may have begun in an earlier event. */
static bool has_reasoning_tag(struct span escaped, size_t added) {
    size_t len = MIN(escaped.len, added + strlen("think"));
    struct span end = span_after(escaped, escaped.len - len);
    return span_contains(end, "think>") || span_contains(end, "think\\u003e");
}

/* An engine holds a character back until it is whole, and that may take a token for each byte. */
static void note_doubt(struct partial *p, const struct jnode *string) {
    bool is_counted =
        p->work.output != NONE || p->counts == COUNTS_IN_USAGE || p->counts == COUNTS_IN_TIMINGS;
    if (is_counted || p->cap == NONE || !(string->wide || string->coded))
        return;
    for (struct span rest = jnode_inner(string); rest.len;) {
        uint32_t c = jnode_take_character(&rest);
        p->doubt += (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    }
    p->is_closed |= p->doubt > DOUBT_MAX;
}

void partial_note(struct partial *p, const struct jnode *event) {
    const struct jnode *choice = jnode_first(jnode_get(event, "choices"));
    if (!choice || !partial_is_open(p))
        return;
    const struct jnode *string = partial_text_of(choice, &p->is_closed);
    struct span text = jnode_inner(string);
    p->is_closed |= !is_empty(jnode_get(choice, "finish_reason"));
    if (!text.len)
        return;
    buf_add(&p->text, text);
    p->is_closed |= has_reasoning_tag(buf_span(&p->text), text.len);
    note_doubt(p, string);
    p->work.texts += !partial_rewrites(p); /* else it has been counted, as it came */
    p->tokens = p->carried + request_work_output(&p->work);
    bool is_space = is_all_space(text);
    p->solid_tokens = is_space ? p->solid_tokens : p->tokens;
    p->ends_in_space = is_space || span_ends(text, "\\n");
}

/* The first half of a pair of escapes, such as \ud83d. */
static bool ends_in_half_a_character(struct span text) {
    struct span end = span_after(text, text.len - MIN(text.len, strlen("\\ud83d")));
    return end.len == strlen("\\ud83d") && span_starts_nocase(end, "\\ud") &&
           strchr("89abAB", end.at[3]);
}

bool partial_can_continue(const struct partial *p) {
    return partial_is_open(p) && p->solid_tokens > 0 &&
           (p->cap == NONE || p->tokens + p->doubt < p->cap) &&
           !ends_in_half_a_character(buf_span(&p->text));
}
