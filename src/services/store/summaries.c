#include "services/store/summaries.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/trace/request_id.h"
#include "lib/base/clock.h"
#include "lib/db/bulk.h"
#include "services/store/retention.h"
#include "services/store/segments.h"
#include "services/store/tenant_sums.h"

#define CORRECTION_BYTES_MAX MIB
#define IDS_IN "id >= %" PRId64 " AND id < %" PRId64
#define IDS_OF(period) request_id_floor((period).from_us), request_id_floor((period).to_us)
#define THIS_WORK "start_us = %" PRId64 " AND length_us = %" PRId64

static struct period unit_at(int64_t time_us, int64_t length_us) {
    return (struct period){time_us - time_us % length_us,
                           time_us - time_us % length_us + length_us};
}

/* A row of `summaries_due`: an hour, of which so many microseconds are done, or a day and shards.
 */
struct work {
    int64_t start_us, length_us, done;
};

static void plan(struct database *db, struct period unit, int64_t due_us, bool starts_over) {
    database_run(db,
                 "INSERT INTO summaries_due VALUES (%" PRId64 ", %" PRId64 ", %" PRId64 ", 0)"
                 " ON CONFLICT (length_us, start_us) DO %s",
                 unit.from_us, unit.to_us - unit.from_us,
                 MAX(due_us, unit.to_us + SUMMARIES_SETTLING_US),
                 starts_over ? "UPDATE SET due_us = excluded.due_us, done = 0" : "NOTHING");
}

static int64_t done_of(struct database *db, int64_t start_us, int64_t length_us) {
    return database_number(db, "SELECT done FROM summaries_due WHERE " THIS_WORK, start_us,
                           length_us);
}

static bool lacks_traces(struct database *db, struct period period) {
    return period_overlap_us(retention_removed(db, RESOLUTION_TRACE), period) > 0;
}

static void forget(struct database *db, struct period hour) {
    tenant_sums_reset(db, hour.from_us);
    segments_remove(db, hour);
    database_run(db, "DELETE FROM corrections WHERE " IDS_IN, IDS_OF(hour));
}

void summaries_outdate(struct database *db, int64_t time_us) {
    struct period hour = unit_at(time_us, US_PER_HOUR);
    forget(db, hour);
    plan(db, hour, clock_unix_us() + SUMMARIES_SETTLING_US, true);
}

/* Gives the time before which that many changes to the hour's calls need corrections. */
static int64_t prepare_change(struct database *db, int64_t time_us, size_t changes) {
    struct period hour = unit_at(time_us, US_PER_HOUR);
    int64_t covered_us = tenant_sums_covered_us(db, hour.from_us);
    if (covered_us == NONE)
        tenant_sums_reset(db, hour.from_us);
    if (covered_us <= 0)
        plan(db, hour, 0, false);
    if (covered_us <= 0 || changes == 0)
        return hour.from_us;
    int64_t done = done_of(db, hour.from_us, US_PER_HOUR);
    int64_t count =
        database_number(db, "SELECT count(*) FROM corrections WHERE " IDS_IN, IDS_OF(hour));
    /* An index that is yet to be made would have the change twice. */
    bool is_correctable =
        (done == NONE || done == covered_us) && count + (int64_t)changes <= CORRECTIONS_MAX;
    if (is_correctable || lacks_traces(db, hour))
        return hour.from_us + covered_us;
    summaries_outdate(db, time_us);
    return hour.from_us;
}

/* Frees the aggregate. */
static void correct(struct bulk *bulk, const struct trace *call, bool is_unlisted,
                    struct aggregate *change) {
    struct buf labels = buf_with_limit(CORRECTION_BYTES_MAX), tally = labels;
    segments_add_labels(&labels, call);
    aggregate_encode(change, &tally);
    if (labels.failed || tally.failed)
        database_fail(bulk->db, DATABASE_NO_MEMORY);
    bulk_add(bulk, SQL_VALUES(SQL_INT(call->id), SQL_INT(is_unlisted), SQL_BLOB(call->tenant),
                              SQL_BLOB(buf_span(&labels)), SQL_BLOB(buf_span(&tally))));
    buf_free(&labels);
    buf_free(&tally);
    aggregate_free(change);
}

