#include "features/alerts/alert_metric.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

#include "core/trace/request_id.h"
#include "features/reports/late_calls.h"
#include "lib/base/text.h"
#include "lib/json/values.h"

#define LABELS_LIMIT (64 * KIB)

static const struct column *look_up(struct span name, size_t *part) {
    if (span_starts(name, "feature."))
        return column_in_view(VIEW_FEATURE, span_after(name, strlen("feature.")), part);
    return column_named(name, part);
}

static void offer_column(struct spelling *spelling, struct arena *names, const char *prefix,
                         const struct column *column) {
    size_t parts = column_part_count(column);
    for (size_t part = 0; part < MAX(parts, (size_t)1); part++) {
        char name[128];
        snprintf(name, sizeof name, "%s%s%s%s", prefix, column->name, parts ? "." : "",
                 parts ? column_part_name(column, part) : "");
        const char *kept = arena_copy(names, span_of(name)).at;
        if (kept)
            spelling_offer(spelling, kept);
    }
}

static void explain_unknown(const char *name, struct error *error) {
    struct arena names = arena_with_limit(MIB);
    struct spelling spelling = {.word = span_of(name)};
    for (enum view view = 0; view < VIEW_COUNT; view++) {
        size_t count;
        const struct column *all = columns_of(view, &count);
        for (size_t i = 0; i < count; i++) {
            offer_column(&spelling, &names, "", &all[i]);
            if (view == VIEW_FEATURE)
                offer_column(&spelling, &names, "feature.", &all[i]);
        }
    }
    char usual[IDENTIFIER_MAX + 8];
    size_t part;
    snprintf(usual, sizeof usual, "%s.p95", name);
    const char *best = look_up(span_of(usual), &part) ? usual : spelling.best;
    if (best)
        error_format(error, "unknown metric \"%s\"; did you mean \"%s\"?", name, best);
    else
        error_format(
            error,
            "unknown metric \"%s\"; give a column of \"pacer report --format json\", such as "
            "ttft_ms.p95 or timeout_rate",
            name);
    arena_free(&names);
}

static void group_by_too(struct report_query *query, const char *name) {
    const struct field *label = field_named(span_of(name));
    for (size_t i = 0; i < query->by_count; i++)
        if (query->by[i] == label)
            return;
    INVARIANT(query->by_count < REPORT_LABELS_MAX);
    query->by[query->by_count++] = label;
}

static bool read_labels(struct report_query *query, const struct alert *alert,
                        struct error *error) {
    struct buf list = buf_with_limit(4 * KIB);
    for (size_t i = 0; i < alert->by.count; i++)
        buf_printf(&list, "%s%s", i ? "," : "", alert->by.names[i]);
    bool good = !alert->by.count || report_parse_labels(query, buf_span(&list), error);
    buf_free(&list);
    if (good && query->by_count != alert->by.count)
        return FAIL(error, "write several labels as a list, such as [workflow, tier]");
    return good;
}

bool alert_metric_find(struct alert_metric *metric, const struct config *config,
                       const struct alert *alert, struct error *error) {
    struct error cause;
    *metric = (struct alert_metric){.alert = alert};
    metric->column = look_up(span_of(alert->metric), &metric->part);
    if (metric->column)
        metric->query.view = metric->column->view;
    else
        explain_unknown(alert->metric, &cause);
    if (!metric->column || !read_labels(&metric->query, alert, &cause))
        return FAIL(error, "%s:%d: alert \"%s\": %s%s",
                    config->path ? config->path : CONFIG_DEFAULT_FILE, alert->line, alert->name,
                    metric->column ? "by: " : "", cause.message);
    if (alert->workflows.count)
        group_by_too(&metric->query, "workflow");
    if (alert->tiers.count)
        group_by_too(&metric->query, "tier");
    return true;
}

bool alerts_check(const struct config *config, struct error *error) {
    struct alert_metric metric;
    for (size_t i = 0; i < config->alert_count; i++)
        if (!alert_metric_find(&metric, config, &config->alerts[i], error))
            return false;
    return true;
}

static bool picks(const struct name_list *list, struct span name) {
    return list->count == 0 || span_index(name, list->names, list->count) != NONE;
}

/* The alert's groups, as they are filled. */
struct regrouping {
    const struct alert_metric *metric;
    struct groups *groups;
    struct database *db;
    struct buf key;
};

/* Under the alert's own labels. NULL for a row that it does not pick. */
static struct aggregate *aggregate_of(struct regrouping *r, const struct report_row *row) {
    const struct alert *alert = r->metric->alert;
    if (!picks(&alert->workflows, row->labels.workflow) || !picks(&alert->tiers, row->labels.tier))
        return NULL;
    buf_clear(&r->key);
    buf_add_char(&r->key, '{');
    for (size_t i = 0; i < alert->by.count; i++) {
        buf_printf(&r->key, "%s\"%s\":", i ? "," : "", r->metric->query.by[i]->name);
        report_add_label_json(&r->key, row, r->metric->query.by[i]);
    }
    buf_add_char(&r->key, '}');
    struct group *group = r->key.failed ? NULL : groups_get(r->groups, buf_span(&r->key));
    if (!group && r->groups->count <= REPORT_ROWS_MAX)
        database_fail(r->db, DATABASE_NO_MEMORY);
    return group ? &group->aggregate : NULL;
}

