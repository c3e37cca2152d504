#include <math.h>

#include "app/bench/feed.h"
#include "app/bench/sweep.h"
#include "app/bench/words.h"
#include "core/tokens/estimate.h"
#include "unit.h"

static struct bench_group group_at(double rate, int64_t calls) {
    struct bench_group group = plan_blank_group();
    group.name = "g";
    group.request_rate = rate;
    group.num_prompts = calls;
    return group;
}

struct moments {
    double count, sum, squares;
};

static void observe(struct moments *m, double value) {
    *m = (struct moments){m->count + 1, m->sum + value, m->squares + value * value};
}

static void assert_moments(const struct moments *m, double mean, double stddev) {
    double seen = m->sum / m->count;
    assert_float_equal(seen, mean, mean * 0.04);
    assert_float_equal(sqrt(fabs(m->squares / m->count - seen * seen)), stddev,
                       stddev * 0.06 + mean * 1e-4);
}

static void test_gaps_have_the_rate_and_burstiness(void **state) {
    (void)state;
    static const double shapes[] = {NAN, 0.25, 4, INFINITY};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        struct bench_group group = group_at(50, 40000);
        group.burstiness = shapes[i];
        struct feed feed;
        feed_init(&feed, &group, 1);
        struct moments gaps = {0};
        for (int64_t last = 0, due; (due = feed_due(&feed, 0)) != NEVER; last = due)
            if (feed_take(&feed, due).due)
                observe(&gaps, (double)(due - last) / 1e6);
        assert_int_equal(feed.measured, 40000);
        assert_moments(&gaps, 20, 20 / sqrt(isnan(shapes[i]) ? 1 : shapes[i]));
    }
}

static void test_a_ramp_follows_its_warmup_and_start(void **state) {
    (void)state;
    static const struct {
        double from, to, halves[2];
    } rows[] = {{10, 90, {150, 350}}, {90, 10, {350, 150}}, {100, 0.001, {375, 125}}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct bench_group group = group_at(rows[i].from, NONE);
        group.ramp_to = rows[i].to;
        group.burstiness = INFINITY;
        group.start_ms = 3000;
        group.warmup.ms = 2000;
        group.duration_ms = 10000;
        struct feed feed;
        feed_init(&feed, &group, 0);
        double warm = 0, halves[2] = {0};
        for (int64_t due; (due = feed_due(&feed, 0)) != NEVER;) {
            assert_in_range(due, 3 * NS_PER_S, 15 * NS_PER_S);
            ++*(feed_take(&feed, due).is_warmup ? &warm : &halves[due >= 10 * NS_PER_S]);
        }
        assert_float_equal(warm, rows[i].from * 2, 1.5);
        assert_float_equal(halves[0], rows[i].halves[0], 1.5);
        assert_float_equal(halves[1], rows[i].halves[1], 1.5);
    }
}

static void test_a_closed_loop_counts_its_duration_after_the_warmup(void **state) {
    (void)state;
    struct bench_group group = group_at(NAN, NONE);
    group.warmup.calls = 3;
    group.duration_ms = 5000;
    struct feed feed;
    feed_init(&feed, &group, 0);
    for (int64_t now = 0, due; (due = feed_due(&feed, now)) != NEVER; now += NS_PER_S) {
        assert_int_equal(due, now);
        assert_int_equal(feed_take(&feed, due).is_warmup, now < 3 * NS_PER_S);
    }
    assert_int_equal(feed.measured, 5);
}

static void test_lengths_have_their_spread_whatever_the_rate(void **state) {
    (void)state;
    struct bench_group slow = group_at(1, 20000);
    slow.isl = 1000;
    slow.isl_stddev = 600;
    struct bench_group bursty = slow;
    bursty.burstiness = 0.1;
    struct feed a, b, reseeded;
    feed_init(&a, &slow, 7);
    feed_init(&b, &bursty, 7);
    feed_init(&reseeded, &slow, 8);
    struct moments lengths = {0};
    int alike = 0;
    for (int i = 0; i < 20000; i++) {
        int64_t length = feed_take(&a, 0).shape.input_tokens;
        assert_true(length >= 1);
        assert_int_equal(length, feed_take(&b, 0).shape.input_tokens);
        alike += length == feed_take(&reseeded, 0).shape.input_tokens;
        observe(&lengths, (double)length);
    }
    assert_moments(&lengths, 1000, 600);
    assert_true(alike < 200);
}

static void test_words_count_as_asked_and_start_differently(void **state) {
    (void)state;
    for (enum language language = LANGUAGE_ENGLISH; language <= LANGUAGE_KOREAN; language++) {
        struct buf all = buf_with_limit(MIB);
        size_t starts[60];
        for (size_t i = 0; i < COUNT(starts); i++) {
            starts[i] = all.len;
            words_add_unique(&all, language, (int64_t)i + 1, 12345 + i);
            struct span text = span_after(buf_span(&all), starts[i]);
            assert_int_equal(estimate_tokens(estimate_text(text)), i + 1);
            for (size_t j = 0; j < i; j++)
                assert_memory_not_equal(text.at, all.data + starts[j], 4);
        }
        buf_free(&all);
    }
}

static void test_a_rate_sweep_closes_in_on_the_capacity(void **state) {
    (void)state;
    for (int tenths = 3; tenths < 9000; tenths += 1 + tenths / 4) {
        double capacity = tenths / 10.0;
        struct sweep sweep = sweep_start(SWEEP_RATE, 1, 10000);
        while (sweep.load)
            sweep_advance(&sweep, sweep.load <= capacity);
        assert_true(sweep.held <= capacity && sweep.held * 1.05 >= capacity);
    }
}

static void test_a_sweep_ends_at_its_bounds(void **state) {
    (void)state;
    struct sweep never = sweep_start(SWEEP_RATE, 8, 100), always = never;
    struct sweep users = sweep_start(SWEEP_CONCURRENCY, 1, 6);
    while (never.load)
        sweep_advance(&never, false);
    while (always.load)
        sweep_advance(&always, true);
    while (users.load)
        sweep_advance(&users, users.load < 3);
    assert_true(never.held == 0 && never.broke == 1);
    assert_true(always.held == 100 && always.broke == 0);
    assert_true(users.steps == 4 && users.held == 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_gaps_have_the_rate_and_burstiness),
        cmocka_unit_test(test_a_ramp_follows_its_warmup_and_start),
        cmocka_unit_test(test_a_closed_loop_counts_its_duration_after_the_warmup),
        cmocka_unit_test(test_lengths_have_their_spread_whatever_the_rate),
        cmocka_unit_test(test_words_count_as_asked_and_start_differently),
        cmocka_unit_test(test_a_rate_sweep_closes_in_on_the_capacity),
        cmocka_unit_test(test_a_sweep_ends_at_its_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