void summaries_add(struct database *db, int64_t time_us, const struct batch_item *traces,
                   size_t count) {
    int64_t end = request_id_floor(prepare_change(db, time_us, count));
    if (count == 0 || traces[0].id >= end)
        return;
    struct bulk bulk;
    bulk_start(&bulk, db, "INSERT INTO corrections", "");
    for (size_t i = 0; i < count && traces[i].id < end; i++) {
        struct record record;
        struct aggregate call = {0};
        INVARIANT(record_decode(&record, traces[i].id, traces[i].record));
        INVARIANT(aggregate_add_record(&call, &record));
        correct(&bulk, &record.trace, true, &call);
    }
    bulk_flush(&bulk);
}

void summaries_amend(struct database *db, const struct trace *before, const struct trace *after) {
    int64_t time_us = request_id_unix_us(before->id);
    if (time_us >= prepare_change(db, time_us, 1))
        return;
    struct aggregate change = {0};
    struct bulk bulk;
    aggregate_amend(&change, before, after);
    bulk_start(&bulk, db, "INSERT INTO corrections", "");
    correct(&bulk, after, !span_equal(before->run, after->run), &change);
    bulk_flush(&bulk);
}

void summaries_remove(struct database *db, enum resolution resolution, int64_t before_us) {
    if (resolution != RESOLUTION_MINUTE) /* an index is wrong without its corrections */
        segments_remove(db, (struct period){0, before_us});
    if (resolution != RESOLUTION_HOUR)
        return;
    tenant_sums_remove(db, before_us);
    database_run(db,
                 "DELETE FROM summaries_due WHERE start_us < %" PRId64 ";"
                 "DELETE FROM corrections WHERE id < %" PRId64,
                 before_us, request_id_floor(before_us));
}

/* One step's work on one hour. An older pacer's sums may be ahead of the index. */
struct pass {
    struct period rest; /* of the hour */
    int64_t summed_us;  /* the sums have the calls before this */
    int64_t last_us;
    struct tenant_sums sums;
    struct segment segment;
};

static bool take_trace(void *context, const struct record *record) {
    struct pass *pass = context;
    int64_t time_us = request_id_unix_us(record->trace.id);
    if (time_us > pass->last_us && segment_is_full(&pass->segment)) {
        pass->rest.to_us = time_us;
        return false;
    }
    pass->last_us = time_us;
    segment_add(&pass->segment, record);
    if (time_us >= pass->summed_us)
        tenant_sums_add(&pass->sums, record);
    return true;
}

/* Gives how much of it is then done. */
static int64_t extend_hour(struct database *db, struct work work, bool has_room) {
    struct period hour = unit_at(work.start_us, US_PER_HOUR);
    int64_t covered_us = tenant_sums_covered_us(db, hour.from_us);
    if (covered_us < MAX(work.done, 1)) { /* a node with an older pacer resets only the sums */
        forget(db, hour);
        work.done = covered_us = 0;
    }
    if (covered_us == US_PER_HOUR && !has_room)
        return US_PER_HOUR;
    struct pass pass = {.rest = {hour.from_us + work.done, hour.to_us},
                        .summed_us = hour.from_us + covered_us};
    segment_start(&pass.segment, db);
    tenant_sums_start(&pass.sums, db);
    if (covered_us < US_PER_HOUR)
        tenant_sums_load(&pass.sums, hour.from_us);
    pass.sums.is_lost |= lacks_traces(db, (struct period){pass.summed_us, hour.to_us});
    traces_scan(db, pass.rest, OLDEST_FIRST, take_trace, &pass);
    if (!lacks_traces(db, pass.rest))
        segment_save(&pass.segment, pass.rest);
    if (pass.rest.to_us > pass.summed_us)
        tenant_sums_save(&pass.sums, (struct period){hour.from_us, pass.rest.to_us});
    segment_free(&pass.segment);
    tenant_sums_free(&pass.sums);
    if (pass.rest.to_us == hour.to_us)
        plan(db, unit_at(hour.from_us, US_PER_DAY), 0, true);
    return pass.rest.to_us - hour.from_us;
}

