/* sse.h: cuts a stream of server-sent events into events, however its bytes were split.
 * One thread at a time. Owns only an incomplete event; a whole one is never copied. */
#pragma once
#include "lib/base/buf.h"

struct sse_reader {
    struct buf partial, joined;
    bool line_has_text;
    bool after_cr;      /* the last byte was a CR, so an LF would belong to it */
    bool ends_after_cr; /* and that CR was a blank line's */
    bool bare_cr_lines;
    bool handed_out; /* `partial` holds the event that was returned last */
    bool began;
};

/* Borrows the input or the reader, until the next call. */
struct sse_event {
    struct span raw;  /* all its bytes, with the blank line */
    struct span name; /* absent without an `event:` line */
    struct span data; /* absent in a block of comments */
    bool has_withheld_line;
};

enum sse_result { SSE_MORE, SSE_EVENT, SSE_TOO_LARGE };

struct sse_reader sse_reader_with_limit(size_t event_limit);
/* Takes the next event off the front of `*input`. After SSE_MORE the input is used up. */
enum sse_result sse_next(struct sse_reader *r, struct span *input, struct sse_event *event);
/* Input that completes a last event whose blank line never came; empty if none is open. */
struct span sse_missing_end(const struct sse_reader *r);
void sse_reader_free(struct sse_reader *r);

/* Adds the event's bytes, but for `id:` and `retry:` lines, after which some SDKs choke on a
 * comment, and lines that start with a byte order mark, which only a client might read. */
void sse_add_event(struct buf *out, const struct sse_event *event);
