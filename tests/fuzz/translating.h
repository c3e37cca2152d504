/* translating.h: what the fuzzers of the codecs share. */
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