static bool step_where(struct database *db, const char *column, int64_t most, int64_t length_us,
                       bool has_room) {
    struct work work = {database_number(db,
                                        "SELECT max(start_us) FROM summaries_due WHERE"
                                        " length_us = %" PRId64 " AND %s <= %" PRId64,
                                        length_us, column, most),
                        length_us, NONE};
    if (work.start_us == NONE)
        return false;
    database_begin(db);
    work.done = done_of(db, work.start_us, length_us); /* another node may have been first */
    bool is_over = true;
    if (work.done != NONE && length_us == US_PER_HOUR)
        is_over = (work.done = extend_hour(db, work, has_room)) == US_PER_HOUR;
    else if (work.done != NONE)
        is_over = !tenant_sums_add_day(db, work.start_us, work.done++);
    if (is_over)
        database_run(db, "DELETE FROM summaries_due WHERE " THIS_WORK, work.start_us, length_us);
    else
        database_run(db, "UPDATE summaries_due SET done = %" PRId64 " WHERE " THIS_WORK, work.done,
                     work.start_us, length_us);
    return database_commit(db);
}

bool summaries_step(struct database *db, int64_t now_us, bool has_room) {
    return step_where(db, "due_us", now_us, US_PER_HOUR, has_room) ||
           step_where(db, "due_us", now_us, US_PER_DAY, has_room);
}

bool summaries_step_before(struct database *db, int64_t before_us, int64_t now_us) {
    return step_where(db, "start_us", MIN(before_us - 1, now_us - US_PER_HOUR), US_PER_HOUR, false);
}

static int by_value(const void *a, const void *b) {
    return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

void summaries_scan_corrections(const struct summary_scan *scan, struct period period,
                                const int64_t *skipped, size_t count) {
    if (!summaries_exist(scan->db) || period.from_us >= period.to_us)
        return;
    struct statement *rows =
        database_query(scan->db,
                       "SELECT id, labels, tally FROM corrections WHERE id >= ?1 AND id < ?2"
                       " AND (?3 = 0 OR tenant = ?4)",
                       SQL_VALUES(SQL_INT(request_id_floor(period.from_us)),
                                  SQL_INT(request_id_floor(period.to_us)),
                                  SQL_INT(scan->tenant.at != NULL), SQL_BLOB(scan->tenant)));
    statement_expect_few(rows);
    while (statement_step(rows)) {
        int64_t id = statement_int(rows, 0);
        if (!count || !bsearch(&id, skipped, count, sizeof id, by_value))
            piece_visit(scan, request_id_unix_us(id),
                        (struct piece){statement_bytes(rows, 1), statement_bytes(rows, 2)});
    }
    statement_free(rows);
}

bool summaries_erase(struct erasure *e) {
    enum { HOURS_PER_STEP = 4 };
    int64_t hours = 0;
    database_begin(e->db);
    for (; hours < HOURS_PER_STEP; hours++) {
        int64_t start_us = database_number(e->db,
                                           "SELECT min(start_us) FROM tenant_hours WHERE"
                                           " start_us >= %" PRId64 " AND start_us < %" PRId64,
                                           e->cursor, e->before_us);
        if (start_us == NONE)
            break;
        struct period hour = unit_at(start_us, US_PER_HOUR);
        e->cursor = hour.to_us;
        if (hour.to_us > e->before_us &&
            !lacks_traces(e->db, hour)) { /* it may have later calls too */
            summaries_outdate(e->db, start_us);
            continue;
        }
        if (tenant_sums_erase(e, start_us))
            plan(e->db, unit_at(start_us, US_PER_DAY), clock_unix_us() + SUMMARIES_SETTLING_US,
                 true);
        segments_erase(e, hour);
        database_change(e->db, "DELETE FROM corrections WHERE id >= ?1 AND id < ?2 AND tenant = ?3",
                        SQL_VALUES(SQL_INT(request_id_floor(hour.from_us)),
                                   SQL_INT(request_id_floor(hour.to_us)), SQL_BLOB(e->tenant)));
    }
    return database_commit(e->db) && hours == HOURS_PER_STEP;
}
