/* What pacer why and pacer suggest advise, once it has been replayed. */
#include "features/diagnose/suggest.h"
#include "features/diagnose/yaml_name.h"
#include "traffic.h"

#define MODELS "models: {fast: {upstream: gpus}}\n"
#define WITH_TARGET "workflows: {answer: {models: [fast], max_ttft_ms: 1000}}\n"
#define WITHOUT_TARGET "workflows: {answer: {models: [fast]}}\n"
#define GPUS(keys) "upstreams: {gpus: {url: 'http://127.0.0.1:1', " keys "}}\n"
#define ENGINE GPUS("kind: vllm, concurrency: unlimited") MODELS
#define HOSTED GPUS("provider: openai, concurrency: unlimited") MODELS
#define LIMITED GPUS("provider: openai, concurrency: 6") MODELS

static struct config *load(const char *text) {
    struct error error;
    struct config *config = config_parse(
        span_of(text), &(struct config_flags){.workers = NONE, .as_outline = true}, &error);
    if (!config)
        fail_msg("%s", error.message);
    return config;
}

/* About the calls from that second on, against those before. */
static void advise(int64_t from_s, const char *config) {
    struct why_query query = {
        {start_us + from_s * US_PER_S, start_us + from_s * US_PER_S + US_PER_DAY},
        .baseline_us = US_PER_HOUR,
        .goal = WHY_FIXES,
        .was = config ? load(config) : NULL};
    ask_about(&query);
    config_release(query.was);
}

/* The best fix of the first finding. */
static const struct why_change *fix(void) {
    const struct why_finding *f = &why.findings[0];
    assert_true(why.finding_count > 0);
    if (!f->change_count || f->changes[0]->outcome != WHY_HELPS)
        fail_msg("%s %s", f->advice, f->change_count ? f->changes[0]->reason : "");
    return f->changes[0];
}

static void assert_never_offered(const char *text) {
    json_t *json = why_json(&why);
    char *page = json_dumps(json, 0);
    if (strstr(page, text))
        fail_msg("%s is in %s", text, page);
    free(page);
    json_decref(json);
}

static void run_steadily(struct traffic *t, struct plan *plan) {
    plan->start_ms = 60;
    plan->tpot_ms = 15;
    plan->input = 700;
    plan->output = 40 + (double)random_below(&t->random, 48);
}

static void test_a_full_batch_gets_a_replica_and_no_cap_or_limit(void **state) {
    (void)state;
    struct traffic t = {.random = {1},
                        .slots = 8,
                        .change = run_steadily,
                        .queues_unseen = true,
                        .max_ttft_ms = 1000};
    flow(&t, 30, 1.5);
    flow(&t, 15, 13);
    advise(30, ENGINE WITH_TARGET);
    const struct trial_shift *attainment = &fix()->effects[0].figures[TRIAL_ATTAINMENT];
    assert_int_equal(fix()->replicas, 2);
    assert_true(attainment->before < 0.3 && attainment->after > 0.95);
    assert_contains(why.findings[0].advice, "One more replica to pay for");
    assert_never_offered("max_output_tokens");
    assert_never_offered("concurrency:");

    advise(30, NULL);
    assert_int_equal(why.findings[0].change_count, 0);
    assert_contains(why.findings[0].advice, "No change could be replayed");
}

static void grow_the_prompts(struct traffic *t, struct plan *plan) {
    plan->input *= t->now_us > 60 * US_PER_S ? 6 : 1;
    plan->start_ms = plan->input / 4;
    plan->tpot_ms *= t->now_us > 60 * US_PER_S ? 2 : 1;
}

static void test_nothing_is_offered_that_refuses_calls_or_moves_a_target(void **state) {
    (void)state;
    struct traffic t = {
        .random = {2}, .slots = SLOTS_MAX, .change = grow_the_prompts, .max_ttft_ms = 1000};
    flow(&t, 120, 2);
    advise(60, HOSTED WITH_TARGET);
    const struct why_finding *f = expect(CAUSE_CONTEXT_BLOAT, WHY_BASELINE);
    assert_null(f->config);
    assert_int_equal(f->changes[0]->outcome, WHY_NO_FIGURE);
    assert_contains(f->changes[0]->reason, "Traces do not show");
    assert_never_offered("max_input_tokens");
    assert_never_offered("max_t");
}

