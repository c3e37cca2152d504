#include "services/store/tenant_sums.h"

#include <inttypes.h>

#include "core/trace/wire.h"
#include "services/store/retention.h"
#include "services/store/summaries.h"

enum { DAY_SHARDS = 8 }; /* stored */
#define LIST_BYTES_MAX (64 * MIB)
#define PIECE_BYTES_MAX MIB

bool tenant_sums_keep(const struct field *label) {
    return strcmp(label->name, "tenant") == 0 || strcmp(label->name, "tier") == 0;
}

void tenant_sums_start(struct tenant_sums *sums, struct database *db) {
    *sums = (struct tenant_sums){.db = db,
                                 .fields = {field_named(SPAN("tenant")), field_named(SPAN("tier"))},
                                 .groups = groups_with_limit(TENANT_SUMS_KEYS_MAX),
                                 .scratch = buf_with_limit(PIECE_BYTES_MAX)};
}

void tenant_sums_free(struct tenant_sums *sums) {
    groups_free(&sums->groups);
    buf_free(&sums->scratch);
}

static struct aggregate *aggregate_for(struct tenant_sums *sums, struct span labels) {
    struct group *group = sums->is_lost ? NULL : groups_get(&sums->groups, labels);
    sums->is_lost = !group;
    return group ? &group->aggregate : NULL;
}

void tenant_sums_add(struct tenant_sums *sums, const struct record *record) {
    buf_clear(&sums->scratch);
    record_encode_fields(&record->trace, sums->fields, COUNT(sums->fields), &sums->scratch);
    struct aggregate *aggregate = aggregate_for(sums, buf_span(&sums->scratch));
    if (aggregate && !aggregate_add_record(aggregate, record))
        database_fail(sums->db, DATABASE_BAD_ROW);
}

static int64_t shard_of(struct span tenant) {
    return (int64_t)(span_hash(tenant) % DAY_SHARDS);
}

/* `shard` is NONE for all. */
static void merge_list(struct tenant_sums *sums, struct span list, int64_t shard) {
    for (struct piece piece; pieces_next(sums->db, &list, SPAN_NONE, &piece);) {
        struct span labels = piece.labels;
        struct wire_value first;
        bool is_named = wire_take(&labels, &first) && first.tag == sums->fields[0]->tag;
        if (shard != NONE && shard != shard_of(is_named ? first.bytes : SPAN_NONE))
            continue;
        struct aggregate *aggregate = aggregate_for(sums, piece.labels);
        if (aggregate && !aggregate_merge_encoded(aggregate, piece.value))
            database_fail(sums->db, DATABASE_BAD_ROW);
    }
}

void tenant_sums_load(struct tenant_sums *sums, int64_t hour_us) {
    struct statement *row =
        database_query(sums->db, "SELECT tallies FROM tenant_hours WHERE start_us = ?1",
                       SQL_VALUES(SQL_INT(hour_us)));
    if (statement_step(row))
        merge_list(sums, statement_bytes(row, 0), NONE);
    statement_free(row);
}

static struct buf encode(struct tenant_sums *sums) {
    struct buf list = buf_with_limit(LIST_BYTES_MAX);
    for (size_t i = 0; i < sums->groups.count && !sums->is_lost; i++) {
        pieces_add_group(&list, sums->groups.all[i], &sums->scratch);
        sums->is_lost = list.failed;
    }
    return list;
}

void tenant_sums_save(struct tenant_sums *sums, struct period covered) {
    struct buf list = encode(sums);
    database_change(
        sums->db, "UPDATE tenant_hours SET covered_us = ?2, tallies = ?3 WHERE start_us = ?1",
        SQL_VALUES(SQL_INT(covered.from_us),
                   SQL_INT(sums->is_lost ? US_PER_HOUR : covered.to_us - covered.from_us),
                   sums->is_lost ? SQL_NULL : SQL_BLOB(buf_span(&list))));
    buf_free(&list);
}

