#include "lib/net/http/http_parser.h"

#include <stdalign.h>

enum { HEADERS_MAX = 256 };
#define HEADER_ARRAY_BYTES(lines) ((lines) * sizeof(struct http_header) + alignof(max_align_t))

struct span http_find_header(const struct http_head *head, struct span name) {
    for (size_t i = 0; i < head->header_count; i++)
        if (span_equal(head->headers[i].name, name))
            return head->headers[i].value;
    return SPAN_NONE;
}

const char *http_reason_phrase(int status) {
    static const struct {
        int status;
        const char *phrase;
    } phrases[] = {{200, "OK"},
                   {201, "Created"},
                   {202, "Accepted"},
                   {204, "No Content"},
                   {400, "Bad Request"},
                   {401, "Unauthorized"},
                   {403, "Forbidden"},
                   {404, "Not Found"},
                   {408, "Request Timeout"},
                   {413, "Content Too Large"},
                   {422, "Unprocessable Content"},
                   {429, "Too Many Requests"},
                   {500, "Internal Server Error"},
                   {502, "Bad Gateway"},
                   {503, "Service Unavailable"},
                   {504, "Gateway Timeout"}};
    for (size_t i = 0; i < COUNT(phrases); i++)
        if (phrases[i].status == status)
            return phrases[i].phrase;
    return status < 400 ? "Status" : "Error";
}

static struct http_parser *parser_of(llhttp_t *llhttp) {
    return CONTAINER_OF(llhttp, struct http_parser, llhttp);
}

/* llhttp gets the head in one piece, so each of these sees a whole name or value. */
static int on_method(llhttp_t *llhttp, const char *at, size_t len) {
    parser_of(llhttp)->head.method = (struct span){at, len};
    return 0;
}

static int on_target(llhttp_t *llhttp, const char *at, size_t len) {
    parser_of(llhttp)->head.target = (struct span){at, len};
    return 0;
}

static int on_header_name(llhttp_t *llhttp, const char *at, size_t len) {
    struct http_parser *p = parser_of(llhttp);
    if (p->has_head) /* a trailer */
        return 0;
    if (p->head.header_count == p->lines)
        return -1;
    span_lower((struct span){at, len}, (char *)at);
    p->head.headers[p->head.header_count++] = (struct http_header){{at, len}, SPAN("")};
    return 0;
}

static int on_header_value(llhttp_t *llhttp, const char *at, size_t len) {
    struct http_parser *p = parser_of(llhttp);
    if (!p->has_head && p->head.header_count)
        p->head.headers[p->head.header_count - 1].value = span_trim((struct span){at, len});
    return 0;
}

static int on_head(llhttp_t *llhttp) {
    struct http_parser *p = parser_of(llhttp);
    struct http_head *head = &p->head;
    p->has_head = true;
    llhttp->upgrade = 0;
    head->status = llhttp->status_code;
    head->is_http_1_0 = llhttp->http_minor == 0;
    head->content_length = NONE;
    if (llhttp->flags & F_CONTENT_LENGTH)
        head->content_length = (int64_t)MIN(llhttp->content_length, (uint64_t)INT64_MAX);
    bool bodyless = p->expect == EXPECT_RESPONSE_WITHOUT_BODY ||
                    (p->expect == EXPECT_RESPONSE &&
                     (head->status < 200 || head->status == 204 || head->status == 304));
    head->keep_alive = llhttp_should_keep_alive(llhttp);
    return bodyless;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t len) {
    struct span *body = &parser_of(llhttp)->body;
    if (body->len == 0)
        body->at = at;
    else
        memmove((char *)body->at + body->len, at, len);
    body->len += len;
    return 0;
}

static int on_end(llhttp_t *llhttp) {
    parser_of(llhttp)->ended = true;
    return HPE_PAUSED;
}

static const llhttp_settings_t callbacks = {.on_method = on_method,
                                            .on_url = on_target,
                                            .on_header_field = on_header_name,
                                            .on_header_value = on_header_value,
                                            .on_headers_complete = on_head,
                                            .on_body = on_body,
                                            .on_message_complete = on_end};

void http_parser_start(struct http_parser *p, enum http_expect expect, size_t head_limit) {
    buf_free(&p->text);
    *p = (struct http_parser){.text = buf_with_limit(head_limit + HEADER_ARRAY_BYTES(HEADERS_MAX)),
                              .head_limit = head_limit,
                              .expect = expect};
    llhttp_init(&p->llhttp, expect == EXPECT_REQUEST ? HTTP_REQUEST : HTTP_RESPONSE, &callbacks);
}

void http_parser_drop_head(struct http_parser *p) {
    buf_free(&p->text);
    p->head.method = p->head.target = SPAN_NONE;
    p->head.headers = NULL;
    p->head.header_count = 0;
}

static enum http_parsed refuse(struct http_parser *p, const char *problem) {
    p->problem = problem;
    return PARSED_BADLY;
}

