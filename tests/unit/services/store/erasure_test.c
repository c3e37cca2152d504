#include "services/store/segments.h"
#include "services/store/summaries.h"
#include "services/store/tenant_sums.h"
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
    summarize();
    apply_retention((struct retention){US_PER_HOUR / 1000, NONE, NONE, NONE}, 2 * US_PER_DAY);
    assert_true(erase(summaries_erase, 28 * US_PER_HOUR) > 0);
    struct database db = open_reader();
    struct counts counts = {0};
    tenant_sums_scan(&(struct summary_scan){&db, SPAN_NONE, count_rollup, count_trace, &counts},
                     ALL_TIME);
    assert_int_equal(counts.traces[GONE] + counts.traces[KEPT], 0);
    assert_int_equal(counts.rollups[GONE], 2);
    assert_int_equal(counts.rollups[KEPT], 30); /* by the hour, until the days are summed again */
    database_close(&db);
}

static void test_no_summary_keeps_the_name(void **state) {
    (void)state;
    static const char *const columns[][2] = {{"tenant_hours", "tallies"},
                                             {"tenant_days", "tallies"},
                                             {"segment_parts", "bytes"},
                                             {"corrections", "labels"}};
    store_spread(300, 2, US_PER_S);
    summarize();
    struct trace late = call_at(1);
    store_calls(&late, 1);
    for (int is_erased = 0; is_erased < 2; is_erased++) {
        struct database db = open_reader();
        struct buf label = traces_tenant_label(&db, span_of(names[GONE]));
        for (size_t i = 0; i < COUNT(columns); i++) {
            struct statement *row =
                database_prepare(&db, "SELECT 1 FROM %s WHERE %s", columns[i][0],
                                 traces_holding(&db, columns[i][1]).text);
            statement_bind(row, SQL_VALUES(SQL_BLOB(buf_span(&label))));
            assert_int_equal(statement_step(row), !is_erased);
            statement_free(row);
        }
        struct counts counts = {0};
        segments_scan(
            &(struct summary_scan){&db, span_of(names[KEPT]), count_rollup, count_trace, &counts},
            ALL_TIME, false);
        assert_true(counts.traces[KEPT] == SEGMENT_UNSUMMED_CALLS && counts.rollups[KEPT] == 1);
        buf_free(&label);
        database_close(&db);
        erase(traces_erase, US_PER_DAY);
        erase(summaries_erase, US_PER_DAY);
        finish_summaries();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(test_traces_go_from_every_day_and_later_ones_stay),
        scratch_test(test_the_hours_forget_a_tenant_whose_traces_are_long_gone),
        scratch_test(test_no_summary_keeps_the_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
