/* Retries, races, money and breakers, in virtual time. */
#include <math.h>

#include "core/policy/budget/budget.h"
#include "core/policy/budget/cost.h"
#include "core/policy/routing/breaker.h"
#include "core/policy/routing/retry.h"
#include "core/policy/routing/retry_budget.h"
#include "core/policy/routing/speed.h"
#include "lib/base/random.h"
#include "unit.h"

#define MS(count) ((int64_t)(count)*NS_PER_MS)
#define ZERO (100 * NS_PER_S)
enum { CASES = 50000 };

static const struct budget usual = {.max_ttft_ms = 1000,
                                    .max_tpot_ms = NONE,
                                    .max_total_ms = 10000,
                                    .max_attempt_ms = NONE,
                                    .max_retries = 1,
                                    .backup_after_ms = BACKUP_AUTO,
                                    .class = CLASS_INTERACTIVE};

static int64_t below(struct random *r, int64_t bound) {
    return (int64_t)random_below(r, (uint64_t)bound);
}

static int64_t sometimes(struct random *r, int64_t bound) {
    return below(r, 3) ? below(r, bound) : NONE;
}

static struct budget any_budget(struct random *r) {
    const int64_t backups[] = {BACKUP_AUTO, BACKUP_AUTO, BACKUP_OFF, below(r, 5000)};
    return (struct budget){.max_ttft_ms = sometimes(r, 5000),
                           .max_total_ms = 1 + below(r, 30000),
                           .max_stall_ms = 1 + below(r, 30000),
                           .max_attempt_ms = sometimes(r, 30000),
                           .max_retries = below(r, 11),
                           .on_late = (enum on_late)below(r, 2),
                           .backup_after_ms = backups[below(r, 4)],
                           .class = (enum call_class)below(r, 3)};
}

static void no_wait_passes_a_deadline(void **state) {
    (void)state;
    struct random r = {1};
    int retried = 0;
    for (int i = 0; i < CASES; i++) {
        struct budget budget = any_budget(&r);
        struct retry_facts facts = {.start_time = ZERO, .now = ZERO, .streams = below(&r, 2)};
        for (;; facts.retries++, retried++) {
            facts.now += below(&r, MS(1500));
            facts.retry_after = sometimes(&r, below(&r, 8) ? MS(2000) : MS(86400000));
            facts.usual_wait = sometimes(&r, MS(1000));
            facts.needs_no_pause = below(&r, 4) == 0;
            facts.has_other_model = below(&r, 2);
            facts.jitter = random_unit(&r);
            int64_t at = retry_at(&budget, &facts);
            if (at == NEVER)
                break;
            assert_true(facts.retries < budget.max_retries);
            assert_true(at >= facts.now + (facts.needs_no_pause ? 0 : facts.retry_after));
            assert_true(at < ZERO + MS(budget.max_total_ms));
            assert_true(!facts.streams || at < clock_after_ms(ZERO, budget.max_ttft_ms));
            facts.now = at;
        }
        struct progress progress = {ZERO,         below(&r, 2), below(&r, 2), below(&r, 2),
                                    below(&r, 2), facts.now,    facts.now};
        assert_true(budget_next_limit(&budget, &progress).at <= ZERO + MS(budget.max_total_ms));
    }
    assert_true(retried > CASES / 2);
}

static void no_hedge_starts_too_soon_or_too_late(void **state) {
    (void)state;
    struct random r = {2};
    int raced = 0;
    for (int i = 0; i < CASES; i++) {
        struct budget budget = any_budget(&r);
        struct hedge_facts facts = {
            ZERO,  ZERO + below(&r, MS(3000)), below(&r, 2),           below(&r, 4) == 0,
            false, sometimes(&r, MS(2000)),    sometimes(&r, MS(2000))};
        int64_t at = hedge_at(&budget, &facts);
        if (at == NEVER)
            continue;
        raced++;
        assert_false(facts.high_risk || budget.class == CLASS_BACKGROUND ||
                     budget.backup_after_ms == BACKUP_OFF);
        assert_in_range(at, facts.started_at, ZERO + MS(budget.max_total_ms) - 1);
        assert_true(budget.backup_after_ms != BACKUP_AUTO ||
                    at >= facts.started_at + 2 * facts.usual_wait);
    }
    assert_true(raced > CASES / 10);
}