int64_t tenant_sums_covered_us(struct database *db, int64_t hour_us) {
    return database_number(db, "SELECT covered_us FROM tenant_hours WHERE start_us = %" PRId64,
                           hour_us);
}

/* If it is being summed, that starts over. */
static void forget_day(struct database *db, int64_t time_us) {
    int64_t day_us = time_us - time_us % US_PER_DAY;
    database_run(db,
                 "DELETE FROM tenant_days WHERE start_us = %" PRId64 ";"
                 "DELETE FROM summaries_due WHERE start_us = %" PRId64 " AND length_us = %" PRId64,
                 day_us, day_us, US_PER_DAY);
}

void tenant_sums_reset(struct database *db, int64_t hour_us) {
    database_change(db,
                    "INSERT INTO tenant_hours VALUES (?1, ?2, 0, NULL) ON CONFLICT (start_us)"
                    " DO UPDATE SET covered_us = 0, tallies = NULL",
                    SQL_VALUES(SQL_INT(hour_us), SQL_INT(END_OF_TIME_US)));
    forget_day(db, hour_us);
}

bool tenant_sums_add_day(struct database *db, int64_t day_us, int64_t shard) {
    struct tenant_sums sums;
    tenant_sums_start(&sums, db);
    struct statement *hours = database_query(
        db, "SELECT covered_us, tallies FROM tenant_hours WHERE start_us >= ?1 AND start_us < ?2",
        SQL_VALUES(SQL_INT(day_us), SQL_INT(day_us + US_PER_DAY)));
    statement_expect_many(hours);
    while (!sums.is_lost && statement_step(hours)) {
        sums.is_lost = statement_int(hours, 0) < US_PER_HOUR || !statement_bytes(hours, 1).at;
        merge_list(&sums, statement_bytes(hours, 1), shard);
    }
    statement_free(hours);
    struct buf list = encode(&sums);
    if (sums.is_lost)
        forget_day(db, day_us);
    else
        database_change(db,
                        "INSERT INTO tenant_days VALUES (?1, ?2, ?3)"
                        " ON CONFLICT (start_us, shard) DO UPDATE SET tallies = ?3",
                        SQL_VALUES(SQL_INT(day_us), SQL_INT(shard), SQL_BLOB(buf_span(&list))));
    buf_free(&list);
    tenant_sums_free(&sums);
    return !sums.is_lost && shard + 1 < DAY_SHARDS;
}

void tenant_sums_remove(struct database *db, int64_t before_us) {
    database_run(db,
                 "DELETE FROM tenant_hours WHERE start_us < %" PRId64 ";"
                 "DELETE FROM tenant_days WHERE start_us < %" PRId64,
                 before_us, before_us);
}

bool tenant_sums_erase(const struct erasure *e, int64_t hour_us) {
    struct buf kept = buf_with_limit(LIST_BYTES_MAX);
    struct statement *row =
        database_prepare(e->db, "SELECT tallies FROM tenant_hours WHERE start_us = ?2 AND %s",
                         traces_holding(e->db, "tallies").text);
    statement_bind(row, SQL_VALUES(SQL_BLOB(e->tenant), SQL_INT(hour_us)));
    struct span list = statement_step(row) ? statement_bytes(row, 0) : SPAN_NONE;
    pieces_erase(e, list, &kept);
    statement_free(row);
    bool had_some = kept.len < list.len;
    if (had_some) {
        database_change(e->db, "UPDATE tenant_hours SET tallies = ?2 WHERE start_us = ?1",
                        SQL_VALUES(SQL_INT(hour_us), SQL_BLOB(buf_span(&kept))));
        forget_day(e->db, hour_us);
    }
    buf_free(&kept);
    return had_some;
}

