#include "services/store/traces.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/trace/request_id.h"
#include "lib/db/postgres.h"
#include "services/store/days.h"

enum { ROWS_PER_INSERT = 64, IDS_PER_QUERY = 1024 };

static int64_t day_of(int64_t id) {
    return request_id_unix_us(id) / US_PER_DAY;
}

size_t traces_in_same(int64_t length_us, const struct batch_item *items, size_t count) {
    int64_t end = request_id_floor((request_id_unix_us(items[0].id) / length_us + 1) * length_us);
    size_t same = 1;
    while (same < count && items[same].id < end)
        same++;
    return same;
}

/* `count` is a multiple of `rows`, the number that one statement takes. */
static size_t insert_rows(struct database *db, const char *table, const struct batch_item *items,
                          size_t count, size_t rows) {
    if (count == 0)
        return 0;
    char values[ROWS_PER_INSERT * sizeof ",(?,?)"], *end = values;
    for (size_t i = 0; i < rows; i++)
        end = stpcpy(end, i ? ",(?,?)" : "(?,?)");
    struct statement *insert =
        database_prepare(db, "INSERT OR IGNORE INTO %s VALUES %s", table, values);
    size_t inserted = 0;
    for (size_t done = 0; done < count && !db->failed; done += rows) {
        struct value row_values[2 * ROWS_PER_INSERT];
        for (size_t i = 0; i < rows; i++) {
            row_values[2 * i] = SQL_INT(items[done + i].id);
            row_values[2 * i + 1] = SQL_BLOB(items[done + i].record);
        }
        inserted += (size_t)statement_change(insert, row_values, 2 * rows);
    }
    statement_free(insert);
    return inserted;
}

static size_t insert_day(struct database *db, const char *table, const struct batch_item *items,
                         size_t count) {
    if (database_is_shared(db)) {
        char sql[128];
        snprintf(sql, sizeof sql, "INSERT INTO %s SELECT unnest($1), unnest($2)", table);
        return (size_t)postgres_change_items(db, sql, items, count);
    }
    size_t odd = count % ROWS_PER_INSERT;
    size_t inserted = insert_rows(db, table, items, count - odd, ROWS_PER_INSERT);
    return inserted + insert_rows(db, table, items + count - odd, odd, 1);
}

size_t traces_insert(struct database *db, const struct batch_item *items, size_t count) {
    size_t inserted = 0;
    for (size_t same; count; items += same, count -= same) {
        same = traces_in_same(US_PER_DAY, items, count);
        struct table_name table = days_ensure(db, RESOLUTION_TRACE, day_of(items[0].id));
        inserted += insert_day(db, table.text, items, same);
    }
    return inserted;
}

/* False when the scan should end. */
static bool visit_rows(struct database *db, struct statement *rows, trace_visitor *visit,
                       void *context) {
    struct record record;
    while (statement_step(rows)) {
        if (!record_decode(&record, statement_int(rows, 0), statement_bytes(rows, 1)))
            database_fail(db, DATABASE_BAD_ROW);
        else if (!visit(context, &record))
            return false;
    }
    return !db->failed;
}

