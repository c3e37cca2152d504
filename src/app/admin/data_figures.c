/* GET /pacer/report, /pacer/series and /pacer/distribution. */
#include "app/admin/data_pages.h"
#include "features/reports/series.h"
#include "features/reports/sheet.h"
#include "lib/base/units.h"

/* `by` is the default for that parameter, or NULL. */
static bool read_query(struct inquiry *inquiry, const char *const *own, const char *by,
                       struct report_query *query) {
    bool of_runs;
    if (!data_read_scope(inquiry, own, &query->period, &query->filters) ||
        !data_read_either(inquiry, "view", "model", "feature", &of_runs))
        return false;
    query->view = of_runs ? VIEW_FEATURE : VIEW_MODEL;
    query->rates_over_period =
        inquiry_parameter(inquiry, "from") && inquiry_parameter(inquiry, "to");
    struct error error;
    for (size_t i = 0; of_runs && i < query->filters.count; i++) {
        const char *name = query->filters.all[i].field->name;
        if (!report_parse_labels(&(struct report_query){.view = VIEW_FEATURE}, span_of(name),
                                 &error))
            return data_refuse(inquiry, name, &error);
    }
    const char *asked = inquiry_parameter(inquiry, "by");
    by = asked ? asked : by;
    return !by || report_parse_labels(query, span_of(by), &error) ||
           data_refuse(inquiry, "by", &error);
}

void data_report(struct inquiry *inquiry) {
    static const char *const own[] = {"view", "by", "format", NULL};
    struct report_query query = {0};
    bool is_csv;
    if (!read_query(inquiry, own, "workflow", &query) ||
        !data_read_format(inquiry, "pacer-report.csv", &is_csv))
        return;
    struct report report;
    report_build(&report, &inquiry->db, &query);
    if (!inquiry->db.failed)
        (is_csv ? sheet_add_report : report_add_json)(&inquiry->body, &report);
    report_free(&report);
}

static bool read_step(struct inquiry *inquiry, int64_t *step_us) {
    const char *step = inquiry_parameter(inquiry, "step");
    int64_t ms = 0;
    if (step && (!units_parse_duration(span_of(step), &ms) || ms == 0 || ms % 1000))
        return inquiry_refuse(inquiry, CODE_INVALID_REQUEST,
                              "The parameter step must be whole seconds with a unit, such as 10s, "
                              "5m or 1h.");
    *step_us = step ? ms * 1000 : NONE;
    return true;
}

void data_series(struct inquiry *inquiry) {
    static const char *const own[] = {"view", "by", "columns", "step", NULL};
    struct series_query query = {0};
    if (!read_query(inquiry, own, NULL, &query.report) || !read_step(inquiry, &query.step_us))
        return;
    const char *names = inquiry_parameter(inquiry, "columns");
    struct error error;
    if (!series_parse_columns(&query, span_of(names ? names : "arrival_rate,attainment"), &error))
        data_refuse(inquiry, "columns", &error);
    else if (!series_add_json(&inquiry->body, &inquiry->db, &query, &error))
        data_refuse(inquiry, "step", &error);
}

/* NULL unless the name is that of a whole column with percentiles. */
static const struct column *spread_named(enum view view, const char *name) {
    size_t count;
    const struct column *all = columns_of(view, &count);
    for (size_t i = 0; i < count; i++) {
        if (all[i].kind == COLUMN_SPREAD && strcmp(all[i].name, name) == 0)
            return &all[i];
    }
    return NULL;
}

void data_distribution(struct inquiry *inquiry) {
    static const char *const own[] = {"view", "column", NULL};
    struct report_query query = {0};
    if (!read_query(inquiry, own, NULL, &query))
        return;
    const char *name = inquiry_parameter(inquiry, "column");
    const struct column *column = spread_named(query.view, name ? name : "icl_ms");
    if (!column) {
        inquiry_refuse(inquiry, CODE_INVALID_REQUEST,
                       "The parameter column must name one of this view's columns that have "
                       "percentiles, such as queue_ms.");
        return;
    }
    struct report report;
    report_build(&report, &inquiry->db, &query);
    series_add_distribution(&inquiry->body, &report, column);
    report_free(&report);
}
