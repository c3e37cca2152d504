/* pacer why over made-up traces: days of traffic, and cases that a live run cannot set up. */
#include "features/diagnose/why.h"

#include "traffic.h"

static void test_healthy_traffic_and_too_little(void **state) {
    (void)state;
    struct traffic t = {.random = {1}, .slots = SLOTS_MAX};
    flow(&t, 2400, 2);
    for (int64_t from_s = 0; from_s < 2400; from_s += 120) {
        ask(from_s * US_PER_S, (from_s + 120) * US_PER_S, from_s % 240 ? 300 * US_PER_S : 0);
        if (why.verdict != WHY_HEALTHY)
            fail_msg("from %d s: %s", (int)from_s, why.summary);
    }
    ask(600 * US_PER_S, 604 * US_PER_S, US_PER_DAY);
    assert_int_equal(why.verdict, WHY_TOO_LITTLE_DATA);
    ask(US_PER_DAY, 2 * US_PER_DAY, US_PER_DAY);
    assert_contains(why.summary, "Too little data: 0 calls");
}

static void test_a_daily_peak(void **state) {
    (void)state;
    struct traffic t = {.random = {2}, .slots = 2};
    for (int day = 0; day < 3; day++) {
        t.now_us = day * US_PER_DAY + 8 * US_PER_HOUR;
        flow(&t, 3600, 0.1);
        flow(&t, 600, 1.6);
        flow(&t, 3000, 0.1);
    }
    ask(2 * US_PER_DAY, 3 * US_PER_DAY, 7 * US_PER_DAY);
    const struct why_finding *finding = expect(CAUSE_OVER_CAPACITY, WHY_CHANGE);
    assert_contains(finding->evidence, "T09:0");
    assert_contains(finding->evidence, "Z, as at that time each day");
    assert_contains(finding->evidence, "about one more replica");
    ask(2 * US_PER_DAY, 3 * US_PER_DAY, 0);
    assert_null(strstr(expect(CAUSE_OVER_CAPACITY, WHY_CHANGE)->evidence, "each day"));
}

static void slow_the_pace(struct traffic *t, struct plan *plan) {
    (void)t;
    plan->tpot_ms *= 2.5;
}

static void test_what_fills_a_queue_ranks_above_it(void **state) {
    (void)state;
    struct traffic t = {.random = {3}, .slots = 6};
    flow(&t, 200, 2);
    t.change = slow_the_pace;
    flow(&t, 200, 2);
    ask(200 * US_PER_S, US_PER_DAY, US_PER_DAY);
    assert_in_range(expect(CAUSE_SLOW_DECODE, WHY_BASELINE)->added_ms, 1800, 2800);
    assert_true(why.findings[1].added_ms > why.findings[0].added_ms);
}

static void slow_one_replica(struct traffic *t, struct plan *plan) {
    plan->replica = 1 + (int)random_below(&t->random, 5);
    plan->start_ms += plan->replica == 3 ? 8000 : 0;
}

static void test_slow_calls_point_to_their_replica(void **state) {
    (void)state;
    struct traffic t = {.random = {4}, .slots = SLOTS_MAX, .change = slow_one_replica};
    flow(&t, 200, 2);
    ask(0, US_PER_DAY, 0);
    const struct why_finding *f = expect(CAUSE_PROVIDER_SLOW, WHY_SLOW_CALLS);
    assert_contains(f->affected, "on replica 3");
    assert_int_equal(f->example_count, WHY_EXAMPLES_MAX);
    for (const struct why_example *e = f->examples; e < f->examples + f->example_count; e++) {
        assert_in_range(e->at_us, f->period.from_us, f->period.to_us - 1);
        assert_true(e->total_ms > 8000);
    }
}

static void freeze(struct traffic *t, struct plan *plan) {
    (void)t;
    plan->stall_ms = 2000;
}

static void pause_a_sixth(struct traffic *t, struct plan *plan) {
    plan->stall_ms = t->added % 6 ? 0 : 800;
}

