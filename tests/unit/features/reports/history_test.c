/* Reading long histories: summaries, series, and searches. */
#include <jansson.h>

#include "features/reports/search.h"
#include "features/reports/series.h"
#include "services/store/amendments.h"
#include "services/store/segments.h"
#include "services/store/summaries.h"
#include "services/store/tenant_sums.h"
#include "stored.h"

static char names[TENANT_SUMS_KEYS_MAX + 10][24];

static struct span name_of(size_t number) {
    snprintf(names[number], sizeof names[number], "t%zu", number);
    return span_of(names[number]);
}

/* Call `i` is of tenant `i % tenants`, of which the first has no name. */
static struct trace *make_spread(size_t count, size_t tenants, int64_t from_us, int64_t gap_us) {
    struct trace *calls = calloc(count, sizeof *calls);
    assert_non_null(calls);
    for (size_t i = 0; i < count; i++) {
        calls[i] = call_at(from_us + (int64_t)i * gap_us);
        calls[i].tenant = i % tenants ? name_of(i % tenants) : SPAN_NONE;
        calls[i].tier = span_of(i % 3 ? "free" : "pro");
        calls[i].total_us = calls[i].stage_us[STAGE_MODEL] = (int64_t)(i * 7919 % 5000 * 1000);
        calls[i].within_budget = i % 7 != 0;
    }
    return calls;
}

static void store_spread(size_t count, size_t tenants, int64_t from_us, int64_t gap_us) {
    struct trace *calls = make_spread(count, tenants, from_us, gap_us);
    store_calls(calls, count);
    free(calls);
}

/* Half are of t1, and the rest of five others. */
static void store_varied(size_t count, int64_t from_us, int64_t gap_us) {
    struct trace *calls = make_spread(count, 10, from_us, gap_us);
    for (size_t i = 0; i < count; i++) {
        calls[i].tenant = i % 2 ? name_of(1) : calls[i].tenant;
        calls[i].workflow = span_of(i % 11 ? "answer" : "plan");
        calls[i].status = i % 13 ? CALL_OK : CALL_ERROR;
        calls[i].upstream = span_of(i % 17 ? "near" : "far");
        calls[i].user = name_of(i % 4);
        calls[i].client_request_id = name_of(i % 101);
    }
    store_calls(calls, count);
    free(calls);
}

static struct database open_writer(void) {
    struct database db;
    assert_true(database_open(&db, LOCATED(data_dir), &traces_layout, DATABASE_WRITE));
    return db;
}

/* From a list such as "tenant=t1&status=error". */
static struct filters filters_of(const char *text) {
    struct filters filters = {0};
    struct error error;
    for (struct span rest = span_of(text); rest.len;) {
        struct span value = span_cut(&rest, '&');
        const struct field *field = filter_field(span_cut(&value, '='));
        assert_true(filters_add(&filters, field, value, &error));
    }
    return filters;
}

/* A filter that is true of all and in no summary, on a reader that knows of no index. */
static void use_only_traces(struct database *db, struct filters *filters) {
    filters->all[filters->count++] = filters_of("content_sent=false").all[0];
    db->older_version = 7;
}

static void check_report(struct database *db, struct period period, const char *by,
                         const char *filters, const char *order) {
    struct report_query query = {
        .period = period, .filters = filters_of(filters), .limit = order ? 2 : 0};
    struct error error;
    assert_true(!order || report_parse_figure(VIEW_MODEL, span_of(order), &query.order, &error));
    assert_true(report_parse_labels(&query, span_of(by), &error));
    struct buf texts[2];
    for (size_t i = 0; i < COUNT(texts); i++) {
        struct report report;
        texts[i] = buf_with_limit(GIB);
        report_build(&report, db, &query);
        report_add_json(&texts[i], &report);
        report_free(&report);
        use_only_traces(db, &query.filters);
    }
    db->older_version = 0;
    assert_string_equal(buf_text(&texts[0]), buf_text(&texts[1]));
    buf_free(&texts[0]);
    buf_free(&texts[1]);
}

