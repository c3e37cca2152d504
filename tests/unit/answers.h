/* answers.h: what the tests of whole and streamed answers share.
 * Their JSON is written with ' for ", and lives until answers_teardown. */
#pragma once
#include "unit.h"

#include <jansson.h>

#include "core/api/answer/assemble.h"
#include "core/api/reply.h"
#include "lib/base/arena.h"
#include "lib/base/random.h"

static struct arena test_memory = {.limit = GIB};

static inline int answers_teardown(void **state) {
    (void)state;
    arena_free(&test_memory);
    return 0;
}

/* Frees the buffer, and returns its text. */
static inline const char *keep(struct buf *text) {
    assert_false(text->failed);
    const char *kept = arena_copy(&test_memory, buf_span(text)).at;
    buf_free(text);
    return kept;
}

static inline PRINTF_LIKE(1, 2) const char *format(const char *pattern, ...) {
    struct buf text = buf_with_limit(16 * MIB);
    va_list arguments;
    va_start(arguments, pattern);
    buf_vprintf(&text, pattern, arguments);
    va_end(arguments);
    return keep(&text);
}

static inline const char *requote(const char *text) {
    struct buf out = buf_with_limit(16 * MIB);
    for (; *text; text++)
        buf_add_char(&out, *text == '\'' ? '"' : *text);
    return keep(&out);
}

static inline const struct jnode *scan_json(const char *text, bool skip_array_numbers) {
    struct jdoc doc = {.max_depth = 1000, .skip_array_numbers = skip_array_numbers};
    const struct jnode *root = jdoc_scan(&doc, span_of(requote(text)));
    size_t size = root ? root->size * sizeof *root : 0;
    struct span nodes = arena_copy(&test_memory, (struct span){(const char *)root, size});
    if (!root)
        fail_msg("%s at byte %zu of %s", doc.problem, doc.problem_offset, text);
    jdoc_free(&doc);
    return (const struct jnode *)(const void *)nodes.at;
}

/* As the gateway scans. */
static inline const struct jnode *scanned(const char *text) {
    return scan_json(text, true);
}

/* In any order of members, and however strings are escaped. */
static inline void assert_same_json(const char *got, const char *want) {
    json_t *one = json_loads(got, JSON_REJECT_DUPLICATES, NULL);
    json_t *other = json_loads(requote(want), JSON_REJECT_DUPLICATES, NULL);
    bool is_same = json_equal(one, other);
    json_decref(one);
    json_decref(other);
    if (!is_same)
        fail_msg("got  %s\nwant %s", got, requote(want));
}

struct event {
    struct sse_event sse;
    const struct jnode *json;
};

/* Takes an event off the front of a stream. */
static inline bool next_event(struct span *stream, struct event *event) {
    struct sse_reader reader = sse_reader_with_limit(MIB);
    bool has_one = sse_next(&reader, stream, &event->sse) == SSE_EVENT;
    struct span data = has_one ? arena_copy(&test_memory, event->sse.data) : SPAN_NONE;
    event->json = span_starts(data, "{") ? scanned(data.at) : NULL;
    sse_reader_free(&reader);
    return has_one;
}

/* Makes a stream of events that stand on a line each, named by their first member if it is "type".
 */
static inline const char *stream_of(const char *lines) {
    struct buf out = buf_with_limit(16 * MIB);
    for (struct span rest = span_of(requote(lines)); rest.len;) {
        struct span line = span_cut(&rest, '\n'), type = span_after(line, strlen("{\"type\":\""));
        if (span_starts(line, "{\"type\":\""))
            buf_printf(&out, "event: %s\n", arena_copy(&test_memory, span_cut(&type, '"')).at);
        buf_printf(&out, "%s%.*s\n\n", span_starts(line, ":") ? "" : "data: ", SPAN_ARG(line));
    }
    return keep(&out);
}

/* NULL if the stream does not make a reply. */
static inline const char *assembled_within(enum api api, const char *stream, size_t limit) {
    struct assembly *assembly = assembly_new(api, limit);
    struct jdoc scratch = {.max_depth = 128, .skip_array_numbers = true};
    struct buf out = buf_with_limit(16 * MIB);
    struct event event;
    for (struct span rest = span_of(stream); next_event(&rest, &event);)
        assembly_add(assembly, event.json);
    bool done = assembly_write(assembly, &scratch, &out);
    assembly_free(assembly);
    jdoc_free(&scratch);
    const char *whole = keep(&out);
    return done ? whole : NULL;
}

static inline const char *assembled(enum api api, const char *stream) {
    const char *whole = assembled_within(api, stream, MIB);
    if (!whole)
        fail_msg("no reply came of %s", stream);
    return whole;
}

/* Text as pieces of a JSON string, between any two of which a stream may be cut. */
enum { ATOMS_MAX = 64 };
struct atoms {
    const char *at[ATOMS_MAX];
    size_t count;
};

/* The same `text_seed` gives the same text, which `spelling` escapes in its own way. */
static inline struct atoms random_atoms(uint64_t text_seed, struct random *spelling) {
    static const char *const characters[][3] = {{"a", "\\u0061"}, {"b", "b"},
                                                {" ", " "},       {"\\n", "\\u000A"},
                                                {"/", "\\/"},     {"\\\\", "\\u005c"},
                                                {"é", "\\u00e9"}, {"\\\"", "\\u0022"},
                                                {"{", "{"},       {"😀", "\\ud83d", "\\uDE00"}};
    struct random text = {text_seed};
    struct atoms atoms = {0};
    for (uint64_t left = 1 + random_below(&text, 12); left; left--) {
        const char *const *ways = characters[random_below(&text, COUNT(characters))];
        uint64_t way = random_below(spelling, 2);
        atoms.at[atoms.count++] = ways[way];
        if (way && ways[2])
            atoms.at[atoms.count++] = ways[2];
    }
    return atoms;
}

static inline const char *joined(const struct atoms *atoms) {
    struct buf out = buf_with_limit(KIB);
    for (size_t i = 0; i < atoms->count; i++)
        buf_add_text(&out, atoms->at[i]);
    return keep(&out);
}

/* Adds the text in random pieces, some empty, each between `before` and `after`. */
static inline void add_pieces(struct buf *out, const char *before, const struct atoms *atoms,
                              const char *after, struct random *random) {
    for (size_t next = 0; next < atoms->count;) {
        buf_add_text(out, before);
        for (uint64_t left = random_below(random, 5); left && next < atoms->count; left--)
            buf_add_text(out, atoms->at[next++]);
        buf_add_text(out, after);
    }
}

/* Fails unless pacer's own reader takes the stream for a whole answer. */
static inline void assert_whole_stream(enum api api, const char *stream) {
    struct reply reply;
    struct jdoc doc = {.max_depth = 128};
    struct event event;
    enum reply_verdict last = REPLY_GOES_ON;
    reply_init(&reply, api, 1, 0, &test_memory);
    for (struct span rest = span_of(stream); last < REPLY_ENDS && next_event(&rest, &event);)
        last = reply_read_event(&reply, &event.sse, &doc).verdict;
    reply_free(&reply);
    jdoc_free(&doc);
    assert_int_equal(last, REPLY_ENDS);
}
