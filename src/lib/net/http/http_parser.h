/* http_parser.h: reads one HTTP/1.1 message, on top of llhttp, and refuses ambiguous framing that
 * llhttp lets by. One thread at a time. Owns a copy of the head; body pieces borrow the input. */
#pragma once
#include <llhttp.h>

#include "lib/base/buf.h"

struct http_header {
    struct span name, value;
};

struct http_head {
    struct span method, target; /* of a request */
    int status;                 /* of a response */
    struct http_header *headers;
    size_t header_count;
    int64_t content_length; /* or NONE */
    bool keep_alive, is_http_1_0;
};

/* The first header of that name, which is given in lower case; or absent. */
struct span http_find_header(const struct http_head *head, struct span name);

ALWAYS_INLINE struct span http_header(const struct http_head *head, const char *name) {
    return http_find_header(head, span_of(name));
}

const char *http_reason_phrase(int status);

static inline void http_add_header(struct buf *lines, struct span name, struct span value) {
    buf_add(lines, name);
    buf_add(lines, SPAN(": "));
    buf_add(lines, value);
    buf_add(lines, SPAN("\r\n"));
}

enum http_expect { EXPECT_REQUEST, EXPECT_RESPONSE, EXPECT_RESPONSE_WITHOUT_BODY };
enum http_parsed { PARSED_NOTHING, PARSED_HEAD, PARSED_BODY, PARSED_END, PARSED_BADLY };

struct http_parser {
    llhttp_t llhttp;
    struct http_head head;
    struct buf text; /* the head's bytes, then its array of headers */
    struct span body;
    const char *problem; /* constant text, after PARSED_BADLY */
    size_t head_limit, line_len, lines;
    size_t overhead; /* chunk sizes, extensions and trailers since the last body byte */
    enum http_expect expect;
    bool has_head, ended, head_too_large;
};

/* Readies a zeroed or used parser for the next message. */
void http_parser_start(struct http_parser *p, enum http_expect expect, size_t head_limit);
/* Takes bytes off the front of `*input`. Call until PARSED_NOTHING, END or BADLY.
 * After PARSED_BODY the bytes are in `p->body`: chunks are joined in place, so the input must be
 * writable. Header names are put in lower case. */
enum http_parsed http_parse(struct http_parser *p, struct span *input);
/* Whether the connection's end is also the message's proper end. */
bool http_parser_ends_at_close(const struct http_parser *p);
/* Frees the head's text and headers. Its numbers stay, and the body can still be read. */
void http_parser_drop_head(struct http_parser *p);
