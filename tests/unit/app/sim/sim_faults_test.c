#include "app/sim/fault.h"
#include "app/sim/rate_limit.h"
#include "unit.h"

static struct sim_faults parsed(const char *text) {
    struct sim_faults faults = {0};
    struct error error;
    if (!sim_faults_parse(&faults, span_of(text), &error))
        fail_msg("%s", error.message);
    return faults;
}

static struct sim_fault draw_at(struct sim_faults *faults, int64_t ms) {
    static struct random random;
    return sim_faults_draw(faults, SPAN("m"), ms * NS_PER_MS, &random);
}

static void test_a_share_of_calls_is_struck(void **state) {
    (void)state;
    struct sim_faults faults = parsed(" slow_start, wait=10s, share=5% \r\n");
    int64_t struck = 0;
    for (int i = 0; i < 10000; i++)
        struck += draw_at(&faults, 0).wait_ms == 10000;
    assert_in_range(struck, 430, 570);
}

static void test_faults_keep_to_their_times_and_counts(void **state) {
    (void)state;
    struct sim_faults flap = parsed("flap"), phases = parsed("500,count=1;cut,for=1s\n429,model=x");
    assert_int_equal(draw_at(&flap, 4999).status, 503);
    assert_int_equal(draw_at(&flap, 5000).kind, SIM_HEALTHY);
    assert_int_equal(draw_at(&flap, 10000).status, 503);
    assert_int_equal(draw_at(&phases, 0).status, 500);
    assert_int_equal(draw_at(&phases, 999).kind, SIM_CUT);
    assert_int_equal(draw_at(&phases, 1000).kind, SIM_HEALTHY);
}

static void test_bad_faults_are_explained(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {"200", "unknown fault"},
        {"stall,wait=5", "duration"},
        {"cut,share=0.5", "0% to 100%"},
        {"cut,wait=1s", "takes after, share"},
        {"flap,every=0s", "from 1ms"},
        {"cut,after=-1", "number of tokens"},
        {"cut;cut;cut;cut;cut;cut;cut;cut;cut;cut;cut;cut;cut;cut;cut;cut;cut", "at most 16"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct error error;
        assert_false(sim_faults_parse(&(struct sim_faults){0}, span_of(rows[i][0]), &error));
        assert_contains(error.message, rows[i][1]);
    }
}

static void test_a_rate_limit_lets_in_after_the_wait_that_it_names(void **state) {
    (void)state;
    struct rate_limit limit = rate_limit_of(NONE, 6000);
    assert_null(rate_limit_take(&limit, 5900, 0).exceeded);
    struct rate_verdict verdict = rate_limit_take(&limit, 300, 0);
    assert_ptr_equal(verdict.exceeded, &limit.tokens);
    assert_int_equal(verdict.retry_after_ms, 2000);
    assert_non_null(rate_limit_take(&limit, 300, 1999 * NS_PER_MS).exceeded);
    assert_null(rate_limit_take(&limit, 300, 2001 * NS_PER_MS).exceeded);
    assert_int_equal(rate_limit_take(&limit, 6001, 600 * NS_PER_S).retry_after_ms, NONE);
}

static void test_rate_limit_headers(void **state) {
    (void)state;
    struct rate_limit limit = rate_limit_of(120, 6000);
    struct buf out = buf_with_limit(4 * KIB);
    assert_null(rate_limit_take(&limit, 150, 0).exceeded);
    rate_limit_add_headers(&limit, false, 0, &out);
    rate_limit_add_headers(&limit, true, 0, &out);
    assert_contains(buf_text(&out), "x-ratelimit-reset-requests: 500ms\r\n");
    assert_contains(buf_text(&out), "x-ratelimit-remaining-tokens: 5850\r\n");
    assert_contains(buf_text(&out), "x-ratelimit-reset-tokens: 1.5s\r\n");
    assert_contains(buf_text(&out), "anthropic-ratelimit-tokens-reset: 1970-01-01T00:00:01.500Z");
    buf_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_share_of_calls_is_struck),
        cmocka_unit_test(test_faults_keep_to_their_times_and_counts),
        cmocka_unit_test(test_bad_faults_are_explained),
        cmocka_unit_test(test_a_rate_limit_lets_in_after_the_wait_that_it_names),
        cmocka_unit_test(test_rate_limit_headers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