static void fail_a_third(struct traffic *t, struct plan *plan) {
    while (plan->failures < 2 && random_below(&t->random, 3) == 0)
        plan->failures++;
}

static void test_failing_attempts_get_more_retries_and_not_none(void **state) {
    (void)state;
    struct traffic t = {.random = {3}, .slots = SLOTS_MAX, .change = fail_a_third};
    flow(&t, 100, 3);
    advise(0, HOSTED WITHOUT_TARGET);
    assert_string_equal(fix()->config, "workflows: {answer: {max_retries: 3}}");
    assert_contains(fix()->gain, "errors");
    assert_never_offered("max_retries: 0");
}

static void fail_for_three(struct traffic *t, struct plan *plan) {
    fail_a_third(t, plan);
    plan->workflow = t->added % 20 == 0 ? "small" : t->added % 20 == 1 ? "own_way" : "answer";
}

static void test_retries_rise_for_each_workflow_that_fails_alike(void **state) {
    (void)state;
    struct traffic t = {.random = {3}, .slots = SLOTS_MAX, .change = fail_for_three};
    flow(&t, 100, 3);
    advise(0, HOSTED "workflows: {answer: {models: [fast]}, small: {models: [fast]}, own_way: "
                     "{models: [fast], max_retries: 2}}");
    assert_string_equal(fix()->config,
                        "workflows: {answer: {max_retries: 3}, small: {max_retries: 3}}");
}

static void double_the_answers(struct traffic *t, struct plan *plan) {
    plan->output *= t->now_us > 100 * US_PER_S ? 2 : 1;
}

static void test_a_cap_that_gains_too_little_is_lowered(void **state) {
    (void)state;
    struct traffic t = {.random = {8}, .slots = SLOTS_MAX, .change = double_the_answers};
    flow(&t, 160, 5);
    advise(100, HOSTED WITHOUT_TARGET);
    const struct why_cap *caps =
        expect(CAUSE_LONG_OUTPUTS, WHY_BASELINE)->subject->facts.output_caps;
    char words[32];
    snprintf(words, sizeof words, "at %.0f tokens", caps[1].tokens);
    assert_true(caps[1].tokens < caps[0].tokens);
    assert_contains(fix()->what, words);
    assert_true(fix()->effects[0].figures[TRIAL_CUTS].after <= 0.25);
}

static void test_a_replay_starts_before_the_burst_that_filled_the_queue(void **state) {
    (void)state;
    struct traffic t = {.random = {9}, .slots = 16, .change = run_steadily};
    flow(&t, 60, 2);
    flow(&t, 0.01, 6000);
    flow(&t, 20, 15);
    ask(0, US_PER_DAY, 0);
    const struct why_subject *subject = why.findings[0].subject;
    assert_true(subject->period.from_us > start_us + 60 * US_PER_S);
    assert_true(subject->period.from_us - subject->facts.lead_us < start_us + 60 * US_PER_S);
}

#define TWO_MODELS                                                                                 \
    GPUS("provider: openai, concurrency: unlimited")                                               \
    "models: {fast: {upstream: gpus}, other: {upstream: gpus}}\n"

/* A small workflow uses the other model, which the first can take over. */
static void slow_the_first_model(struct traffic *t, struct plan *plan) {
    run_steadily(t, plan);
    if (random_below(&t->random, 8) == 0) {
        plan->workflow = "aside";
        plan->model = "other";
    } else if (t->now_us > 60 * US_PER_S) {
        plan->start_ms = 1500;
    }
}

static const struct why_change *change_that(const char *words) {
    for (size_t i = 0; i < why.findings[0].change_count; i++)
        if (strstr(why.findings[0].changes[i]->what, words))
            return why.findings[0].changes[i];
    fail_msg("no change has \"%s\"", words);
    return NULL;
}

static void test_no_fix_takes_from_a_workflow_with_few_calls(void **state) {
    (void)state;
    struct traffic t = {
        .random = {6}, .slots = SLOTS_MAX, .change = slow_the_first_model, .max_ttft_ms = 1000};
    flow(&t, 100, 4);
#define WORKFLOWS                                                                                  \
    "workflows: {answer: {models: [fast], max_ttft_ms: 1000}, aside: {models: [other]}}"
    advise(60, TWO_MODELS WORKFLOWS);
    assert_int_equal(change_that("Ask other first")->outcome, WHY_HELPS);

    advise(60, "upstreams: {gpus: {url: 'http://127.0.0.1:1', provider: openai}, small: {url: "
               "'http://127.0.0.1:2', provider: openai, concurrency: 3}}\n"
               "models: {fast: {upstream: gpus}, other: {upstream: small}}\n" WORKFLOWS);
    assert_int_equal(change_that("Ask other first")->outcome, WHY_HARMS);
    assert_contains(change_that("Ask other first")->reason, "In aside:");
}

