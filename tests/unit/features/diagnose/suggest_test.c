#include "features/diagnose/suggest.h"

#include "stored.h"

enum { CALLS = 20000, RARE_CALLS = 50 };

/* By day calls are five times as many as by night, and only those by day ever fail or run late. */
static struct trace *a_day_of_calls(void) {
    static struct trace calls[CALLS + RARE_CALLS];
    struct random random = {3};
    for (size_t i = 0; i < COUNT(calls); i++) {
        bool by_day = i % 6 != 0;
        struct trace *call = &calls[i];
        *call = call_at((int64_t)random_below(&random, 12 * US_PER_HOUR) +
                        (by_day ? 12 * US_PER_HOUR : 0));
        call->upstream_stream = true;
        call->ttft_us = (int64_t)(200000 * (1 - (by_day ? 3 : 0) * log(1 - random_unit(&random))));
        call->tpot_ns = 20000000 + (int64_t)random_below(&random, 10000000);
        call->usage.input = 1000;
        call->usage.output = 50 + (int64_t)random_below(&random, 100);
        call->total_us = call->ttft_us + call->usage.output * call->tpot_ns / 1000;
        call->status = by_day && i % 10 == 1 ? CALL_ERROR : CALL_OK;
        call->within_budget = call->status == CALL_OK;
        if (i >= CALLS)
            call->workflow = SPAN("rare");
    }
    store_calls(calls, COUNT(calls));
    return calls;
}

static struct suggestions suggest(int64_t sample) {
    struct suggestions found;
    struct database db = open_reader();
    suggestions_build(&found, &db,
                      &(struct suggest_query){.period = ALL_TIME, .rank = 0.9, .sample = sample});
    assert_false(db.failed);
    database_close(&db);
    assert_int_equal(found.count, 2);
    return found;
}

static void test_a_sample_and_a_bound_agree_with_all_the_traces(void **state) {
    (void)state;
    const struct trace *calls = a_day_of_calls();
    struct suggestions whole = suggest(SUGGEST_SAMPLE), sampled = suggest(4000);
    const struct suggested_limit *limits = whole.all[0].limits;
    int within = 0;
    for (const struct trace *call = calls; call < calls + CALLS; call++)
        within += call->status == CALL_OK && call->ttft_us <= limits[SUGGEST_TTFT].value * 1000;
    assert_in_range(within, CALLS * 81 / 100, CALLS * 88 / 100);
    assert_int_equal(whole.all[0].basis, BASIS_EXACT);
    assert_float_equal(whole.all[0].attainment, (double)within / CALLS, 1e-6);
    assert_true(limits[SUGGEST_TTFT].value +
                    (limits[SUGGEST_OUTPUT].value - 1) * limits[SUGGEST_TPOT].value <=
                limits[SUGGEST_TOTAL].value);

    assert_int_equal(sampled.all[0].basis, BASIS_SAMPLE);
    assert_in_range(sampled.all[0].read, 3500, 4500);
    assert_float_equal(sampled.all[0].attainment, whole.all[0].attainment, 0.015);
    assert_int_equal(sampled.all[1].basis, BASIS_AT_LEAST);
    assert_true(sampled.all[1].attainment <= whole.all[1].attainment);
    assert_true(sampled.all[1].attainment > whole.all[1].attainment - 0.05);

    apply_retention((struct retention){1000, NONE, NONE, NONE}, 3 * US_PER_DAY);
    struct suggestions rolled = suggest(SUGGEST_SAMPLE);
    assert_int_equal(rolled.all[0].basis, BASIS_AT_LEAST);
    assert_int_equal(rolled.all[0].limits[SUGGEST_TTFT].value, limits[SUGGEST_TTFT].value);
    assert_true(rolled.all[0].attainment <= whole.all[0].attainment);
    suggestions_free(&whole);
    suggestions_free(&sampled);
    suggestions_free(&rolled);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(test_a_sample_and_a_bound_agree_with_all_the_traces)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
