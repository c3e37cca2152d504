/* Reading long histories: the tenants' hours, series, and searches that stop early. */
#include <jansson.h>

#include "features/reports/search.h"
#include "features/reports/series.h"
#include "services/store/tenant_hours.h"
#include "stored.h"

static char names[TENANT_HOURS_KEYS_MAX + 10][24];

/* Call `i` is of tenant `i % tenants`, of which the first has no name. */
static void store_spread(size_t count, size_t tenants, int64_t from_us, int64_t gap_us) {
    struct trace *calls = calloc(count, sizeof *calls);
    assert_non_null(calls);
    for (size_t i = 0; i < count; i++) {
        size_t tenant = i % tenants;
        snprintf(names[tenant], sizeof names[tenant], "t%zu", tenant);
        calls[i] = call_at(from_us + (int64_t)i * gap_us);
        calls[i].tenant = tenant ? span_of(names[tenant]) : SPAN_NONE;
        calls[i].tier = span_of(i % 3 ? "free" : "pro");
        calls[i].total_us = calls[i].stage_us[STAGE_MODEL] = (int64_t)(i * 7919 % 5000000);
        calls[i].within_budget = i % 7 != 0;
    }
    store_calls(calls, count);
    free(calls);
}

/* Does all that is due, and what a late call has put off. */
static void aggregate_hours(void) {
    apply_retention(KEEP_ALL, clock_unix_us() + US_PER_HOUR - start_us);
}

struct visits {
    int64_t rollups, traces;
};

static void count_rollup(void *visits, const struct rollup *rollup) {
    (void)rollup;
    ((struct visits *)visits)->rollups++;
}

static bool count_trace(void *visits, const struct record *record) {
    (void)record;
    return ++((struct visits *)visits)->traces;
}

/* The report by tenant and tier must be the one that single traces give. */
static struct visits check_period(int64_t from_us, int64_t to_us) {
    struct database db = open_reader();
    struct report_query query = {.period = {start_us + from_us, start_us + to_us}};
    struct error error;
    assert_true(report_parse_labels(&query, SPAN("tenant,tier"), &error));
    struct buf texts[2];
    for (size_t i = 0; i < COUNT(texts); i++) {
        struct report report;
        query.workflow = i ? SPAN("answer") : SPAN_NONE; /* true of all, but not in the hours */
        texts[i] = buf_with_limit(GIB);
        report_build(&report, &db, &query);
        report_add_json(&texts[i], &report);
        report_free(&report);
    }
    assert_true(span_equal(buf_span(&texts[0]), buf_span(&texts[1])));
    struct visits visits = {0};
    tenant_hours_scan(&db, query.period, count_rollup, count_trace, &visits);
    assert_false(db.failed);
    database_close(&db);
    buf_free(&texts[0]);
    buf_free(&texts[1]);
    return visits;
}

static void test_whole_hours_stand_for_their_traces(void **state) {
    (void)state;
    store_spread(600, 5, 0, US_PER_MINUTE / 2);
    aggregate_hours();
    struct visits visits = check_period(0, US_PER_DAY);
    assert_int_equal(visits.rollups, 5 * 5 * 2);
    assert_int_equal(visits.traces, 0);
    visits = check_period(US_PER_HOUR / 2, 3 * US_PER_HOUR + US_PER_MINUTE);
    assert_int_equal(visits.rollups, 2 * 5 * 2);
    assert_int_equal(visits.traces, 60 + 2);
    struct random random = {8};
    for (int i = 0; i < 10; i++) {
        int64_t from_us = (int64_t)random_below(&random, 4 * US_PER_HOUR);
        check_period(from_us, from_us + (int64_t)random_below(&random, 3 * US_PER_HOUR));
    }
}

static void test_a_late_call_is_counted_at_once(void **state) {
    (void)state;
    store_spread(240, 3, 0, US_PER_MINUTE / 2);
    aggregate_hours();
    store_spread(1, 1, US_PER_HOUR + 1, 0);
    assert_int_equal(check_period(0, US_PER_DAY).traces, 121);
    aggregate_hours();
    assert_int_equal(check_period(0, US_PER_DAY).traces, 0);
}

static void test_a_busy_hour_takes_several_steps(void **state) {
    (void)state;
    store_spread(51000, 2, 0, 1000);
    aggregate_hours();
    store_spread(1, 1, 1, 0);
    struct database db;
    assert_true(database_open(&db, LOCATED(data_dir), &traces_layout, DATABASE_WRITE));
    assert_false(tenant_hours_step(&db, clock_unix_us()));
    for (int64_t left = 1001; left >= 0; left -= 1001) {
        assert_true(tenant_hours_step(&db, clock_unix_us() + US_PER_HOUR));
        assert_int_equal(check_period(0, US_PER_HOUR).traces, left);
    }
    assert_false(tenant_hours_step(&db, clock_unix_us() + US_PER_HOUR));
    database_close(&db);
}