static void send_more_by_rule(struct traffic *t, struct plan *plan) {
    run_steadily(t, plan);
    if (random_below(&t->random, 10) < (t->now_us > 60 * US_PER_S ? 7 : 1)) {
        plan->tenant = "large";
        plan->rule = "big";
        plan->model = "other";
        plan->tpot_ms *= 3;
    }
}

static void test_a_rule_that_sends_calls_to_a_slow_model_is_overruled(void **state) {
    (void)state;
    struct traffic t = {.random = {7}, .slots = SLOTS_MAX, .change = send_more_by_rule};
    flow(&t, 100, 3);
    advise(60, TWO_MODELS "workflows: {answer: {models: [fast], rules: [{name: big, when: {tenant: "
                          "large}, set: {models: [other]}}]}}");
    expect(CAUSE_ROUTING_SHIFT, WHY_BASELINE);
    assert_string_equal(fix()->config, "workflows: {answer: {rules: [{when: {\"tenant\": "
                                       "\"large\"}, set: {models: [fast]}}]}}");
    assert_contains(fix()->price, "quality");

    advise(60, TWO_MODELS "workflows: {answer: {models: [fast], rules: [{name: big, when: {tenant: "
                          "large}, set: {models: [other]}}, {when: {risk: high}, set: {models: "
                          "[other]}}]}}");
    assert_never_offered("rules:");
}

static const char *loud_tenant;

static void flood(struct traffic *t, struct plan *plan) {
    run_steadily(t, plan);
    if (random_below(&t->random, 5))
        plan->tenant = loud_tenant;
}

static void test_a_name_in_a_fix_is_read_as_that_name(void **state) {
    (void)state;
    static const char *const unfit[] = {"${HOME}", "<<", " a"};
    static const char *const quoted[] = {"007", "Null", "no", ".inf", "\xef\xbf\xbf"};
    for (size_t i = 0; i < COUNT(unfit); i++)
        assert_false(yaml_name_fits(span_of(unfit[i])));
    for (size_t i = 0; i < COUNT(quoted); i++)
        assert_false(yaml_name_is_plain(span_of(quoted[i])));

    struct traffic t = {.random = {4}, .slots = 6, .change = run_steadily};
    flow(&t, 120, 2);
    loud_tenant = "a\": {}, #";
    t.change = flood;
    flow(&t, 30, 10);
    advise(120, LIMITED WITHOUT_TARGET);
    const struct why_finding *f = expect(CAUSE_NOISY_TENANT, WHY_BASELINE);
    size_t i = 0;
    while (!f->changes[i]->tenant)
        assert_true(++i < f->change_count);
    if (f->changes[i]->outcome != WHY_HELPS)
        fail_msg("%s %s", f->changes[i]->what, f->changes[i]->reason);
    assert_contains(f->changes[i]->config, "tenants: {\"a\\\": {}, #\": {tier: capped}}");
    assert_contains(f->changes[i]->price, "are refused");
}

struct move {
    enum trial_figure figure;
    double before, after, chance;
};

