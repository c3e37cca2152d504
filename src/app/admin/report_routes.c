/* Figures, their causes, and the engines' load: the data API but for traces. */
#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "features/diagnose/why.h"
#include "features/engines/engine_page.h"
#include "features/reports/series.h"
#include "features/reports/sheet.h"
#include "lib/base/units.h"
#include "lib/json/values.h"

/* `by` is the default for that parameter, or NULL. */
static bool read_query(struct handler *h, const char *const *own, const char *by,
                       struct report_query *query) {
    bool of_runs;
    if (!query_scope(h, own, &query->period, &query->filters) ||
        !query_either(h, "view", "model", "feature", &of_runs))
        return false;
    query->view = of_runs ? VIEW_FEATURE : VIEW_MODEL;
    query->rates_over_period = query_get(h, "from") && query_get(h, "to");
    struct error error;
    for (size_t i = 0; of_runs && i < query->filters.count; i++) {
        const char *name = query->filters.all[i].field->name;
        if (!report_parse_labels(&(struct report_query){.view = VIEW_FEATURE}, span_of(name),
                                 &error))
            return query_refuse(h, name, &error);
    }
    const char *asked = query_get(h, "by");
    by = asked ? asked : by;
    return !by || report_parse_labels(query, span_of(by), &error) || query_refuse(h, "by", &error);
}

static bool read_rows(struct handler *h, struct report_query *query) {
    struct span names = span_of(query_get(h, "columns")), order = span_of(query_get(h, "order")),
                limit = span_of(query_get(h, "limit"));
    struct error error;
    int64_t count = 0;
    if (names.at && !report_parse_columns(query, names, &error))
        return query_refuse(h, "columns", &error);
    if (order.at && !report_parse_figure(query->view, order, &query->order, &error))
        return query_refuse(h, "order", &error);
    if (limit.at && (!span_to_count(limit, &count) || count < 1 || count > REPORT_ROWS_MAX))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The parameter limit must be a number from 1 to %d.",
                              REPORT_ROWS_MAX);
    query->limit = (size_t)count;
    return true;
}

static void read_report(struct handler *h) {
    static const char *const own[] = {"view", "by", "columns", "order", "limit", "format", NULL};
    struct report_query query = {0};
    bool is_csv;
    if (!read_query(h, own, "workflow", &query) || !read_rows(h, &query) ||
        !query_format(h, "pacer-report.csv", &is_csv))
        return;
    struct report report;
    report_build(&report, h->db, &query);
    if (!h->db->failed)
        (is_csv ? sheet_add_report : report_add_json)(&h->body, &report);
    report_free(&report);
}

static bool read_step(struct handler *h, int64_t *step_us) {
    const char *step = query_get(h, "step");
    int64_t ms = 0;
    if (step && (!units_parse_duration(span_of(step), &ms) || ms == 0 || ms % 1000))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The parameter step must be whole seconds with a unit, such as 10s, "
                              "5m or 1h.");
    *step_us = step ? ms * 1000 : NONE;
    return true;
}

static void read_series(struct handler *h) {
    static const char *const own[] = {"view", "by", "columns", "step", NULL};
    struct series_query query = {0};
    if (!read_query(h, own, NULL, &query.report) || !read_step(h, &query.step_us))
        return;
    const char *names = query_get(h, "columns");
    struct error error;
    if (!series_parse_columns(&query, span_of(names ? names : "arrival_rate,attainment"), &error))
        query_refuse(h, "columns", &error);
    else if (!series_add_json(&h->body, h->db, &query, &error))
        query_refuse(h, "step", &error);
}

static void read_distribution(struct handler *h) {
    static const char *const own[] = {"view", "column", NULL};
    struct report_query query = {0};
    if (!read_query(h, own, NULL, &query))
        return;
    const char *name = query_get(h, "column");
    const struct column *column = column_whole(query.view, span_of(name ? name : "icl_ms"));
    if (!column || column->kind != COLUMN_SPREAD) {
        handler_refuse(h, CODE_INVALID_REQUEST,
                       "The parameter column must name one of this view's columns that have "
                       "percentiles, such as queue_ms.");
        return;
    }
    query.columns = column_bit(column);
    struct report report;
    report_build(&report, h->db, &query);
    series_add_distribution(&h->body, &report, column);
    report_free(&report);
}

static void read_why(struct handler *h) {
    static const char *const names[] = {"since", "from", "to", "workflow", "baseline", "fixes"};
    struct why_query query = {0};
    struct error error;
    bool skips_fixes;
    if (!query_expect(h, names, COUNT(names)) ||
        !query_period(h, WHY_DEFAULT_WINDOW_US, &query.period) ||
        !query_either(h, "fixes", "on", "off", &skips_fixes))
        return;
    query.goal = skips_fixes ? WHY_CAUSES : WHY_FIXES;
    if (!why_parse_baseline(query_get(h, "baseline"), &query.baseline_us, &error)) {
        handler_refuse(h, CODE_INVALID_REQUEST, "%s.", error.message);
        return;
    }
    query.workflow = span_of(query_get(h, "workflow"));
    struct why why;
    why_build(&why, h->db, &query);
    json_add_and_free(&h->body, why_json(&why));
    why_free(&why);
}

static void add_engine_series(struct handler *h) {
    static const char *const names[] = {"since", "from", "to"};
    struct period period;
    if (!query_expect(h, names, COUNT(names)) || !query_period(h, US_PER_HOUR, &period))
        return;
    json_t *page = json_loadb(buf_span(&h->body).at, h->body.len, 0, NULL);
    buf_drop(&h->body, h->body.len);
    engine_page_add_series(page, h->db, period);
    json_add_and_free(&h->body, page);
}

/* Only a loop's thread may fetch the latest state. */
static bool serve_engines(struct handler *h) {
    json_add_and_free(&h->body, engine_page_latest(h->worker->engines));
    return handler_read(h, add_engine_series, NULL);
}

const struct route report_routes[] = {
    {"GET HEAD", "/pacer/report", ACCESS_ADMIN, .read = read_report},
    {"GET HEAD", "/pacer/series", ACCESS_ADMIN, .read = read_series},
    {"GET HEAD", "/pacer/distribution", ACCESS_ADMIN, .read = read_distribution},
    {"GET HEAD", "/pacer/why", ACCESS_ADMIN, .read = read_why},
    {"GET HEAD", "/pacer/engines", ACCESS_ADMIN, .serve = serve_engines},
    {0},
};
