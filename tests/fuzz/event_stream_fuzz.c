/* However an AWS event stream's bytes are split, the events are the same, and each is one event to
 * a client too. */
#include <zlib.h>

#include "core/api/cloud/bedrock_stream.h"
#include "fuzz.h"

enum { PRELUDE_BYTES = 12, EVENT_MAX = 4 * KIB };

static struct jdoc doc = {.max_depth = 64};

static void end_with_crc(unsigned char *bytes, size_t len) {
    uLong crc = crc32_z(0, bytes, len - 4);
    for (size_t i = 1; i <= 4; i++, crc >>= 8)
        bytes[len - i] = (unsigned char)crc;
}

/* Without this, hardly any changed input would get past the checksums. */
static void mend_checksums(unsigned char *at, size_t left) {
    while (left >= PRELUDE_BYTES) {
        size_t len = (size_t)at[0] << 24 | (size_t)at[1] << 16 | (size_t)at[2] << 8 | at[3];
        end_with_crc(at, PRELUDE_BYTES);
        if (len < PRELUDE_BYTES + 4 || len > left)
            return;
        end_with_crc(at, len);
        at += len;
        left -= len;
    }
}

static void expect_one_event(const struct sse_event *event) {
    struct sse_reader reader = sse_reader_with_limit(EVENT_MAX);
    struct span rest = event->raw;
    struct sse_event read;
    CHECK(sse_next(&reader, &rest, &read) == SSE_EVENT && rest.len == 0);
    CHECK(span_equal(read.name, event->name) && span_equal(read.data, event->data));
    sse_reader_free(&reader);
}

static struct buf read_events(struct span input, size_t piece_len) {
    struct buf seen = buf_with_limit(OUTPUT_MAX);
    struct bedrock_stream *stream = bedrock_stream_new(EVENT_MAX);
    enum event_stream_result result = EVENT_STREAM_MORE;
    while (input.len && result == EVENT_STREAM_MORE) {
        struct span piece = take_piece(&input, piece_len);
        char *copy = exact_copy(piece);
        piece.at = copy;
        struct sse_event event;
        while ((result = bedrock_stream_next(stream, &piece, &doc, &event)) ==
               EVENT_STREAM_MESSAGE) {
            expect_one_event(&event);
            buf_add(&seen, event.raw);
        }
        CHECK(result != EVENT_STREAM_MORE || piece.len == 0);
        free(copy);
    }
    buf_add_int(&seen, result);
    bedrock_stream_free(stream);
    return seen;
}

static void fuzz(struct span input) {
    unsigned choice = take_byte(&input);
    char *bytes = exact_copy(input);
    input.at = bytes;
    if (choice < 240)
        mend_checksums((unsigned char *)bytes, input.len);
    struct buf whole = read_events(input, SIZE_MAX), split = read_events(input, 1 + choice);
    CHECK(span_equal(buf_span(&whole), buf_span(&split)));
    buf_free(&whole);
    buf_free(&split);
    free(bytes);
}
