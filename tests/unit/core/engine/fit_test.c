#include "core/engine/fit.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>

#include "lib/base/random.h"
#include "unit.h"

enum { CALLS_MAX = 3000, RUN_CALLS = 300 };

static struct engine_call calls[CALLS_MAX];

#define assert_near(value, wanted, share)                                                          \
    do {                                                                                           \
        if (!(fabs((double)(value) / (double)(wanted)-1) <= (share)))                              \
            fail_msg(#value " is %g, not %g", (double)(value), (double)(wanted));                  \
    } while (0)

static void ignore_token(struct sequence *sequence) {
    (void)sequence;
}

struct means {
    double ttft, tpot, total;
};

static struct means means_of(const struct engine_call *all, int from, int to) {
    struct means sums = {0};
    for (const struct engine_call *c = all + from; c < all + to; c++) {
        sums.ttft += (double)(c->first_token_at - c->sent_at) / (to - from);
        sums.tpot += (double)(c->ended_at - c->first_token_at) / (double)(c->output_tokens - 1) /
                     (to - from);
        sums.total += (double)(c->ended_at - c->sent_at) / (to - from);
    }
    return sums;
}

/* Sets the times that the calls get on that engine. */
static void serve(struct engine_call *all, int count, struct engine_options options,
                  double delay_ms) {
    static struct sequence sequences[CALLS_MAX];
    struct engine e;
    options.prefix_cache_tokens = 0;
    assert_true(engine_init(&e, &options, ignore_token));
    for (int i = 0; i < count; i++) {
        sequences[i] = (struct sequence){all[i].sent_at + llround(delay_ms * NS_PER_MS),
                                         all[i].input_tokens,
                                         all[i].output_tokens,
                                         .streams = 1,
                                         .cached_tokens = all[i].cached_tokens,
                                         .priority = all[i].priority};
        engine_run_until(&e, sequences[i].arrived_at - 1);
        engine_add(&e, &sequences[i]);
    }
    engine_run_until(&e, NEVER);
    for (int i = 0; i < count; i++) {
        all[i].first_token_at = sequences[i].first_token_at;
        all[i].ended_at = sequences[i].last_token_at;
    }
    engine_free(&e);
}

/* The means of the calls from `from` on, when that engine gets them all. */
static struct means predict(struct engine_options options, double delay_ms, int from, int count) {
    static struct engine_call copy[CALLS_MAX];
    memcpy(copy, calls, (size_t)count * sizeof *copy);
    serve(copy, count, options, delay_ms);
    return means_of(copy, from, count);
}

static struct engine_fitted fit_to(int count, int64_t known_until) {
    struct engine_fit *fit = engine_fit_new();
    struct engine_fitted fitted;
    assert_non_null(fit);
    for (int i = 0; i < count; i++)
        engine_fit_add(fit, &calls[i]);
    engine_fit_end_replica(fit, known_until);
    assert_true(engine_fit_solve(fit, NONE, NONE, &fitted));
    engine_fit_free(fit);
    return fitted;
}

struct load {
    int count;
    double gap_ms;
    int64_t input, output; /* the most */
};

static void draw(struct load load, uint64_t seed) {
    struct random random = {seed};
    int64_t now = NS_PER_S;
    for (int i = 0; i < load.count; i++) {
        now += llround(-log(1 - random_unit(&random)) * load.gap_ms * NS_PER_MS);
        int64_t input = 20 + (int64_t)random_below(&random, (uint64_t)load.input);
        calls[i] = (struct engine_call){
            .sent_at = now,
            .input_tokens = input,
            .cached_tokens = i % 3 ? 0 : input / 2,
            .output_tokens = 5 + (int64_t)random_below(&random, (uint64_t)load.output)};
    }
}

static const struct engine_options gpu = {
    12, 0.05, 0.05, 0.0001, .max_batch = NONE, .max_batched_tokens = 2048, .kv_tokens = NONE};
/* Like llama.cpp on one core, where a batch saves nothing. */
static const struct engine_options cpu = {
    0.5, 3.5, 18, 0.08, .max_batch = 4, .max_batched_tokens = 2048, .kv_tokens = NONE};

static void test_a_known_engine_is_found_and_predicts_other_traffic(void **state) {
    (void)state;
    struct engine_options few_slots = gpu, small_memory = gpu, slow_to_start = cpu;
    slow_to_start.prompt_ms = 300;
    few_slots.max_batch = 12;
    small_memory.kv_tokens = 12000;
    const struct {
        struct engine_options engine;
        double delay_ms;
        struct load load;
    } rows[] = {{gpu, 0, {100, 400, 2000, 300}},       {gpu, 80, {100, 400, 2000, 300}},
                {few_slots, 0, {100, 170, 2000, 300}}, {small_memory, 0, {100, 170, 2000, 300}},
                {cpu, 0, {100, 3500, 200, 200}},       {slow_to_start, 0, {100, 900, 60, 20}}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct load load = rows[i].load;
        draw(load, i);
        serve(calls, load.count, rows[i].engine, rows[i].delay_ms);
        struct engine_fitted fitted = fit_to(load.count, NEVER);
        assert_int_equal(fitted.options.max_batch, rows[i].engine.max_batch);
        assert_near(fitted.options.kv_tokens, rows[i].engine.kv_tokens, 0.05);
        for (int lighter = 1; lighter <= 4; lighter *= 4, load.gap_ms *= 4) {
            draw(load, 100 + i);
            struct means real = predict(rows[i].engine, rows[i].delay_ms, 0, load.count);
            struct means told = predict(fitted.options, fitted.delay_ms, 0, load.count);
            assert_near(told.total, real.total, 0.07);
            assert_near(told.ttft, real.ttft, 0.18);
        }
    }
}

static void test_priorities_count_only_where_the_engine_heeds_them(void **state) {
    (void)state;
    struct engine_options engine = gpu;
    engine.max_batch = 4;
    for (int heeds = 0; heeds < 2; heeds++) {
        draw((struct load){60, 100, 500, 60}, 1);
        for (int i = 0; i < 60; i++)
            calls[i].priority = i % 2;
        engine.by_priority = heeds;
        serve(calls, 60, engine, 0);
        assert_int_equal(fit_to(60, NEVER).options.by_priority, heeds);
    }
}

static void test_tokens_that_were_held_up_do_not_make_it_look_fast(void **state) {
    (void)state;
    draw((struct load){40, 500, 300, 30}, 2);
    serve(calls, 40, gpu, 0);
    for (int i = 10; i < 13; i++)
        calls[i].first_token_at = calls[i].ended_at - 5 * NS_PER_MS;
    struct engine_fitted fitted = fit_to(40, NEVER);
    struct means real = predict(gpu, 0, 0, 40),
                 told = predict(fitted.options, fitted.delay_ms, 0, 40);
    assert_near(told.ttft, real.ttft, 0.18);
    assert_near(told.tpot, real.tpot, 0.05);
}

static void test_whole_replies_show_the_slots(void **state) {
    (void)state;
    draw((struct load){100, 3500, 200, 200}, 1);
    serve(calls, 100, cpu, 0);
    struct means real = means_of(calls, 0, 100);
    for (int i = 0; i < 100; i++)
        calls[i].first_token_at = NONE;
    struct engine_fitted fitted = fit_to(100, NEVER);
    assert_int_equal(fitted.options.max_batch, 4);
    assert_near(predict(fitted.options, fitted.delay_ms, 0, 100).total, real.total, 0.07);
}

static void test_a_cancelled_call_is_no_sample_and_a_stall_is_an_outlier(void **state) {
    (void)state;
    draw((struct load){90, 20000, 2000, 300}, 2);
    serve(calls, 90, gpu, 0);
    for (int i = 0; i < 90; i += 2) {
        calls[i] = (struct engine_call){calls[i].sent_at,
                                        NONE,
                                        calls[i].sent_at + 5 * NS_PER_MS,
                                        calls[i].input_tokens,
                                        .cancelled = true,
                                        .streamed = i % 4};
    }
    calls[1].first_token_at += 9 * NS_PER_S;
    calls[1].ended_at += 9 * NS_PER_S;
    struct engine_fitted fitted = fit_to(90, NEVER);
    draw((struct load){50, 20000, 2000, 300}, 3);
    struct means real = predict(gpu, 0, 0, 50),
                 told = predict(fitted.options, fitted.delay_ms, 0, 50);
    assert_near(told.ttft, real.ttft, 0.05);
    assert_near(told.tpot, real.tpot, 0.05);
}

static void test_a_long_history_is_sampled_with_its_busiest_stretch(void **state) {
    (void)state;
    struct engine_options engine = gpu;
    engine.max_batch = 6;
    draw((struct load){CALLS_MAX, 400, 100, 20}, 4);
    for (int i = 2700; i < 2800; i++)
        calls[i].sent_at = calls[2700].sent_at;
    serve(calls, CALLS_MAX, engine, 0);
    struct engine_fitted fitted = fit_to(CALLS_MAX, NEVER);
    assert_int_equal(fitted.options.max_batch, 6);
    assert_in_range(fitted.calls, 1500, 2048);
    assert_true(fitted.error < 0.05);
}

static void test_calls_that_tell_nothing_give_no_engine(void **state) {
    (void)state;
    struct engine_fit *fit = engine_fit_new();
    struct engine_fitted fitted;
    assert_false(engine_fit_solve(fit, NONE, NONE, &fitted));
    engine_fit_add(fit, &(struct engine_call){9, 5, 3, .input_tokens = -1});
    engine_fit_add(fit, &(struct engine_call){10, NONE, 20, INT64_MAX, .cancelled = true});
    engine_fit_end_replica(fit, NEVER);
    assert_false(engine_fit_solve(fit, NONE, NONE, &fitted));
    engine_fit_free(fit);
}

static int64_t time_in(const json_t *row, const char *name) {
    return llround(json_number_value(json_object_get(row, name)) * NS_PER_S);
}

static void read_run(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, SOURCE_DIR "/../shared/data/engine-runs/%s-llama-8b.jsonl", name);
    FILE *file = fopen(path, "r");
    if (!file)
        skip();
    for (int i = 0; i < RUN_CALLS; i++) {
        json_t *row = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);
        assert_non_null(row);
        calls[i] = (struct engine_call){
            time_in(row, "queued_ts"), time_in(row, "first_token_ts"),
            time_in(row, "last_token_ts"), json_integer_value(json_object_get(row, "input_toks")),
            .output_tokens = json_integer_value(json_object_get(row, "output_toks"))};
        json_decref(row);
    }
    fclose(file);
}