static void test_what_counts_as_a_gain_and_as_a_harm(void **state) {
    (void)state;
    static const struct {
        struct move moves[2];
        double may_cut;
        bool gains, harms;
    } rows[] = {
        {{{TRIAL_ATTAINMENT, 0.07, 1, 0}, {TRIAL_COST, 1, 2, 0}}, 0, true, false},
        {{{TRIAL_ATTAINMENT, 0.07, 0.12, 0}, {TRIAL_TOTAL_MEAN, 9000, 4000, 0}}, 0, false, false},
        {{{TRIAL_ATTAINMENT, 0.09, 0.43, 0}, {TRIAL_TOTAL_MEAN, 6000, 19000, 0}}, 0, true, true},
        {{{TRIAL_ATTAINMENT, 0.07, 0.9, 0}, {TRIAL_CUTS, 0, 0.87, 0}}, 0, true, true},
        {{{TRIAL_TOTAL_P95, 9000, 3000, 0}, {TRIAL_CUTS, 0, 0.2, 0}}, 0.33, true, false},
        {{{TRIAL_TOTAL_P95, 9000, 3000, 0}, {TRIAL_REFUSALS, 0, 1, 0}}, 0, true, true},
        {{{TRIAL_TOTAL_MEAN, 900, 600, 0}, {TRIAL_ERRORS, 0.1, 0.33, 0}}, 0, true, true},
        {{{TRIAL_TTFT_P95, 900, 300, 0}, {TRIAL_TOTAL_MEAN, 2000, 2500, 0}}, 0, true, true},
        {{{TRIAL_TTFT_P95, 400, 500, 0}, {TRIAL_TOTAL_MEAN, 1500, 800, 0}}, 0, true, false},
        {{{TRIAL_ERRORS, 0.11, 0.01, 0}, {TRIAL_TTFT_P95, 300, 700, 0}}, 0, true, false},
        {{{TRIAL_ERRORS, 0.11, 0.01, 0}, {TRIAL_TIMEOUTS, 0, 0.1, 0}}, 0, false, false},
        /* The mean wait stands in for the p95, if it falls by as much as that would have to. */
        {{{TRIAL_TTFT_MEAN, 600, 400, 50}, {TRIAL_TTFT_P95, 900, 890, 0}}, 0, true, false},
        {{{TRIAL_TTFT_MEAN, 600, 400, 50}, {TRIAL_TTFT_P95, 3000, 2990, 0}}, 0, false, false},
        /* A gain that may be chance is worth having only if it is free. */
        {{{TRIAL_TOTAL_MEAN, 950, 840, 50}, {TRIAL_COST, 1, 1, 0}}, 0, true, false},
        {{{TRIAL_TOTAL_MEAN, 950, 840, 0}, {TRIAL_COST, 1, 1.5, 0}}, 0, false, false},
        {{{TRIAL_TOTAL_P95, 1300, 1000, 200}, {TRIAL_COST, 1, 1, 0}}, 0, true, false},
        {{{TRIAL_TOTAL_P95, 1300, 1000, 200}, {TRIAL_COST, 1, 1.5, 0}}, 0, false, false},
        {{{TRIAL_TOTAL_P95, 1300, 1000, 200}, {TRIAL_CUTS, 0, 0.2, 0}}, 0.25, false, false},
        {{{TRIAL_TTFT_P95, 500, 900, 0}, {TRIAL_TOTAL_MEAN, 1500, 800, 0}}, 0, true, true},
        {{{TRIAL_TTFT_P95, 500, 900, 300}, {TRIAL_TOTAL_MEAN, 1500, 800, 0}}, 0, true, false},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct trial_effect effect = {.figures[TRIAL_ATTAINMENT] = {1, 1, false, 0, 0}};
        for (const struct move *move = rows[i].moves; move < rows[i].moves + 2; move++)
            effect.figures[move->figure] =
                (struct trial_shift){move->before, move->after, true, move->chance, 0};
        struct trial_terms terms = {.may_cut = rows[i].may_cut};
        if ((trial_gain(&effect, terms) > 0) != rows[i].gains ||
            trial_harms(&effect, terms, trial_fair_delay_ms(&effect)) != rows[i].harms)
            fail_msg("row %zu", i);
        terms.moves_the_wait = true;
        assert_int_equal(trial_gain(&effect, terms) > 0, trial_saves_calls(&effect));
    }
}

static void test_the_p95_of_a_few_calls_decides_nothing(void **state) {
    (void)state;
    struct trial_effect capped = {.figures = {[TRIAL_ATTAINMENT] = {1, 1, false, 0, 0},
                                              [TRIAL_CUTS] = {0, 0.14, true, 0, 0},
                                              [TRIAL_TOTAL_P95] = {5600, 3400, true, 900, 0}}};
    assert_true(trial_gain(&capped, (struct trial_terms){0}) > 0);
    capped.has_few_calls = true;
    assert_true(trial_gain(&capped, (struct trial_terms){0}) == 0);
}