static void test_stalls_in_a_sixth_of_streams_are_found(void **state) {
    (void)state;
    struct traffic t = {.random = {5}, .slots = SLOTS_MAX};
    flow(&t, 30, 5);
    t.change = pause_a_sixth;
    flow(&t, 30, 5);
    ask(0, US_PER_DAY, 0);
    expect(CAUSE_STALLS, WHY_CHANGE);
    ask(30 * US_PER_S, US_PER_DAY, 0);
    expect(CAUSE_STALLS, WHY_STANDING);
}

static void test_one_hiccup_is_no_cause(void **state) {
    (void)state;
    struct traffic t = {.random = {5}, .slots = SLOTS_MAX};
    flow(&t, 30, 12);
    t.change = freeze;
    flow(&t, 1.5, 12);
    t.change = NULL;
    flow(&t, 8, 12);
    for (int64_t from_s = 0; from_s <= 25; from_s += 25) {
        ask(from_s * US_PER_S, US_PER_DAY, US_PER_DAY);
        assert_int_equal(why.verdict, WHY_HEALTHY);
    }
}

static void shorten(struct traffic *t, struct plan *plan) {
    (void)t;
    plan->output = plan->output / 4 + 2;
}

static void test_an_improvement_is_no_cause(void **state) {
    (void)state;
    struct traffic t = {.random = {6}, .slots = SLOTS_MAX};
    flow(&t, 100, 2);
    t.change = shorten;
    flow(&t, 100, 2);
    for (int64_t from_s = 0; from_s <= 100; from_s += 100) {
        ask(from_s * US_PER_S, US_PER_DAY, US_PER_DAY);
        if (why.verdict != WHY_HEALTHY)
            fail_msg("from %d s: %s", (int)from_s, why.summary);
    }
}

static void make_background(struct traffic *t, struct plan *plan) {
    (void)t;
    plan->background = true;
}

static void test_background_work_may_wait(void **state) {
    (void)state;
    struct traffic t = {.random = {7}, .slots = 2, .change = make_background};
    flow(&t, 20, 10);
    ask(0, US_PER_DAY, 0);
    assert_int_equal(why.verdict, WHY_HEALTHY);
}

static void bloat_a_rare_workflow(struct traffic *t, struct plan *plan) {
    if (random_below(&t->random, 100) == 0) {
        plan->workflow = "rare";
        plan->input *= t->now_us > 3000 * US_PER_S ? 4 : 1;
    }
}

static void test_a_sample_keeps_counts_and_rare_workflows(void **state) {
    (void)state;
    struct traffic t = {.random = {8}, .slots = SLOTS_MAX, .change = bloat_a_rare_workflow};
    int64_t calls = 0;
    for (int part = 0; part < 4; part++) {
        flow(&t, 1000, part % 2 ? 20 : 5);
        calls += t.added;
    }
    ask(0, US_PER_DAY, 0);
    assert_true(why.sampled);
    assert_int_equal(why.subject_count, 2);
    assert_in_range(why.subjects[0].calls + why.subjects[1].calls, calls * 0.95, calls * 1.05);
    assert_int_equal(why.finding_count, 1);
    assert_string_equal(expect(CAUSE_CONTEXT_BLOAT, WHY_CHANGE)->workflow, "rare");
}

static void refuse_a_third(struct traffic *t, struct plan *plan) {
    plan->is_refused = random_below(&t->random, 3) == 0;
}

static void test_a_sample_keeps_the_share_of_refusals(void **state) {
    (void)state;
    struct traffic t = {.random = {9}, .slots = SLOTS_MAX, .change = refuse_a_third};
    flow(&t, 2500, 20);
    ask(0, US_PER_DAY, 0);
    assert_true(why.sampled);
    assert_in_range(why.refused, t.added * 0.3, t.added * 0.37);
    assert_contains(expect(CAUSE_REFUSED, WHY_STANDING)->evidence, "all as rate_limited");
}

static const char *loud_tenant;