static void when_auto_races(void **state) {
    (void)state;
    static const struct {
        bool streams;
        int64_t usual_ms, backup_ms, want_ms;
    } rows[] = {{true, NONE, 200, 800},   {true, 200, NONE, 800}, {true, 200, 200, 700},
                {true, 100, 10, 800},     {true, 100, 900, 300},  {true, 700, 200, 1400},
                {false, NONE, NONE, 5000}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct hedge_facts facts = {.start_time = ZERO,
                                    .started_at = ZERO,
                                    .streams = rows[i].streams,
                                    .usual_wait = MAX(MS(rows[i].usual_ms), NONE),
                                    .backup_wait = MAX(MS(rows[i].backup_ms), NONE)};
        assert_int_equal(hedge_at(&usual, &facts), ZERO + MS(rows[i].want_ms));
    }
}

/* Attempts start, fail and hedge at random, and each then costs the most that it can. */
static double spend_at_worst(struct random *r, double limit_usd, int *started) {
    struct max_cost open[3], billed[3];
    struct remaining_cost remaining_cost = {
        .limit_usd = limit_usd, .open = open, .streams = below(r, 2)};
    int64_t input = 1 + below(r, 20000), choices = below(r, 4);
    for (int step = 0; step < 8; step++) {
        if (remaining_cost.open_count == COUNT(open) ||
            (remaining_cost.open_count && below(r, 2))) {
            const struct max_cost *failed = &billed[--remaining_cost.open_count];
            /* A stream that has made output has won, which ends the others. */
            bool made_output = !remaining_cost.streams || remaining_cost.open_count == 0;
            remaining_cost.spent_usd +=
                failed->input_usd + (made_output ? failed->output_usd * random_unit(r) : 0);
        }
        struct price price = {.input = random_unit(r) * 5, .output = random_unit(r) * 20};
        int64_t wanted = sometimes(r, 4000);
        struct purchase purchase = {.input_tokens = input, .choices = choices, .cap = wanted};
        if (!cost_fit(&remaining_cost, &price, &purchase, &open[remaining_cost.open_count]))
            continue;
        assert_true(wanted == NONE || purchase.cap <= wanted);
        billed[remaining_cost.open_count++] =
            (struct max_cost){(double)input * price.input / 1e6,
                              (double)(choices * MAX(purchase.cap, 0)) * price.output / 1e6, false};
        assert_true(choices == 0 || purchase.cap != NONE);
        ++*started;
    }
    double outputs = 0;
    for (size_t i = 0; i < remaining_cost.open_count; i++) {
        remaining_cost.spent_usd += billed[i].input_usd;
        outputs = remaining_cost.streams ? fmax(outputs, billed[i].output_usd)
                                         : outputs + billed[i].output_usd;
    }
    return remaining_cost.spent_usd + outputs;
}

static void no_attempt_starts_that_the_money_forbids(void **state) {
    (void)state;
    struct random r = {3};
    int started = 0;
    for (int i = 0; i < CASES; i++) {
        double limit_usd = random_unit(&r) * 0.3;
        assert_true(spend_at_worst(&r, limit_usd, &started) <= limit_usd + 1e-9);
    }
    assert_in_range(started, CASES, 7 * CASES);
    struct price unknown = PRICE_UNKNOWN;
    assert_false(cost_fit(&(struct remaining_cost){.limit_usd = 1}, &unknown,
                          &(struct purchase){10, 1, .cap = 10}, &(struct max_cost){0}));
}

static void cached_tokens_have_their_own_prices(void **state) {
    (void)state;
    const struct price price = {2, 0.5, 2.5, 4, .output = 8};
    assert_float_equal(
        cost_of_usage(&price, &(struct usage){1000, 800, NONE, NONE, 10, NONE, false}) * 1e6, 880,
        1e-3);
    assert_float_equal(cost_of_usage(&price, &(struct usage){1000, 0, 600, 100, 0, NONE, false}) *
                           1e6,
                       2450, 1e-3);
}

static void retries_stay_within_their_budget(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 50; seed++) {
        struct random r = {seed};
        struct retry_budget_settings budget = {random_unit(&r) / 2, (double)below(&r, 20)};
        struct retry_budget retry_budget = {0};
        int64_t now = ZERO, granted = 0, calls = 2000;
        for (int64_t call = 1; call <= calls; call++) {
            retry_budget_earn(&retry_budget, &budget, now += below(&r, MS(20)));
            while (retry_budget_spend(&retry_budget, &budget, now))
                granted++;
            double most = budget.share * (double)call +
                          budget.per_second * (1.02 + (double)(now - ZERO) / NS_PER_S);
            assert_true((double)granted <= most && (double)granted > most - 2);
        }
    }
}

