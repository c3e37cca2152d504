#include "services/store/tenant_hours.h"

#include <inttypes.h>

#include "core/trace/request_id.h"
#include "lib/base/clock.h"
#include "lib/base/varint.h"
#include "services/store/retention.h"

enum { TRACES_PER_STEP = 50000 };
#define AGGREGATES_BYTES_MAX (16 * MIB)
#define PIECE_BYTES_MAX MIB

/* One step's work on one hour. */
struct aggregation {
    struct database *db;
    const struct field *fields[2];
    struct period rest; /* of the hour */
    struct groups groups;
    struct buf piece;
    size_t seen;
    int64_t last_us;
    bool overflow; /* or some of its traces are gone */
};

bool tenant_hours_keep(const struct field *label) {
    return strcmp(label->name, "tenant") == 0 || strcmp(label->name, "tier") == 0;
}

void tenant_hours_outdate(struct database *db, int64_t time_us) {
    int64_t start_us = time_us - time_us % US_PER_HOUR;
    database_change(db,
                    "INSERT INTO tenant_hours VALUES (?1, ?2, 0, NULL) ON CONFLICT (start_us) DO "
                    "UPDATE SET due_us = ?3, covered_us = 0, tallies = NULL "
                    "WHERE tenant_hours.covered_us > 0",
                    SQL_VALUES(SQL_INT(start_us),
                               SQL_INT(start_us + US_PER_HOUR + TENANT_HOURS_SETTLING_US),
                               SQL_INT(clock_unix_us() + TENANT_HOURS_SETTLING_US)));
}

void tenant_hours_remove(struct database *db, int64_t before_us) {
    database_run(db, "DELETE FROM tenant_hours WHERE start_us < %" PRId64, before_us);
}

static void add_piece(struct buf *out, struct span piece) {
    varint_add(out, piece.len);
    buf_add(out, piece);
}

static bool take_piece(struct span *bytes, struct span *piece) {
    uint64_t len;
    if (!varint_take(bytes, &len) || len > bytes->len)
        return false;
    *piece = span_head(*bytes, len);
    *bytes = span_after(*bytes, len);
    return true;
}

static void visit_aggregates(struct database *db, int64_t start_us, struct span aggregates,
                             rollup_visitor *visit, void *context) {
    struct record record;
    struct rollup rollup = {.start_us = start_us, .labels = &record.trace};
    for (struct span labels; aggregates.len && !db->failed;) {
        if (take_piece(&aggregates, &labels) && take_piece(&aggregates, &rollup.aggregate) &&
            record_decode(&record, 0, labels))
            visit(context, &rollup);
        else
            database_fail(db, DATABASE_BAD_ROW);
    }
}

static struct aggregate *aggregate_for(struct aggregation *t, const struct trace *labels) {
    buf_clear(&t->piece);
    record_encode_fields(labels, t->fields, COUNT(t->fields), &t->piece);
    struct group *group = t->piece.failed ? NULL : groups_get(&t->groups, buf_span(&t->piece));
    t->overflow |= !group;
    return group ? &group->aggregate : NULL;
}

static void take_rollup(void *context, const struct rollup *rollup) {
    struct aggregation *t = context;
    struct aggregate *aggregate = aggregate_for(t, rollup->labels);
    if (aggregate && !aggregate_merge_encoded(aggregate, rollup->aggregate))
        database_fail(t->db, DATABASE_BAD_ROW);
}

static bool take_trace(void *context, const struct record *record) {
    struct aggregation *t = context;
    int64_t time_us = request_id_unix_us(record->trace.id);
    if (++t->seen > TRACES_PER_STEP && time_us > t->last_us) {
        t->rest.to_us = time_us;
        return false;
    }
    t->last_us = time_us;
    struct aggregate *aggregate = aggregate_for(t, &record->trace);
    if (aggregate && !aggregate_add_record(aggregate, record))
        database_fail(t->db, DATABASE_BAD_ROW);
    return !t->overflow;
}

