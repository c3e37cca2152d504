#include <math.h>

#include "core/engine/engine.h"
#include "lib/base/random.h"
#include "unit.h"

static void ignore_token(struct sequence *sequence) {
    (void)sequence;
}

static void start(struct engine *e, struct engine_options options) {
    assert_true(engine_init(e, &options, ignore_token));
}

static struct sequence asking(int64_t prompt_tokens, int64_t output_tokens, int64_t at_ms) {
    return (struct sequence){at_ms * NS_PER_MS, prompt_tokens, output_tokens, .streams = 1};
}

static void run_out(struct engine *e) {
    for (int steps = 0; engine_due(e) != NEVER; steps++) {
        assert_true(steps < 1000000);
        engine_advance(e);
    }
}

/* Each step is rounded to a nanosecond. */
#define assert_at_ms(ns, ms) assert_in_range((ns) + 10, llround((ms)*1e6), llround((ms)*1e6) + 20)

static void test_a_lone_stream_follows_the_formula(void **state) {
    (void)state;
    static const double costs[][4] = {[PROFILE_H100] = {5.8, 0.020, 0.006, 0.00005},
                                      [PROFILE_A100] = {12, 0.068, 0.018, 0.00008},
                                      [PROFILE_INSTANT] = {0, 0, 0, 0}};
    for (enum engine_profile profile = 0; profile < COUNT(costs); profile++) {
        const double *cost = costs[profile];
        struct engine e;
        struct sequence s = asking(1000, 3, 7);
        start(&e, engine_options_for(profile));
        engine_add(&e, &s);
        run_out(&e);
        double first = 7 + cost[0] + cost[1] * 1000;
        assert_at_ms(s.first_token_at, first);
        assert_at_ms(s.last_token_at, first + 2 * (cost[0] + cost[2]) + cost[3] * (1001 + 1002));
        engine_free(&e);
    }
}

static void test_a_long_prompt_is_chunked_and_delays_the_others(void **state) {
    (void)state;
    struct engine e;
    struct sequence chat = asking(100, 3, 0), bulk = asking(3000, 1, 1);
    start(&e, engine_options_for(PROFILE_H100));
    engine_add(&e, &chat);
    engine_add(&e, &bulk);
    run_out(&e);
    assert_at_ms(chat.first_token_at, 7.8); /* the other came after this step had begun */
    double second = 5.8 + 0.020 * 2047 + 0.006 + 0.00005 * 101;
    double third = 5.8 + 0.020 * 953 + 0.006 + 0.00005 * 102;
    assert_at_ms(chat.last_token_at, 7.8 + second + third);
    assert_int_equal(bulk.first_token_at, chat.last_token_at);
    engine_free(&e);
}

static void test_a_full_batch_queues_in_order_until_one_leaves(void **state) {
    (void)state;
    struct engine e;
    struct engine_options options = engine_options_for(PROFILE_H100);
    struct sequence s[] = {asking(10, 1000, 0), asking(10, 2, 0), asking(10, 2, 0)};
    options.max_batch = 1;
    start(&e, options);
    for (size_t i = 0; i < COUNT(s); i++)
        engine_add(&e, &s[i]);
    while (s[0].produced < 5)
        engine_advance(&e);
    assert_int_equal(e.metrics.waiting, 2);
    int64_t freed_at = engine_due(&e);
    engine_remove(&e, &s[0]);
    run_out(&e);
    assert_int_equal(s[0].produced, 5);
    assert_int_equal(s[1].admitted_at, freed_at);
    assert_int_equal(s[2].admitted_at, s[1].last_token_at);
    engine_free(&e);
}

static void test_the_newest_is_preempted_and_computed_again(void **state) {
    (void)state;
    struct engine e;
    struct sequence old = asking(10, 30, 0), new = asking(10, 30, 0);
    start(&e, (struct engine_options){.prompt_token_ms = 1,
                                      .max_batch = NONE,
                                      .max_batched_tokens = NONE,
                                      .kv_tokens = 50});
    engine_add(&e, &old);
    engine_add(&e, &new);
    run_out(&e);
    assert_int_equal(e.metrics.preemptions, 1);
    assert_at_ms(old.last_token_at, 20.0);
    assert_at_ms(new.last_token_at, 20.0 + 10 + 15); /* its prompt, and the tokens that it had */
    engine_free(&e);
}

static void test_priority_orders_waiting_and_preemption_only_if_asked(void **state) {
    (void)state;
    for (int by_priority = 0; by_priority < 2; by_priority++)
        for (int full_kv = 0; full_kv < 2; full_kv++) {
            struct engine e;
            struct sequence s[] = {asking(10, 30, 0), asking(10, 30, 0), asking(10, 30, 1)};
            s[2].priority = -1;
            start(&e, (struct engine_options){.step_ms = 1,
                                              .max_batch = full_kv ? NONE : 1,
                                              .max_batched_tokens = NONE,
                                              .kv_tokens = full_kv ? 60 : NONE,
                                              .by_priority = by_priority});
            engine_add(&e, &s[0]);
            engine_add(&e, &s[1]);
            engine_advance(&e);
            engine_add(&e, &s[2]);
            run_out(&e);
            assert_int_equal(s[2].last_token_at < s[1].last_token_at, by_priority);
            engine_free(&e);
        }
}

static void test_scripted_streams_keep_their_own_time(void **state) {
    (void)state;
    struct engine e;
    struct sequence s = asking(5000, 3, 10);
    start(&e, (struct engine_options){.scripted = true, .ttft_ms = 200, .tpot_ms = 2.5});
    engine_add(&e, &s);
    assert_int_equal(engine_due(&e), NEVER);
    for (int i = 0; i < 3; i++) {
        assert_at_ms(engine_sequence_due(&e, &s), 210 + 2.5 * i);
        engine_sequence_advance(&e, &s);
    }
    assert_int_equal(engine_sequence_due(&e, &s), NEVER);
    assert_int_equal(e.metrics.running, 0);
    engine_free(&e);
}