static void flood(struct traffic *t, struct plan *plan) {
    if (random_below(&t->random, 3))
        plan->tenant = loud_tenant;
}

/* Returns the finding about a tenant who triples the traffic. */
static const struct why_finding *let_flood(struct traffic *t, const char *tenant) {
    int64_t from_us = t->now_us;
    loud_tenant = tenant;
    t->change = flood;
    t->slots = 6;
    flow(t, 60, 6);
    ask(from_us, t->now_us, US_PER_DAY);
    const struct why_finding *finding = expect(CAUSE_NOISY_TENANT, WHY_BASELINE);
    assert_string_equal(finding->tenant, tenant);
    return finding;
}

static void come_once(struct traffic *t, struct plan *plan) {
    static char name[32];
    snprintf(name, sizeof name, "tenant-%lld", (long long)t->now_us);
    plan->tenant = name;
}

static void test_a_noisy_newcomer_among_many_tenants(void **state) {
    (void)state;
    struct traffic t = {.random = {10}, .slots = 6, .change = come_once};
    flow(&t, 4500, 2);
    let_flood(&t, "newcomer");
}

static void fill_the_cap(struct traffic *t, struct plan *plan) {
    (void)t;
    plan->is_whole = true;
    plan->output = 80;
}

static void crawl_whole(struct traffic *t, struct plan *plan) {
    slow_the_pace(t, plan);
    plan->is_whole = true;
}

/* Whole replies of one length do not tell their pace. */
static void test_an_unknown_pace_is_not_compared(void **state) {
    (void)state;
    struct traffic t = {.random = {11}, .slots = SLOTS_MAX, .change = fill_the_cap};
    flow(&t, 200, 2);
    t.change = crawl_whole;
    flow(&t, 200, 2);
    ask(200 * US_PER_S, US_PER_DAY, US_PER_DAY);
    const struct why_finding *finding = expect(CAUSE_SLOW_DECODE, WHY_BASELINE);

    assert_null(strstr(finding->evidence, "against"));
}

static void send_a_share_to_a_slow_model(struct traffic *t, struct plan *plan) {
    bool is_late = t->now_us >= 200 * US_PER_S;
    if (random_unit(&t->random) >= (is_late ? 0.7 : 0.1))
        return;
    plan->model = "careful";
    plan->rule = "hard";
    plan->tpot_ms *= 3;
}

static void test_a_slower_model_is_a_shift_and_not_slow_decoding(void **state) {
    (void)state;
    struct traffic t = {.random = {12}, .slots = SLOTS_MAX, .change = send_a_share_to_a_slow_model};
    flow(&t, 400, 2);
    ask(200 * US_PER_S, US_PER_DAY, US_PER_DAY);
    const struct why_finding *finding = expect(CAUSE_ROUTING_SHIFT, WHY_BASELINE);
    assert_int_equal(why.finding_count, 1);
    assert_string_equal(finding->model, "careful");
    assert_contains(finding->check, "The rule hard sends them there");
    assert_in_range(finding->added_ms, 1300, 2400); /* 60% of calls, with 78 tokens 40 ms slower */
}

static void hit_the_cache_at_first(struct traffic *t, struct plan *plan) {
    plan->is_hit = random_unit(&t->random) < (t->now_us < 200 * US_PER_S ? 0.7 : 0.1);
}

static void test_lost_cache_hits(void **state) {
    (void)state;
    struct traffic t = {.random = {13}, .slots = SLOTS_MAX, .change = hit_the_cache_at_first};
    flow(&t, 400, 2);
    ask(200 * US_PER_S, US_PER_DAY, US_PER_DAY);
    assert_in_range(expect(CAUSE_CACHE_DROP, WHY_BASELINE)->added_ms, 900, 1500); /* 60% of 2 s */
    assert_int_equal(why.finding_count, 1);
}

static bool names(enum why_cause cause) {
    for (size_t i = 0; i < why.finding_count; i++)
        if (why.findings[i].cause == cause)
            return true;
    return false;
}