static void test_too_many_tenants_are_left_to_the_traces(void **state) {
    (void)state;
    store_spread(COUNT(names), COUNT(names), 0, 1000);
    store_spread(6, 2, US_PER_HOUR, 1000);
    aggregate_hours();
    struct visits visits = check_period(0, US_PER_DAY);
    assert_int_equal(visits.traces, COUNT(names));
    assert_int_equal(visits.rollups, 4);
}

static void test_tenants_hours_outlive_their_traces(void **state) {
    (void)state;
    store_spread(240, 3, 0, US_PER_MINUTE);
    aggregate_hours();
    apply_retention((struct retention){US_PER_HOUR / 1000, NONE, NONE, NONE}, 5 * US_PER_HOUR / 2);
    struct database db = open_reader();
    struct period day = {start_us, start_us + US_PER_DAY};
    struct visits visits = {0};
    tenant_hours_scan(&db, day, count_rollup, count_trace, &visits);
    assert_true(visits.traces == 0 && visits.rollups == 4 * 3);
    assert_int_equal(tenant_hours_missing_us(&db, day), 0);
    day.from_us += US_PER_MINUTE;
    assert_int_equal(tenant_hours_missing_us(&db, day), 59 * US_PER_MINUTE);
    database_close(&db);
}

/* Gives the step, having checked that the points add up to `calls`. */
static int64_t series_step_s(int64_t from_us, int64_t to_us, int64_t calls) {
    struct database db = open_reader();
    struct series_query query = {.report.period = {start_us + from_us, start_us + to_us},
                                 .step_us = NONE};
    struct error error;
    struct buf text = buf_with_limit(MIB);
    assert_true(series_parse_columns(&query, SPAN("calls"), &error));
    assert_true(series_add_json(&text, &db, &query, &error));
    json_t *series = json_loads(buf_text(&text), 0, NULL), *point;
    json_int_t step_s = json_integer_value(json_object_get(series, "step_s")), some;
    size_t i;
    json_array_foreach(json_object_get(series, "points"), i, point) {
        assert_int_equal(json_unpack(point, "{s{sI}}", "total", "calls", &some), 0);
        calls -= some;
    }
    assert_int_equal(calls, 0);
    assert_in_range(i, 1, 101);
    query.step_us = US_PER_S;
    assert_int_equal(series_add_json(&text, &db, &query, &error),
                     to_us - MAX(from_us, 0) <= SERIES_POINTS_MAX * US_PER_S);
    json_decref(series);
    buf_free(&text);
    database_close(&db);
    return step_s;
}

static void test_a_series_takes_the_step_that_its_data_allows(void **state) {
    (void)state;
    store_spread(2880, 1, 0, US_PER_MINUTE);
    assert_int_equal(series_step_s(1, 5 * US_PER_MINUTE, 4), 5);
    assert_int_equal(series_step_s(0, US_PER_HOUR, 60), 60);
    assert_int_equal(series_step_s(7 * US_PER_S, US_PER_DAY, 1439), 900);
    assert_int_equal(series_step_s(-30 * US_PER_DAY, 2 * US_PER_DAY, 2880), 1800);
    apply_retention((struct retention){US_PER_DAY / 1000, NONE, NONE, NONE}, 2 * US_PER_DAY);
    assert_int_equal(series_step_s(0, 5 * US_PER_MINUTE, 5), 60);
    apply_retention(KEEP_ALL, 20 * US_PER_DAY);
    assert_int_equal(series_step_s(0, 2 * US_PER_HOUR, 120), 3600);
}

static void test_a_search_that_gives_up_can_be_resumed(void **state) {
    (void)state;
    store_spread(100, 40, 0, US_PER_S);
    struct database db = open_reader();
    struct search search = {.period = ALL_TIME, .status = NONE, .limit = 9, .scan_limit = 30};
    struct error error;
    assert_true(filters_add(&search.filters, filter_field(SPAN("tenant")), SPAN("t1"), &error));
    static const size_t counts[] = {1, 1, 0, 1};
    for (size_t i = 0; i < COUNT(counts); i++) {
        struct found found = search_traces(&db, &search);
        assert_int_equal(found.count, counts[i]);
        assert_int_equal(found.gave_up, i + 1 < COUNT(counts));
        search.before_id = found.stopped_at_id;
        found_free(&found);
    }
    assert_int_equal(search.before_id, 0);
    database_close(&db);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(test_whole_hours_stand_for_their_traces),
        scratch_test(test_a_late_call_is_counted_at_once),
        scratch_test(test_a_busy_hour_takes_several_steps),
        scratch_test(test_too_many_tenants_are_left_to_the_traces),
        scratch_test(test_tenants_hours_outlive_their_traces),
        scratch_test(test_a_series_takes_the_step_that_its_data_allows),
        scratch_test(test_a_search_that_gives_up_can_be_resumed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
