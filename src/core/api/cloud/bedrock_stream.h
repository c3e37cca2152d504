/* bedrock_stream.h: reads a stream of Bedrock's as the server-sent events that codecs take.
 * One thread at a time. Owns an incomplete message, and the latest event.
 * A chunk becomes the Messages event inside it, an event of Converse becomes {"ITS_TYPE": payload},
 * and an exception becomes an event that is named "error". */
#pragma once
#include "lib/json/scan.h"
#include "lib/net/http/event_stream.h"
#include "lib/net/http/sse.h"

struct bedrock_stream {
    struct event_stream messages;
    struct buf decoded, event;
};

/* NULL without memory. */
struct bedrock_stream *bedrock_stream_new(size_t event_limit);
/* As event_stream_next. The event borrows the stream until the next call. */
enum event_stream_result bedrock_stream_next(struct bedrock_stream *stream, struct span *input,
                                             struct jdoc *scratch, struct sse_event *event);
void bedrock_stream_free(struct bedrock_stream *stream); /* accepts NULL */
