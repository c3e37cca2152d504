/* However a stream's bytes are split, the events are the same. */
#include "fuzz.h"
#include "lib/net/http/sse.h"

static struct buf read_events(struct span input, size_t piece_len) {
    struct buf seen = buf_with_limit(OUTPUT_MAX), relayed = buf_with_limit(OUTPUT_MAX);
    struct sse_reader reader = sse_reader_with_limit(OUTPUT_MAX);
    while (input.len) {
        struct span piece = take_piece(&input, piece_len);
        char *copy = exact_copy(piece);
        piece.at = copy;
        struct sse_event event;
        while (sse_next(&reader, &piece, &event) == SSE_EVENT) {
            sse_add_event(&relayed, &event);
            if (!event.data.at)
                continue;
            buf_printf(&seen, "%zu %zu ", event.name.len, event.data.len);
            buf_add(&seen, event.name);
            buf_add(&seen, event.data);
        }
        CHECK(piece.len == 0);
        free(copy);
    }
    sse_reader_free(&reader);
    buf_free(&relayed);
    return seen;
}

static void fuzz(struct span input) {
    size_t piece_len = 1 + take_byte(&input);
    struct buf whole = read_events(input, SIZE_MAX), split = read_events(input, piece_len);
    CHECK(span_equal(buf_span(&whole), buf_span(&split)));
    buf_free(&whole);
    buf_free(&split);
}
