#include "lib/net/http/sse.h"

#include <stdlib.h>

#include "lib/base/random.h"
#include "unit.h"

struct reading {
    struct sse_reader reader;
    struct buf events; /* each as "name|data;", with "-" for what is absent */
    struct buf relayed;
    bool too_large;
};

/* The piece is freed afterwards, so that the sanitizer sees a reader that still borrows it. */
static void feed(struct reading *r, struct span piece) {
    char *copy = malloc(piece.len + !piece.len);
    assert_non_null(copy);
    struct span input = {memcpy(copy, piece.at, piece.len), piece.len};
    struct sse_event event;
    enum sse_result result = SSE_TOO_LARGE;
    while (!r->too_large && (result = sse_next(&r->reader, &input, &event)) == SSE_EVENT) {
        buf_add(&r->events, event.name.at ? event.name : SPAN("-"));
        buf_add_char(&r->events, '|');
        buf_add(&r->events, event.data.at ? event.data : SPAN("-"));
        buf_add_char(&r->events, ';');
        sse_add_event(&r->relayed, &event);
    }
    r->too_large = result == SSE_TOO_LARGE;
    assert_true(r->too_large || input.len == 0);
    free(copy);
}

static struct reading read_stream(struct span stream, size_t limit, size_t first, size_t step) {
    struct reading r = {sse_reader_with_limit(limit), buf_with_limit(MIB), buf_with_limit(MIB),
                        false};
    feed(&r, span_head(stream, first));
    for (size_t at = first; at < stream.len; at += step)
        feed(&r, span_head(span_after(stream, at), step));
    feed(&r, sse_missing_end(&r.reader));
    sse_reader_free(&r.reader);
    return r;
}

static void free_reading(struct reading *r) {
    buf_free(&r->events);
    buf_free(&r->relayed);
}

static void check_every_split(const char *stream, const char *events, const char *relayed) {
    size_t len = strlen(stream);
    for (size_t first = 0; first <= len; first++) {
        struct reading r = read_stream(span_of(stream), 4 * KIB, first, first ? len : 1);
        assert_false(r.too_large);
        assert_string_equal(buf_text(&r.events), events);
        assert_string_equal(buf_text(&r.relayed), relayed ? relayed : stream);
        free_reading(&r);
    }
}

static void test_line_endings(void **state) {
    (void)state;
    check_every_split("event: a\ndata: 1\n\ndata: 2\n\n", "a|1;-|2;", NULL);
    check_every_split("event: a\r\ndata: 1\r\n\r\ndata: 2\r\n\r\n", "a|1;-|2;", NULL);
    check_every_split("event: a\rdata: 1\r\rdata: 2\r\r", "a|1;-|2;", NULL);
    check_every_split("data: 1\r\n\ndata: 2\n\r\ndata: 3\n\rdata: 4\n\n", "-|1;-|2;-|3;-|4;", NULL);
}

static void test_fields(void **state) {
    (void)state;
    check_every_split("data:1\n\ndata:  2\n\ndata\n\n", "-|1;-| 2;-|;", NULL);
    check_every_split(": ping\n\nDATA: 1\ndatum: 2\n\n", "-|-;-|-;", NULL);
    check_every_split("data: a: b\nevent: x\nevent: y\n\n", "y|a: b;", NULL);
}

static void test_data_lines_are_joined(void **state) {
    (void)state;
    check_every_split("data: a\r\n: c\r\ndata: b\r\n\r\ndata: c\ndata: d\n\n", "-|a\nb;-|c\nd;",
                      NULL);
    check_every_split("data:\ndata:\ndata: x\n\n", "-|\n\nx;", NULL);
}

static void test_a_leading_byte_order_mark_is_dropped(void **state) {
    (void)state;
    check_every_split("\xEF\xBB\xBF"
                      "data: 1\n\n",
                      "-|1;", "data: 1\n\n");
    check_every_split("data: 1\n\n\xEF\xBB\xBF"
                      "data: 2\n\n",
                      "-|1;-|-;", "data: 1\n\n\n"); /* a client might read what pacer did not */
}

static void test_id_and_retry_lines_are_not_relayed(void **state) {
    (void)state;
    check_every_split("id: 1\r\ndata: id: 2\r\nretry:5\r\nidle: 3\r\nid\r\n\r\n", "-|id: 2;",
                      "data: id: 2\r\nidle: 3\r\n\r\n");
}

static void test_a_last_event_is_completed(void **state) {
    (void)state;
    check_every_split("data: 1", "-|1;", "data: 1\n\n");
    check_every_split("data: 1\n", "-|1;", "data: 1\n\n");
    check_every_split("data: 1\r", "-|1;", "data: 1\r\n\n");
    check_every_split("data: 1\r\n\r", "-|1;", "data: 1\r\n\r\n");
}

static void test_the_limit_holds_at_every_split(void **state) {
    (void)state;
    struct span stream = SPAN("data: 123\n\ndata: 1234\n\n");
    for (size_t first = 0; first <= stream.len; first++) {
        for (size_t limit = 11; limit <= 12; limit++) {
            struct reading r = read_stream(stream, limit, first, stream.len);
            assert_int_equal(r.too_large, limit == 11);
            assert_string_equal(buf_text(&r.events), limit == 11 ? "-|123;" : "-|123;-|1234;");
            free_reading(&r);
        }
    }
}

static void test_random_streams_ignore_their_splits(void **state) {
    (void)state;
    static const char *const pieces[] = {"\n", "\r", "\r\n", "data:", "event: ", "id:", ":", "x"};
    struct random random = {5};
    for (int round = 0; round < 300; round++) {
        struct buf stream = buf_with_limit(KIB);
        for (int i = 0; i < 24; i++)
            buf_add_text(&stream, pieces[random_below(&random, COUNT(pieces))]);
        struct reading whole = read_stream(buf_span(&stream), KIB, stream.len, 1);
        check_every_split(buf_text(&stream), buf_text(&whole.events), buf_text(&whole.relayed));
        free_reading(&whole);
        buf_free(&stream);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_line_endings),
        cmocka_unit_test(test_fields),
        cmocka_unit_test(test_data_lines_are_joined),
        cmocka_unit_test(test_a_leading_byte_order_mark_is_dropped),
        cmocka_unit_test(test_id_and_retry_lines_are_not_relayed),
        cmocka_unit_test(test_a_last_event_is_completed),
        cmocka_unit_test(test_the_limit_holds_at_every_split),
        cmocka_unit_test(test_random_streams_ignore_their_splits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
