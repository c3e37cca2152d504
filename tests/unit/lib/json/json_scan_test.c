#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/random.h"
#include "lib/json/node.h"
#include "lib/json/string_scan.h"
#include "unit.h"

/* Scans a copy of exactly the text's size, so that the sanitizer sees a read past its end. */
static bool accepts(struct span text, size_t max_depth) {
    char *copy = malloc(MAX(text.len, (size_t)1));
    assert_non_null(copy);
    memcpy(copy, text.at, text.len);
    struct jdoc doc = {.max_depth = max_depth};
    bool accepted = jdoc_scan(&doc, (struct span){copy, text.len}) != NULL;
    assert_true(accepted || (doc.problem && doc.problem_offset <= text.len));
    doc.skip_array_numbers = true;
    assert_int_equal(jdoc_scan(&doc, (struct span){copy, text.len}) != NULL, accepted);
    jdoc_free(&doc);
    free(copy);
    return accepted;
}

/* JSONTestSuite: y_ files must parse, n_ files must not, and i_ files may do either. */
static void test_the_public_suite(void **state) {
    (void)state;
    const char *folder = SOURCE_DIR "/../shared/data/json-parsing";
    DIR *files = opendir(folder);
    if (!files) {
        print_message("JSONTestSuite is not at %s\n", folder);
        skip();
        return;
    }
    size_t count = 0;
    for (struct dirent *file; (file = readdir(files));) {
        if (!span_ends(span_of(file->d_name), ".json"))
            continue;
        char path[4096];
        snprintf(path, sizeof path, "%s/%s", folder, file->d_name);
        struct buf text = buf_with_limit(MIB);
        assert_true(buf_add_file(&text, path));
        bool accepted = accepts(buf_span(&text), 1024);
        if (file->d_name[0] == (accepted ? 'n' : 'y'))
            fail_msg("%s was %s", file->d_name, accepted ? "accepted" : "refused");
        buf_free(&text);
        count++;
    }
    closedir(files);
    assert_true(count > 250);
}

static void test_valid_text(void **state) {
    (void)state;
    static const char *const rows[] = {"0",
                                       "-0",
                                       "1E+2",
                                       "-1.50e-007",
                                       "123456789012345678901234567890",
                                       "1e999",
                                       "null",
                                       " \t\r\ntrue\n",
                                       "\"\"",
                                       "\"\\ud800\"",
                                       "\"\\u0000\x7f\"",
                                       "\"\\\\\"",
                                       "[]",
                                       "[[],{}]",
                                       "{\"\":0,\"\":1}",
                                       "{ \"a\" : [ 1 , { \"b\" : false } ] }"};
    for (size_t i = 0; i < COUNT(rows); i++)
        if (!accepts(span_of(rows[i]), 8))
            fail_msg("refused %s", rows[i]);
}

static void test_invalid_text(void **state) {
    (void)state;
    static const char *const rows[] = {"",        " ",           "01",
                                       "+1",      "1.",          ".5",
                                       "1e",      "-",           "NaN",
                                       "nul",     "nulll",       "True",
                                       "1 2",     "'a'",         "\"a",
                                       "\"\\x\"", "\"\\u12g4\"", "\"\t\"",
                                       "\"\\\"",  "[1,]",        "[,1]",
                                       "[1 2]",   "[}",          "{]",
                                       "[]]",     "{\"a\"}",     "{\"a\":}",
                                       "{a:1}",   "{1:1}",       "{\"a\":1,}",
                                       "{,}",     "{}{}",        "\xEF\xBB\xBF{}",
                                       "[1]\f",   "/**/1"};
    for (size_t i = 0; i < COUNT(rows); i++)
        if (accepts(span_of(rows[i]), 8))
            fail_msg("accepted %s", rows[i]);
    assert_false(accepts(SPAN("{}\0"), 8));
    assert_false(accepts(SPAN("[\0]"), 8));
}

static void test_every_cut_is_refused(void **state) {
    (void)state;
    struct span text = SPAN("{\"a\":[1.5e3,true,null,false,\"x\\u00e9\\n\"],\"b\":{\"c\":-0}}");
    assert_true(accepts(text, 8));
    for (size_t len = 0; len < text.len; len++)
        assert_false(accepts(span_head(text, len), 8));
}

