#include "features/reports/report.h"

#include "features/reports/column.h"
#include "lib/base/moment.h"
#include "services/store/rollups.h"
#include "stored.h"

#define assert_near(got, want)                                                                     \
    do {                                                                                           \
        double got_ = (got), want_ = (want);                                                       \
        if (!(fabs(got_ - want_) <= fabs(want_) * 1e-9 || (isnan(got_) && isnan(want_))))          \
            fail_msg("got %.12g, want %.12g", got_, want_);                                        \
    } while (0)

static void build(struct report *report, const char *by, int64_t from_us, int64_t to_us) {
    struct report_query query = {.period = {start_us + from_us, start_us + to_us},
                                 .rates_over_period = true};
    struct error error;
    if (to_us == NONE)
        query = (struct report_query){.period = ALL_TIME};
    assert_true(report_parse_labels(&query, span_of(by), &error));
    struct database db = open_reader();
    report_build(report, &db, &query);
    assert_false(db.failed);
    database_close(&db);
}

static double figure(const struct report *report, size_t row, const char *name) {
    size_t part = 0;
    const struct column *column = column_named(span_of(name), &part);
    assert_non_null(column);
    assert_true(row < report->row_count);
    return column_value(column, part, report->rows[row].aggregate, report->rows[row].seconds);
}

static void five_tokens(void **state) {
    (void)state;
    struct histogram gaps = {0};
    static const int64_t gaps_us[] = {100000, 300000, 100000, 100000};
    for (size_t i = 0; i < COUNT(gaps_us); i++)
        histogram_add(&gaps, gaps_us[i]);
    struct trace trace = call_at(0);
    trace.ttft_us = 800000;
    trace.tpot_ns = 150 * NS_PER_MS;
    trace.total_us = trace.stage_us[STAGE_MODEL] = 1400000;
    trace.usage.output = 5;
    trace.gaps = &gaps;
    store_calls(&trace, 1);
    struct report report;
    build(&report, "workflow", 0, NONE);
    assert_near(figure(&report, 0, "ttft_ms.p50"), 800);
    assert_near(figure(&report, 0, "tpot_ms.p99"), 150);
    assert_near(figure(&report, 0, "icl_ms.mean"), 150);
    assert_near(figure(&report, 0, "icl_ms.n"), 4);
    assert_near(figure(&report, 0, "stages.model_ms"), 1400);
    assert_near(figure(&report, 0, "stages.app_ms"), NAN);
    assert_near(round(figure(&report, 0, "user_tokens_per_s") * 100), 667);
    assert_near(round(figure(&report, 0, "user_tokens_per_s_overall") * 100), 357);
    assert_near(figure(&report, 0, "output_tokens_per_s"), 5 / 1.4);
    assert_near(figure(&report, 0, "burn_rate"), NAN);
    report_free(&report);
    histogram_free(&gaps);
}

static void sixty_good_calls_of_a_hundred(void **state) {
    (void)state;
    static struct trace traces[110];
    for (int i = 0; i < 110; i++) {
        traces[i] = call_at(i < 100 ? i * 9 * US_PER_S / 99 : i);
        traces[i].within_budget = i < 60;
        traces[i].status = i < 70   ? CALL_OK
                           : i < 80 ? CALL_TIMEOUT
                           : i < 90 ? CALL_ERROR
                                    : CALL_REJECTED;
        traces[i].excluded_from_slo = i >= 100;
        traces[i].upstream_stream = true;
        traces[i].ttft_us = i < 70 ? 1000 : NONE;
        traces[i].error_budget = 0.1;
        traces[i].cost_usd = 0.007;
    }
    store_calls(traces, COUNT(traces));
    struct report report;
    build(&report, "workflow", 0, NONE);
    assert_near(report.seconds, 10);
    assert_near(figure(&report, 0, "calls"), 110);
    assert_near(figure(&report, 0, "offered"), 100);
    assert_near(figure(&report, 0, "goodput"), 6);
    assert_near(figure(&report, 0, "attainment"), 0.6);
    assert_near(figure(&report, 0, "completed_rate"), 7);
    assert_near(figure(&report, 0, "error_rate"), 0.2);
    assert_near(figure(&report, 0, "timeout_rate"), 0.1);
    assert_near(figure(&report, 0, "burn_rate"), 4);
    assert_near(figure(&report, 0, "cost_per_success"), 0.011);
    assert_near(figure(&report, 0, "ttft_ms.n"), 80); /* a timeout enters with its wait */
    assert_near(figure(&report, 0, "ttft_ms.p99"), 1000);
    report_free(&report);
    build(&report, "workflow", 0, 20 * US_PER_S);
    assert_near(figure(&report, 0, "goodput"), 3);
    report_free(&report);
}