static void fail_over_at_first(struct traffic *t, struct plan *plan) {
    plan->has_failed_over = t->now_us < 40 * US_PER_S && random_below(&t->random, 8);
    plan->model = plan->has_failed_over ? "backup" : "first";
    plan->tpot_ms *= plan->has_failed_over ? 1 : 4;
}

static void test_a_return_to_the_first_choice_is_no_shift(void **state) {
    (void)state;
    struct traffic t = {.random = {14}, .slots = SLOTS_MAX, .change = fail_over_at_first};
    flow(&t, 200, 2);
    for (int64_t from_s = 0; from_s <= 40; from_s += 40) {
        ask(from_s * US_PER_S, US_PER_DAY, US_PER_DAY);
        assert_false(names(CAUSE_ROUTING_SHIFT));
    }
}

static void keep_a_fixed_speed(struct traffic *t, struct plan *plan) {
    int64_t day = t->now_us / US_PER_DAY;
    double since_s = (double)(t->now_us % US_PER_DAY) / US_PER_S - 60;
    /* At once on the first day, and by degrees on the second. */
    double slowness = since_s < 0 ? 0 : day == 0 ? 1 : day == 1 ? since_s / 20 : 0;
    *plan = (struct plan){100 + 3000 * slowness, 10, 500, 20, .workflow = "answer", .tenant = "ash",
                          .cached = NONE};
}

/* An alert asks while its window still holds calls from before the change. */
static void test_more_calls_in_flight_need_not_be_a_queue(void **state) {
    (void)state;
    struct traffic t = {.random = {15}, .change = keep_a_fixed_speed, .queues_unseen = true};
    for (int64_t day = 0; day < 3; day++) {
        int64_t at_us = t.now_us = day * US_PER_DAY;
        t.slots = day == 2 ? 5 : SLOTS_MAX;
        flow(&t, 60, 8);
        flow(&t, 20, day == 2 ? 24 : 8);
        for (int64_t end_s = 68; end_s <= 80; end_s += 4) {
            ask(at_us + (end_s - 12) * US_PER_S, at_us + end_s * US_PER_S, US_PER_HOUR);
            if (names(CAUSE_ENGINE_QUEUE) != (day == 2) || names(CAUSE_PROVIDER_SLOW) == (day == 2))
                fail_msg("day %d, until %d s: %s", (int)day, (int)end_s, why.summary);
        }
    }
}

static void test_a_queue_that_grows_from_the_start_is_one(void **state) {
    (void)state;
    struct traffic t = {.random = {17},
                        .slots = 2,
                        .change = keep_a_fixed_speed,
                        .queues_unseen = true,
                        .now_us = 2 * US_PER_DAY};
    flow(&t, 20, 10);
    ask(0, 3 * US_PER_DAY, 0);
    assert_true(names(CAUSE_ENGINE_QUEUE));
    assert_false(names(CAUSE_PROVIDER_SLOW));
}

/* The prompts change on the first day and the third, and the upstream counts no hits on that. */
static void lose_the_prefix(struct traffic *t, struct plan *plan) {
    int64_t day = t->now_us / US_PER_DAY;
    bool is_lost = t->now_us % US_PER_DAY >= 60 * US_PER_S;
    plan->input = 2000;
    plan->has_marks = true;
    plan->shared_marks = is_lost && day != 1 ? 0 : MARKS - 1;
    plan->cached = day == 2 ? NONE : is_lost ? 0 : 1800;
    plan->start_ms = is_lost ? 300 : 40;
    plan->tpot_ms *= is_lost ? 5 : 1;
}

static void test_an_emptied_prefix_cache_ranks_above_the_overload_that_follows(void **state) {
    (void)state;
    struct traffic t = {.random = {16}, .slots = 24, .change = lose_the_prefix};
    for (int64_t day = 0; day < 3; day++) {
        t.now_us = day * US_PER_DAY;
        flow(&t, 120, 10);
        ask(day * US_PER_DAY + 60 * US_PER_S, t.now_us, US_PER_HOUR);
        assert_contains(
            expect(day == 1 ? CAUSE_CACHE_DROP : CAUSE_UNSTABLE_PREFIX, WHY_BASELINE)->evidence,
            day == 1 ? "still begin alike" : "of their length with earlier ones");
    }
}

