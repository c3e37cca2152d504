#include "lib/net/http/http_parser.h"

#include <stdlib.h>

#include "unit.h"

#define POST "POST /p HTTP/1.1\r\nHost: h\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define OK "HTTP/1.1 200 OK\r\n"

enum { HEAD_LIMIT = 256 };

struct reading {
    struct http_parser parser;
    struct buf body;
    enum http_parsed last;
    size_t unread;
};

static void feed(struct reading *r, struct span piece) {
    char *copy = malloc(piece.len + !piece.len);
    assert_non_null(copy);
    struct span input = {memcpy(copy, piece.at, piece.len), piece.len};
    while (r->last != PARSED_END && r->last != PARSED_BADLY) {
        r->last = http_parse(&r->parser, &input);
        if (r->last == PARSED_BODY)
            buf_add(&r->body, r->parser.body);
        if (r->last == PARSED_NOTHING)
            break;
    }
    r->unread += input.len;
    free(copy);
}

/* Splits after `first` bytes; 0 means after every byte. */
static void read_message(struct reading *r, enum http_expect expect, struct span text,
                         size_t first) {
    *r = (struct reading){.body = buf_with_limit(KIB)};
    http_parser_start(&r->parser, expect, HEAD_LIMIT);
    feed(r, span_head(text, first));
    for (size_t at = first, step = first ? text.len : 1; at < text.len; at += step)
        feed(r, span_head(span_after(text, at), step));
}

static void free_reading(struct reading *r) {
    http_parser_drop_head(&r->parser);
    buf_free(&r->body);
}

static void check(enum http_expect expect, const char *text, enum http_parsed want,
                  const char *body, size_t unread) {
    for (size_t first = 0; first <= strlen(text); first++) {
        struct reading r;
        read_message(&r, expect, span_of(text), first);
        if (r.last != want || !span_is(buf_span(&r.body), body) ||
            (want == PARSED_BADLY ? !r.parser.problem : r.unread != unread))
            fail_msg("split at %zu: result %d, body \"%s\", %zu unread, for\n%s", first, r.last,
                     buf_text(&r.body), r.unread, text);
        free_reading(&r);
    }
}

static void test_a_request_head(void **state) {
    (void)state;
    struct span text = SPAN("POST /p?q=1 HTTP/1.1\r\nHOST: h\r\nX-Empty:\r\nX-Z_a: \t B c \r\n"
                            "Content-Length: 2\r\n\r\nhi");
    for (size_t first = 0; first <= text.len; first++) {
        struct reading r;
        read_message(&r, EXPECT_REQUEST, text, first);
        const struct http_head *head = &r.parser.head;
        assert_span_equal(head->method, "POST");
        assert_span_equal(head->target, "/p?q=1");
        assert_span_equal(http_header(head, "x-z_a"), "B c");
        assert_non_null(http_header(head, "x-empty").at);
        assert_int_equal(http_header(head, "x-empty").len, 0);
        assert_null(http_header(head, "x").at);
        assert_true(head->content_length == 2 && head->keep_alive && !head->is_http_1_0);
        free_reading(&r);
    }
}

static void test_a_request_ends_where_its_framing_says(void **state) {
    (void)state;
    check(EXPECT_REQUEST, POST "\r\nNEXT", PARSED_END, "", 4);
    check(EXPECT_REQUEST, "\r\n" POST "Content-Length: 2\r\n\r\nhiNEXT", PARSED_END, "hi", 4);
    check(EXPECT_REQUEST, POST "Content-Length: 3\r\n\r\nhi", PARSED_NOTHING, "hi", 0);
    check(EXPECT_REQUEST,
          POST CHUNKED "\r\n2;x=y\r\nab\r\nA\r\n0123456789\r\n0\r\nT: v\r\n\r\nNEXT", PARSED_END,
          "ab0123456789", 4);
    check(EXPECT_REQUEST, "GET / HTTP/1.0\r\n\r\n", PARSED_END, "", 0);
}

static void test_upgrade_is_ignored(void **state) {
    (void)state;
    check(EXPECT_REQUEST,
          POST "Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\nhiNEXT", PARSED_END,
          "hi", 4);
    check(EXPECT_REQUEST, POST "Connection: Upgrade\r\nUpgrade: h2c\r\n\r\nNEXT", PARSED_END, "",
          4);
}

