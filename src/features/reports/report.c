#include "features/reports/report.h"

#include <stdlib.h>
#include <time.h>

#include "core/trace/request_id.h"
#include "lib/base/clock.h"
#include "services/runs/run_rows.h"
#include "services/store/retention.h"
#include "services/store/rollups.h"
#include "services/store/tenant_hours.h"

/* Every zone's offset is a multiple of this. */
#define QUARTER_US (15 * US_PER_MINUTE)
#define KEY_BYTES_MAX (64 * KIB)

/* One call of report_build. A group's key is its hour, then a record of its other labels. */
struct building {
    struct report *report;
    struct database *db;
    const struct field *fields[REPORT_LABELS_MAX];
    size_t field_count;
    bool by_hour, needs_names;
    struct period removed[RESOLUTION_COUNT];
    struct buf key;
    int64_t last_quarter; /* and its hour, since localtime is slow */
    int last_hour;
};

static struct tm local_parts(int64_t unix_us) {
    struct tm parts = {0};
    localtime_r(&(time_t){unix_us / 1000000}, &parts);
    return parts;
}

/* NULL for calls that the query leaves out. */
static struct aggregate *aggregate_for(struct building *b, const struct trace *labels,
                                       int64_t time_us) {
    struct report *report = b->report;
    if (report->query.workflow.at && !span_equal(report->query.workflow, labels->workflow))
        return NULL;
    if (!filters_admit(&report->query.filters, labels))
        return NULL;
    if (b->by_hour && time_us / QUARTER_US != b->last_quarter) {
        b->last_quarter = time_us / QUARTER_US;
        b->last_hour = local_parts(time_us).tm_hour;
    }
    buf_clear(&b->key);
    buf_add_char(&b->key, (char)b->last_hour);
    record_encode_fields(labels, b->fields, b->field_count, &b->key);
    struct group *group = b->key.failed ? NULL : groups_get(&report->groups, buf_span(&b->key));
    return group ? &group->aggregate : &report->rest;
}

static bool add_trace(void *context, const struct record *record) {
    struct building *b = context;
    struct aggregate *aggregate =
        aggregate_for(b, &record->trace, request_id_unix_us(record->trace.id));
    if (aggregate && !aggregate_add_record(aggregate, record))
        database_fail(b->db, DATABASE_BAD_ROW);
    return true;
}

static bool add_run(void *context, int64_t row, const struct run_summary *run) {
    (void)row;
    struct trace labels;
    run_labels(run, &labels);
    struct aggregate *aggregate = aggregate_for(context, &labels, run->end_us);
    if (aggregate)
        aggregate_add_run(aggregate, run);
    return true;
}

static void add_rollup(void *context, const struct rollup *rollup) {
    struct building *b = context;
    struct aggregate *aggregate = aggregate_for(b, rollup->labels, rollup->start_us);
    b->report->has_other_in_rollups |= rollup->overflow && b->needs_names;
    if (aggregate && !aggregate_merge_view(aggregate, rollup->aggregate, b->report->query.view))
        database_fail(b->db, DATABASE_BAD_ROW);
}

static bool asks_only_of_tenants(const struct report_query *query) {
    bool only = query->view == VIEW_MODEL && !query->workflow.at;
    for (size_t i = 0; i < query->by_count; i++)
        only &= tenant_hours_keep(query->by[i]);
    for (size_t i = 0; i < query->filters.count; i++)
        only &= tenant_hours_keep(query->filters.all[i].field);
    return only;
}

static void add_traces(struct building *b, struct period period) {
    struct period removed = b->removed[RESOLUTION_TRACE];
    bool is_by_tenant = b->report->needs_traces && asks_only_of_tenants(&b->report->query);
    b->report->missing_us +=
        is_by_tenant
            ? tenant_hours_missing_us(b->db, period)
            : MAX(MIN(period.to_us, removed.to_us) - MAX(period.from_us, removed.from_us), 0);
    if (b->report->query.view == VIEW_FEATURE)
        runs_scan(b->db, RUN_STAGE_SETTLED, period, add_run, b);
    else if (is_by_tenant)
        tenant_hours_scan(b->db, period, add_rollup, add_trace, b);
    else
        traces_scan(b->db, period, OLDEST_FIRST, add_trace, b);
}

static int64_t round_up(int64_t time_us, int64_t unit_us) {
    return (time_us + unit_us - 1) / unit_us * unit_us;
}

/* The next minute or hour whose rollups lost names that finer data still has; else the end. */
static int64_t next_overflow_us(struct building *b, enum resolution resolution,
                                struct period period) {
    int64_t finer_from_us =
        MIN(b->removed[resolution - 1].to_us, b->removed[RESOLUTION_TRACE].to_us);
    period.from_us = MAX(period.from_us, finer_from_us);
    int64_t start_us = b->needs_names ? rollups_first_overflow_us(b->db, resolution, period) : NONE;
    return start_us == NONE ? period.to_us : start_us;
}