static void test_depth_limit(void **state) {
    (void)state;
    assert_true(accepts(SPAN("[{\"a\":[]},[[1]]]"), 3));
    assert_false(accepts(SPAN("[{\"a\":[{}]}]"), 3));
}

static void test_a_problem_has_its_place(void **state) {
    (void)state;
    struct jdoc doc = {.max_depth = 8};
    assert_null(jdoc_scan(&doc, SPAN("{\"a\" 1}")));
    assert_int_equal(doc.problem_offset, 5);
    assert_contains(doc.problem, "':'");
    assert_null(jdoc_scan(&doc, SPAN("[1,")));
    assert_contains(doc.problem, "ends early");
    jdoc_free(&doc);
}

static void test_a_large_document_grows_the_table(void **state) {
    (void)state;
    struct buf text = buf_with_limit(MIB);
    for (int i = 0; i < 20000; i++)
        buf_printf(&text, "%c[%d]", i ? ',' : '[', i);
    buf_add_char(&text, ']');
    struct jdoc doc = {.max_depth = 8};
    int64_t seen = 0;
    JNODE_EACH(element, jdoc_scan(&doc, buf_span(&text)))
        assert_int_equal(jnode_count(jnode_first(element)), seen++);
    assert_int_equal(seen, 20000);
    jdoc_trim(&doc);
    assert_null(doc.nodes);
    buf_free(&text);
}

static void compare_scanners(struct span text, size_t alignment) {
    char *block = malloc(alignment + text.len + !text.len);
    assert_non_null(block);
    char *at = memcpy(block + alignment, text.at, text.len), *end = at + text.len;
    string_scanner *scanners[STRING_SCANNERS_MAX + 1];
    size_t count = string_scanners(scanners);
    scanners[count++] = string_scan;
    unsigned want_traits = 0;
    const char *want = scanners[0](at, end, &want_traits);
    for (size_t i = 1; i < count; i++) {
        unsigned traits = 0;
        const char *got = scanners[i](at, end, &traits);
        if (got != want || traits != want_traits)
            fail_msg("scanner %zu: stop %td and traits %u, not %td and %u, in %.*s", i, got - at,
                     traits, want - at, want_traits, SPAN_ARG(text));
    }
    free(block);
}

static const char *const pieces[] = {"\\\"", "\\\\",  "\\n",      "\\u00e9", "\xC3\xA9",
                                     "\x7F", " ",     "\\\\\\\"", "\"",      "\x1F",
                                     "\\x",  "\\u12", "\\\xC3",   "\\"};
enum { HARMLESS_PIECES = 8 };

static void test_scanners_agree_on_each_piece_at_each_place(void **state) {
    (void)state;
    struct buf text = buf_with_limit(KIB);
    for (size_t piece = 0; piece < COUNT(pieces); piece++) {
        for (int before = 0; before <= 130; before++) {
            buf_clear(&text);
            buf_printf(&text, "%*s%s", before, "", pieces[piece]);
            compare_scanners(buf_span(&text), 0);
            buf_printf(&text, "%70s\"\xC3\xA9\\n%70s", "", ""); /* what follows adds no trait */
            for (size_t alignment = 0; alignment < 64; alignment++)
                compare_scanners(buf_span(&text), alignment);
        }
    }
    buf_free(&text);
}

static void test_scanners_agree_on_random_text(void **state) {
    (void)state;
    struct random random = {1};
    struct buf text = buf_with_limit(64 * KIB);
    for (size_t round = 0; round < 4000; round++) {
        buf_clear(&text);
        uint64_t spread = 1 + random_below(&random, 30);
        for (uint64_t left = random_below(&random, 120); left; left--) {
            size_t choice = random_below(&random, 60) ? HARMLESS_PIECES : COUNT(pieces);
            buf_printf(&text, "%*s", (int)random_below(&random, spread), "");
            buf_add_text(&text, pieces[random_below(&random, choice)]);
        }
        compare_scanners(buf_span(&text), round % 64);
    }
    buf_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_public_suite),
        cmocka_unit_test(test_valid_text),
        cmocka_unit_test(test_invalid_text),
        cmocka_unit_test(test_every_cut_is_refused),
        cmocka_unit_test(test_depth_limit),
        cmocka_unit_test(test_a_problem_has_its_place),
        cmocka_unit_test(test_a_large_document_grows_the_table),
        cmocka_unit_test(test_scanners_agree_on_each_piece_at_each_place),
        cmocka_unit_test(test_scanners_agree_on_random_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