static int64_t cached_tokens(struct engine *e, char letter, uint64_t salt) {
    char prompt[4096];
    memset(prompt, letter, sizeof prompt);
    struct sequence s = asking(1024, 1, 0);
    s.prefix = prefix_chain_of((struct span){prompt, sizeof prompt}, salt, e->cache.capacity);
    engine_add(e, &s);
    run_out(e);
    assert_at_ms(s.first_token_at - s.admitted_at, 5.8 + 0.020 * (double)(1024 - s.cached_tokens));
    return s.cached_tokens;
}

static void test_the_prefix_cache_saves_work_and_forgets_tails_first(void **state) {
    (void)state;
    struct engine e;
    struct engine_options options = engine_options_for(PROFILE_H100);
    options.prefix_cache_tokens = 1536;
    start(&e, options);
    assert_int_equal(cached_tokens(&e, 'a', 0), 0);
    assert_int_equal(cached_tokens(&e, 'a', 0), 1008);
    assert_int_equal(cached_tokens(&e, 'a', 1), 0);
    assert_int_equal(cached_tokens(&e, 'a', 0), 512);
    assert_int_equal(cached_tokens(&e, 'b', 0) + cached_tokens(&e, 'c', 0), 0);
    assert_int_equal(cached_tokens(&e, 'a', 0), 0);
    engine_free(&e);
}

static int64_t from_1_to(int64_t most, struct random *random) {
    return 1 + (int64_t)random_below(random, (uint64_t)most);
}

static void test_any_load_finishes_within_the_limits(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct random random = {seed};
        struct engine e;
        struct engine_options options = engine_options_for(PROFILE_H100);
        options.max_batch = from_1_to(16, &random);
        options.max_batched_tokens = from_1_to(300, &random);
        options.kv_tokens = 400 + from_1_to(600, &random);
        options.prefix_cache_tokens = 0;
        start(&e, options);
        struct sequence s[30];
        for (size_t i = 0; i < COUNT(s); i++) {
            s[i] = asking(from_1_to(200, &random), from_1_to(60, &random), (int64_t)i * 20);
            s[i].streams = from_1_to(3, &random);
            engine_add(&e, &s[i]);
        }
        for (int64_t before = 0, due; (due = engine_due(&e)) != NEVER; before = due) {
            assert_in_range(due, before, 3600 * NS_PER_S);
            engine_advance(&e);
            assert_true(e.metrics.running <= options.max_batch && e.metrics.kv_usage <= 1);
        }
        for (size_t i = 0; i < COUNT(s); i++) {
            assert_int_equal(s[i].produced, s[i].output_tokens);
            assert_true(s[i].first_token_at > s[i].arrived_at);
        }
        assert_int_equal(e.metrics.running + e.metrics.waiting, 0);
        engine_free(&e);
    }
}

static void test_skipping_steps_changes_nothing(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++) {
        struct random random = {seed};
        struct engine each, skipping;
        /* Whole nanoseconds, so that rounding plays no part. */
        struct engine_options options = {3,
                                         0.02,
                                         0.5,
                                         0.001,
                                         .max_batch = from_1_to(16, &random),
                                         .max_batched_tokens = from_1_to(300, &random),
                                         .kv_tokens = 700 + from_1_to(900, &random)};
        start(&each, options);
        start(&skipping, options);
        struct sequence a[30], b[30];
        int64_t at_ms = 0;
        for (size_t i = 0; i < COUNT(a); i++) {
            at_ms += from_1_to(400, &random);
            a[i] = asking(from_1_to(200, &random), from_1_to(200, &random), at_ms + 50);
            a[i].streams = from_1_to(2, &random);
            b[i] = a[i];
            while (engine_due(&each) <= at_ms * NS_PER_MS)
                engine_advance(&each);
            engine_run_until(&skipping, at_ms * NS_PER_MS);
            assert_int_equal(skipping.metrics.generated_tokens, each.metrics.generated_tokens);
            engine_add(&each, &a[i]);
            engine_add(&skipping, &b[i]);
            if (i % 7 == 6) {
                engine_remove(&each, &a[i - 1]);
                engine_remove(&skipping, &b[i - 1]);
            }
        }
        run_out(&each);
        for (int64_t due; (due = engine_next_event(&skipping)) != NEVER;) {
            int64_t finished = skipping.metrics.finished;
            engine_run_until(&skipping, due - 1);
            assert_int_equal(skipping.metrics.finished, finished);
            engine_run_until(&skipping, due);
        }
        for (size_t i = 0; i < COUNT(a); i++) {
            assert_int_equal(b[i].first_token_at, a[i].first_token_at);
            assert_int_equal(b[i].last_token_at, a[i].last_token_at);
        }
        assert_memory_equal(&skipping.all_work, &each.all_work, sizeof each.all_work);
        engine_free(&each);
        engine_free(&skipping);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_lone_stream_follows_the_formula),
        cmocka_unit_test(test_a_long_prompt_is_chunked_and_delays_the_others),
        cmocka_unit_test(test_a_full_batch_queues_in_order_until_one_leaves),
        cmocka_unit_test(test_the_newest_is_preempted_and_computed_again),
        cmocka_unit_test(test_priority_orders_waiting_and_preemption_only_if_asked),
        cmocka_unit_test(test_skipping_steps_changes_nothing),
        cmocka_unit_test(test_scripted_streams_keep_their_own_time),
        cmocka_unit_test(test_the_prefix_cache_saves_work_and_forgets_tails_first),
        cmocka_unit_test(test_any_load_finishes_within_the_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
