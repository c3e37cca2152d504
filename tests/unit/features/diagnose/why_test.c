/* pacer why over made-up traces: days of traffic, and cases that a live run cannot set up. */
#include "features/diagnose/why.h"

#include "stored.h"

enum { SLOTS_MAX = 64 };

/* One call as it would go by itself. */
struct plan {
    double start_ms, tpot_ms, input, output;
    double stall_ms;
    const char *workflow, *tenant, *model, *rule; /* the last two may be NULL */
    int replica;
    bool background, is_whole, is_hit, is_refused;
};

/* Calls come at random, and wait their turn for one of `slots`. */
struct traffic {
    struct store *store;
    struct random random;
    size_t slots;
    int64_t free_us[SLOTS_MAX], now_us, added;
    void (*change)(struct traffic *traffic, struct plan *plan); /* or NULL */
};

static double around(struct random *random, double median, double spread) {
    double radius = sqrt(-2 * log(1 - random_unit(random)));
    return median * exp(spread * radius * cos(2 * M_PI * random_unit(random)));
}

static int64_t take_slot(struct traffic *t, int64_t length_us) {
    size_t best = 0;
    for (size_t i = 1; i < t->slots; i++)
        best = t->free_us[i] < t->free_us[best] ? i : best;
    int64_t from_us = MAX(t->free_us[best], t->now_us);
    t->free_us[best] = from_us + length_us;
    return from_us - t->now_us;
}

static void add_call(struct traffic *t) {
    static const char *const tenants[] = {"ash", "bay", "cove", "dale"};
    struct plan plan = {around(&t->random, 400, 0.5),  around(&t->random, 20, 0.15),
                        around(&t->random, 1000, 0.7), around(&t->random, 60, 0.7) + 2,
                        .workflow = "answer",          .replica = 1};
    plan.tenant = tenants[random_below(&t->random, COUNT(tenants))];
    if (t->change)
        t->change(t, &plan);
    struct trace trace = call_at(t->now_us);
    trace.workflow = span_of(plan.workflow);
    trace.tenant = span_of(plan.tenant);
    trace.model = plan.model ? span_of(plan.model) : trace.model;
    trace.rules = span_of(plan.rule);
    trace.upstream = SPAN("gpus");
    trace.replica = plan.replica;
    trace.background = plan.background;
    trace.stream = trace.upstream_stream = true;
    trace.usage.input = (int64_t)plan.input;
    trace.usage.output = trace.chunks = (int64_t)plan.output;
    trace.model_ttft_us = (int64_t)(1000 * plan.start_ms);
    trace.icl_max_us = (int64_t)(1000 * (plan.tpot_ms + plan.stall_ms));
    trace.generation_us = (int64_t)(1000 * (plan.tpot_ms * floor(plan.output - 1) + plan.stall_ms));
    trace.tpot_ns = 1000 * trace.generation_us / (trace.chunks - 1);
    trace.stage_us[STAGE_CONNECT] = 0;
    trace.stage_us[STAGE_MODEL] = trace.model_ttft_us + trace.generation_us;
    trace.stage_us[STAGE_QUEUE] = take_slot(t, trace.stage_us[STAGE_MODEL]);
    trace.ttft_us = trace.stage_us[STAGE_QUEUE] + trace.model_ttft_us;
    trace.total_us = trace.stage_us[STAGE_QUEUE] + trace.stage_us[STAGE_MODEL];
    if (plan.is_whole) {
        trace.stream = trace.upstream_stream = false;
        trace.model_ttft_us = trace.generation_us = trace.tpot_ns = trace.ttft_us = NONE;
    }
    if (plan.is_refused) {
        trace.status = CALL_REJECTED;
        trace.excluded_from_slo = true;
        trace.error_code = SPAN("rate_limited");
    }
    if (plan.is_hit) {
        trace = call_at(t->now_us);
        trace.cache = CACHE_HIT;
        trace.attempt_count = 0;
        trace.total_us = trace.stage_us[STAGE_MODEL] = 100;
    }
    store_add(t->store, 0, &trace);
    t->added++;
}