static void unpriced_calls_never_look_free(void **state) {
    (void)state;
    struct trace traces[] = {call_at(0), call_at(1), call_at(2), call_at(3), call_at(4)};
    traces[1].cost_usd = traces[4].cost_usd = 0;
    traces[2].workflow = traces[3].workflow = SPAN("mixed");
    traces[3].cost_usd = 0.25;
    traces[4].workflow = SPAN("own_gpus");
    store_calls(traces, COUNT(traces));
    struct report report;
    build(&report, "workflow", 0, NONE);
    assert_near(figure(&report, 0, "cost_usd"), NAN);
    assert_near(figure(&report, 0, "cost_per_success"), NAN);
    assert_near(figure(&report, 1, "cost_usd"), 0.25);
    assert_near(figure(&report, 1, "unpriced_calls"), 1);
    assert_near(figure(&report, 2, "cost_usd"), 0);
    report_free(&report);
}

static void store_varied_calls(int64_t count, int64_t length_us, uint64_t workflows) {
    struct random random = {7};
    struct store *store = open_store(KEEP_ALL, 1);
    for (int64_t i = 0; i < count; i++) {
        struct trace trace = call_at(i * 7919 % count * (length_us / count));
        struct histogram gaps = {0};
        char name[32];
        snprintf(name, sizeof name, "w%d", (int)random_below(&random, workflows));
        histogram_add(&gaps, (int64_t)random_below(&random, 50000));
        trace.gaps = &gaps;
        trace.workflow = span_of(name);
        trace.tier = random_below(&random, 2) ? SPAN("pro") : SPAN_NONE;
        trace.status = (enum call_status)random_below(&random, CALL_STATUS_COUNT);
        trace.within_budget = trace.status == CALL_OK;
        trace.excluded_from_slo = trace.status == CALL_CANCELLED;
        trace.ttft_us = trace.first_answer_us = (int64_t)random_below(&random, US_PER_S);
        trace.total_us += trace.stage_us[STAGE_QUEUE] = (int64_t)random_below(&random, US_PER_S);
        trace.tpot_ns = (int64_t)random_below(&random, NS_PER_S);
        trace.usage.input = trace.usage.output = (int64_t)random_below(&random, 9000);
        trace.cost_usd = random_below(&random, 5) ? random_unit(&random) : NAN;
        trace.cache = (enum cache_result)random_below(&random, CACHE_RESULT_COUNT);
        trace.error_budget = 0.03;
        store_add(store, 0, &trace);
        histogram_free(&gaps);
    }
    assert_int_equal(close_store(store), count);
}

static void assert_same_figures(const struct report *a, const struct report *b) {
    assert_true(a->row_count > 0);
    assert_int_equal(a->row_count, b->row_count);
    for (size_t i = 0; i < a->row_count; i++) {
        const struct report_row *left = &a->rows[i], *right = &b->rows[i];
        assert_true(span_equal(left->labels.workflow, right->labels.workflow));
        assert_int_equal(left->hour, right->hour);
        size_t column_count;
        const struct column *columns = columns_of(VIEW_MODEL, &column_count);
        for (const struct column *c = columns; c < columns + column_count; c++) {
            for (size_t part = 0; part < MAX(column_part_count(c), (size_t)1); part++)
                assert_near(column_value(c, part, left->aggregate, left->seconds),
                            column_value(c, part, right->aggregate, right->seconds));
        }
    }
}

/* All calls have one tenant, so adding that label changes nothing but where the figures come from.
 */
static void assert_both_ways_agree(const char *by, int64_t from_us, int64_t to_us) {
    char with_tenant[64];
    snprintf(with_tenant, sizeof with_tenant, "%s,tenant", by);
    struct report rolled, raw;
    build(&rolled, by, from_us, to_us);
    build(&raw, with_tenant, from_us, to_us);
    assert_true(raw.needs_traces && !rolled.needs_traces && raw.row_count > 0);
    assert_same_figures(&rolled, &raw);
    report_free(&rolled);
    report_free(&raw);
}

