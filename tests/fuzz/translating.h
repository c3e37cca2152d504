/* translating.h: what the fuzzers of the codecs share, with their way to change an input. */
#pragma once
#include "core/api/codec.h"
#include "core/api/translate/translate.h"
#include "fuzz.h"

static const struct digest fixed_secret;
static const struct seal_key fixed_key = {&fixed_secret, {"tenant", 6}, {"issuer", 6}};

static inline struct translator *new_translator(enum api upstream, enum api client) {
    struct translator *t = translator_new(upstream, client, OUTPUT_MAX);
    CHECK(t);
    t->key = fixed_key;
    t->request_id = SPAN("1");
    t->model = SPAN("m");
    return t;
}

/* Unless the buffer has failed. */
static inline void expect_json(const struct buf *text) {
    static struct jdoc doc = {.max_depth = 1024};
    if (!text->failed && !jdoc_scan(&doc, buf_span(text))) {
        fprintf(stderr, "%.*s\n", SPAN_ARG(buf_span(text)));
        CHECK(!"it is JSON");
    }
}

/* Then empties the buffer. */
static inline void expect_json_events(struct buf *events) {
    struct sse_reader reader = sse_reader_with_limit(OUTPUT_MAX);
    struct sse_event event;
    for (struct span rest = buf_span(events);
         !events->failed && sse_next(&reader, &rest, &event) == SSE_EVENT;) {
        struct buf data = buf_with_limit(OUTPUT_MAX);
        buf_add(&data, span_trim(event.data));
        if (data.len && !span_starts(buf_span(&data), "[DONE]"))
            expect_json(&data);
        buf_free(&data);
    }
    sse_reader_free(&reader);
    buf_clear(events);
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

/* The JSON of a line, from its first brace on. */
static const struct jnode *scan_line(struct jdoc *doc, struct span input, size_t place) {
    while (place && input.at[place - 1] != '\n')
        place--;
    struct span rest = span_after(input, place), line = span_cut(&rest, '\n');
    const char *brace = memchr(line.at, '{', line.len);
    return brace ? jdoc_scan(doc, span_between(brace, line.at + line.len)) : NULL;
}

/* A change of bytes seldom leaves JSON, so half of all changes put one value in another's place. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    static const char *const values[] = {"null", "true",  "-1",     "1e99",
                                         "\"\"", "\" \"", "[]",     "{}",
                                         "[1]",  "[{}]",  "[null]", "\"\\\"{[\\ud800\\n\""};
    static struct jdoc doc = {.max_depth = 64};
    struct span input = {(const char *)data, size};
    const struct jnode *root =
        size && seed % 2 ? scan_line(&doc, input, rand_r(&seed) % size) : NULL;
    if (!root)
        return LLVMFuzzerMutate(data, size, most);
    struct span old = jnode_raw(root + rand_r(&seed) % root->size);
    struct buf changed = buf_with_limit(most);
    buf_add(&changed, span_between(input.at, old.at));
    buf_add(&changed, rand_r(&seed) % 2 ? jnode_raw(root + rand_r(&seed) % root->size)
                                        : span_of(values[rand_r(&seed) % COUNT(values)]));
    buf_add(&changed, span_between(old.at + old.len, input.at + size));
    if (!changed.failed)
        memcpy(data, changed.data, size = changed.len);
    buf_free(&changed);
    return size;
}