static bool add_late_call(void *context, const struct record *record) {
    struct regrouping *r = context;
    struct tm arrival = {0};
    localtime_r(&(time_t){request_id_unix_us(record->trace.id) / 1000000}, &arrival);
    struct aggregate *aggregate =
        aggregate_of(r, &(struct report_row){.labels = record->trace, .hour = arrival.tm_hour});
    if (aggregate && !aggregate_add_record(aggregate, record))
        database_fail(r->db, DATABASE_BAD_ROW);
    return true;
}

/* A call is seen only once it has ended, so a window also holds those that arrived before it and
 * ended in it. Otherwise no call that outlasts the window would ever count. */
static void regroup(const struct alert_metric *metric, const struct report *report, bool is_window,
                    struct groups *groups, struct database *db) {
    struct regrouping r = {metric, groups, db, buf_with_limit(LABELS_LIMIT)};
    if (metric->alert->by.count == 0 && !groups_get(groups, SPAN("{}")))
        database_fail(db, DATABASE_NO_MEMORY);
    for (size_t i = 0; i < report->row_count; i++) {
        struct aggregate *aggregate = aggregate_of(&r, &report->rows[i]);
        if (aggregate)
            aggregate_merge(aggregate, report->rows[i].aggregate);
    }
    if (is_window && metric->query.view == VIEW_MODEL)
        late_calls_scan(db, report->query.period.from_us, add_late_call, &r);
    buf_free(&r.key);
}

static bool grows_with_time(const struct alert_metric *metric) {
    const struct column *column = metric->column;
    if (column->kind == COLUMN_SPREAD)
        return strcmp(column_part_name(column, metric->part), "n") == 0;
    return column->kind == COLUMN_SUM || column->kind == COLUMN_SUM_IF_ANY ||
           (column->kind == COLUMN_MONEY && column->over == NONE);
}

/* A share or a percentile rests only on the calls that went into it. */
static double evidence_in(const struct alert_metric *metric, const struct aggregate *aggregate) {
    const struct column *column = metric->column;
    double calls = aggregate_count(aggregate, column->view);
    if (column->kind == COLUMN_SPREAD && !grows_with_time(metric))
        return fmin(calls, (double)aggregate->spreads[column->of].count);
    return column->kind == COLUMN_RATIO ? fmin(calls, aggregate->sums[column->over]) : calls;
}

/* `end_us` is where the time that rates are taken over ends. */
static json_t *measure(const struct alert_metric *metric, struct database *db, struct period period,
                       int64_t end_us, bool is_baseline) {
    struct report report;
    struct report_query query = metric->query;
    struct groups groups = groups_with_limit(REPORT_ROWS_MAX + 1);
    query.period = period;
    report_build(&report, db, &query);
    regroup(metric, &report, !is_baseline, &groups, db);
    int64_t first_us =
        query.view == VIEW_MODEL ? report.total.first_us : report.total.runs_first_us;
    /* A baseline may reach back to before there was any traffic. */
    double seconds = (double)(end_us - MAX(period.from_us, is_baseline ? first_us : 0)) / 1e6;
    double window_s = (double)metric->alert->window_ms / 1e3;
    double scale = is_baseline && grows_with_time(metric) ? window_s / fmax(seconds, window_s) : 1;
    json_t *figures = json_object();
    for (size_t i = 0; i < groups.count; i++) {
        const struct group *group = groups.all[i];
        double value =
            scale * column_value(metric->column, metric->part, &group->aggregate, seconds);
        json_t *pair =
            json_pack("[o f]", json_real_or_null(value), evidence_in(metric, &group->aggregate));
        if (json_object_setn_new(figures, group->key.at, group->key.len, pair) != 0)
            database_fail(db, DATABASE_NO_MEMORY);
    }
    groups_free(&groups);
    report_free(&report);
    return figures;
}

static int64_t window_start_us(const struct alert *alert, int64_t now_us) {
    return MAX(now_us - alert->window_ms * 1000, 0);
}

/* With no end, the minute in progress comes from its rollup. */
json_t *alert_measure_window(const struct alert_metric *metric, struct database *db,
                             int64_t now_us) {
    return measure(metric, db,
                   (struct period){window_start_us(metric->alert, now_us), END_OF_TIME_US}, now_us,
                   false);
}

json_t *alert_measure_baseline(const struct alert_metric *metric, struct database *db,
                               int64_t now_us) {
    int64_t end_us = window_start_us(metric->alert, now_us);
    int64_t start_us = MAX(end_us - metric->alert->baseline_ms * 1000, 0);
    return measure(metric, db, (struct period){start_us, end_us}, end_us, true);
}

double alert_metric_of_nothing(const struct alert_metric *metric) {
    return column_value(metric->column, metric->part, &(struct aggregate){0}, 1);
}