int64_t tenant_sums_missing_us(struct database *db, struct period period) {
    struct period removed = retention_removed(db, RESOLUTION_TRACE);
    struct period gone = {MAX(period.from_us, removed.from_us), MIN(period.to_us, removed.to_us)};
    if (gone.from_us >= gone.to_us)
        return 0;
    int64_t missing_us = period_overlap_us(gone, retention_removed(db, RESOLUTION_HOUR));
    /* An hour without a rollup had no calls. length() spares reading the sums. */
    struct statement *hours = database_query(
        db,
        "SELECT DISTINCT start_us FROM rollups WHERE grain = 2 AND start_us > ?1 - ?3 AND"
        " start_us < ?2 AND start_us NOT IN (SELECT start_us FROM tenant_hours WHERE"
        " start_us >= ?4 AND start_us + ?3 <= ?5 AND covered_us = ?3 AND length(tallies) >= 0)",
        SQL_VALUES(SQL_INT(gone.from_us), SQL_INT(gone.to_us), SQL_INT(US_PER_HOUR),
                   SQL_INT(period.from_us), SQL_INT(period.to_us)));
    while (statement_step(hours))
        missing_us += period_overlap_us(
            gone, (struct period){statement_int(hours, 0), statement_int(hours, 0) + US_PER_HOUR});
    statement_free(hours);
    return missing_us;
}

static void scan_traces(const struct summary_scan *scan, struct period period) {
    traces_scan_tenant(scan->db, period, scan->tenant, scan->visit_trace, scan->context);
}

static void scan_hours(const struct summary_scan *scan, struct period period) {
    struct statement *rows = database_query(
        scan->db,
        "SELECT start_us, covered_us, tallies FROM tenant_hours WHERE start_us >= ?1 AND"
        " start_us < ?2 AND start_us + covered_us <= ?2 AND length(tallies) >= 0 ORDER BY start_us",
        SQL_VALUES(SQL_INT(period.from_us), SQL_INT(period.to_us)));
    while (statement_step(rows)) {
        int64_t start_us = statement_int(rows, 0), end_us = start_us + statement_int(rows, 1);
        pieces_visit(scan, start_us, statement_bytes(rows, 2));
        summaries_scan_corrections(scan, (struct period){start_us, end_us}, NULL, 0);
        scan_traces(scan, (struct period){period.from_us, start_us});
        period.from_us = end_us;
    }
    statement_free(rows);
    scan_traces(scan, period);
}

static void scan_day(const struct summary_scan *scan, int64_t day_us) {
    int64_t shard = scan->tenant.at ? shard_of(scan->tenant) : NONE;
    struct statement *rows = database_query(
        scan->db, "SELECT tallies FROM tenant_days WHERE start_us = ?1 AND (shard = ?2 OR ?2 < 0)",
        SQL_VALUES(SQL_INT(day_us), SQL_INT(shard)));
    while (statement_step(rows))
        pieces_visit(scan, day_us, statement_bytes(rows, 0));
    statement_free(rows);
    summaries_scan_corrections(scan, (struct period){day_us, day_us + US_PER_DAY}, NULL, 0);
}

/* A day is whole once it has its last shard. */
static int64_t first_day_us(struct database *db, struct period period) {
    if (!summaries_exist(db) || period.to_us - period.from_us < US_PER_DAY)
        return NONE;
    return database_number(db,
                           "SELECT min(start_us) FROM tenant_days WHERE shard = %d"
                           " AND start_us BETWEEN %" PRId64 " AND %" PRId64,
                           DAY_SHARDS - 1, period.from_us, period.to_us - US_PER_DAY);
}

void tenant_sums_scan(const struct summary_scan *scan, struct period period) {
    for (int64_t day_us; (day_us = first_day_us(scan->db, period)) != NONE;
         period.from_us = day_us + US_PER_DAY) {
        scan_hours(scan, (struct period){period.from_us, day_us});
        scan_day(scan, day_us);
    }
    scan_hours(scan, period);
}