static bool run_llhttp(struct http_parser *p, struct span *input) {
    llhttp_errno_t result = llhttp_execute(&p->llhttp, input->at, input->len);
    size_t used = input->len;
    if (result == HPE_PAUSED)
        used = (size_t)(llhttp_get_error_pos(&p->llhttp) - input->at);
    else if (result != HPE_OK)
        p->problem = llhttp_get_error_reason(&p->llhttp);
    *input = span_after(*input, used);
    return result == HPE_OK || result == HPE_PAUSED;
}

static const char *framing_problem(const struct http_parser *p) {
    struct span rest = buf_span(&p->text), first_line = span_cut(&rest, '\r');
    if (p->expect == EXPECT_REQUEST && !span_ends(first_line, " HTTP/1.1") &&
        !span_ends(first_line, " HTTP/1.0"))
        return "the request line must end in HTTP/1.1";
    int encodings = 0, hosts = 0;
    for (size_t i = 0; i < p->head.header_count; i++) {
        const struct http_header *header = &p->head.headers[i];
        hosts += span_is(header->name, "host");
        if (!span_is(header->name, "transfer-encoding"))
            continue;
        if (encodings++ || !span_is_nocase(header->value, "chunked"))
            return "the only Transfer-Encoding supported is chunked";
        if (p->head.content_length != NONE || p->head.is_http_1_0)
            return "Transfer-Encoding cannot go with Content-Length or HTTP/1.0";
    }
    if (p->expect == EXPECT_REQUEST && (hosts > 1 || (hosts == 0 && !p->head.is_http_1_0)))
        return "a request needs exactly one Host header";
    return NULL;
}

/* Finds how much of `input` belongs to the head. */
static enum http_parsed scan_head(struct http_parser *p, struct span input, size_t *used) {
    for (*used = 0; *used < input.len;) {
        const char *at = input.at + *used, *newline = memchr(at, '\n', input.len - *used);
        if (p->line_len == 0 && (*at == ' ' || *at == '\t'))
            return refuse(p, "a header is folded over several lines");
        if (p->line_len == 0 && *at == ':')
            return refuse(p, "a header has no name");
        if (p->line_len == 0 && p->lines == 0 && (*at < 'A' || *at > 'Z'))
            return refuse(p, *at == 0x16 ? "this is TLS, on a port that speaks plain HTTP"
                                         : "this is not HTTP");
        size_t len = newline ? (size_t)(newline - at) : input.len - *used;
        p->line_len += len;
        *used += len + (newline != NULL);
        if (!newline)
            break;
        if (p->line_len == 0 || (len ? newline[-1] : p->text.data[p->text.len - 1]) != '\r')
            return refuse(p, "a line ends in a bare LF, not CRLF");
        if (p->line_len == 1)
            return PARSED_HEAD;
        p->line_len = 0;
        p->lines++;
    }
    return PARSED_NOTHING;
}

static enum http_parsed parse_head(struct http_parser *p, struct span *input) {
    while (p->text.len == 0 && (span_starts(*input, "\r") || span_starts(*input, "\n")))
        *input = span_after(*input, 1); /* some clients end a body with a stray CRLF */
    if (input->len == 0)
        return PARSED_NOTHING;
    size_t used;
    enum http_parsed found = scan_head(p, *input, &used);
    p->head_too_large = p->text.len + used > p->head_limit || p->lines > HEADERS_MAX;
    size_t kept = MIN(used, p->head_limit - p->text.len);
    if (!buf_reserve(&p->text, kept + HEADER_ARRAY_BYTES(MIN(p->lines, (size_t)HEADERS_MAX))))
        return refuse(p, "out of memory");
    buf_add(&p->text, span_head(*input, kept));
    *input = span_after(*input, used);
    if (p->head_too_large)
        return refuse(p, "the headers are too large or too many");
    if (found != PARSED_HEAD)
        return found;

    size_t aligned = (p->text.len + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    p->head.headers = (struct http_header *)(void *)(p->text.data + aligned);
    struct span text = buf_span(&p->text);
    if (!run_llhttp(p, &text))
        return PARSED_BADLY;
    const char *problem = framing_problem(p);
    if (!problem && !p->has_head)
        problem = "the head is malformed";
    return problem ? refuse(p, problem) : PARSED_HEAD;
}

enum http_parsed http_parse(struct http_parser *p, struct span *input) {
    if (p->problem)
        return PARSED_BADLY;
    if (!p->has_head)
        return parse_head(p, input);
    p->body = SPAN_NONE;
    size_t offered = input->len;
    /* A fault waits for the next call, so the bytes before it count however they were split. */
    if (!p->ended && offered)
        run_llhttp(p, input);
    p->overhead = p->body.len ? 0 : p->overhead + offered - input->len;
    if (p->body.len)
        return PARSED_BODY;
    if (p->overhead > p->head_limit)
        return refuse(p, "chunk extensions or trailers are too large");
    return p->problem ? PARSED_BADLY : p->ended ? PARSED_END : PARSED_NOTHING;
}

bool http_parser_ends_at_close(const struct http_parser *p) {
    return p->has_head && !p->problem && llhttp_message_needs_eof(&p->llhttp);
}