struct buf traces_tenant_label(struct database *db, struct span tenant) {
    struct buf label = buf_with_limit(2 * (size_t)RECORD_TEXT_MAX);
    const struct field *field = field_named(SPAN("tenant"));
    record_encode_fields(&(struct trace){.tenant = tenant}, &field, 1, &label);
    if (label.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    return label;
}

struct condition traces_holding(const struct database *db, const char *column) {
    struct condition sql;
    snprintf(sql.text, sizeof sql.text,
             database_is_shared(db) ? "position(?1 IN %s) > 0" : "instr(%s, ?1) > 0", column);
    return sql;
}

struct scan {
    struct period period;
    enum scan_order order;
    struct span holding; /* bytes that a record must have in it, or empty */
    int64_t slice_us, most, count;
    trace_visitor *visit;
    void *context;
};

/* `period` is the table's part of the scan's. False when the scan should end. */
typedef bool table_reader(struct database *db, const char *table, struct period period,
                          struct scan *scan);

static const char *direction_of(const struct scan *scan) {
    return scan->order == OLDEST_FIRST ? "ASC" : "DESC";
}

static void read_tables(struct database *db, table_reader *read, struct scan *scan) {
    struct period period = scan->period;
    if (period.from_us >= period.to_us)
        return;
    if (database_is_shared(db)) {
        read(db, "traces", period, scan);
        return;
    }
    struct statement *days = database_prepare(
        db, "SELECT day FROM days WHERE day BETWEEN %" PRId64 " AND %" PRId64 " ORDER BY day %s",
        period.from_us / US_PER_DAY, period.to_us / US_PER_DAY, direction_of(scan));
    for (bool more = true; more && statement_step(days);) {
        int64_t day = statement_int(days, 0);
        struct period part = {MAX(period.from_us, day * US_PER_DAY),
                              MIN(period.to_us, (day + 1) * US_PER_DAY)};
        more = read(db, days_table(db, RESOLUTION_TRACE, day).text, part, scan);
    }
    statement_free(days);
}

static bool read_all(struct database *db, const char *table, struct period period,
                     struct scan *scan) {
    struct statement *rows = database_prepare(
        db,
        "SELECT id, record FROM %s WHERE id >= %" PRId64 " AND id < %" PRId64
        " AND %s ORDER BY id %s",
        table, request_id_floor(period.from_us), request_id_floor(period.to_us),
        scan->holding.len ? traces_holding(db, "record").text : "TRUE", direction_of(scan));
    statement_bind(rows, &SQL_BLOB(scan->holding), scan->holding.len > 0);
    statement_expect_many(rows);
    bool more = visit_rows(db, rows, scan->visit, scan->context);
    statement_free(rows);
    return more;
}

void traces_scan(struct database *db, struct period period, enum scan_order order,
                 trace_visitor *visit, void *context) {
    read_tables(db, read_all, &(struct scan){period, order, .visit = visit, .context = context});
}

void traces_scan_tenant(struct database *db, struct period period, struct span tenant,
                        trace_visitor *visit, void *context) {
    struct buf label = traces_tenant_label(db, tenant);
    read_tables(
        db, read_all,
        &(struct scan){period, OLDEST_FIRST, buf_span(&label), .visit = visit, .context = context});
    buf_free(&label);
}

static bool count_some(struct database *db, const char *table, struct period period,
                       struct scan *scan) {
    scan->count += database_number(db,
                                   "SELECT count(*) FROM (SELECT 1 FROM %s WHERE id >= %" PRId64
                                   " AND id < %" PRId64 " ORDER BY id LIMIT %" PRId64 ") AS found",
                                   table, request_id_floor(period.from_us),
                                   request_id_floor(period.to_us), scan->most + 1 - scan->count);
    return scan->count <= scan->most;
}

bool traces_exceed(struct database *db, struct period period, size_t count) {
    struct scan scan = {period, .most = (int64_t)count};
    read_tables(db, count_some, &scan);
    return scan.count > scan.most;
}

/* PostgreSQL takes all the slices in one query, and SQLite one at a time. */
static bool read_slices(struct database *db, const char *table, struct period period,
                        struct scan *scan) {
    bool is_shared = database_is_shared(db), more = true;
    struct statement *rows = database_prepare(
        db,
        is_shared ? "SELECT t.id, t.record FROM generate_series(?1, ?2 - 1, ?3) AS s (first),"
                    " LATERAL (SELECT id, record FROM %s WHERE id >= s.first"
                    " AND id < least(s.first + ?3, ?2) ORDER BY id LIMIT %" PRId64 ") AS t"
                  : "SELECT id, record FROM %s WHERE id >= ?1 AND id < min(?1 + ?3, ?2)"
                    " ORDER BY id LIMIT %" PRId64,
        table, scan->most);
    statement_expect_many(rows);
    for (int64_t at_us = period.from_us - (period.from_us - scan->period.from_us) % scan->slice_us;
         more && at_us < period.to_us; at_us = is_shared ? period.to_us : at_us + scan->slice_us) {
        statement_bind(rows, SQL_VALUES(SQL_INT(request_id_floor(at_us)),
                                        SQL_INT(request_id_floor(period.to_us)),
                                        SQL_INT(request_id_floor(scan->slice_us))));
        more = visit_rows(db, rows, scan->visit, scan->context);
    }
    statement_free(rows);
    return more;
}

void traces_sample(struct database *db, struct period period, int64_t slice_us, size_t most,
                   trace_visitor *visit, void *context) {
    read_tables(db, read_slices,
                &(struct scan){period, .slice_us = slice_us, .most = (int64_t)most, .visit = visit,
                               .context = context});
}

/* One round trip for many. False when the scan should end. */
static bool fetch_shared(struct database *db, const int64_t *ids, size_t count,
                         trace_visitor *visit, void *context) {
    struct buf list = buf_with_limit(IDS_PER_QUERY * sizeof "-9223372036854775808,");
    for (size_t i = 0; i < count; i++)
        buf_printf(&list, "%c%" PRId64 "%s", i ? ',' : '{', ids[i], i + 1 < count ? "" : "}");
    if (list.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    struct statement *rows = database_query(
        db,
        "SELECT t.id, t.record FROM unnest(CAST(?1 AS INTEGER[])) WITH ORDINALITY AS n (id, at),"
        " LATERAL (SELECT id, record FROM traces WHERE id = n.id LIMIT 1) AS t ORDER BY n.at",
        SQL_VALUES(SQL_TEXT(buf_span(&list))));
    statement_expect_few(rows);
    bool more = visit_rows(db, rows, visit, context);
    statement_free(rows);
    buf_free(&list);
    return more;
}

/* They are all of one day. False when the scan should end. */
static bool fetch_local(struct database *db, const int64_t *ids, size_t count, trace_visitor *visit,
                        void *context) {
    if (!days_has(db, RESOLUTION_TRACE, day_of(ids[0])))
        return true;
    struct statement *row = database_prepare(db, "SELECT id, record FROM %s WHERE id = ?1",
                                             days_table(db, RESOLUTION_TRACE, day_of(ids[0])).text);
    bool more = true;
    for (size_t i = 0; i < count && more; i++) {
        statement_bind(row, SQL_VALUES(SQL_INT(ids[i])));
        more = visit_rows(db, row, visit, context);
    }
    statement_free(row);
    return more;
}

void traces_fetch(struct database *db, const int64_t *ids, size_t count, trace_visitor *visit,
                  void *context) {
    bool is_shared = database_is_shared(db), more = true;
    for (size_t some; count && more; ids += some, count -= some) {
        for (some = 1; some < MIN(count, (size_t)IDS_PER_QUERY); some++)
            if (!is_shared && day_of(ids[some]) != day_of(ids[0]))
                break;
        more = (is_shared ? fetch_shared : fetch_local)(db, ids, some, visit, context);
    }
}

int64_t traces_oldest_us(struct database *db) {
    int64_t day = days_oldest(db, RESOLUTION_TRACE);
    if (day == NONE)
        return NONE;
    /* Another node may drop a partition at any time, but not the whole. */
    struct table_name table = days_table(db, RESOLUTION_TRACE, day);
    int64_t id = database_number(db, "SELECT min(id) FROM %s WHERE id < %" PRId64,
                                 database_is_shared(db) ? "traces" : table.text,
                                 request_id_floor((day + 1) * US_PER_DAY));
    if (id != NONE)
        return request_id_unix_us(id);
    /* An empty partition stays until all of its day has expired. */
    return database_is_shared(db) ? (day + 1) * US_PER_DAY - 1 : day * US_PER_DAY;
}

struct period traces_remove_oldest(struct database *db, int64_t before_us, int64_t most) {
    int64_t oldest_us = traces_oldest_us(db), day = oldest_us / US_PER_DAY;
    struct table_name table = days_table(db, RESOLUTION_TRACE, day);
    bool is_whole_day = before_us >= (day + 1) * US_PER_DAY;
    int64_t newest = database_number(db, "SELECT max(id) FROM %s", table.text);
    int64_t end_us = MAX(request_id_unix_us(newest), oldest_us) + 1;
    if (!is_whole_day) {
        int64_t last = database_number(db, "SELECT id FROM %s ORDER BY id LIMIT 1 OFFSET %" PRId64,
                                       table.text, most - 1);
        before_us = last == NONE ? before_us : MIN(before_us, request_id_unix_us(last) + 1);
    }
    /* Other nodes insert without waiting for their turn, so a day that looks spent may not be. */
    if (database_is_shared(db) ? is_whole_day : before_us >= end_us)
        days_drop(db, RESOLUTION_TRACE, day);
    else
        database_run(db, "DELETE FROM %s WHERE id < %" PRId64, table.text,
                     request_id_floor(before_us));
    return (struct period){oldest_us, MIN(before_us, end_us)};
}