static void test_half_of_a_real_run_predicts_the_rest(void **state) {
    (void)state;
    static const char *const names[] = {
        [PROFILE_RTX4090] = "rtx4090", [PROFILE_RTXPRO6000] = "rtxpro6000"};
    for (enum engine_profile profile = PROFILE_RTX4090; profile < COUNT(names); profile++) {
        read_run(names[profile]);
        int half = RUN_CALLS / 2;
        struct engine_fitted fitted = fit_to(half, calls[half - 1].sent_at);
        struct means real = means_of(calls, half, RUN_CALLS);
        const struct means told[] = {predict(fitted.options, fitted.delay_ms, half, RUN_CALLS),
                                     predict(engine_options_for(profile), 0, half, RUN_CALLS)};
        for (size_t i = 0; i < COUNT(told); i++) {
            print_message("%s, %s: TTFT %+.1f%%, TPOT %+.1f%%, total %+.1f%%\n", names[profile],
                          i ? "profile" : "fit", 100 * (told[i].ttft / real.ttft - 1),
                          100 * (told[i].tpot / real.tpot - 1),
                          100 * (told[i].total / real.total - 1));
            assert_near(told[i].ttft, real.ttft, 0.18);
            assert_near(told[i].tpot, real.tpot, 0.2);
            assert_near(told[i].total, real.total, 0.07);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_known_engine_is_found_and_predicts_other_traffic),
        cmocka_unit_test(test_priorities_count_only_where_the_engine_heeds_them),
        cmocka_unit_test(test_tokens_that_were_held_up_do_not_make_it_look_fast),
        cmocka_unit_test(test_whole_replies_show_the_slots),
        cmocka_unit_test(test_a_cancelled_call_is_no_sample_and_a_stall_is_an_outlier),
        cmocka_unit_test(test_a_long_history_is_sampled_with_its_busiest_stretch),
        cmocka_unit_test(test_calls_that_tell_nothing_give_no_engine),
        cmocka_unit_test(test_half_of_a_real_run_predicts_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
