/* event_stream.h: cuts an AWS event stream into messages, however its bytes were split.
 * One thread at a time. Owns only an incomplete message; a whole one is never copied. */
#pragma once
#include "lib/base/buf.h"

#define EVENT_STREAM_TYPE "application/vnd.amazon.eventstream"

struct event_stream {
    struct buf partial; /* its limit is that of a message */
    bool handed_out;    /* it holds the message that was returned last */
};

/* Borrows the input or the reader, until the next call. A header that is missing is absent. */
struct event_stream_message {
    struct span message_type; /* "event", "exception" or "error" */
    struct span name;         /* the type of the event or exception, or the error's code */
    struct span error_message;
    struct span payload;
};

enum event_stream_result {
    EVENT_STREAM_MORE,
    EVENT_STREAM_MESSAGE,
    /* Nothing can be read after these. */
    EVENT_STREAM_TOO_LARGE,
    EVENT_STREAM_CORRUPT,
};

/* Takes the next message off the front of `*input`. After MORE the input is used up. */
enum event_stream_result event_stream_next(struct event_stream *stream, struct span *input,
                                           struct event_stream_message *message);