static void rollups_and_traces_agree(void **state) {
    (void)state;
    static const char *const zones[] = {"+05:45", "-08:00", "UTC"};
    static const char *const groupings[] = {"workflow", "status,tier,model", "hour"};
    struct random random = {8};
    struct error error;
    store_varied_calls(6000, 30 * US_PER_HOUR, 3);
    for (size_t i = 0; i < 18; i++) {
        assert_true(moment_use_zone(zones[i / 3 % 3], &error));
        int64_t from_us = (int64_t)random_below(&random, 20 * US_PER_HOUR);
        int64_t length_us = (int64_t)random_below(&random, (i % 2 ? 12 : 1) * US_PER_HOUR);
        assert_both_ways_agree(groupings[i % 3], from_us, from_us + US_PER_MINUTE + length_us);
    }
    assert_both_ways_agree("workflow", 0, NONE);
}

static void hours_are_local_and_have_their_own_rates(void **state) {
    (void)state;
    struct trace traces[] = {call_at(29 * US_PER_MINUTE), call_at(30 * US_PER_MINUTE),
                             call_at(US_PER_DAY + 31 * US_PER_MINUTE)};
    store_calls(traces, COUNT(traces));
    struct error error;
    struct report report;
    assert_true(moment_use_zone("+05:30", &error));
    build(&report, "hour", 0, 2 * US_PER_DAY);
    assert_int_equal(report.rows[0].hour, 5);
    assert_int_equal(report.rows[1].hour, 6);
    assert_near(figure(&report, 1, "arrival_rate"), 2.0 / 7200);
    report_free(&report);
}

static void rollups_outlive_traces(void **state) {
    (void)state;
    struct report before, after;
    store_varied_calls(3000, 3 * US_PER_DAY, 3);
    build(&before, "workflow", 7 * US_PER_MINUTE, 60 * US_PER_HOUR + 5);
    apply_retention((struct retention){86400000, NONE, NONE, NONE}, 3 * US_PER_DAY);
    build(&after, "workflow", 7 * US_PER_MINUTE, 60 * US_PER_HOUR + 5);
    assert_same_figures(&before, &after);
    assert_int_equal(after.missing_us, 0);
    report_free(&before);
    report_free(&after);
    build(&after, "workflow", 50 * US_PER_S, 3 * US_PER_DAY);
    assert_int_equal(after.missing_us, 10 * US_PER_S);
    report_free(&after);
    build(&after, "tenant", 0, 3 * US_PER_DAY);
    assert_int_equal(after.missing_us, 0);
    assert_near(aggregate_count(&after.total, VIEW_MODEL), 3000);
    report_free(&after);
    build(&after, "user", 0, 3 * US_PER_DAY);
    assert_near(figure(&after, 0, "calls"), 1000);
    assert_true(after.missing_us > 47 * US_PER_HOUR && after.seconds < 25 * 3600);
    report_free(&after);
}

static void too_many_names_are_bounded_and_lose_no_call(void **state) {
    (void)state;
    store_varied_calls(2400, 3 * US_PER_MINUTE, 1000);
    struct database db = open_reader();
    assert_in_range(database_number(&db, "SELECT count(*) FROM rollups GROUP BY grain, start_us "
                                         "ORDER BY 1 DESC"),
                    ROLLUP_KEYS_MAX + 1, ROLLUP_KEYS_MAX + CALL_STATUS_COUNT);
    database_close(&db);
    assert_both_ways_agree("workflow", 0, NONE);
    assert_both_ways_agree("status", 0, NONE);
    apply_retention((struct retention){1, NONE, NONE, NONE}, US_PER_DAY);
    struct report report;
    build(&report, "workflow", 0, NONE);
    assert_true(report.has_other_in_rollups);
    assert_span_equal(report.rows[0].labels.workflow, GROUP_OTHER);
    assert_near(report.total.sums[SUM_CALLS], 2400);
    report_free(&report);
}

static void groups_past_the_limit_share_a_row(void **state) {
    (void)state;
    struct store *store = open_store(KEEP_ALL, 1);
    for (int i = 0; i < REPORT_ROWS_MAX + 5; i++) {
        char user[16];
        struct trace trace = call_at(i);
        snprintf(user, sizeof user, "%d", i);
        trace.user = span_of(user);
        store_add(store, 0, &trace);
    }
    close_store(store);
    struct report report;
    build(&report, "user", 0, NONE);
    assert_near(figure(&report, REPORT_ROWS_MAX, "calls"), 5);
    assert_true(report.rows[REPORT_ROWS_MAX].is_rest);
    report_free(&report);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(five_tokens),
        scratch_test(sixty_good_calls_of_a_hundred),
        scratch_test(unpriced_calls_never_look_free),
        scratch_test(rollups_and_traces_agree),
        scratch_test(hours_are_local_and_have_their_own_rates),
        scratch_test(rollups_outlive_traces),
        scratch_test(too_many_names_are_bounded_and_lose_no_call),
        scratch_test(groups_past_the_limit_share_a_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
