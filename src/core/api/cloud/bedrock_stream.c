#include "core/api/cloud/bedrock_stream.h"

#include <stdlib.h>

#include "core/api/answer/writing.h"
#include "lib/base/base64.h"
#include "lib/base/memory.h"
#include "lib/json/write.h"

struct bedrock_stream *bedrock_stream_new(size_t event_limit) {
    struct bedrock_stream *stream = memory_noted(malloc(sizeof *stream));
    struct buf empty = buf_with_limit(event_limit);
    if (stream)
        *stream = (struct bedrock_stream){{.partial = empty}, empty, empty};
    return stream;
}

void bedrock_stream_free(struct bedrock_stream *stream) {
    if (!stream)
        return;
    buf_free(&stream->messages.partial);
    buf_free(&stream->decoded);
    buf_free(&stream->event);
    free(stream);
}

/* Returns where the data starts. */
static size_t open_event(struct buf *out, struct span name) {
    buf_add_text(out, "event: ");
    buf_add(out, name);
    buf_add_text(out, "\ndata: ");
    return out->len;
}

/* These three return where the data starts, or 0 for a message that makes no sense. */
static size_t add_chunk(struct bedrock_stream *stream, struct span payload, struct jdoc *scratch) {
    const struct jnode *bytes = jnode_get(jdoc_scan(scratch, payload), "bytes");
    jnode_add_text(&stream->event, bytes); /* a writer may escape the slashes */
    if (!base64_add_decoded(&stream->decoded, buf_span(&stream->event)))
        return 0;
    const struct jnode *json = jdoc_scan(scratch, buf_span(&stream->decoded));
    if (!json)
        return 0;
    stream->event.len = 0;
    size_t start = open_event(&stream->event, jnode_inner(jnode_get(json, "type")));
    add_on_one_line(&stream->event, jnode_raw(json));
    return start;
}

static size_t add_event(struct buf *out, const struct event_stream_message *message) {
    if (!span_is_word(message->name, "-"))
        return 0;
    size_t start = open_event(out, message->name);
    buf_add_text(out, "{\"");
    buf_add(out, message->name);
    buf_add_text(out, "\":");
    add_on_one_line(out, message->payload.len ? message->payload : SPAN("{}"));
    buf_add_char(out, '}');
    return start;
}

static size_t add_error(struct buf *out, const struct event_stream_message *message,
                        struct jdoc *scratch) {
    const struct jnode *payload = jdoc_scan(scratch, message->payload);
    const struct jnode *text = jnode_get(payload, "message");
    size_t start = open_event(out, SPAN("error"));
    buf_add_text(out, "{\"error\":{\"code\":");
    jwrite_string(out, message->name);
    if (message->error_message.at) {
        add_key(out, "message");
        jwrite_string(out, message->error_message);
    } else {
        add_value(out, "message", text ? text : jnode_get(payload, "Message"));
    }
    buf_add_text(out, "}}");
    return start;
}

enum event_stream_result bedrock_stream_next(struct bedrock_stream *stream, struct span *input,
                                             struct jdoc *scratch, struct sse_event *event) {
    struct event_stream_message message;
    enum event_stream_result result = event_stream_next(&stream->messages, input, &message);
    if (result != EVENT_STREAM_MESSAGE)
        return result;
    struct buf *out = &stream->event;
    buf_clear(out);
    buf_clear(&stream->decoded);
    size_t start = !span_is(message.message_type, "event") ? add_error(out, &message, scratch)
                   : span_is(message.name, "chunk") ? add_chunk(stream, message.payload, scratch)
                                                    : add_event(out, &message);
    buf_add_text(out, "\n\n");
    if (out->failed || stream->decoded.failed)
        return EVENT_STREAM_TOO_LARGE;
    if (start == 0)
        return EVENT_STREAM_CORRUPT;
    struct span raw = buf_span(out), lines = span_after(raw, strlen("event: "));
    *event = (struct sse_event){.raw = raw,
                                .name = span_cut(&lines, '\n'),
                                .data = span_after(span_head(raw, raw.len - 2), start)};
    return EVENT_STREAM_MESSAGE;
}