static void save(struct aggregation *t, int64_t start_us) {
    struct buf aggregates = buf_with_limit(AGGREGATES_BYTES_MAX);
    for (size_t i = 0; i < t->groups.count && !t->overflow; i++) {
        buf_clear(&t->piece);
        aggregate_encode(&t->groups.all[i]->aggregate, &t->piece);
        add_piece(&aggregates, t->groups.all[i]->key);
        add_piece(&aggregates, buf_span(&t->piece));
        t->overflow = aggregates.failed || t->piece.failed;
    }
    database_change(
        t->db, "UPDATE tenant_hours SET covered_us = ?2, tallies = ?3 WHERE start_us = ?1",
        SQL_VALUES(SQL_INT(start_us), SQL_INT(t->overflow ? US_PER_HOUR : t->rest.to_us - start_us),
                   t->overflow ? SQL_NULL : SQL_BLOB(buf_span(&aggregates))));
    buf_free(&aggregates);
}

static void extend_hour(struct database *db, int64_t start_us) {
    struct aggregation t = {.db = db,
                            .fields = {field_named(SPAN("tenant")), field_named(SPAN("tier"))},
                            .rest = {start_us, start_us + US_PER_HOUR},
                            .groups = groups_with_limit(TENANT_HOURS_KEYS_MAX),
                            .piece = buf_with_limit(PIECE_BYTES_MAX)};
    struct statement *row =
        database_query(db, "SELECT covered_us, tallies FROM tenant_hours WHERE start_us = ?1",
                       SQL_VALUES(SQL_INT(start_us)));
    /* Another node may have done it meanwhile. */
    bool is_due = statement_step(row) && statement_int(row, 0) < US_PER_HOUR;
    if (is_due) {
        t.rest.from_us += statement_int(row, 0);
        visit_aggregates(db, start_us, statement_bytes(row, 1), take_rollup, &t);
    }
    statement_free(row);
    if (is_due) {
        struct period removed = retention_removed(db, RESOLUTION_TRACE);
        t.overflow |= removed.to_us > t.rest.from_us && removed.from_us < t.rest.to_us;
        traces_scan(db, t.rest, OLDEST_FIRST, take_trace, &t);
        save(&t, start_us);
    }
    groups_free(&t.groups);
    buf_free(&t.piece);
}

static bool step_where(struct database *db, const char *column, int64_t most) {
    int64_t start_us = database_number(db,
                                       "SELECT max(start_us) FROM tenant_hours WHERE %s <= %" PRId64
                                       " AND covered_us < %" PRId64,
                                       column, most, US_PER_HOUR);
    if (start_us == NONE)
        return false;
    database_begin(db);
    extend_hour(db, start_us);
    return database_commit(db);
}

bool tenant_hours_step(struct database *db, int64_t now_us) {
    return step_where(db, "due_us", now_us);
}

bool tenant_hours_step_before(struct database *db, int64_t before_us, int64_t now_us) {
    return step_where(db, "start_us", MIN(before_us - 1, now_us - US_PER_HOUR));
}

static int64_t overlap_us(struct period a, struct period b) {
    return MAX(MIN(a.to_us, b.to_us) - MAX(a.from_us, b.from_us), 0);
}

int64_t tenant_hours_missing_us(struct database *db, struct period period) {
    struct period removed = retention_removed(db, RESOLUTION_TRACE);
    struct period gone = {MAX(period.from_us, removed.from_us), MIN(period.to_us, removed.to_us)};
    if (gone.from_us >= gone.to_us)
        return 0;
    int64_t missing_us = overlap_us(gone, retention_removed(db, RESOLUTION_HOUR));
    /* An hour without a rollup had no calls. */
    struct statement *hours = database_query(
        db,
        "SELECT DISTINCT start_us FROM rollups WHERE grain = 2 AND start_us > ?1 - ?3 AND"
        " start_us < ?2 AND start_us NOT IN (SELECT start_us FROM tenant_hours WHERE"
        " start_us >= ?4 AND start_us + ?3 <= ?5 AND covered_us = ?3 AND tallies NOTNULL)",
        SQL_VALUES(SQL_INT(gone.from_us), SQL_INT(gone.to_us), SQL_INT(US_PER_HOUR),
                   SQL_INT(period.from_us), SQL_INT(period.to_us)));
    while (statement_step(hours))
        missing_us += overlap_us(
            gone, (struct period){statement_int(hours, 0), statement_int(hours, 0) + US_PER_HOUR});
    statement_free(hours);
    return missing_us;
}

