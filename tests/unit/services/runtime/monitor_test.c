#include "services/runtime/monitor.h"

#include "configs.h"
#include "stored.h"

static void test_a_full_queue_drops_and_counts(void **state) {
    (void)state;
    enum { CALLS = 20000 };
    static char wide[2000];
    struct config *config = config_from(WORKFLOW("") "export: {jsonl: stdout}\n");
    struct monitor *monitor = monitor_new(1);
    struct export_queue *queue = &monitor->export_queues[EXPORT_QUEUE_JSONL];
    struct trace call = call_at(0);
    call.rules = (struct span){memset(wide, 'x', sizeof wide), sizeof wide};
    for (int i = 0; i < CALLS; i++)
        monitor_add(monitor, 0, config, &call);
    const struct batch_item *items;
    size_t kept = export_queue_peek(queue, &items);
    assert_in_range(kept * items[0].record.len, 31 * MIB, 32 * MIB);
    assert_int_equal(queue->dropped, CALLS - kept);
    export_queue_pass(queue, 10, true);
    monitor_add(monitor, 0, config, &call);
    assert_int_equal(export_queue_abandon(queue), kept - 10 + 1);
    assert_int_equal(queue->sent + queue->dropped, CALLS + 1);
    assert_int_equal(export_queue_abandon(&monitor->export_queues[EXPORT_QUEUE_OTLP]), 0);
    monitor_free(monitor);
    config_release(config);
}

/* The calls in label sets with that value. An absent one matches all. */
static double calls_with(const struct counters *counters, int label, struct span value) {
    struct reading reading;
    double calls = 0;
    for (size_t i = 0; i < counters_count(counters); i++) {
        counters_read(counters, i, &reading);
        if (!value.at || span_equal(reading.labels[label], value))
            calls += reading.cells[CELL_STATUS + CALL_OK];
    }
    return calls;
}

static void test_made_up_names_cannot_crowd_out_configured_ones(void **state) {
    (void)state;
    enum { CALLS = 3000 };
    struct config *config = config_from(WORKFLOW(""));
    struct counters *counters = counters_new(2);
    struct trace call = call_at(0);
    char name[16];
    call.attempt_count = 0;
    call.model = SPAN("a");
    for (int i = 0; i < CALLS; i++) {
        snprintf(name, sizeof name, "n%d", i);
        call.tier = span_of(name);
        call.workflow = i % 2 ? span_of(name) : SPAN("default");
        counters_add(counters, (size_t)i % 2, config, &call);
    }
    call.model = SPAN("b");
    call.workflow = call.tier = SPAN("default");
    counters_add(counters, 0, config, &call);
    assert_in_range(counters_count(counters), COUNTERS_INVENTED_MAX, COUNTERS_INVENTED_MAX + 4);
    assert_float_equal(calls_with(counters, LABEL_TIER, SPAN_NONE), CALLS + 1, 0);
    assert_float_equal(calls_with(counters, LABEL_TIER, SPAN("default")), 1, 0);
    assert_float_equal(calls_with(counters, LABEL_MODEL, SPAN("a")), CALLS, 0);
    assert_float_equal(calls_with(counters, LABEL_WORKFLOW, SPAN("(other)")), CALLS / 2.0, 0);
    counters_free(counters);
    config_release(config);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_full_queue_drops_and_counts),
        cmocka_unit_test(test_made_up_names_cannot_crowd_out_configured_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
