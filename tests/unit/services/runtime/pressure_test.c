/* Latches, signals and pressure, in virtual time. */
#include "services/runtime/pressure.h"

#include <pthread.h>
#include <stdlib.h>

#include "configs.h"
#include "core/policy/budget/signals.h"
#include "lib/base/random.h"

#define START (9000 * NS_PER_S)
#define AT(seconds) (START + (int64_t)((seconds)*1e9))
#define RULE(name, when) "{name: " name ", when: {" when "}, set: {models: a}},"
#define FAILING RULE("failing", "failure_rate_over: 50%")
#define SLOW RULE("slow", "ttft_p95_ms_over: 1000")

static struct trace call(enum call_status status, int64_t ttft_ms) {
    struct trace trace;
    trace_init(&trace);
    trace.status = status;
    trace.within_budget = status == CALL_OK;
    trace.ttft_us = ttft_ms == NONE ? NONE : ttft_ms * 1000;
    return trace;
}

static void add(struct pressure *pressure, int count, struct trace trace, int64_t now) {
    while (count-- > 0)
        pressure_add(pressure, &trace, now);
}

/* On exactly when some reading was above the threshold, and no 30 calm seconds have followed. */
static void a_hysteresis_follows_its_definition(void **state) {
    (void)state;
    static const double values[] = {0, 79, 80, 100, 101};
    int releases = 0;
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct random random = {seed};
        struct hysteresis hysteresis = {0};
        struct reading reading = {0};
        bool on = false;
        int calm_seconds = 0;
        for (int second = 0; second < 1000; second++) {
            bool released = on && calm_seconds >= 30;
            if (random_below(&random, 15) == 0)
                reading = (struct reading){values[random_below(&random, COUNT(values))],
                                           random_below(&random, 4) > 0};
            releases += released;
            on = (on && !released) || (reading.trusted && reading.value > 100);
            calm_seconds = reading.value < 80 ? calm_seconds + 1 : 0;
            hysteresis = hysteresis_step(hysteresis, reading, 100, AT(second));
            assert_int_equal(hysteresis.on, on);
        }
    }
    assert_true(releases > 200);
}

static int ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void signals_match_a_recount(void **state) {
    (void)state;
    enum { CALLS = 1500 };
    static struct signals signals;
    static int64_t times[CALLS], waits[CALLS], recent[CALLS];
    struct random random = {7};
    int64_t now = START;
    for (int i = 0; i < CALLS; i++) {
        now += (int64_t)random_below(&random, (i % 300 ? 1 : 100) * NS_PER_S);
        while (signals.now < now)
            signals_advance(&signals, MIN(now, signals_next_change(&signals)));
        times[i] = now;
        waits[i] = (int64_t)random_below(&random, UINT64_C(2) << (i / 50));
        struct trace trace = call(waits[i] % 3 ? CALL_OK : CALL_ERROR, waits[i]);
        signals_add(&signals, &trace);
        size_t count = 0, failed = 0;
        for (int j = i; j >= 0 && times[j] / (5 * NS_PER_S) > now / (5 * NS_PER_S) - 12; j--) {
            recent[count++] = waits[j];
            failed += waits[j] % 3 == 0;
        }
        qsort(recent, count, sizeof *recent, ascending);
        int64_t exact = recent[count - 1 - count / 20];
        struct reading p95 = signals_ttft_p95_ms(&signals);
        assert_in_range((int64_t)p95.value, exact - exact / 32, exact);
        assert_int_equal(p95.trusted, count >= 20);
        assert_true(signals_failure_rate(&signals).value == (double)failed / (double)count);
    }
}

static void no_pressure_rule_needs_no_pressure(void **state) {
    (void)state;
    struct config *config = config_from(WORKFLOW("rules: [" RULE("r", "risk: low") "]"));
    assert_false(pressure_is_needed(config->default_workflow));
    assert_null(pressure_new(config->default_workflow, NULL));
    add(NULL, 1, call(CALL_ERROR, NONE), START);
    assert_int_equal(pressure_read(NULL, START), 0);
    pressure_free(NULL);
    config_release(config);
}

static void pressure_needs_a_sample_and_outlasts_the_traffic(void **state) {
    (void)state;
    struct config *config =
        config_from(WORKFLOW("rules: [" RULE("r", "risk: low") FAILING SLOW RULE(
            "both", "failure_rate_over: 50%, ttft_p95_ms_over: 1000") "]"));
    for (int watched = 0; watched < 2; watched++) {
        struct pressure *pressure = pressure_new(config->default_workflow, NULL);
        struct trace apart = call(CALL_REJECTED, 5000), silent = call(CALL_TIMEOUT, NONE);
        apart.excluded_from_slo = true;
        silent.upstream_stream = true;
        silent.total_us = 2000000;
        add(pressure, 100, apart, START);
        add(pressure, 19, call(CALL_ERROR, NONE), START);
        assert_int_equal(pressure_read(pressure, START), 0);
        add(pressure, 1, call(CALL_ERROR, NONE), START);
        assert_int_equal(pressure_read(pressure, START), 2);
        add(pressure, 20, silent, AT(1));
        for (int second = 1; watched && second < 90; second++)
            assert_int_equal(pressure_read(pressure, AT(second)), 14);
        assert_int_equal(pressure_read(pressure, AT(89.9)), 14);
        assert_int_equal(pressure_read(pressure, AT(90)), 0);
        pressure_free(pressure);
    }
    config_release(config);
}