/* Takes the whole units of `resolution` in the period, and leaves the rest to the finer ones. */
static void add_period(struct building *b, enum resolution resolution, struct period period) {
    if (period.from_us >= period.to_us)
        return;
    if (resolution == RESOLUTION_TRACE) {
        add_traces(b, period);
        return;
    }
    int64_t unit_us = resolution_us(resolution), end_us = period.to_us / unit_us * unit_us;
    int64_t at_us = round_up(MAX(period.from_us, b->removed[resolution].to_us), unit_us);
    while (at_us < end_us) {
        int64_t stop_us = next_overflow_us(b, resolution, (struct period){at_us, end_us});
        add_period(b, resolution - 1, (struct period){period.from_us, at_us});
        rollups_scan(b->db, resolution, (struct period){at_us, stop_us}, add_rollup, b);
        period.from_us = stop_us;
        at_us = stop_us + unit_us;
    }
    add_period(b, resolution - 1, period);
}

/* A zone can be half an hour off in winter or in summer alone. */
static bool zone_has_whole_hours(void) {
    int64_t now_us = clock_unix_us();
    for (int season = 0; season < 4; season++) {
        if (local_parts(now_us - season * 91 * US_PER_DAY).tm_gmtoff % 3600 != 0)
            return false;
    }
    return true;
}

static enum resolution plan(struct building *b) {
    struct report *report = b->report;
    b->needs_names =
        report->query.workflow.at != NULL || filters_need_names(&report->query.filters);
    report->needs_traces = filters_need_traces(&report->query.filters);
    for (size_t i = 0; i < report->query.by_count; i++) {
        const struct field *label = report->query.by[i];
        if (label == &report_hour) {
            b->by_hour = true;
            continue;
        }
        b->fields[b->field_count++] = label;
        b->needs_names |= label->type == FIELD_TEXT;
        report->needs_traces |= label->use != FIELD_ROLLED;
    }
    for (enum resolution resolution = 0; resolution < RESOLUTION_COUNT; resolution++)
        b->removed[resolution] = retention_removed(b->db, resolution);
    report->traces_from_us = b->removed[RESOLUTION_TRACE].to_us;
    if (report->needs_traces)
        return RESOLUTION_TRACE;
    return b->by_hour && !zone_has_whole_hours() ? RESOLUTION_MINUTE : RESOLUTION_HOUR;
}

static int compare_label(const struct field *label, const struct report_row *a,
                         const struct report_row *b) {
    if (label == &report_hour)
        return a->hour - b->hour;
    if (label->type == FIELD_BOOL)
        return FIELD_VALUE(bool, label, &a->labels) - FIELD_VALUE(bool, label, &b->labels);
    if (label->type != FIELD_TEXT && label->type != FIELD_WORDS) {
        int left = FIELD_VALUE(int, label, &a->labels), right = FIELD_VALUE(int, label, &b->labels);
        return (left > right) - (left < right);
    }
    struct span left = FIELD_VALUE(struct span, label, &a->labels);
    struct span right = FIELD_VALUE(struct span, label, &b->labels);
    if (!left.at || !right.at)
        return !right.at - !left.at;
    int order = memcmp(left.at, right.at, MIN(left.len, right.len));
    return order ? order : (left.len > right.len) - (left.len < right.len);
}

static int by_labels(const void *a, const void *b, void *context) {
    const struct report_query *query = context;
    int order = 0;
    for (size_t i = 0; i < query->by_count && order == 0; i++)
        order = compare_label(query->by[i], a, b);
    return order;
}

static void list_rows(struct report *report) {
    struct record record;
    for (size_t i = 0; i < report->groups.count; i++) {
        const struct group *group = report->groups.all[i];
        if (aggregate_count(&group->aggregate, report->query.view) <= 0)
            continue; /* its rollups hold only the other view */
        INVARIANT(record_decode(&record, 0, span_after(group->key, 1)));
        record.trace.attempts = NULL;
        report->rows[report->row_count++] = (struct report_row){
            .labels = record.trace, .hour = group->key.at[0], .aggregate = &group->aggregate};
    }
    qsort_r(report->rows, report->row_count, sizeof *report->rows, by_labels, &report->query);
    if (aggregate_count(&report->rest, report->query.view) > 0)
        report->rows[report->row_count++] =
            (struct report_row){.is_rest = true, .aggregate = &report->rest};
    for (size_t i = 0; i < report->row_count; i++)
        aggregate_merge(&report->total, report->rows[i].aggregate);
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
        next_us = MIN(round_up(at_us + 1, QUARTER_US), period.to_us);
        hour_us[local_parts(at_us).tm_hour] += next_us - at_us;
    }
    for (struct report_row *row = report->rows; row < report->rows + report->row_count; row++)
        row->seconds =
            by_hour && !row->is_rest ? (double)hour_us[row->hour] / 1e6 : report->seconds;
}

void report_build(struct report *report, struct database *db, const struct report_query *query) {
    *report = (struct report){.query = *query, .groups = groups_with_limit(REPORT_ROWS_MAX)};
    struct building b = {
        .report = report, .db = db, .key = buf_with_limit(KEY_BYTES_MAX), .last_quarter = NONE};
    add_period(&b, plan(&b), query->period);
    if (query->view == VIEW_FEATURE)
        runs_scan(db, RUN_STAGE_RESTING, query->period, add_run, &b);
    buf_free(&b.key);
    report->rows = calloc(report->groups.count + 1, sizeof *report->rows);
    if (!report->rows) {
        database_fail(db, DATABASE_NO_MEMORY);
        return;
    }
    list_rows(report);
    time_rows(report, b.by_hour);
}

void report_free(struct report *report) {
    free(report->rows);
    groups_free(&report->groups);
    aggregate_free(&report->rest);
    aggregate_free(&report->total);
    *report = (struct report){0};
}
