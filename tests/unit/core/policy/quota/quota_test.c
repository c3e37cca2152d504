/* Limits on one account, in virtual time. */
#include "core/policy/quota/quota.h"

#include <math.h>

#include "lib/base/random.h"
#include "unit.h"

#define AT(seconds) ((struct quota_time){(int64_t)((1000 + (seconds)) * 1e9), FEBRUARY_28})
#define CENTS(count) ((int64_t)(count)*10000000)

enum { FEBRUARY_28 = 19781 }; /* of 2024, a leap year */

static const struct quota unlimited = {NONE, NONE, NONE, NAN, NAN};

static struct quota_verdict ask(const struct quota *quota, struct use *use,
                                struct estimate estimate, struct quota_time time) {
    use_advance(use, time);
    quota_adopt(quota, use);
    struct quota_verdict verdict = quota_judge(quota, use, &estimate);
    if (verdict.answer == QUOTA_FITS)
        quota_reserve(quota, use, &estimate);
    return verdict;
}

static void a_backlog_gets_a_minutes_burst_and_then_the_rate(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 50; seed++) {
        struct random random = {seed};
        struct quota quota = unlimited;
        quota.requests_per_minute = 2 + (int64_t)random_below(&random, 500);
        struct use use = {0};
        int64_t admitted = 0;
        for (int64_t ms = 0; ms < 300000; ms += (int64_t)random_below(&random, 200)) {
            while (ask(&quota, &use, (struct estimate){0}, AT((double)ms / 1e3)).answer ==
                   QUOTA_FITS)
                admitted++;
            double due = (double)quota.requests_per_minute * (1 + (double)ms / 60000);
            assert_true((double)admitted <= due + 1e-3 && (double)admitted > due - 1.001);
        }
    }
}

static void the_wait_is_the_least_that_is_enough(void **state) {
    (void)state;
    struct random random = {1};
    struct quota quota = unlimited;
    quota.requests_per_minute = 20;
    quota.tokens_per_minute = 5000;
    struct use use = {0};
    struct quota_time time = AT(0);
    int refusals = 0;
    for (int i = 0; i < 5000; i++) {
        int64_t input = (int64_t)random_below(&random, i % 1000 < 500 ? 5000 : 100);
        struct estimate estimate = {input, .tokens = input + (int64_t)random_below(&random, 200)};
        struct quota_verdict verdict = ask(&quota, &use, estimate, time);
        if (verdict.answer != QUOTA_FITS) {
            refusals++;
            struct quota_time early = {time.now + verdict.wait - NS_PER_MS, time.day};
            assert_int_equal(ask(&quota, &use, estimate, early).answer, QUOTA_NOT_YET);
            time.now += verdict.wait;
            assert_int_equal(ask(&quota, &use, estimate, time).answer, QUOTA_FITS);
        }
        quota_settle(&quota, &use, &estimate, input + (int64_t)random_below(&random, 200), 0);
    }
    assert_true(refusals > 1000);
}

static void tokens_are_given_back_or_owed(void **state) {
    (void)state;
    struct quota quota = unlimited;
    quota.tokens_per_minute = 600;
    struct use use = {0};
    struct estimate large = {100, .tokens = 5000}, small = {10, .tokens = 10};
    assert_int_equal(ask(&quota, &use, (struct estimate){601, .tokens = 601}, AT(0)).answer,
                     QUOTA_NEVER_FITS);
    assert_int_equal(ask(&quota, &use, large, AT(0)).answer, QUOTA_FITS);
    assert_int_equal(ask(&quota, &use, small, AT(0)).answer, QUOTA_HELD);
    assert_int_equal(ask(&quota, &use, small, AT(300)).answer, QUOTA_HELD);
    use = (struct use){0};
    assert_int_equal(ask(&quota, &use, large, AT(0)).answer, QUOTA_FITS);
    quota_settle(&quota, &use, &large, 150, 0);
    assert_int_equal(ask(&quota, &use, small, AT(0)).answer, QUOTA_FITS);
    quota_settle(&quota, &use, &small, 1040, 0);
    assert_int_equal(ask(&quota, &use, small, AT(0)).wait, 60 * NS_PER_S);
}

/* Calls cost anything from nothing to their estimate, and up to 40 are open at once. */
static void parallel_calls_use_up_a_limit_and_stop_near_it(void **state) {
    (void)state;
    struct quota quota = unlimited;
    quota.usd_per_day = 100;
    const struct estimate estimate = {.input_cost = CENTS(1), .cost = CENTS(100)};
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct random random = {seed};
        struct use use = {0};
        for (enum quota_answer answer = QUOTA_FITS; answer != QUOTA_SPENT || use.in_flight;) {
            if (use.in_flight < 40)
                answer = ask(&quota, &use, estimate, AT(0)).answer;
            assert_true(answer != QUOTA_NOT_YET && (answer != QUOTA_HELD || use.in_flight));
            if (use.in_flight && random_below(&random, 3) == 0)
                quota_settle(&quota, &use, &estimate, 0, CENTS(random_below(&random, 101)));
        }
        assert_in_range(use.spent_today, CENTS(10000), CENTS(10099));
        assert_int_equal(use.held, 0);
    }
}

static void an_input_beyond_what_is_left_is_refused_but_a_free_call_is_not(void **state) {
    (void)state;
    struct quota quota = unlimited;
    quota.usd_per_month = 1;
    struct use use = {0};
    struct estimate expensive = {.input_cost = CENTS(101), .cost = CENTS(101)};
    assert_int_equal(ask(&quota, &use, expensive, AT(0)).answer, QUOTA_SPENT);
    quota.usd_per_month = 0;
    assert_int_equal(ask(&quota, &use, (struct estimate){0}, AT(0)).answer, QUOTA_SPENT);
    assert_int_equal(ask(&quota, &use, (struct estimate){.is_free = true}, AT(0)).answer,
                     QUOTA_FITS);
}

static void days_and_months_turn_in_utc(void **state) {
    (void)state;
    struct quota quota = unlimited;
    quota.usd_per_day = 1;
    quota.usd_per_month = 2;
    static const struct {
        int day;
        const char *refused_by;
    } steps[] = {{0, NULL},         {0, "usd_per_day"},   {-1, "usd_per_day"},
                 {1, NULL},         {1, "usd_per_month"}, {2, NULL},
                 {1, "usd_per_day"}};
    struct use use = {0};
    for (size_t i = 0; i < COUNT(steps); i++) {
        struct estimate estimate = {0};
        struct quota_verdict verdict =
            ask(&quota, &use, estimate, (struct quota_time){1, FEBRUARY_28 + steps[i].day});
        assert_int_equal(verdict.answer, steps[i].refused_by ? QUOTA_SPENT : QUOTA_FITS);
        if (steps[i].refused_by)
            assert_string_equal(verdict.key, steps[i].refused_by);
        else
            quota_settle(&quota, &use, &estimate, 0, CENTS(100));
    }
    assert_int_equal(use.spent_this_month, CENTS(100));
    assert_true(quota_spend_share(&quota, &use) == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_backlog_gets_a_minutes_burst_and_then_the_rate),
        cmocka_unit_test(the_wait_is_the_least_that_is_enough),
        cmocka_unit_test(tokens_are_given_back_or_owed),
        cmocka_unit_test(parallel_calls_use_up_a_limit_and_stop_near_it),
        cmocka_unit_test(an_input_beyond_what_is_left_is_refused_but_a_free_call_is_not),
        cmocka_unit_test(days_and_months_turn_in_utc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
