#include "services/store/tenant_hours.h"
#include "stored.h"

enum { GONE, KEPT, NAMES };
/* One is inside the other, so only decoding tells them apart. */
static const char *const names[NAMES] = {"acme", "acme-2"};

/* Of each `every` calls, the first is of the tenant that goes. */
static void store_spread(size_t count, size_t every, int64_t gap_us) {
    struct trace *calls = calloc(count, sizeof *calls);
    assert_non_null(calls);
    for (size_t i = 0; i < count; i++) {
        calls[i] = call_at((int64_t)i * gap_us);
        calls[i].tenant = span_of(names[i % every ? KEPT : GONE]);
    }
    store_calls(calls, count);
    free(calls);
}

/* Returns how many steps it took. */
static int erase(eraser *step, int64_t before_us) {
    struct database db;
    assert_true(database_open(&db, LOCATED(data_dir), &traces_layout, DATABASE_WRITE));
    struct erasure erasure = {&db, span_of(names[GONE]), .before_us = start_us + before_us};
    int steps = 0;
    while (step(&erasure))
        steps++;
    assert_false(db.failed);
    database_close(&db);
    return steps;
}

struct counts {
    int64_t traces[NAMES], rollups[NAMES];
};

static bool count_trace(void *counts, const struct record *record) {
    return ++((struct counts *)counts)->traces[span_is(record->trace.tenant, names[KEPT])];
}

static void count_rollup(void *counts, const struct rollup *rollup) {
    ((struct counts *)counts)->rollups[span_is(rollup->labels->tenant, names[KEPT])]++;
}

static void test_traces_go_from_every_day_and_later_ones_stay(void **state) {
    (void)state;
    store_spread(4320, 2, US_PER_MINUTE);
    assert_true(erase(traces_erase, 5 * US_PER_DAY / 2) > 3);
    struct database db = open_reader();
    struct counts counts = {0};
    traces_scan(&db, ALL_TIME, OLDEST_FIRST, count_trace, &counts);
    assert_int_equal(counts.traces[GONE], 360);
    assert_int_equal(counts.traces[KEPT], 2160);
    database_close(&db);
}

static void test_the_hours_forget_a_tenant_whose_traces_are_long_gone(void **state) {
    (void)state;
    store_spread(60, 2, US_PER_HOUR / 2);
    apply_retention(KEEP_ALL, clock_unix_us() + US_PER_HOUR - start_us);
    apply_retention((struct retention){US_PER_HOUR / 1000, NONE, NONE, NONE}, 2 * US_PER_DAY);
    assert_true(erase(tenant_hours_erase, 28 * US_PER_HOUR) > 0);
    struct database db = open_reader();
    struct counts counts = {0};
    tenant_hours_scan(&db, ALL_TIME, count_rollup, count_trace, &counts);
    assert_int_equal(counts.traces[GONE] + counts.traces[KEPT], 0);
    assert_int_equal(counts.rollups[GONE], 2);
    assert_int_equal(counts.rollups[KEPT], 30);
    database_close(&db);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(test_traces_go_from_every_day_and_later_ones_stay),
        scratch_test(test_the_hours_forget_a_tenant_whose_traces_are_long_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
