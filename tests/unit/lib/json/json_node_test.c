#include <math.h>

#include "lib/json/node.h"
#include "lib/json/write.h"
#include "unit.h"

static struct jdoc doc = {.max_depth = 16};

static const struct jnode *scan(const char *text) {
    const struct jnode *root = jdoc_scan(&doc, span_of(text));
    assert_non_null(root);
    return root;
}

static void test_lookups_step_over_nested_values(void **state) {
    (void)state;
    const struct jnode *root =
        scan(" {\"a\": {\"b\": [1, {\"c\": 2}]}, \"c\": 1.50, \"d\": null} ");
    assert_span_equal(jnode_raw(jnode_get(root, "a")), "{\"b\": [1, {\"c\": 2}]}");
    assert_span_equal(jnode_raw(jnode_get(root, "c")), "1.50");
    assert_int_equal(jnode_length(root), 3);
    assert_int_equal(jnode_length(jnode_get(jnode_get(root, "a"), "b")), 2);
    assert_null(jnode_get(root, "b"));
    assert_null(jnode_next(root));
    assert_false(jnode_is_set(jnode_get(root, "d")));
}

static void test_the_wrong_type_finds_nothing(void **state) {
    (void)state;
    const struct jnode *root = scan("[\"a\",{},[]]");
    assert_null(jnode_get(root, "a"));
    assert_null(jnode_get(NULL, "a"));
    assert_null(jnode_first(jnode_first(root)));
    assert_null(jnode_inner(root).at);
    assert_false(jnode_is(NULL, ""));
    assert_int_equal(jnode_length(NULL), 0);
    assert_int_equal(jnode_count(NULL), NONE);
    assert_true(isnan(jnode_number(root)));
}

static void test_keys_are_compared_after_unescaping(void **state) {
    (void)state;
    static const char *const names[] = {"model", "stream", "n"};
    const struct jnode *values[COUNT(names)];
    assert_null(jnode_pick(scan("{\"\\u006dodel\":1,\"models\":2,\"n\":3,\"x\":0,\"x\":0}"), names,
                           COUNT(names), values));
    assert_span_equal(jnode_raw(values[0]), "1");
    assert_null(values[1]);
    assert_span_equal(jnode_raw(values[2]), "3");
    assert_string_equal(
        jnode_pick(scan("{\"model\":1,\"mod\\u0065l\":2}"), names, COUNT(names), values), "model");
    assert_false(jnode_is(scan("\"model\\u0000\""), "model"));
    assert_false(jnode_is(scan("\"mod\\u0065\""), "model"));
}

static void test_text_is_unescaped(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {"\"\\\"\\\\\\/\\b\\f\\n\\r\\t\"", "\"\\/\b\f\n\r\t"},
        {"\"\\u00E9\\u4e2d é\"", "é中 é"},
        {"\"\\ud83d\\uDE00\"", "😀"},
        {"\"\\ud83d\"", "\xEF\xBF\xBD"},
        {"\"\\ude00x\"", "\xEF\xBF\xBDx"},
        {"\"\\ud83d\\u0078\"", "\xEF\xBF\xBDx"},
        {"\"\\ud83d\\\\ude00\"", "\xEF\xBF\xBD\\ude00"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct buf text = buf_with_limit(KIB);
        jnode_add_text(&text, scan(rows[i][0]));
        assert_span_equal(buf_span(&text), rows[i][1]);
        assert_true(jnode_is(scan(rows[i][0]), rows[i][1]));
        buf_free(&text);
    }
}

static void test_counts_in_any_spelling(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t want;
    } rows[] = {{"0", 0},
                {"7", 7},
                {"7.0", 7},
                {"7e2", 700},
                {"70E-1", 7},
                {"7.5", NONE},
                {"-1", NONE},
                {"\"7\"", NONE},
                {"null", NONE},
                {"1e30", INT64_C(1) << 53},
                {"99999999999999999999", INT64_C(1) << 53}};
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_int_equal(jnode_count(scan(rows[i].text)), rows[i].want);
}

static void test_array_numbers_can_be_skipped(void **state) {
    (void)state;
    struct jdoc lean = {.max_depth = 8, .skip_array_numbers = true};
    const struct jnode *root = jdoc_scan(&lean, SPAN("{\"v\":[1,2],\"m\":[1,\"a\",2],\"n\":3}"));
    assert_int_equal(jnode_length(jnode_get(root, "v")), 0);
    assert_int_equal(jnode_length(jnode_get(root, "m")), 1);
    assert_int_equal(jnode_count(jnode_get(root, "n")), 3);
    jdoc_free(&lean);
}

static void test_wide_text_is_noted(void **state) {
    (void)state;
    scan("{\"é\":1}");
    assert_true(doc.has_wide_text);
    scan("[\"a\\n\"]");
    assert_false(doc.has_wide_text);
}

static void test_written_strings_read_back(void **state) {
    (void)state;
    char ascii[128];
    for (size_t i = 0; i < sizeof ascii; i++)
        ascii[i] = (char)i;
    struct buf json = buf_with_limit(KIB), text = buf_with_limit(KIB);
    jwrite_string(&json, (struct span){ascii, sizeof ascii});
    jnode_add_text(&text, scan(buf_text(&json)));
    assert_true(span_equal(buf_span(&text), (struct span){ascii, sizeof ascii}));
    buf_clear(&json);
    jwrite_string(&json, SPAN("é\xFF\xE4\xB8"));
    jwrite_string(&json, SPAN_NONE);
    assert_span_equal(buf_span(&json), "\"é\\ufffd\\ufffd\\ufffd\"null");
    buf_free(&json);
    buf_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_lookups_step_over_nested_values),
        cmocka_unit_test(test_the_wrong_type_finds_nothing),
        cmocka_unit_test(test_keys_are_compared_after_unescaping),
        cmocka_unit_test(test_text_is_unescaped),
        cmocka_unit_test(test_counts_in_any_spelling),
        cmocka_unit_test(test_array_numbers_can_be_skipped),
        cmocka_unit_test(test_wide_text_is_noted),
        cmocka_unit_test(test_written_strings_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