static void double_the_prompts(struct traffic *t, struct plan *plan) {
    (void)t;
    plan->input *= 2;
}

static void test_a_long_queue_hides_no_second_cause(void **state) {
    (void)state;
    struct traffic t = {.random = {18}, .slots = 8};
    flow(&t, 120, 2);
    t.change = double_the_prompts;
    flow(&t, 60, 8);
    ask(120 * US_PER_S, US_PER_DAY, US_PER_HOUR);
    expect(CAUSE_OVER_CAPACITY, WHY_BASELINE);
    assert_true(names(CAUSE_CONTEXT_BLOAT));
}

static void start_cold(struct traffic *t, struct plan *plan) {
    bool is_cold = t->now_us < 20 * US_PER_S && random_below(&t->random, 3);
    plan->cached = is_cold ? 0 : plan->input;
    plan->start_ms *= is_cold ? 6 : 1;
}

static void test_a_cache_that_is_filling_is_no_cause(void **state) {
    (void)state;
    struct traffic t = {.random = {18}, .slots = SLOTS_MAX, .change = start_cold};
    flow(&t, 300, 2);
    ask(0, US_PER_DAY, 0);
    assert_int_equal(why.verdict, WHY_HEALTHY);
}

static void slow_by_half(struct traffic *t, struct plan *plan) {
    bool is_slow = t->now_us >= 20 * US_PER_S && t->now_us < 22 * US_PER_S;
    bool stays_slow = t->now_us >= 60 * US_PER_S;
    *plan = (struct plan){around(&t->random, is_slow || stays_slow ? 150 : 50, 0.1),
                          5,
                          500,
                          20,
                          .workflow = "answer",
                          .tenant = "ash",
                          .cached = NONE};
}

static void test_a_mild_delay_must_last_some_seconds(void **state) {
    (void)state;
    struct traffic t = {.random = {19}, .slots = SLOTS_MAX, .change = slow_by_half};
    flow(&t, 70, 20);
    ask(0, 50 * US_PER_S, 0);
    assert_int_equal(why.verdict, WHY_HEALTHY);
    ask(30 * US_PER_S, 70 * US_PER_S, 0);
    assert_true(expect(CAUSE_PROVIDER_SLOW, WHY_CHANGE)->is_ongoing);
    ask(30 * US_PER_S, 200 * US_PER_S, 0);
    assert_false(expect(CAUSE_PROVIDER_SLOW, WHY_CHANGE)->is_ongoing);
}

/* Each run has 20 calls in a row, with prompts of its own size. */
static void converse(struct traffic *t, struct plan *plan) {
    static char run[32];
    static double input;
    if (t->added % 20 == 0) {
        snprintf(run, sizeof run, "run-%lld", (long long)t->now_us);
        input = plan->input;
    }
    plan->run = run;
    plan->input = input;
}

static void test_a_few_large_runs_are_no_change(void **state) {
    (void)state;
    struct traffic t = {.random = {20}, .slots = SLOTS_MAX, .change = converse};
    for (int64_t hour = 0; hour < 6; hour++) {
        t.now_us = hour * US_PER_HOUR;
        flow(&t, 200, 2);
        ask(hour * US_PER_HOUR, t.now_us, 0);
        if (why.verdict != WHY_HEALTHY)
            fail_msg("hour %d: %s", (int)hour, why.summary);
    }
}

static void send_more_to_an_expensive_model(struct traffic *t, struct plan *plan) {
    double_the_prompts(t, plan);
    plan->model = random_below(&t->random, 2) ? "careful" : NULL;
    plan->tpot_ms *= plan->model ? 12 : 1;
}

