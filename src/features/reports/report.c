#include "features/reports/report.h"

#include <stdlib.h>
#include <time.h>

#include "core/trace/request_id.h"
#include "features/reports/deferred.h"
#include "lib/base/clock.h"
#include "services/runs/run_rows.h"
#include "services/store/retention.h"
#include "services/store/rollups.h"
#include "services/store/segments.h"
#include "services/store/tenant_sums.h"

#define KEY_BYTES_MAX (64 * KIB)

/* One call of report_build. A group's key is its hour, then a record of its other labels. */
struct building {
    struct report *report;
    struct database *db;
    const struct field *fields[REPORT_LABELS_MAX];
    size_t field_count;
    bool by_hour, needs_names;
    const struct period *removed; /* for each resolution */
    struct deferred deferred;
    struct buf key;
    int64_t last_quarter; /* and its hour, since localtime is slow */
    int last_hour;
};

static struct tm local_parts(int64_t unix_us) {
    struct tm parts = {0};
    localtime_r(&(time_t){unix_us / 1000000}, &parts);
    return parts;
}

int report_hour_at(int64_t unix_us) {
    return local_parts(unix_us).tm_hour;
}

/* NULL for calls that the query leaves out. */
static struct aggregate *aggregate_for(struct building *b, const struct trace *labels,
                                       int64_t time_us) {
    struct report *report = b->report;
    if (report->query.workflow.at && !span_equal(report->query.workflow, labels->workflow))
        return NULL;
    if (!filters_admit(&report->query.filters, labels))
        return NULL;
    if (b->by_hour && time_us / ZONE_STEP_US != b->last_quarter) {
        b->last_quarter = time_us / ZONE_STEP_US;
        b->last_hour = report_hour_at(time_us);
    }
    buf_clear(&b->key);
    buf_add_char(&b->key, (char)b->last_hour);
    record_encode_fields(labels, b->fields, b->field_count, &b->key);
    struct group *group = b->key.failed ? NULL : groups_get(&report->groups, buf_span(&b->key));
    if (!group)
        return &report->rest;
    group->aggregate.skipped = report->rest.skipped;
    return &group->aggregate;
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

static void add_runs(struct building *b, enum run_stage stage, struct period period) {
    runs_scan_tenant(b->db, stage, period, filters_value(&b->report->query.filters, "tenant"),
                     add_run, b);
}

static void add_rollup(void *context, const struct rollup *rollup) {
    struct building *b = context;
    struct aggregate *aggregate = aggregate_for(b, rollup->labels, rollup->start_us);
    b->report->has_other_in_rollups |= rollup->overflow && b->needs_names;
    if (aggregate && !deferred_merge(&b->deferred, aggregate, rollup->aggregate))
        database_fail(b->db, DATABASE_BAD_ROW);
}

static int64_t round_up(int64_t time_us, int64_t unit_us) {
    return (time_us + unit_us - 1) / unit_us * unit_us;
}

static bool asks_only(const struct report_query *query, bool (*is_kept)(const struct field *)) {
    bool only = !query->workflow.at || is_kept(field_named(SPAN("workflow")));
    for (size_t i = 0; i < query->by_count; i++)
        only &= is_kept(query->by[i]);
    for (size_t i = 0; i < query->filters.count; i++)
        only &= is_kept(query->filters.all[i].field);
    return only;
}

static bool is_facet_or_tenant(const struct field *label) {
    return segments_have_facet(label) || strcmp(label->name, "tenant") == 0;
}

/* The sums by tenant outlive the traces, but the index is the quicker way to one tenant. */
static void add_summaries(struct building *b, struct period period) {
    const struct report_query *query = &b->report->query;
    struct summary_scan scan = {b->db, filters_value(&query->filters, "tenant"), add_rollup,
                                add_trace, b};
    struct period removed = b->removed[RESOLUTION_TRACE];
    if (asks_only(query, tenant_sums_keep)) {
        struct period summed = period;
        if (scan.tenant.at)
            summed.to_us = MIN(period.to_us, round_up(removed.to_us, US_PER_HOUR));
        if (summed.from_us < summed.to_us) {
            b->report->missing_us += tenant_sums_missing_us(b->db, summed);
            tenant_sums_scan(&scan, summed);
            period.from_us = summed.to_us;
        }
    }
    b->report->missing_us += period_overlap_us(period, removed);
    segments_scan(&scan, period,
                  !asks_only(query, scan.tenant.at ? is_facet_or_tenant : segments_have_facet));
}

static void add_traces(struct building *b, struct period period) {
    if (b->report->query.view == VIEW_MODEL && b->report->needs_traces) {
        add_summaries(b, period);
        return;
    }
    b->report->missing_us += period_overlap_us(period, b->removed[RESOLUTION_TRACE]);
    if (b->report->query.view == VIEW_FEATURE)
        add_runs(b, RUN_STAGE_SETTLED, period);
    else
        traces_scan(b->db, period, OLDEST_FIRST, add_trace, b);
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
    report->traces_from_us = b->removed[RESOLUTION_TRACE].to_us;
    if (report->needs_traces)
        return RESOLUTION_TRACE;
    return b->by_hour && !zone_has_whole_hours() ? RESOLUTION_MINUTE : RESOLUTION_HOUR;
}

struct report_source report_source_of(struct database *db) {
    struct report_source source = {db, .resting_from_us = runs_first_end_us(db, RUN_STAGE_RESTING)};
    for (enum resolution resolution = 0; resolution < RESOLUTION_COUNT; resolution++)
        source.removed[resolution] = retention_removed(db, resolution);
    return source;
}

void report_build_from(struct report *report, const struct report_source *source,
                       const struct report_query *query) {
    const struct column *order = query->order.column;
    column_set read = query->columns | (order && query->columns ? column_bit(order) : 0);
    *report =
        (struct report){.query = *query,
                        .groups = groups_with_limit(order ? REPORT_RANKED_MAX : REPORT_ROWS_MAX),
                        .rest.skipped = columns_skip(query->view, read)};
    struct building b = {.report = report,
                         .db = source->db,
                         .removed = source->removed,
                         .deferred = deferred_start(query, report->rest.skipped),
                         .key = buf_with_limit(KEY_BYTES_MAX),
                         .last_quarter = NONE};
    add_period(&b, plan(&b), query->period);
    if (query->view == VIEW_FEATURE && source->resting_from_us != NONE &&
        source->resting_from_us < query->period.to_us)
        add_runs(&b, RUN_STAGE_RESTING, query->period);
    buf_free(&b.key);
    report_list_rows(report, b.db, b.by_hour);
    deferred_finish(&b.deferred, report, b.db);
}

void report_build(struct report *report, struct database *db, const struct report_query *query) {
    struct report_source source = report_source_of(db);
    report_build_from(report, &source, query);
}

void report_free(struct report *report) {
    free(report->rows);
    groups_free(&report->groups);
    aggregate_free(&report->rest);
    aggregate_free(&report->total);
    *report = (struct report){0};
}