void tenant_hours_scan(struct database *db, struct period period, rollup_visitor *visit_rollup,
                       trace_visitor *visit_trace, void *context) {
    struct statement *rows = database_query(
        db,
        "SELECT start_us, covered_us, tallies FROM tenant_hours WHERE start_us >= ?1 AND "
        "start_us < ?2 AND start_us + covered_us <= ?2 AND tallies NOTNULL ORDER BY start_us",
        SQL_VALUES(SQL_INT(period.from_us), SQL_INT(period.to_us)));
    while (statement_step(rows)) {
        int64_t start_us = statement_int(rows, 0), end_us = start_us + statement_int(rows, 1);
        visit_aggregates(db, start_us, statement_bytes(rows, 2), visit_rollup, context);
        if (period.from_us < start_us)
            traces_scan(db, (struct period){period.from_us, start_us}, OLDEST_FIRST, visit_trace,
                        context);
        period.from_us = end_us;
    }
    statement_free(rows);
    if (period.from_us < period.to_us)
        traces_scan(db, period, OLDEST_FIRST, visit_trace, context);
}

static void keep_others(struct erasure *e, struct span aggregates, struct buf *kept) {
    struct record record;
    for (struct span labels, aggregate; aggregates.len && !e->db->failed;) {
        if (!take_piece(&aggregates, &labels) || !take_piece(&aggregates, &aggregate) ||
            !record_decode(&record, 0, labels)) {
            database_fail(e->db, DATABASE_BAD_ROW);
        } else if (!span_equal(record.trace.tenant, e->tenant)) {
            add_piece(kept, labels);
            add_piece(kept, aggregate);
        }
    }
    if (kept->failed)
        database_fail(e->db, DATABASE_NO_MEMORY);
}

bool tenant_hours_erase(struct erasure *e) {
    enum { HOURS_PER_STEP = 24 };
    struct buf kept = buf_with_limit(AGGREGATES_BYTES_MAX);
    int64_t hours = 0;
    database_begin(e->db);
    struct statement *row =
        database_prepare(e->db,
                         "SELECT start_us, CASE WHEN %s THEN tallies END FROM tenant_hours"
                         " WHERE start_us >= ?2 AND start_us < ?3 ORDER BY start_us LIMIT 1",
                         erasure_may_match(e, "tallies").text);
    for (; hours < HOURS_PER_STEP; hours++) {
        statement_bind(row,
                       SQL_VALUES(SQL_BLOB(e->tenant), SQL_INT(e->cursor), SQL_INT(e->before_us)));
        if (!statement_step(row))
            break;
        int64_t start_us = statement_int(row, 0);
        struct span aggregates = statement_bytes(row, 1);
        e->cursor = start_us + US_PER_HOUR;
        buf_clear(&kept);
        keep_others(e, aggregates, &kept);
        if (kept.len < aggregates.len && e->cursor > e->before_us) /* it has later calls too */
            tenant_hours_outdate(e->db, start_us);
        else if (kept.len < aggregates.len)
            database_change(e->db, "UPDATE tenant_hours SET tallies = ?2 WHERE start_us = ?1",
                            SQL_VALUES(SQL_INT(start_us), SQL_BLOB(buf_span(&kept))));
    }
    statement_free(row);
    buf_free(&kept);
    return database_commit(e->db) && hours == HOURS_PER_STEP;
}
