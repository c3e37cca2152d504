#include <math.h>
#include <stdlib.h>

#include "features/reports/report.h"

static int compare_label(const struct field *label, const struct report_row *a,
                         const struct report_row *b) {
    if (label == &report_hour)
        return a->hour - b->hour;
    if (label->type == FIELD_BOOL)
        return FIELD_VALUE(bool, label, &a->labels) - FIELD_VALUE(bool, label, &b->labels);
    if (label->type != FIELD_TEXT && label->type != FIELD_WORDS) {
        int left = FIELD_VALUE(int, label, &a->labels), right = FIELD_VALUE(int, label, &b->labels);
        return COMPARE(left, right);
    }
    struct span left = FIELD_VALUE(struct span, label, &a->labels);
    struct span right = FIELD_VALUE(struct span, label, &b->labels);
    if (!left.at || !right.at)
        return !right.at - !left.at;
    int order = memcmp(left.at, right.at, MIN(left.len, right.len));
    return order ? order : COMPARE(left.len, right.len);
}

static int by_rank(const void *a, const void *b, void *context) {
    const struct report_query *query = context;
    int order = COMPARE(((const struct report_row *)b)->rank, ((const struct report_row *)a)->rank);
    for (size_t i = 0; i < query->by_count && order == 0; i++)
        order = compare_label(query->by[i], a, b);
    return order;
}

static void list_groups(struct report *report) {
    struct record record;
    for (size_t i = 0; i < report->groups.count; i++) {
        const struct group *group = report->groups.all[i];
        if (aggregate_count(&group->aggregate, report->query.view) <= 0)
            continue; /* its rollups hold only the other view */
        INVARIANT(record_decode(&record, 0, span_after(group->key, 1)));
        record.trace.attempts = NULL;
        report->rows[report->group_count++] = (struct report_row){
            .labels = record.trace, .hour = group->key.at[0], .aggregate = &group->aggregate};
        aggregate_merge(&report->total, &group->aggregate);
    }
    aggregate_merge(&report->total, &report->rest);
}

/* A row for one hour of the day has only its own part of the time. */
static void time_rows(struct report *report, bool by_hour) {
    struct period period = {report->total.first_us, report->total.last_us};
    if (report->query.view == VIEW_FEATURE)
        period = (struct period){report->total.runs_first_us, report->total.runs_last_us};
    if (report->query.rates_over_period) {
        period = report->query.period;
        period.from_us += report->missing_us;
    }
    period.to_us = MIN(period.to_us, END_OF_TIME_US);
    report->seconds = (double)MAX(period.to_us - period.from_us, 0) / 1e6;
    int64_t hour_us[24] = {0};
    for (int64_t at_us = period.from_us, next_us; by_hour && at_us < period.to_us;
         at_us = next_us) {
        next_us = MIN((at_us / ZONE_STEP_US + 1) * ZONE_STEP_US, period.to_us);
        hour_us[report_hour_at(at_us)] += next_us - at_us;
    }
    for (struct report_row *row = report->rows; row < report->rows + report->group_count; row++)
        row->seconds = by_hour ? (double)hour_us[row->hour] / 1e6 : report->seconds;
}

static void sort_rows(struct report *report) {
    struct report_figure order = report->query.order;
    for (size_t i = 0; order.column && i < report->group_count; i++) {
        struct report_row *row = &report->rows[i];
        double value = column_value(order.column, order.part, row->aggregate, row->seconds);
        row->rank = isnan(value) ? -INFINITY : value;
    }
    qsort_r(report->rows, report->group_count, sizeof *report->rows, by_rank, &report->query);
}

void report_list_rows(struct report *report, struct database *db, bool by_hour) {
    report->rows = calloc(report->groups.count + 1, sizeof *report->rows);
    if (!report->rows) {
        database_fail(db, DATABASE_NO_MEMORY);
        return;
    }
    list_groups(report);
    time_rows(report, by_hour);
    sort_rows(report);
    size_t limit = report->query.limit ? report->query.limit : REPORT_ROWS_MAX;
    report->row_count = MIN(report->group_count, limit);
    for (size_t i = report->row_count; i < report->group_count; i++)
        aggregate_merge(&report->rest, report->rows[i].aggregate);
    if (aggregate_count(&report->rest, report->query.view) > 0)
        report->rows[report->row_count++] = (struct report_row){
            .is_rest = true, .aggregate = &report->rest, .seconds = report->seconds};
}