static void test_load_on_another_workflow_is_judged_with_a_margin(void **state) {
    (void)state;
    static const struct {
        double mean, p95; /* from 280 and 700 */
        double error, saved_ms;
        bool harms;
    } rows[] = {{291, 770, 0, 125, true}, {291, 770, 0, 400, false}, {330, 705, 0, 300, true},
                {288, 705, 0, 60, false}, {288, 705, 20, 60, true},  {280, 700, 50, 60, false},
                {380, 800, 0, 5000, true}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct trial_effect own = {
            .figures[TRIAL_TOTAL_MEAN] = {9000, 9000 - rows[i].saved_ms, .counts = true}};
        struct trial_effect other = {
            .figures = {[TRIAL_TOTAL_MEAN] = {280, rows[i].mean, rows[i].mean > 294,
                                              .error = rows[i].error},
                        [TRIAL_TOTAL_P95] = {700, rows[i].p95, .counts = false}}};
        if (trial_harms(&other, (struct trial_terms){.is_for_another = true},
                        trial_fair_delay_ms(&own)) != rows[i].harms)
            fail_msg("row %zu", i);
    }
}

static struct suggestions found;

static const struct suggestion *suggest(int64_t from_s, int64_t to_s, const char *config) {
    struct database db = open_reader();
    struct suggest_query query = {{start_us + from_s * US_PER_S, start_us + to_s * US_PER_S},
                                  .rank = 0.99,
                                  .sample = SUGGEST_SAMPLE,
                                  .was = load(config)};
    suggestions_free(&found);
    suggestions_build(&found, &db, &query);
    assert_false(db.failed);
    database_close(&db);
    config_release(query.was);
    assert_int_equal(found.count, 1);
    return found.all;
}

static void test_no_target_is_fitted_to_an_overload(void **state) {
    (void)state;
    struct traffic t = {.random = {5}, .slots = 6, .change = run_steadily};
    for (int round = 0; round < 2; round++) {
        flow(&t, 100, 1);
        flow(&t, 15, 12);
    }
    flow(&t, 70, 1);

    const struct suggestion *s = suggest(0, 300, LIMITED WITHOUT_TARGET);
    assert_in_range(s->limits[SUGGEST_TTFT].value, 60, 150);
    assert_int_equal(s->incident_count, 2);
    assert_in_range(s->incidents[1].period.from_us - start_us, 210 * US_PER_S, 218 * US_PER_S);
    assert_true(s->attainment < 0.5);
    /* A deadline that fits the calm times would have failed the calls of the overloads. */
    assert_int_equal(s->extent, EXTENT_TARGETS);
    assert_int_equal(s->limits[SUGGEST_TOTAL].value, NONE);
    assert_null(s->no_figure);

    assert_int_equal(suggest(0, 300, LIMITED WITH_TARGET)->limits[SUGGEST_TTFT].value, 1000);

    s = suggest(105, 115, LIMITED WITHOUT_TARGET);
    assert_int_equal(s->incident_count, 1);
    assert_int_equal(s->limits[SUGGEST_TTFT].value, NONE);
    assert_int_equal(suggest(105, 115, LIMITED WITH_TARGET)->limits[SUGGEST_TTFT].value, 1000);

    s = suggest(0, 100, LIMITED WITHOUT_TARGET);
    assert_int_equal(s->incident_count, 0);
    assert_int_equal(s->extent, EXTENT_WHOLE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(test_a_full_batch_gets_a_replica_and_no_cap_or_limit),
        scratch_test(test_nothing_is_offered_that_refuses_calls_or_moves_a_target),
        scratch_test(test_failing_attempts_get_more_retries_and_not_none),
        scratch_test(test_retries_rise_for_each_workflow_that_fails_alike),
        scratch_test(test_a_cap_that_gains_too_little_is_lowered),
        scratch_test(test_a_replay_starts_before_the_burst_that_filled_the_queue),
        scratch_test(test_no_fix_takes_from_a_workflow_with_few_calls),
        scratch_test(test_a_rule_that_sends_calls_to_a_slow_model_is_overruled),
        scratch_test(test_a_name_in_a_fix_is_read_as_that_name),
        cmocka_unit_test(test_what_counts_as_a_gain_and_as_a_harm),
        cmocka_unit_test(test_the_p95_of_a_few_calls_decides_nothing),
        cmocka_unit_test(test_load_on_another_workflow_is_judged_with_a_margin),
        scratch_test(test_no_target_is_fitted_to_an_overload),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    why_free(&why);
    suggestions_free(&found);
    return failed;
}