static void test_a_large_shift_hides_no_growth_of_prompts(void **state) {
    (void)state;
    struct traffic t = {.random = {21}, .slots = SLOTS_MAX};
    flow(&t, 200, 2);
    t.change = send_more_to_an_expensive_model;
    flow(&t, 200, 2);
    ask(200 * US_PER_S, US_PER_DAY, US_PER_DAY);
    expect(CAUSE_ROUTING_SHIFT, WHY_BASELINE);
    assert_true(names(CAUSE_CONTEXT_BLOAT));
}

static void flood_and_lengthen(struct traffic *t, struct plan *plan) {
    plan->output *= 8;
    if (random_below(&t->random, 2))
        plan->tenant = "loud";
}

static void test_a_tenant_is_noisy_even_as_all_answers_grow(void **state) {
    (void)state;
    struct traffic t = {.random = {22}, .slots = 8};
    flow(&t, 120, 2);
    t.change = flood_and_lengthen;
    flow(&t, 60, 4);
    ask(120 * US_PER_S, US_PER_DAY, US_PER_HOUR);
    assert_true(names(CAUSE_NOISY_TENANT) && names(CAUSE_LONG_OUTPUTS));
}

static size_t other_tenants;

/* As in a fair queue, the long waits fall to the largest tenant. It sends under half the calls. */
static void favour_one_tenant(struct traffic *t, struct plan *plan) {
    static const char *const others[] = {"ash", "bay", "cove", "dale", "elm", "fen"};
    bool is_large = t->added % 9 % 2;
    t->free_us[0] = t->now_us + (t->added % 9 == 1 ? 6 * US_PER_S : 0);
    plan->tenant = is_large ? "large" : others[random_below(&t->random, other_tenants)];
    plan->start_ms = 300;
    plan->output = 10;
}

static void test_a_tenant_that_sends_about_its_share_is_not_noisy(void **state) {
    (void)state;
    struct traffic t = {.random = {23}, .slots = 1, .change = favour_one_tenant};
    for (other_tenants = 2; other_tenants <= 6; other_tenants += 4) {
        int64_t from_us = t.now_us += US_PER_HOUR;
        flow(&t, 300, 2);
        ask(from_us, t.now_us, 0);
        assert_true(names(CAUSE_GATEWAY_QUEUE));
        assert_int_equal(names(CAUSE_NOISY_TENANT), other_tenants == 6);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(test_healthy_traffic_and_too_little),
        scratch_test(test_a_daily_peak),
        scratch_test(test_what_fills_a_queue_ranks_above_it),
        scratch_test(test_slow_calls_point_to_their_replica),
        scratch_test(test_stalls_in_a_sixth_of_streams_are_found),
        scratch_test(test_one_hiccup_is_no_cause),
        scratch_test(test_an_improvement_is_no_cause),
        scratch_test(test_background_work_may_wait),
        scratch_test(test_a_sample_keeps_counts_and_rare_workflows),
        scratch_test(test_a_sample_keeps_the_share_of_refusals),
        scratch_test(test_a_mild_delay_must_last_some_seconds),
        scratch_test(test_a_few_large_runs_are_no_change),
        scratch_test(test_a_large_shift_hides_no_growth_of_prompts),
        scratch_test(test_a_tenant_is_noisy_even_as_all_answers_grow),
        scratch_test(test_a_noisy_newcomer_among_many_tenants),
        scratch_test(test_a_tenant_that_sends_about_its_share_is_not_noisy),
        scratch_test(test_an_unknown_pace_is_not_compared),
        scratch_test(test_a_slower_model_is_a_shift_and_not_slow_decoding),
        scratch_test(test_lost_cache_hits),
        scratch_test(test_a_return_to_the_first_choice_is_no_shift),
        scratch_test(test_more_calls_in_flight_need_not_be_a_queue),
        scratch_test(test_a_queue_that_grows_from_the_start_is_one),
        scratch_test(test_a_long_queue_hides_no_second_cause),
        scratch_test(test_a_cache_that_is_filling_is_no_cause),
        scratch_test(test_an_emptied_prefix_cache_ranks_above_the_overload_that_follows),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    why_free(&why);
    return failed;
}
