#include "lib/base/text.h"

#include <utf8proc.h>

#include "lib/base/random.h"
#include "unit.h"

static bool utf8proc_accepts(struct span s) {
    while (s.len) {
        utf8proc_int32_t c;
        utf8proc_ssize_t len = utf8proc_iterate((const uint8_t *)s.at, (utf8proc_ssize_t)s.len, &c);
        if (len <= 0)
            return false;
        s = span_after(s, (size_t)len);
    }
    return true;
}

/* The first and last byte of each class that UTF-8 tells apart. */
static const uint8_t edges[] = {0x00, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF,
                                0xC0, 0xC1, 0xC2, 0xDF, 0xE0, 0xE1, 0xEC, 0xED,
                                0xEE, 0xEF, 0xF0, 0xF1, 0xF3, 0xF4, 0xF5, 0xFF};

static void test_utf8_on_every_short_run_of_edge_bytes(void **state) {
    (void)state;
    size_t runs = 1;
    for (size_t len = 0; len <= 4; len++, runs *= COUNT(edges)) {
        for (size_t run = 0; run < runs; run++) {
            char bytes[4] = {0};
            for (size_t i = 0, rest = run; i < len; i++, rest /= COUNT(edges))
                bytes[i] = (char)edges[rest % COUNT(edges)];
            struct span text = {bytes, len};
            assert_int_equal(text_is_utf8(text), utf8proc_accepts(text));
        }
    }
}

static void test_only_ascii_capitals_are_lowered_at_any_place(void **state) {
    (void)state;
    for (size_t len = 1; len <= 20; len++) {
        for (size_t first = 0; first < 256; first++) {
            char text[21] = {0}, expected[21] = {0};
            for (size_t i = 0; i < len; i++) {
                uint8_t byte = (uint8_t)(first + 37 * i);
                text[i] = (char)byte;
                expected[i] = (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
            }
            text[len] = expected[len] = 'X';
            span_lower((struct span){text, len}, text);
            assert_memory_equal(text, expected, sizeof text);
        }
    }
}

static void test_utf8_on_long_text_with_one_change(void **state) {
    (void)state;
    static const char *const characters[] = {"a", "é", "中", "😀"};
    struct random random = {3};
    struct buf text = buf_with_limit(KIB);
    for (int round = 0; round < 10000; round++) {
        buf_clear(&text);
        uint64_t choices = round % 2 ? COUNT(characters) : 200; /* whole blocks may be ASCII */
        for (uint64_t left = 1 + random_below(&random, 240); left; left--) {
            uint64_t choice = random_below(&random, choices);
            buf_add_text(&text, characters[choice < COUNT(characters) ? choice : 0]);
        }
        assert_true(text_is_utf8(buf_span(&text)));
        size_t at = random_below(&random, text.len);
        struct span cut = span_head(buf_span(&text), at);
        assert_int_equal(text_is_utf8(cut), utf8proc_accepts(cut));
        text.data[at] = (char)edges[random_below(&random, COUNT(edges))];
        assert_int_equal(text_is_utf8(buf_span(&text)), utf8proc_accepts(buf_span(&text)));
    }
    buf_free(&text);
}

static void test_clip_keeps_characters_whole(void **state) {
    (void)state;
    assert_span_equal(text_clip(SPAN("a中b"), 3), "a");
    assert_span_equal(text_clip(SPAN("a中b"), 4), "a中");
    assert_span_equal(text_clip(SPAN("中"), 1), "");
}

static void test_identifiers(void **state) {
    (void)state;
    char name[IDENTIFIER_MAX + 1];
    memset(name, 'a', sizeof name);
    assert_true(text_is_identifier((struct span){name, IDENTIFIER_MAX}));
    assert_false(text_is_identifier((struct span){name, sizeof name}));
    assert_true(text_is_identifier(SPAN("café 1")));
    assert_false(text_is_identifier(SPAN("")));
    assert_false(text_is_identifier(SPAN("a\r\nb")));
    assert_false(text_is_identifier(SPAN("caf\xE9")));
}

static void test_printable_text_cannot_steer_a_terminal(void **state) {
    (void)state;
    struct buf out = buf_with_limit(KIB);
    text_add_printable(&out, SPAN("\x1B[2J中\xC2\x9B\xE2\x80\xA8\xFF\n"));
    assert_span_equal(buf_span(&out), "\\x1b[2J中\\u009b\\u2028\\xff\\x0a");
    assert_int_equal(text_width(SPAN("a中é")), 4);
    buf_free(&out);
}

static void test_the_nearest_spelling(void **state) {
    (void)state;
    static const char *const names[] = {"max_total_ms", "max_ttft_ms", "models"};
    struct spelling near = {.word = SPAN("max_tftt_ms")}, far = {.word = SPAN("zebra")};
    for (size_t i = 0; i < COUNT(names); i++) {
        spelling_offer(&near, names[i]);
        spelling_offer(&far, names[i]);
    }
    assert_string_equal(near.best, "max_ttft_ms");
    assert_null(far.best);
}

static void test_percent_coding(void **state) {
    (void)state;
    struct buf out = buf_with_limit(KIB);
    struct span plain = SPAN("a-b/c %\0\xC3\xA9");
    text_add_percent_encoded(&out, plain, "");
    assert_string_equal(buf_text(&out), "a-b/c %%00%C3%A9");
    buf_clear(&out);
    text_add_percent_encoded(&out, plain, URL_RESERVED);
    assert_string_equal(buf_text(&out), "a-b%2Fc%20%25%00%C3%A9");
    struct span encoded = buf_span(&out), stray = SPAN("%4");
    for (size_t i = 0; i < plain.len; i++)
        assert_int_equal(text_take_percent_decoded(&encoded), plain.at[i]);
    assert_int_equal(encoded.len, 0);
    assert_int_equal(text_take_percent_decoded(&stray), '%');
    buf_free(&out);
}

static void test_utf16_is_read_by_its_mark(void **state) {
    (void)state;
    const struct span rows[][2] = {
        {SPAN("\xFF\xFEx\0\x3D\xD8\x00\xDE"), SPAN("x\xF0\x9F\x98\x80")},
        {SPAN("\xFE\xFF\0x\xD5\x5C"), SPAN("x\xED\x95\x9C")},
        {SPAN("\xFF\xFE"), SPAN("")},
        {SPAN("\xFF\xFEx\0\x3D\xD8y\0"), SPAN("x\0")}, /* half a pair */
        {SPAN("\xFF\xFEx\0y"), SPAN("x\0")},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct buf out = buf_with_limit(KIB);
        assert_true(text_is_utf16(rows[i][0]));
        text_add_from_utf16(&out, rows[i][0]);
        assert_true(!out.failed && span_equal(buf_span(&out), rows[i][1]));
        buf_free(&out);
    }
    assert_false(text_is_utf16(SPAN("x\0y\0")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_utf16_is_read_by_its_mark),
        cmocka_unit_test(test_percent_coding),
        cmocka_unit_test(test_utf8_on_every_short_run_of_edge_bytes),
        cmocka_unit_test(test_utf8_on_long_text_with_one_change),
        cmocka_unit_test(test_clip_keeps_characters_whole),
        cmocka_unit_test(test_identifiers),
        cmocka_unit_test(test_only_ascii_capitals_are_lowered_at_any_place),
        cmocka_unit_test(test_printable_text_cannot_steer_a_terminal),
        cmocka_unit_test(test_the_nearest_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
