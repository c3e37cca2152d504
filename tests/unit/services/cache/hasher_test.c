#include "unit.h"

#include "lib/base/random.h"
#include "services/cache/hasher.h"

static struct hasher *hasher;

static struct digest digest_of(const char *text) {
    static const char *const names[] = {"stream"};
    struct jdoc doc = {.max_depth = 16, .skip_array_numbers = true};
    const struct jnode *json = jdoc_scan(&doc, span_of(text));
    struct digest digest;
    assert_non_null(json);
    hasher_start(hasher, "test");
    hasher_add_json(hasher, json, &(struct omissions){names, COUNT(names), NULL});
    assert_true(hasher_finish(hasher, &digest));
    jdoc_free(&doc);
    return digest;
}

static bool share_a_key(const char *left, const char *right) {
    struct digest a = digest_of(left), b = digest_of(right);
    return digest_equal(&a, &b);
}

static void near_misses_stay_apart(void **state) {
    (void)state;
    static const char *const pairs[][2] = {
        {"[1,2]", "[1,3]"},
        {"[1,2]", "[12]"},
        {"[1,\"a\"]", "[\"a\",1]"},
        {"[[1],2]", "[[1,2]]"},
        {"[\"a b\"]", "[\"ab\"]"},
        {"{\"a\":1,\"a\":2}", "{\"a\":2,\"a\":1}"},
        {"{\"a\":1,\"A\":2}", "{\"A\":2,\"a\":1}"},
        {"{\"a\":1,\"\\u0061\":2}", "{\"\\u0061\":2,\"a\":1}"},
        {"{\"a\":{\"stream\":1}}", "{\"a\":{}}"},
        {"[{\"stream\":1}]", "[{}]"},
        {"{\"a\":null}", "{}"},
    };
    for (size_t i = 0; i < COUNT(pairs); i++)
        if (share_a_key(pairs[i][0], pairs[i][1]))
            fail_msg("%s and %s", pairs[i][0], pairs[i][1]);
    assert_true(share_a_key("{\"stream\":true,\"a\":[ 1 ]}", "{\"a\":[1]}"));
}

/* The seed decides the value, and `style` its spacing and the order of its keys. */
static void write_value(struct buf *out, uint64_t seed, int depth, struct random *style) {
    static const char *const scalars[] = {"1", "11", "\"1\"", "\"1,1\"", "\"\"", "null"};
    struct random random = {seed};
    uint64_t kind = depth ? random_below(&random, 3) : 0, count = random_below(&random, 3);
    uint64_t inner = random_next(&random), turn = style && kind == 2 ? random_below(style, 2) : 0;
    buf_add_text(out, style && random_below(style, 2) ? " \n" : "");
    if (kind == 0) {
        buf_add_text(out, scalars[inner % COUNT(scalars)]);
        return;
    }
    buf_add_char(out, kind == 1 ? '[' : '{');
    for (uint64_t i = 0; i < count; i++) {
        uint64_t member = (i + turn) % count;
        buf_add_text(out, i ? "," : "");
        if (kind == 2)
            buf_printf(out, "\"%c\":", (int)('a' + member));
        write_value(out, inner + member, depth - 1, style);
    }
    buf_add_char(out, kind == 1 ? ']' : '}');
}

static void values_share_a_key_exactly_when_they_are_equal(void **state) {
    (void)state;
    enum { VALUES = 1500 };
    static struct buf plain[VALUES];
    static struct digest digests[VALUES];
    struct random style = {1};
    for (size_t i = 0; i < VALUES; i++) {
        struct buf styled = plain[i] = buf_with_limit(MIB);
        write_value(&plain[i], i, 3, NULL);
        write_value(&styled, i, 3, &style);
        digests[i] = digest_of(buf_text(&styled));
        buf_free(&styled);
        for (size_t j = 0; j < i; j++)
            assert_true(digest_equal(&digests[i], &digests[j]) ==
                        span_equal(buf_span(&plain[i]), buf_span(&plain[j])));
    }
    for (size_t i = 0; i < VALUES; i++)
        buf_free(&plain[i]);
}

static void every_member_of_a_large_object_counts(void **state) {
    (void)state;
    for (int size = 50; size <= 5000; size *= 10) {
        struct buf text = buf_with_limit(MIB);
        for (int i = 0; i < size; i++)
            buf_printf(&text, "%c\"%d\":1", i ? ',' : '{', i);
        buf_add_char(&text, '}');
        struct digest before = digest_of(buf_text(&text));
        text.data[text.len - 2] = '2';
        struct digest after = digest_of(buf_text(&text));
        assert_false(digest_equal(&before, &after));
        buf_free(&text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(near_misses_stay_apart),
        cmocka_unit_test(values_share_a_key_exactly_when_they_are_equal),
        cmocka_unit_test(every_member_of_a_large_object_counts),
    };
    hasher = hasher_new();
    int status = cmocka_run_group_tests(tests, NULL, NULL);
    hasher_free(hasher);
    return status;
}