static void earned_retries_expire(void **state) {
    (void)state;
    const struct retry_budget_settings budget = {0.2, 0};
    struct retry_budget retry_budget = {0};
    for (int call = 0; call < 100; call++)
        retry_budget_earn(&retry_budget, &budget, ZERO);
    assert_true(retry_budget_spend(&retry_budget, &budget, ZERO + 9 * NS_PER_S));
    assert_false(retry_budget_spend(&retry_budget, &budget, ZERO + 10 * NS_PER_S));
}

static void a_breaker_opens_probes_and_closes(void **state) {
    (void)state;
    const struct breaker_settings settings = {3, 10000};
    const enum sign signs[] = {SIGN_FAILED, SIGN_FAILED, SIGN_BEGAN,
                               SIGN_FAILED, SIGN_FAILED, SIGN_FAILED};
    struct breaker breaker = {0};
    for (size_t i = 0; i < COUNT(signs); i++) {
        assert_false(breaker.open);
        breaker_note(&breaker, &settings, signs[i], ZERO, ZERO + 1);
    }
    breaker_note(&breaker, &settings, SIGN_COMPLETED, ZERO, ZERO + 2); /* began before it opened */
    assert_true(breaker.open);
    assert_false(breaker_claim_probe(&breaker, &settings, ZERO + MS(9999)));
    assert_true(breaker_claim_probe(&breaker, &settings, ZERO + MS(10001)));
    assert_false(breaker_claim_probe(&breaker, &settings, ZERO + MS(10002)));
    breaker_note(&breaker, &settings, SIGN_BEGAN, ZERO + MS(10001), ZERO + MS(10100));
    assert_false(breaker.open);
    for (int64_t at = ZERO + MS(20000); at < ZERO + MS(20003); at += MS(1)) {
        breaker_note(&breaker, &settings, SIGN_BEGAN, at, at);
        breaker_note(&breaker, &settings, SIGN_BROKE, at, at);
    }
    assert_true(breaker.open);
}

static void a_models_standing_follows_its_median(void **state) {
    (void)state;
    struct series series = {0};
    series_add(&series, MS(9000));
    series_add(&series, MS(200));
    assert_int_equal(series_median(&series), NONE);
    series_add(&series, MS(600));
    struct speed speed = {series_median(&series), series_least(&series), NONE};
    assert_int_equal(speed.least_wait, MS(200));
    assert_int_equal(speed_health_status(&speed, &usual, MS(400)), HEALTH_FITS);
    assert_int_equal(speed_health_status(&speed, &usual, MS(401)), HEALTH_TIGHT);
    series_restart(&series, MS(1001));
    speed.wait = series_median(&series);
    assert_int_equal(speed_health_status(&speed, &usual, 0), HEALTH_SLOW);
}

static void one_slow_probe_holds_no_hedge_back(void **state) {
    (void)state;
    struct series series = {0};
    for (int i = 0; i < SERIES_LENGTH; i++)
        series_add(&series, MS(200));
    series_restart(&series, MS(4000));
    series_restart(&series, MS(1300));
    assert_int_equal(series_usual(&series), MS(200));
    struct series filled = series;
    for (int i = SERIES_ENOUGH; i < SERIES_LENGTH; i++)
        series_add(&filled, MS(1300));
    assert_int_equal(series_usual(&filled), MS(1300));
    series_restart(&series, MS(1400));
    assert_int_equal(series_usual(&series), MS(1400));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_wait_passes_a_deadline),
                                       cmocka_unit_test(no_hedge_starts_too_soon_or_too_late),
                                       cmocka_unit_test(when_auto_races),
                                       cmocka_unit_test(one_slow_probe_holds_no_hedge_back),
                                       cmocka_unit_test(no_attempt_starts_that_the_money_forbids),
                                       cmocka_unit_test(cached_tokens_have_their_own_prices),
                                       cmocka_unit_test(retries_stay_within_their_budget),
                                       cmocka_unit_test(earned_retries_expire),
                                       cmocka_unit_test(a_breaker_opens_probes_and_closes),
                                       cmocka_unit_test(a_models_standing_follows_its_median)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
