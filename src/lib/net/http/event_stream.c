#include "lib/net/http/event_stream.h"

#include <zlib.h>

/* A message is its length, that of its headers, a CRC, the headers, the payload and a CRC. */
enum { CRC_BYTES = 4, PRELUDE_BYTES = 8 + CRC_BYTES, TYPE_BYTES = 6, TYPE_STRING = 7 };

static size_t big_endian(struct span bytes) {
    size_t value = 0;
    for (size_t i = 0; i < bytes.len; i++)
        value = value << 8 | (unsigned char)bytes.at[i];
    return value;
}

static bool ends_in_its_crc(struct span bytes) {
    size_t len = bytes.len - CRC_BYTES;
    return crc32_z(0, (const unsigned char *)bytes.at, len) == big_endian(span_after(bytes, len));
}

static bool take(struct span *rest, size_t count, struct span *taken) {
    *taken = span_head(*rest, count);
    *rest = span_after(*rest, count);
    return taken->len == count;
}

static bool take_counted(struct span *rest, size_t length_bytes, struct span *taken) {
    return take(rest, length_bytes, taken) && take(rest, big_endian(*taken), taken);
}

static bool take_header(struct span *headers, struct event_stream_message *message) {
    /* By type: two booleans, four integers, bytes, a string, a time and a UUID. */
    static const uint8_t sizes[] = {0, 0, 1, 2, 4, 8, 0, 0, 8, 16};
    struct span name, value;
    if (!take_counted(headers, 1, &name) || !take(headers, 1, &value))
        return false;
    size_t type = big_endian(value);
    if (type != TYPE_BYTES && type != TYPE_STRING)
        return type < COUNT(sizes) && take(headers, sizes[type], &value);
    if (!take_counted(headers, 2, &value))
        return false;
    if (span_is(name, ":message-type"))
        message->message_type = value;
    else if (span_is(name, ":event-type") || span_is(name, ":exception-type") ||
             span_is(name, ":error-code"))
        message->name = value;
    else if (span_is(name, ":error-message"))
        message->error_message = value;
    return true;
}

static bool read_message(struct span whole, struct event_stream_message *message) {
    struct span headers, rest = span_after(span_head(whole, whole.len - CRC_BYTES), PRELUDE_BYTES);
    if (!ends_in_its_crc(whole) ||
        !take(&rest, big_endian(span_head(span_after(whole, 4), 4)), &headers))
        return false;
    *message = (struct event_stream_message){.payload = rest};
    while (headers.len)
        if (!take_header(&headers, message))
            return false;
    return true;
}

/* The message's first `count` bytes, or all that have come. They stay in the input if they are all
 * there, and are otherwise gathered in `partial`. */
static struct span peek(struct buf *partial, struct span *input, size_t count) {
    if (partial->len == 0 && input->len >= count)
        return span_head(*input, count);
    struct span more;
    take(input, count - MIN(partial->len, count), &more);
    buf_add(partial, more);
    return span_head(buf_span(partial), count);
}

enum event_stream_result event_stream_next(struct event_stream *stream, struct span *input,
                                           struct event_stream_message *message) {
    struct buf *partial = &stream->partial;
    if (stream->handed_out)
        buf_free(partial);
    stream->handed_out = false;
    struct span prelude = peek(partial, input, PRELUDE_BYTES);
    if (prelude.len < PRELUDE_BYTES)
        return partial->failed ? EVENT_STREAM_TOO_LARGE : EVENT_STREAM_MORE;
    size_t len = big_endian(span_head(prelude, 4));
    if (!ends_in_its_crc(prelude) || len < PRELUDE_BYTES + CRC_BYTES)
        return EVENT_STREAM_CORRUPT;
    if (len > partial->limit)
        return EVENT_STREAM_TOO_LARGE;
    struct span whole = peek(partial, input, len);
    if (whole.len < len)
        return partial->failed ? EVENT_STREAM_TOO_LARGE : EVENT_STREAM_MORE;
    stream->handed_out = partial->len > 0;
    *input = span_after(*input, stream->handed_out ? 0 : len);
    return read_message(whole, message) ? EVENT_STREAM_MESSAGE : EVENT_STREAM_CORRUPT;
}
