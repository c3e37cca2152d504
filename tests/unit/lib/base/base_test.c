#include <math.h>

#include "lib/base/arena.h"
#include "lib/base/buf.h"
#include "lib/base/clock.h"
#include "lib/base/error.h"
#include "lib/base/units.h"
#include "unit.h"

struct amount {
    const char *text;
    int64_t want; /* NONE if refused */
};

static void check_amounts(bool (*parse)(struct span, int64_t *), const struct amount *rows,
                          size_t count) {
    for (size_t i = 0; i < count; i++) {
        int64_t got = NONE;
        if (parse(span_of(rows[i].text), &got) != (rows[i].want != NONE) || got != rows[i].want)
            fail_msg("\"%s\" gave %lld", rows[i].text, (long long)got);
    }
}

static void test_durations(void **state) {
    (void)state;
    static const struct amount rows[] = {
        {"250ms", 250},    {"30s", 30000},     {"1.5m", 90000},  {"1h30m", 5400000},
        {"7d", 604800000}, {"2w", 1209600000}, {"0s", 0},        {"", NONE},
        {"30", NONE},      {"s", NONE},        {"-1s", NONE},    {"1M", NONE},
        {"1h30", NONE},    {"1y", NONE},       {"99999w", NONE}, {"nans", NONE}};
    check_amounts(units_parse_duration, rows, COUNT(rows));
}

static void test_sizes(void **state) {
    (void)state;
    static const struct amount rows[] = {
        {"512B", 512}, {"64KiB", 65536}, {"1.5 MiB", 1572864}, {"10GiB", 10737418240},
        {"2KB", 2000}, {"", NONE},       {"64", NONE},         {"64K", NONE},
        {"-1B", NONE}, {"1KiB1B", NONE}, {"99999999TiB", NONE}};
    check_amounts(units_parse_size, rows, COUNT(rows));
}

static void test_counts(void **state) {
    (void)state;
    static const struct amount rows[] = {{"0", 0},
                                         {"9223372036854775807", INT64_MAX},
                                         {"9223372036854775808", NONE},
                                         {"", NONE},
                                         {"+1", NONE},
                                         {"-1", NONE},
                                         {" 1", NONE},
                                         {"1.0", NONE}};
    check_amounts(span_to_count, rows, COUNT(rows));
}

static void test_shares(void **state) {
    (void)state;
    double share;
    assert_true(units_parse_share(SPAN("0.5%"), &share));
    assert_true(fabs(share - 0.005) < 1e-12);
    static const char *const refused[] = {"", "%", "0.2", "-1%", "inf%", "0x1%", "1e999%"};
    for (size_t i = 0; i < COUNT(refused); i++)
        assert_false(units_parse_share(span_of(refused[i]), &share));
}

static void test_a_buffer_stops_at_its_limit(void **state) {
    (void)state;
    struct buf b = buf_with_limit(4);
    buf_add_text(&b, "abc");
    buf_add_text(&b, "de");
    buf_add_text(&b, "d");
    assert_true(b.failed);
    assert_string_equal(buf_text(&b), "abc");
    buf_clear(&b);
    buf_printf(&b, "%d", 1234);
    assert_false(b.failed);
    buf_drop(&b, 1);
    assert_string_equal(buf_text(&b), "234");
    buf_free(&b);
}

static void test_a_buffer_writes_numbers_and_long_text(void **state) {
    (void)state;
    struct buf b = buf_with_limit(KIB);
    buf_add_int(&b, INT64_MIN);
    buf_add_thousandths(&b, -5);
    buf_add_char(&b, ' ');
    buf_add_thousandths(&b, 12040);
    assert_string_equal(buf_text(&b), "-9223372036854775808-0.005 12.040");
    buf_clear(&b);
    buf_printf(&b, "%1024s", "end");
    assert_true(b.len == KIB && span_ends(buf_span(&b), " end"));
    buf_free(&b);
}

static void test_an_arena_stops_at_its_limit(void **state) {
    (void)state;
    struct arena a = arena_with_limit(64 * KIB);
    assert_string_equal(arena_copy(&a, span_head(SPAN("abc"), 2)).at, "ab");
    assert_null(arena_copy(&a, SPAN_NONE).at);
    assert_int_equal((uintptr_t)arena_alloc(&a, 8) % sizeof(double), 0);
    assert_false(a.failed);
    assert_null(arena_alloc(&a, 65 * KIB));
    assert_true(a.failed);
    arena_free(&a);
    a = arena_with_limit(KIB);
    assert_null(arena_array(&a, SIZE_MAX / 2 + 2, 2));
    arena_free(&a);
}

static void test_an_error_can_quote_itself(void **state) {
    (void)state;
    struct error error;
    error_format(&error, "the cause");
    error_format(&error, "the place: %s", error.message);
    assert_string_equal(error.message, "the place: the cause");
}

static void test_time_is_written_in_utc(void **state) {
    (void)state;
    char text[CLOCK_TEXT_SIZE];
    clock_format(INT64_C(951782400123999), text);
    assert_string_equal(text, "2000-02-29T00:00:00.123Z");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_durations),
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_counts),
        cmocka_unit_test(test_shares),
        cmocka_unit_test(test_a_buffer_stops_at_its_limit),
        cmocka_unit_test(test_a_buffer_writes_numbers_and_long_text),
        cmocka_unit_test(test_an_arena_stops_at_its_limit),
        cmocka_unit_test(test_an_error_can_quote_itself),
        cmocka_unit_test(test_time_is_written_in_utc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