static void flow(struct traffic *t, double seconds, double rate) {
    int64_t end_us = t->now_us + (int64_t)(seconds * 1e6);
    t->store = open_store(KEEP_ALL, 1);
    t->added = 0;
    while ((t->now_us += 1 - (int64_t)(1e6 * log(1 - random_unit(&t->random)) / rate)) < end_us)
        add_call(t);
    t->now_us = end_us;
    assert_int_equal(store_close(t->store).written, t->added);
}

static struct why why;

static void ask(int64_t from_us, int64_t to_us, int64_t baseline_us) {
    struct database db = open_reader();
    why_free(&why);
    why_build(
        &why, &db,
        &(struct why_query){{start_us + from_us, start_us + to_us}, .baseline_us = baseline_us});
    assert_false(db.failed);
    database_close(&db);
}

static const struct why_finding *expect(enum why_cause cause, enum why_comparison comparison) {
    if (why.finding_count == 0 || why.findings[0].cause != cause)
        fail_msg("expected %s, but: %s", why_cause_names[cause], why.summary);
    assert_int_equal(why.findings[0].subject->comparison, comparison);
    return &why.findings[0];
}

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
    assert_contains(finding->evidence, "Each day 09:0");
    assert_contains(finding->evidence, "about one more replica");
    ask(2 * US_PER_DAY, 3 * US_PER_DAY, 0);
    assert_contains(expect(CAUSE_OVER_CAPACITY, WHY_CHANGE)->evidence, "During 09:0");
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
    assert_contains(expect(CAUSE_PROVIDER_SLOW, WHY_SLOW_CALLS)->affected, "on replica 3");
}

static void freeze(struct traffic *t, struct plan *plan) {
    (void)t;
    plan->stall_ms = 2000;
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

static void test_a_suggested_name_is_read_as_that_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"acme-2.eu", "{acme-2.eu: {"},
                                           {"007", "{\"007\": {"},
                                           {"Null", "{\"Null\": {"},
                                           {"no", "{\"no\": {"},
                                           {".inf", "{\".inf\": {"},
                                           {"a\": {}, #", "{\"a\\\": {}, #\": {"},
                                           {"${HOME}", NULL},
                                           {"<<", NULL},
                                           {" a", NULL},
                                           {"\xef\xbf\xbf", "{\"\\uffff\": {"}};
    struct traffic t = {.random = {9}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        t = (struct traffic){.random = t.random, .slots = 6, .now_us = 2 * (int64_t)i * US_PER_DAY};
        flow(&t, 120, 2);
        const char *config = let_flood(&t, cases[i][0])->config;
        if (cases[i][1])
            assert_contains(config, cases[i][1]);
        else
            assert_null(config);
    }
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
static void test_no_target_comes_from_an_unknown_pace(void **state) {
    (void)state;
    struct traffic t = {.random = {11}, .slots = SLOTS_MAX, .change = fill_the_cap};
    flow(&t, 200, 2);
    t.change = crawl_whole;
    flow(&t, 200, 2);
    ask(200 * US_PER_S, US_PER_DAY, US_PER_DAY);
    const struct why_finding *finding = expect(CAUSE_SLOW_DECODE, WHY_BASELINE);
    assert_null(finding->config);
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
    assert_contains(finding->advice, "The rule hard sends them there");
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

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(test_healthy_traffic_and_too_little),
        scratch_test(test_a_daily_peak),
        scratch_test(test_what_fills_a_queue_ranks_above_it),
        scratch_test(test_slow_calls_point_to_their_replica),
        scratch_test(test_one_hiccup_is_no_cause),
        scratch_test(test_an_improvement_is_no_cause),
        scratch_test(test_background_work_may_wait),
        scratch_test(test_a_sample_keeps_counts_and_rare_workflows),
        scratch_test(test_a_sample_keeps_the_share_of_refusals),
        scratch_test(test_a_suggested_name_is_read_as_that_name),
        scratch_test(test_a_noisy_newcomer_among_many_tenants),
        scratch_test(test_no_target_comes_from_an_unknown_pace),
        scratch_test(test_a_slower_model_is_a_shift_and_not_slow_decoding),
        scratch_test(test_lost_cache_hits),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    why_free(&why);
    return failed;
}