static void test_ambiguous_framing_is_refused_both_ways(void **state) {
    (void)state;
    static const char *const headers[] = {
        "Transfer-Encoding:\r\nContent-Length: 5\r\n",
        "Content-Length: 5\r\nTransfer-Encoding: \r\n",
        (CHUNKED "Content-Length: 5\r\n"),
        ("Content-Length: 5\r\n" CHUNKED),
        (CHUNKED CHUNKED),
        "Transfer-Encoding: gzip, chunked\r\n",
        "Transfer-Encoding: identity\r\n",
        "Transfer-Encoding : chunked\r\n",
        "Content-Length: 5\r\nContent-Length: 4\r\n",
        "Content-Length : 5\r\n",
        "Content-Length: 5, 5\r\n",
        "Content-Length: +5\r\n",
        "Content-Length:\r\n",
        "Content-Length: 99999999999999999999\r\n",
        "X: a\r\n b\r\n",
        "X: a\r\n\tb\r\n",
        "X: a\nY: b\r\n",
        "X: a\rY: b\r\n",
        "X: a\r\n\n",
        "X\r\n",
        ": a\r\n",
        "X: \x01\r\n",
    };
    for (size_t i = 0; i < 2 * COUNT(headers); i++) {
        struct buf text = buf_with_limit(KIB);
        buf_printf(&text, "%s%s\r\n0\r\n\r\n", i % 2 ? OK : POST, headers[i / 2]);
        check(i % 2 ? EXPECT_RESPONSE : EXPECT_REQUEST, buf_text(&text), PARSED_BADLY, "", 0);
        buf_free(&text);
    }
}

static void test_bad_requests(void **state) {
    (void)state;
    static const char *const rows[] = {
        "POST /p HTTP/1.0\r\n" CHUNKED "\r\n0\r\n\r\n",
        "GET /\r\n\r\n",
        "GET /\r\nHost: h\r\n\r\n",
        "GET / HTTP/2.0\r\nHost: h\r\n\r\n",
        "GET / HTTP/1.1\nHost: h\n\n",
        "GET / HTTP/1.1\r\n\r\n",
        POST "Host: other\r\n\r\n",
        "\x16\x03\x01",
        POST CHUNKED "\r\nzz\r\n",
        POST CHUNKED "\r\n2\nab\r\n0\r\n\r\n",
        POST CHUNKED "\r\nfffffffffffffffff\r\n",
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        check(EXPECT_REQUEST, rows[i], PARSED_BADLY, "", 0);
    check(EXPECT_REQUEST, POST CHUNKED "\r\n2\r\nabXX0\r\n\r\n", PARSED_BADLY, "ab", 0);
}

static void test_responses(void **state) {
    (void)state;
    check(EXPECT_RESPONSE, OK CHUNKED "\r\n1\r\na\r\n0\r\n\r\n", PARSED_END, "a", 0);
    check(EXPECT_RESPONSE, "HTTP/1.1 200\r\nContent-Length: 1\r\n\r\na", PARSED_END, "a", 0);
    check(EXPECT_RESPONSE, "HTTP/1.1 100 Continue\r\n\r\nNEXT", PARSED_END, "", 4);
    check(EXPECT_RESPONSE, "HTTP/1.1 204 None\r\nContent-Length: 4\r\n\r\nNEXT", PARSED_END, "", 4);
    check(EXPECT_RESPONSE_WITHOUT_BODY, OK "Content-Length: 4\r\n\r\nNEXT", PARSED_END, "", 4);
    check(EXPECT_RESPONSE, "SSH-2.0-x\r\n\r\n", PARSED_BADLY, "", 0);
}

static void test_only_an_unframed_response_ends_at_close(void **state) {
    (void)state;
    static const char *const rows[] = {OK "\r\nab", OK "Content-Length: 3\r\n\r\nab",
                                       OK CHUNKED "\r\n2\r\nab\r\n", OK};
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct reading r;
        read_message(&r, EXPECT_RESPONSE, span_of(rows[i]), 0);
        assert_int_equal(http_parser_ends_at_close(&r.parser), i == 0);
        free_reading(&r);
    }
}

static void test_limits(void **state) {
    (void)state;
    struct buf text = buf_with_limit(KIB);
    for (int extra = 0; extra <= 1; extra++) {
        buf_printf(&text, POST "X:%*s\r\n\r\n", HEAD_LIMIT - (int)strlen(POST) - 6 + extra, "x");
        check(EXPECT_REQUEST, buf_text(&text), extra ? PARSED_BADLY : PARSED_END, "", 0);
        buf_clear(&text);
    }
    buf_printf(&text, POST CHUNKED "\r\n0\r\nT:%*s", 2 * HEAD_LIMIT, "x");
    check(EXPECT_REQUEST, buf_text(&text), PARSED_BADLY, "", 0);
    buf_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_request_head),
        cmocka_unit_test(test_a_request_ends_where_its_framing_says),
        cmocka_unit_test(test_upgrade_is_ignored),
        cmocka_unit_test(test_ambiguous_framing_is_refused_both_ways),
        cmocka_unit_test(test_bad_requests),
        cmocka_unit_test(test_responses),
        cmocka_unit_test(test_only_an_unframed_response_ends_at_close),
        cmocka_unit_test(test_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