static void check_search(struct database *db, struct search search) {
    struct found found[2];
    for (size_t i = 0; i < COUNT(found); i++) {
        found[i] = search_traces(db, &search);
        use_only_traces(db, &search.filters);
    }
    db->older_version = 0;
    assert_int_equal(found[0].count, found[1].count);
    assert_memory_equal(found[0].ids, found[1].ids, search.limit * sizeof(int64_t));
    assert_int_equal(found[0].stopped_at_id, found[1].stopped_at_id);
    found_free(&found[0]);
    found_free(&found[1]);
}

/* Each answer must be the one that single traces give. */
static void check_all(int64_t from_us, int64_t to_us) {
    static const char *const reports[][3] = {{"tenant,tier", ""},
                                             {"tenant,tier", "", "calls"},
                                             {"tenant", "", "total_ms.p95"},
                                             {"tier", "tenant=t1"},
                                             {"upstream,status", "within_budget=false"},
                                             {"workflow", "tenant=t1&upstream=near"},
                                             {"workflow", "tenant=t2"},
                                             {"user", "tenant=t2"},
                                             {"verdict", "tenant=t1"}};
    static const char *const searches[] = {"", "tenant=t2", "tenant=t1&status=error&user=t1",
                                           "upstream=far&workflow=plan", "client_request_id=t7"};
    struct period period = {start_us + from_us, start_us + to_us};
    struct database db = open_reader();
    for (size_t i = 0; i < COUNT(reports); i++)
        check_report(&db, period, reports[i][0], reports[i][1], reports[i][2]);
    for (size_t i = 0; i < 2 * COUNT(searches); i++)
        check_search(&db, (struct search){period, .status = NONE, .slowest = i % 2, .limit = 40,
                                          .filters = filters_of(searches[i / 2])});
    check_search(&db, (struct search){period, SPAN("t0"), .status = NONE, .limit = 99});
    assert_false(db.failed);
    database_close(&db);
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

/* What a report reads: by tenant, or else from the index, for one tenant or for all. */
static struct visits visits_of(bool by_tenant, const char *tenant, int64_t from_us, int64_t to_us) {
    struct database db = open_reader();
    struct visits visits = {0};
    struct summary_scan scan = {&db, span_of(tenant), count_rollup, count_trace, &visits};
    struct period period = {start_us + from_us, start_us + to_us};
    if (by_tenant)
        tenant_sums_scan(&scan, period);
    else
        segments_scan(&scan, period, false);
    assert_false(db.failed);
    database_close(&db);
    return visits;
}

static void test_summaries_stand_for_their_traces(void **state) {
    (void)state;
    store_varied(540, 0, US_PER_HOUR / 180);
    summarize();
    struct visits visits = visits_of(true, NULL, 0, US_PER_DAY);
    assert_true(visits.rollups == 6 * 2 && visits.traces == 0);
    visits = visits_of(true, NULL, US_PER_HOUR / 2, 2 * US_PER_HOUR + US_PER_MINUTE);
    assert_true(visits.rollups == 6 * 2 && visits.traces == 90 + 3);
    assert_int_equal(visits_of(false, NULL, 0, US_PER_DAY).traces, 0);
    assert_int_equal(visits_of(false, "t1", 0, US_PER_DAY).traces, 3 * SEGMENT_UNSUMMED_CALLS);
    assert_int_equal(visits_of(false, "t2", 0, US_PER_DAY).traces, 54);
    check_all(0, US_PER_DAY);
    check_all(US_PER_HOUR / 3, 5 * US_PER_HOUR / 2);
}

/* Judges every third of the calls that are that far apart. */
static void judge_calls(int64_t count, int64_t from_us, int64_t gap_us) {
    struct store *store = open_store(KEEP_ALL, 1);
    struct buf note = buf_with_limit(KIB);
    for (int64_t i = 0; i < count; i += 3) {
        buf_clear(&note);
        feedback_write_note(&note, call_at(from_us + i * gap_us).id, (enum verdict)(i / 3 % 2));
        assert_true(store_add_note(store, 0, NOTE_FEEDBACK, buf_span(&note)));
    }
    buf_free(&note);
    close_store(store);
}

static void test_late_calls_and_verdicts_are_counted_at_once(void **state) {
    (void)state;
    store_varied(200, 0, US_PER_S);
    summarize();
    store_varied(20, 1, 9 * US_PER_S);
    judge_calls(200, 0, US_PER_S);
    judge_calls(20, 1, 9 * US_PER_S);
    assert_int_equal(visits_of(true, NULL, 0, US_PER_DAY).traces, 0);
    check_all(0, US_PER_DAY);
    store_spread(CORRECTIONS_MAX, 3, 2, 1000); /* too many, so the hour is done again */
    assert_int_equal(visits_of(true, NULL, 0, US_PER_DAY).traces, 220 + CORRECTIONS_MAX);
    finish_summaries();
    assert_int_equal(visits_of(true, NULL, 0, US_PER_DAY).traces, 0);
    struct database db = open_reader();
    struct period day = {start_us, start_us + US_PER_DAY};
    check_report(&db, day, "tenant,tier", "", NULL);
    check_report(&db, day, "upstream", "", NULL);
    database_close(&db);
}

static void test_an_hour_of_many_names_takes_several_steps(void **state) {
    (void)state;
    enum { CALLS = 3200 };
    struct trace *calls = make_spread(CALLS, 3, 0, 1000);
    for (size_t i = 0; i < CALLS; i++)
        calls[i].served_model = name_of(i);
    store_calls(calls, 1);
    summarize();
    store_calls(calls + 1, CALLS - 1);
    free(calls);
    struct database db = open_writer();
    assert_false(summaries_step(&db, clock_unix_us(), true));
    for (int64_t left = 128; left >= 0; left -= 128) {
        assert_true(summaries_step(&db, clock_unix_us() + US_PER_HOUR, true));
        assert_int_equal(visits_of(true, NULL, 0, US_PER_HOUR).traces, left);
        assert_int_equal(visits_of(false, NULL, 0, US_PER_HOUR).traces, left);
    }
    struct period hour = {start_us, start_us + US_PER_HOUR};
    database_close(&db);
    db = open_reader();
    check_report(&db, hour, "tenant,tier", "", NULL);
    check_report(&db, hour, "upstream", "tenant=t1", NULL);
    database_close(&db);
}

static void test_too_many_tenants_are_left_to_the_traces(void **state) {
    (void)state;
    store_spread(COUNT(names), COUNT(names), 0, 1000);
    store_spread(6, 2, US_PER_HOUR, 1000);
    summarize();
    struct visits visits = visits_of(true, NULL, 0, US_PER_DAY);
    assert_int_equal(visits.traces, COUNT(names));
    assert_int_equal(visits.rollups, 4);

    struct database db = open_reader();
    struct report_query query = {.period = ALL_TIME, .limit = 3};
    struct error error;
    struct report report;
    assert_true(report_parse_labels(&query, SPAN("tenant"), &error) &&
                report_parse_columns(&query, SPAN("calls,ttft_ms"), &error) &&
                report_parse_figure(VIEW_MODEL, SPAN("total_ms.mean"), &query.order, &error));
    report_build(&report, &db, &query);
    assert_int_equal(report.group_count, COUNT(names));
    assert_int_equal(report.row_count, 4);
    assert_true(report.rows[0].rank == 4999 && span_is(report.rows[0].labels.tenant, "t12321"));
    assert_int_equal((size_t)report.rows[3].aggregate->sums[SUM_CALLS], COUNT(names) + 6 - 3);
    report_free(&report);
    database_close(&db);
}

static void test_the_sums_by_tenant_outlive_their_traces(void **state) {
    (void)state;
    store_spread(240, 3, 0, US_PER_MINUTE);
    summarize();
    apply_retention((struct retention){US_PER_HOUR / 1000, NONE, NONE, NONE}, 5 * US_PER_HOUR / 2);
    struct visits visits = visits_of(true, NULL, 0, US_PER_DAY - 1);
    assert_true(visits.traces == 0 && visits.rollups == 4 * 3);
    struct database db = open_reader();
    struct report_query query = {.period = {start_us, start_us + US_PER_DAY},
                                 .filters = filters_of("tenant=t1")};
    struct report report;
    report_build(&report, &db, &query);
    assert_true(report.total.sums[SUM_CALLS] == 80 && report.missing_us == 0);
    report_free(&report);
    assert_int_equal(database_number(&db, "SELECT count(*) FROM segments"), 2);
    query.period.from_us += US_PER_MINUTE;
    assert_int_equal(tenant_sums_missing_us(&db, query.period), 59 * US_PER_MINUTE);
    database_close(&db);
}

/* Leaves what the version before the index stored, and migrates that. */
static void upgrade(void) {
    struct database db = open_writer();
    database_run(&db, "DROP TABLE summaries_due; DROP TABLE tenant_days; DROP TABLE segments;"
                      "DROP TABLE segment_parts; DROP TABLE corrections;"
                      "UPDATE tenant_hours SET due_us = 0");
    database_run(&db, SHARED_URL ? "UPDATE layouts SET version = 7" : "PRAGMA user_version = 7");
    assert_false(db.failed);
    database_close(&db);
    db = open_writer();
    database_close(&db);
}

static void test_an_upgrade_adds_the_index_where_there_is_room(void **state) {
    (void)state;
    store_varied(360, 0, US_PER_HOUR / 120);
    summarize();
    upgrade();
    assert_int_equal(visits_of(true, NULL, 0, US_PER_DAY).traces, 0);
    struct database db = open_writer();
    assert_true(summaries_step(&db, clock_unix_us(), true));
    assert_true(summaries_step(&db, clock_unix_us(), false));
    database_close(&db);
    assert_int_equal(visits_of(false, NULL, 0, US_PER_DAY).traces, 240);
    store_varied(30, 1, US_PER_HOUR / 10);
    finish_summaries();
    assert_int_equal(visits_of(false, NULL, 0, US_PER_DAY).traces, 120 + 10);
    check_all(0, US_PER_DAY);
}

/* Gives whether the reader found damage. */
static bool read_damaged(void) {
    static const char *const reports[][2] = {
        {"tenant,tier", ""}, {"upstream,status,cache", ""}, {"status", "tenant=t1"}};
    static const char *const searches[] = {"status=error", "client_request_id=t7"};
    struct database db = open_reader();
    for (size_t i = 0; i < COUNT(reports); i++) {
        struct report_query query = {.period = ALL_TIME, .filters = filters_of(reports[i][1])};
        struct error error;
        struct report report;
        struct buf text = buf_with_limit(MIB);
        assert_true(report_parse_labels(&query, span_of(reports[i][0]), &error));
        report_build(&report, &db, &query);
        report_add_json(&text, &report);
        report_free(&report);
        buf_free(&text);
    }
    for (size_t i = 0; i < COUNT(searches); i++) {
        struct found found =
            search_traces(&db, &(struct search){ALL_TIME, .status = NONE, .slowest = true,
                                                .limit = 9, .filters = filters_of(searches[i])});
        found_free(&found);
    }
    assert_true(db.failed == db.damaged);
    database_close(&db);
    return db.damaged;
}

/* Cutting it short must be noticed. Another byte may give other figures, but no crash. */
static void damage(struct database *db, const char *table, const char *column, const char *where) {
    struct statement *row = database_prepare(
        db, "SELECT %s FROM %s WHERE %s ORDER BY length(%s) DESC", column, table, where, column);
    struct buf stored = buf_with_limit(MIB);
    assert_true(statement_step(row));
    buf_add(&stored, statement_bytes(row, 0));
    statement_free(row);
    struct statement *update =
        database_prepare(db, "UPDATE %s SET %s = ?1 WHERE %s", table, column, where);
    statement_change(update, SQL_VALUES(SQL_BLOB(span_head(buf_span(&stored), stored.len - 1))));
    assert_true(read_damaged());
    struct random dice = {1};
    for (int i = 0; i < (SHARED_URL ? 1 : 12); i++) {
        char *byte = stored.data + random_below(&dice, MIN(stored.len, (size_t)64)), was = *byte;
        *byte = (char)random_next(&dice);
        statement_change(update, SQL_VALUES(SQL_BLOB(buf_span(&stored))));
        read_damaged();
        *byte = was;
    }
    statement_free(update);
    buf_free(&stored);
}

static void test_damaged_summaries_are_an_error(void **state) {
    (void)state;
    store_varied(140, 0, US_PER_S);
    struct database db = open_writer();
    for (int part = 0; part <= SEGMENT_PART_COUNT; part++) {
        char where[32];
        snprintf(where, sizeof where, "part = %d", part);
        database_begin(&db);
        summaries_outdate(&db, start_us);
        assert_true(database_commit(&db));
        finish_summaries();
        assert_false(read_damaged());
        if (part < SEGMENT_PART_COUNT)
            damage(&db, "segment_parts", "bytes", where);
        else
            damage(&db, "tenant_days", "tallies", "TRUE");
    }
    assert_false(db.failed);
    database_close(&db);
}

static void test_a_sample_has_the_first_calls_of_each_slice(void **state) {
    (void)state;
    store_spread(120, 1, US_PER_DAY - US_PER_HOUR, US_PER_MINUTE);
    struct database db = open_reader();
    struct period period = {start_us + US_PER_DAY - 50 * US_PER_MINUTE,
                            start_us + US_PER_DAY + 42 * US_PER_MINUTE};
    struct visits visits = {0};
    assert_true(traces_exceed(&db, period, 91));
    assert_false(traces_exceed(&db, period, 92));
    traces_sample(&db, period, 10 * US_PER_MINUTE, 3, count_trace, &visits);
    assert_int_equal(visits.traces, 9 * 3 + 2);
    assert_false(db.failed);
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

/* Goes on from where each search gave up, and expects those numbers of calls. */
static void check_resumed(struct database *db, size_t scan_limit, const size_t counts[4]) {
    struct search search = {ALL_TIME, .status = NONE, .limit = 9, .scan_limit = scan_limit,
                            .filters = filters_of("tenant=t1")};
    for (size_t i = 0; i < 4; i++) {
        struct found found = search_traces(db, &search);
        assert_int_equal(found.count, counts[i]);
        assert_int_equal(found.gave_up, i < 3);
        search.before_id = found.stopped_at_id;
        found_free(&found);
    }
    assert_int_equal(search.before_id, 0);
}

static void test_a_search_that_gives_up_can_be_resumed(void **state) {
    (void)state;
    store_spread(100, 40, 0, 2 * US_PER_MINUTE);
    summarize();
    struct database db = open_reader();
    check_resumed(&db, 1, (size_t[]){1, 1, 1, 0});
    db.older_version = 7;
    check_resumed(&db, 30, (size_t[]){1, 1, 0, 1});
    database_close(&db);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(test_summaries_stand_for_their_traces),
        scratch_test(test_late_calls_and_verdicts_are_counted_at_once),
        scratch_test(test_an_hour_of_many_names_takes_several_steps),
        scratch_test(test_too_many_tenants_are_left_to_the_traces),
        scratch_test(test_the_sums_by_tenant_outlive_their_traces),
        scratch_test(test_an_upgrade_adds_the_index_where_there_is_room),
        scratch_test(test_damaged_summaries_are_an_error),
        scratch_test(test_a_sample_has_the_first_calls_of_each_slice),
        scratch_test(test_a_series_takes_the_step_that_its_data_allows),
        scratch_test(test_a_search_that_gives_up_can_be_resumed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
