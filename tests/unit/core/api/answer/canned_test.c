#include "answers.h"

#include "core/api/accept.h"
#include "core/api/answer/canned.h"

static const enum api routes[] = {API_CHAT, API_COMPLETIONS, API_RESPONSES, API_MESSAGES};
static const char text[] = "Sorry: \"$t\" \\ 100%s\n\ndata: é 😀";

static const char *canned(enum api api, bool stream, bool wants_usage) {
    struct buf out = buf_with_limit(MIB);
    canned_write(api, stream, wants_usage, SPAN("m\"1"), SPAN("7"), 99, span_of(text), &out);
    return keep(&out);
}

static void test_the_text_comes_back(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(routes); i++) {
        const struct jnode *whole = scanned(canned(routes[i], false, false));
        struct buf got = buf_with_limit(KIB);
        answer_add_text(routes[i], whole, &got);
        assert_string_equal(keep(&got), text);
        assert_true(jnode_is(jnode_get(whole, "model"), "m\"1"));
    }
}

static void test_the_stream_says_what_the_body_does(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(routes); i++) {
        const char *stream = canned(routes[i], true, true);
        assert_whole_stream(routes[i], stream);
        assert_same_json(assembled(routes[i], stream), canned(routes[i], false, false));
    }
}

static void test_a_usage_chunk_comes_only_on_request(void **state) {
    (void)state;
    assert_null(strstr(canned(API_CHAT, true, false), "usage"));
    assert_null(strstr(canned(API_COMPLETIONS, true, false), "usage"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_text_comes_back),
        cmocka_unit_test(test_the_stream_says_what_the_body_does),
        cmocka_unit_test(test_a_usage_chunk_comes_only_on_request),
    };
    return cmocka_run_group_tests(tests, NULL, answers_teardown);
}