static void pressure_holds_until_well_below_its_threshold(void **state) {
    (void)state;
    struct config *config = config_from(WORKFLOW("rules: [" SLOW "]"));
    struct pressure *pressure = pressure_new(config->default_workflow, NULL);
    for (int second = 0; second < 600; second++) {
        int64_t ms = second < 100 ? 1000 : second < 200 ? 1100 : second < 400 ? 850 : 700;
        add(pressure, 5, call(CALL_OK, ms), AT(second));
        uint64_t pressed = pressure_read(pressure, AT(second));
        if (second < 100 || second >= 490)
            assert_int_equal(pressed, 0);
        else if (second >= 105 && second < 480)
            assert_int_equal(pressed, 1);
    }
    pressure_free(pressure);
    config_release(config);
}

static void the_error_budget_spans_a_day(void **state) {
    (void)state;
    struct config *config = config_from(WORKFLOW(
        "error_budget: 2%, rules: [" RULE("spent", "error_budget_spent_over: 76%") FAILING "]"));
    struct pressure *pressure = pressure_new(config->default_workflow, NULL);
    struct trace late = call(CALL_OK, 1);
    late.within_budget = false;
    add(pressure, 985, call(CALL_OK, 1), START);
    add(pressure, 15, late, AT(100));
    assert_int_equal(pressure_read(pressure, AT(100)), 0);
    add(pressure, 10, late, AT(100));
    assert_int_equal(pressure_read(pressure, AT(100)), 1);
    assert_int_equal(pressure_read(pressure, AT(86429)), 1);
    assert_int_equal(pressure_read(pressure, AT(86430)), 0);
    assert_int_equal(pressure_read(pressure, AT(1e9)), 0);
    pressure_free(pressure);
    config_release(config);
}

static void a_reload_keeps_calls_and_state(void **state) {
    (void)state;
    struct config *before = config_from(WORKFLOW("rules: [" FAILING "]"));
    struct config *after =
        config_from(WORKFLOW("rules: [" SLOW RULE("new", "failure_rate_over: 50%") FAILING "]"));
    struct pressure *old = pressure_new(before->default_workflow, NULL);
    add(old, 20, call(CALL_ERROR, NONE), START);
    add(old, 19, call(CALL_OK, 2000), START);
    add(old, 5, call(CALL_OK, NONE), START); /* 45% have failed: it holds, but would not start */
    struct pressure *fresh = pressure_new(after->default_workflow, old);
    assert_int_equal(pressure_read(fresh, AT(1)), 4);
    add(old, 1, call(CALL_OK, 2000), AT(2));
    assert_int_equal(pressure_read(old, AT(2)), 1);
    pressure_free(old);
    config_release(before);
    assert_int_equal(pressure_read(fresh, AT(2)), 5);
    assert_int_equal(pressure_read(fresh, AT(90)), 0);
    pressure_free(fresh);
    config_release(after);
}

static void *fail_and_read(void *pressure) {
    for (int i = 0; i < 2000; i++) {
        add(pressure, 1, call(CALL_ERROR, 1), AT(i / 100.0));
        pressure_read(pressure, AT(i / 100.0));
    }
    return NULL;
}

static void threads_lose_no_call(void **state) {
    (void)state;
    struct config *config = config_from(WORKFLOW("rules: [" FAILING "]"));
    struct pressure *pressure = pressure_new(config->default_workflow, NULL);
    add(pressure, 6000, call(CALL_OK, 1), START);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, fail_and_read, pressure), 0);
    for (int i = 0; i < 100; i++)
        pressure_free(pressure_new(config->default_workflow, pressure));
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(pressure_read(pressure, AT(20)), 0);
    add(pressure, 1, call(CALL_ERROR, 1), AT(20));
    assert_int_equal(pressure_read(pressure, AT(20)), 1);
    pressure_free(pressure);
    config_release(config);
}

static uint64_t look(struct pressure *pressure, int64_t queued, int64_t in_flight, int second) {
    pressure_note_demand(pressure, queued, in_flight, AT(second));
    return pressure_read(pressure, AT(second));
}

static void demand_presses_at_once_and_lets_go_slowly(void **state) {
    (void)state;
    struct config *config = config_from(WORKFLOW("rules: [" RULE("deep", "queue_depth_over: 100")
                                                     RULE("busy", "in_flight_over: 10") "]"));
    struct pressure *pressure = pressure_new(config->default_workflow, NULL);
    assert_true(pressure_watches_demand(pressure));
    assert_int_equal(look(pressure, 100, 10, 0), 0);
    assert_int_equal(look(pressure, 101, 10, 1), 1);
    assert_int_equal(look(pressure, 80, 11, 100), 3);
    for (int second = 101; second < 130; second++)
        assert_int_equal(look(pressure, 79, 8, second), 3);
    assert_int_equal(look(pressure, 79, 8, 131), 2);
    assert_int_equal(look(pressure, 0, 0, 500), 0); /* the quiet spell counts as calm */
    pressure_free(pressure);
    config_release(config);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(demand_presses_at_once_and_lets_go_slowly),
        cmocka_unit_test(a_hysteresis_follows_its_definition),
        cmocka_unit_test(signals_match_a_recount),
        cmocka_unit_test(no_pressure_rule_needs_no_pressure),
        cmocka_unit_test(pressure_needs_a_sample_and_outlasts_the_traffic),
        cmocka_unit_test(pressure_holds_until_well_below_its_threshold),
        cmocka_unit_test(the_error_budget_spans_a_day),
        cmocka_unit_test(a_reload_keeps_calls_and_state),
        cmocka_unit_test(threads_lose_no_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
