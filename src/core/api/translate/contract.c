#include "core/api/translate/contract.h"

#include "lib/json/schema.h"
#include "lib/json/write.h"

enum { STOPS_MAX = 32, STOP_BYTES_MAX = 128, DEPTH_MAX = 128 };

struct contract contract_with_limit(size_t limit, struct arena *arena) {
    struct buf empty = buf_with_limit(limit);
    return (struct contract){.unsent = empty, .ready = empty, .answer = empty, .arena = arena};
}

void contract_free(struct contract *c) {
    buf_free(&c->unsent);
    buf_free(&c->ready);
    buf_free(&c->answer);
}

static bool add_stop(struct contract *c, const struct jnode *stop) {
    buf_clear(&c->ready);
    jnode_add_text(&c->ready, stop);
    if (stop->type != J_STRING || c->ready.failed || c->ready.len > STOP_BYTES_MAX ||
        c->stop_count == STOPS_MAX)
        return false;
    if (c->ready.len)
        c->stops[c->stop_count++] = arena_copy(c->arena, buf_span(&c->ready));
    return true;
}

bool contract_set_stops(struct contract *c, const struct jnode *stops) {
    if (!(c->stops = arena_array(c->arena, STOPS_MAX, sizeof *c->stops)))
        return false;
    JNODE_EACH(stop, stops)
        if (!add_stop(c, stop))
            return false;
    return stops->type == J_ARRAY || add_stop(c, stops);
}

void contract_add_schema(struct contract *c, struct span tool, struct span asked,
                         struct span sent) {
    struct schema_pair **list = tool.len ? &c->tools : &c->format;
    struct schema_pair *pair = asked.len ? arena_alloc(c->arena, sizeof *pair) : NULL;
    if (!pair)
        return;
    *pair = (struct schema_pair){arena_copy(c->arena, asked), arena_copy(c->arena, sent),
                                 arena_copy(c->arena, tool), *list};
    *list = pair;
}

const struct schema_pair *contract_find_schema(const struct contract *c, struct span tool) {
    const struct schema_pair *pair = c->tools;
    while (pair && !span_equal(pair->tool, tool))
        pair = pair->next;
    return pair;
}

static struct span escape(struct contract *c, struct span text) {
    buf_clear(&c->ready);
    jwrite_inner(&c->ready, text);
    c->arena->failed |= c->ready.failed || c->unsent.failed;
    return buf_span(&c->ready);
}

static struct span release(struct contract *c, size_t len) {
    struct span text = escape(c, span_head(buf_span(&c->unsent), len));
    buf_drop(&c->unsent, len);
    return text;
}

/* Ends the text before the sequence that is whole first, however the text came in pieces. */
static void cut_at_stop(struct contract *c, size_t from) {
    struct span text = buf_span(&c->unsent), found = SPAN_NONE;
    for (size_t i = 0; i < c->stop_count; i++) {
        struct span stop = c->stops[i];
        const char *at = memmem(text.at + from, text.len - from, stop.at, stop.len);
        if (at && (!found.at || at + stop.len < found.at + found.len))
            found = (struct span){at, stop.len};
    }
    if (!found.at)
        return;
    c->stopped_at = arena_copy(c->arena, escape(c, found));
    c->unsent.len = (size_t)(found.at - text.at);
}

/* The longest end of the text with which a sequence starts. */
static size_t doubtful_length(const struct contract *c) {
    struct span text = buf_span(&c->unsent);
    size_t longest = 0;
    for (size_t i = 0; i < c->stop_count; i++)
        for (size_t len = MIN(text.len, c->stops[i].len); len > longest; len--)
            if (memcmp(text.at + text.len - len, c->stops[i].at, len) == 0)
                longest = len;
    return longest;
}

struct span contract_pass_text(struct contract *c, struct span text) {
    size_t searched = c->unsent.len - MIN(c->unsent.len, STOP_BYTES_MAX);
    if (!text.len || c->stopped_at.at || c->has_answer)
        return SPAN_NONE;
    jnode_add_inner(&c->unsent, text);
    cut_at_stop(c, searched);
    return release(
        c, c->answers_by_tool ? 0 : c->unsent.len - (c->stopped_at.at ? 0 : doubtful_length(c)));
}

struct span contract_release_text(struct contract *c) {
    return c->unsent.len && !c->has_answer ? release(c, c->unsent.len) : SPAN_NONE;
}

/* A schema that cannot be read is the caller's doing, and another model would fare no better. */
static bool fits(struct span schema_text, const struct jnode *value, struct error *why) {
    struct schema *schema = schema_text.len ? schema_compile_leniently(schema_text, why) : NULL;
    bool does = !schema || schema_check(schema, value, why);
    schema_free(schema);
    return does;
}

void contract_check(struct contract *c, const struct schema_pair *schemas, struct span json) {
    if (!schemas || c->breach.at)
        return;
    struct buf text = buf_with_limit(json.len + KIB);
    struct jdoc doc = {.max_depth = DEPTH_MAX};
    struct error why, other;
    jnode_add_inner(&text, json);
    c->arena->failed |= text.failed || c->answer.failed;
    const struct jnode *value = jdoc_scan(&doc, buf_span(&text));
    if (value && !fits(schemas->asked, value, &why) && fits(schemas->sent, value, &other)) {
        error_format(&other, "%s %s", schemas->tool.len ? "a tool call's input" : "the answer",
                     why.message);
        c->breach = arena_copy(c->arena, span_of(other.message));
    }
    jdoc_free(&doc);
    buf_free(&text);
}
