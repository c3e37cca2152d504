#include <math.h>

#include "app/bench/compare.h"
#include "lib/base/random.h"
#include "unit.h"

enum { CALLS = 1000, PAIRS = 200 };

static double normal(struct random *random) {
    double radius = sqrt(-2 * log(1 - random_unit(random)));
    return radius * cos(2 * M_PI * random_unit(random));
}

/* Log-normal TTFT with a coefficient of variation of 0.3. Each call keeps `memory` of the last. */
static struct bench_result run_of(struct random *random, size_t calls, double factor,
                                  double memory) {
    struct bench_result result = {0};
    assert_true(result_reserve(&result, calls));
    double level = normal(random);
    for (int64_t start_us = 0; result.count < calls; start_us += 100000) {
        level = memory * level + sqrt(1 - memory * memory) * normal(random);
        int64_t ttft_us = llround(200000 * factor * exp(0.2936 * level));
        result.records[result.count++] = (struct bench_record){.start_us = start_us,
                                                               .end_us = start_us + ttft_us,
                                                               .ttft_us = ttft_us,
                                                               .first_answer_us = NONE,
                                                               .tpot_ns = NONE,
                                                               .total_us = NONE,
                                                               .cost_usd = 0.001,
                                                               .correct = NONE,
                                                               .within_budget = true};
    }
    return result;
}

static struct comparison compare_pair(struct random *random, size_t calls, double factor,
                                      double memory) {
    struct bench_result before = run_of(random, calls, 1, memory);
    struct bench_result after = run_of(random, calls, factor, memory);
    struct comparison comparison;
    assert_true(compare_results(&before, &after, &comparison));
    result_free(&before);
    result_free(&after);
    return comparison;
}

static enum gate_outcome judge(const char *text, const struct comparison *comparison) {
    struct gate gate;
    struct error error;
    assert_true(gate_parse(span_of(text), &gate, &error));
    return gate_judge(&gate, comparison, &(int){0});
}

static int alarms(int pairs, double factor, double memory) {
    struct random random = {11};
    int count = 0;
    for (int i = 0; i < pairs; i++) {
        struct comparison comparison = compare_pair(&random, CALLS, factor, memory);
        count += judge("worse", &comparison) == GATE_TRIPPED;
    }
    return count;
}

static void test_few_false_alarms(void **state) {
    (void)state;
    assert_in_range(alarms(PAIRS, 1, 0), 0, PAIRS * 8 / 100);
}

static void test_few_false_alarms_when_calls_slow_down_together(void **state) {
    (void)state;
    assert_in_range(alarms(PAIRS / 2, 1, 0.9), 0, PAIRS / 2 * 8 / 100);
}

static void test_a_tenth_slower_is_found(void **state) {
    (void)state;
    assert_in_range(alarms(PAIRS, 1.1, 0), PAIRS * 90 / 100, PAIRS);
}

static void test_gates(void **state) {
    (void)state;
    struct random random = {3};
    struct comparison slower = compare_pair(&random, CALLS, 1.2, 0);
    static const struct {
        const char *gate;
        enum gate_outcome outcome;
    } rows[] = {
        {"worse", GATE_TRIPPED},
        {"worse>50%", GATE_PASSED},
        {"ttft_ms.p50>+10%", GATE_TRIPPED},
        {" ttft_ms.p50 > +30% ", GATE_PASSED},
        {"ttft_ms.p50>+20", GATE_TRIPPED},
        {"ttft_ms.p50>+80", GATE_PASSED},
        {"ttft_ms.p50>220", GATE_TRIPPED},
        {"ttft_ms.p50<-1%", GATE_PASSED},
        {"attainment<99%", GATE_PASSED},
        {"attainment<-1%", GATE_PASSED},
        {"attainment<-0.1%", GATE_UNDECIDED},
        {"ttft_ms.p50>+21%", GATE_UNDECIDED},
        {"cost_per_success>+0%", GATE_PASSED},
        {"accuracy<90%", GATE_UNDECIDED},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        if (judge(rows[i].gate, &slower) != rows[i].outcome)
            fail_msg("%s", rows[i].gate);
    struct comparison small = compare_pair(&random, 20, 10, 0);
    assert_int_equal(judge("ttft_ms.p99>+10%", &small), GATE_UNDECIDED);
    assert_int_equal(judge("worse", &small), GATE_TRIPPED);
}

/* Each prompt is right in the first run with the chance `share`. In the second, which sends them
 * in the opposite order, it turns wrong with the chance `loss`. */
static enum gate_outcome judge_prompts(struct random *random, const char *gate, size_t prompts,
                                       double share, double loss) {
    struct bench_result before = run_of(random, prompts, 1, 0),
                        after = run_of(random, prompts, 1, 0);
    for (size_t i = 0; i < prompts; i++) {
        struct bench_record *first = &before.records[i], *second = &after.records[prompts - 1 - i];
        first->line = second->line = (int64_t)i + 1;
        first->correct = random_unit(random) < share;
        second->correct = first->correct && random_unit(random) >= loss;
    }
    struct comparison comparison;
    assert_true(compare_results(&before, &after, &comparison));
    assert_int_equal(comparison.paired_calls, prompts);
    result_free(&before);
    result_free(&after);
    return judge(gate, &comparison);
}

static void test_a_loss_past_the_margin_seldom_passes(void **state) {
    (void)state;
    struct random random = {5};
    static const size_t sizes[] = {20, 50, 200, 500};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        int passes = 0;
        for (int n = 0; n < 100; n++)
            passes += judge_prompts(&random, "accuracy<-2%", sizes[i], 1, 0.021) == GATE_PASSED;
        assert_in_range(passes, 0, 5);
    }
}

static void test_paired_prompts_show_what_separate_runs_cannot(void **state) {
    (void)state;
    struct random random = {7};
    assert_int_equal(judge_prompts(&random, "accuracy<-2%", 200, 0.6, 0), GATE_PASSED);
    assert_int_equal(judge_prompts(&random, "accuracy<-2%", 50, 0.6, 0), GATE_UNDECIDED);
    assert_int_equal(judge_prompts(&random, "accuracy<-2%", 400, 0.5, 0.1), GATE_TRIPPED);
}

static void test_gates_that_could_mislead_are_refused(void **state) {
    (void)state;
    static const char *const bad[] = {"",
                                      "ttft>1",
                                      "ttft_ms.p95",
                                      "ttft_ms.p95>10%",
                                      "ttft_ms.p95>1s",
                                      "attainment<99",
                                      "attainment>-2%",
                                      "worse<5%",
                                      "worse>"};
    struct gate gate;
    struct error error;
    for (size_t i = 0; i < COUNT(bad); i++)
        if (gate_parse(span_of(bad[i]), &gate, &error))
            fail_msg("%s", bad[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_few_false_alarms),
        cmocka_unit_test(test_few_false_alarms_when_calls_slow_down_together),
        cmocka_unit_test(test_a_tenth_slower_is_found),
        cmocka_unit_test(test_gates),
        cmocka_unit_test(test_a_loss_past_the_margin_seldom_passes),
        cmocka_unit_test(test_paired_prompts_show_what_separate_runs_cannot),
        cmocka_unit_test(test_gates_that_could_mislead_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
