#include "store/traces.h"

#include <inttypes.h>
#include <time.h>

#include "trace/request_id.h"

enum { ROWS_PER_INSERT = 64 };

struct table_name {
    char text[24];
};

static struct table_name table_of(int64_t day) {
    struct table_name name = {""};
    struct tm parts = {0};
    gmtime_r(&(time_t){(time_t)((uint64_t)day * 86400)}, &parts);
    strftime(name.text, sizeof name.text, "traces_%Y%m%d", &parts);
    return name;
}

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
static size_t insert_rows(struct database *db, int64_t day, const struct batch_item *items,
                          size_t count, size_t rows) {
    if (count == 0)
        return 0;
    char values[ROWS_PER_INSERT * sizeof ",(?,?)"], *end = values;
    for (size_t i = 0; i < rows; i++)
        end = stpcpy(end, i ? ",(?,?)" : "(?,?)");
    struct statement *insert =
        database_prepare(db, "INSERT OR IGNORE INTO %s VALUES %s", table_of(day).text, values);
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

static bool has_day(struct database *db, int64_t day) {
    return database_number(db, "SELECT 1 FROM days WHERE day = %" PRId64, day) == 1;
}

size_t traces_insert(struct database *db, const struct batch_item *items, size_t count) {
    size_t inserted = 0;
    while (count) {
        int64_t day = day_of(items[0].id);
        size_t same = traces_in_same(US_PER_DAY, items, count), odd = same % ROWS_PER_INSERT;
        if (!has_day(db, day))
            database_run(db,
                         "CREATE TABLE %s (id INTEGER PRIMARY KEY, record BLOB);"
                         "INSERT INTO days VALUES (%" PRId64 ")",
                         table_of(day).text, day);
        inserted += insert_rows(db, day, items, same - odd, ROWS_PER_INSERT);
        inserted += insert_rows(db, day, items + same - odd, odd, 1);
        items += same;
        count -= same;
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

void traces_scan(struct database *db, struct period period, enum scan_order order,
                 trace_visitor *visit, void *context) {
    const char *direction = order == OLDEST_FIRST ? "ASC" : "DESC";
    struct statement *days = database_prepare(
        db, "SELECT day FROM days WHERE day BETWEEN %" PRId64 " AND %" PRId64 " ORDER BY day %s",
        period.from_us / US_PER_DAY, period.to_us / US_PER_DAY, direction);
    for (bool more = true; more && statement_step(days);) {
        struct statement *rows = database_prepare(
            db,
            "SELECT id, record FROM %s WHERE id >= %" PRId64 " AND id < %" PRId64 " ORDER BY id %s",
            table_of(statement_int(days, 0)).text, request_id_floor(period.from_us),
            request_id_floor(period.to_us), direction);
        more = visit_rows(db, rows, visit, context);
        statement_free(rows);
    }
    statement_free(days);
}

void traces_fetch(struct database *db, const int64_t *ids, size_t count, trace_visitor *visit,
                  void *context) {
    struct statement *row = NULL;
    for (size_t i = 0; i < count; i++) {
        int64_t day = day_of(ids[i]);
        if (i == 0 || day != day_of(ids[i - 1])) {
            statement_free(row);
            row = has_day(db, day) ? database_prepare(db, "SELECT id, record FROM %s WHERE id = ?",
                                                      table_of(day).text)
                                   : NULL;
        }
        if (!row)
            continue;
        statement_bind(row, SQL_VALUES(SQL_INT(ids[i])));
        if (!visit_rows(db, row, visit, context))
            break;
    }
    statement_free(row);
}

int64_t traces_oldest_us(struct database *db) {
    int64_t day = database_number(db, "SELECT min(day) FROM days");
    if (day == NONE)
        return NONE;
    int64_t id = database_number(db, "SELECT min(id) FROM %s", table_of(day).text);
    return id == NONE ? day * US_PER_DAY : request_id_unix_us(id);
}

struct period traces_remove_oldest(struct database *db, int64_t before_us, int64_t most) {
    int64_t oldest_us = traces_oldest_us(db), day = oldest_us / US_PER_DAY;
    struct table_name table = table_of(day);
    int64_t newest = database_number(db, "SELECT max(id) FROM %s", table.text);
    int64_t end_us = MAX(request_id_unix_us(newest), oldest_us) + 1;
    if (before_us < (day + 1) * US_PER_DAY) {
        int64_t last = database_number(db, "SELECT id FROM %s ORDER BY id LIMIT 1 OFFSET %" PRId64,
                                       table.text, most - 1);
        before_us = last == NONE ? before_us : MIN(before_us, request_id_unix_us(last) + 1);
    }
    if (before_us >= end_us)
        database_run(db, "DROP TABLE %s; DELETE FROM days WHERE day = %" PRId64, table.text, day);
    else
        database_run(db, "DELETE FROM %s WHERE id < %" PRId64, table.text,
                     request_id_floor(before_us));
    return (struct period){oldest_us, MIN(before_us, end_us)};
}
