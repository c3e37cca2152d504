#include "services/store/table_copy.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/trace/request_id.h"
#include "core/trace/wire.h"
#include "lib/db/backend.h"
#include "lib/db/bulk.h"
#include "lib/db/postgres.h"
#include "services/store/days.h"
#include "services/store/summaries.h"
#include "services/store/traces.h"

enum { ROWS_PER_TURN = 2048, COLUMNS_MAX = 128 };
#define BYTES_PER_TURN (4 * MIB)
#define SQL_MAX (8 * KIB)
#define ROW_BYTES_MAX (64 * MIB)

/* One table, while it is copied. */
struct copying {
    const struct table_copy *copy;
    const char *table;
    struct statement *rows;
    size_t bytes; /* in this turn */
    struct buf marked;
    struct bulk bulk;

    int64_t day;                            /* of the last rollup or the traces */
    int64_t resolution;                     /* of the last rollup */
    struct batch_item items[ROWS_PER_TURN]; /* traces */
    size_t item_count;
    struct arena records;
    int types[COLUMNS_MAX]; /* other tables */
    size_t column_count;
    int idempotency; /* the column, or NONE */
};

/* Takes the current row, or with `is_over` sends what it has taken. */
typedef void row_taker(struct copying *c, bool is_over);

#define PROGRESS_VALUES(c)                                                                         \
    SQL_INT((c)->copy->origin), SQL_INT((c)->copy->edition), SQL_TEXT(span_of((c)->table))

static int64_t rows_done(struct copying *c) {
    struct statement *row = database_query(
        c->copy->to, "SELECT done FROM copies WHERE origin = ?1 AND edition = ?2 AND name = ?3",
        SQL_VALUES(PROGRESS_VALUES(c)));
    int64_t done = statement_step(row) ? statement_int(row, 0) : 0;
    statement_free(row);
    return done;
}

/* False after the last row, or a failure. */
static bool take_turn(struct copying *c, row_taker *take, int64_t *done) {
    struct database *to = c->copy->to;
    database_begin(to);
    if (rows_done(c) != *done)
        database_record_failure(to, false, "another \"pacer migrate\" is copying the same data");
    bool more = true;
    int64_t count = 0;
    for (c->bytes = 0; !to->failed && count < ROWS_PER_TURN && c->bytes < BYTES_PER_TURN &&
                       (more = statement_step(c->rows));
         count++)
        take(c, false);
    take(c, true);
    if (c->copy->from->failed) /* what was taken may not be whole */
        database_record_failure(to, false, "%s", c->copy->from->error.message);
    database_change(to,
                    "INSERT INTO copies VALUES (?1, ?2, ?3, ?4)"
                    " ON CONFLICT (origin, edition, name) DO UPDATE SET done = ?4",
                    SQL_VALUES(PROGRESS_VALUES(c), SQL_INT(*done + count)));
    *done += database_commit(to) ? count : 0;
    return more && !to->failed;
}

static int64_t copy_all(struct copying *c, const char *order, row_taker *take) {
    int64_t before = rows_done(c), done = before;
    c->marked = buf_with_limit(ROW_BYTES_MAX);
    c->rows =
        database_prepare(c->copy->from, "SELECT * FROM %s ORDER BY %s LIMIT -1 OFFSET %" PRId64,
                         c->table, order, before);
    while (!c->copy->to->failed && take_turn(c, take, &done))
        continue;
    statement_free(c->rows);
    buf_free(&c->marked);
    return done - before;
}

/* Valid until the next call. */
static struct span with_origin(struct copying *c, struct span bytes) {
    buf_clear(&c->marked);
    buf_add(&c->marked, bytes);
    wire_add_number(&c->marked, TAG_ORIGIN, (uint64_t)c->copy->origin);
    if (c->marked.failed)
        database_fail(c->copy->to, DATABASE_NO_MEMORY);
    c->bytes += c->marked.len;
    return buf_span(&c->marked);
}

static void send_traces(struct copying *c) {
    struct database *to = c->copy->to;
    if (c->records.failed)
        database_fail(to, DATABASE_NO_MEMORY);
    struct table_name table = days_ensure(to, RESOLUTION_TRACE, c->day);
    char sql[256];
    /* Another node's call may have the same id. */
    snprintf(sql, sizeof sql,
             "DELETE FROM %s t USING unnest($1, $2) AS n (id, record) WHERE t.id = n.id"
             " AND position(substr(n.record, length(n.record) - %zu) IN t.record) > 0",
             table.text, with_origin(c, SPAN_NONE).len - 1);
    if (database_number(to,
                        "SELECT 1 FROM copies WHERE origin = %" PRId64 " AND edition <> %" PRId64
                        " LIMIT 1",
                        c->copy->origin, c->copy->edition) == 1)
        postgres_change_items(to, sql, c->items, c->item_count);
    traces_insert(to, c->items, c->item_count);
    for (size_t i = 0; i < c->item_count;
         i += traces_in_same(US_PER_HOUR, c->items + i, c->item_count - i))
        summaries_outdate(to, request_id_unix_us(c->items[i].id));
}

static void take_trace(struct copying *c, bool is_over) {
    if (!is_over) {
        struct span record = arena_copy(&c->records, with_origin(c, statement_bytes(c->rows, 1)));
        c->items[c->item_count++] = (struct batch_item){statement_int(c->rows, 0), record};
        return;
    }
    if (c->item_count)
        send_traces(c);
    arena_free(&c->records);
    c->records = arena_with_limit(2 * ROW_BYTES_MAX);
    c->item_count = 0;
}

int64_t table_copy_traces(const struct table_copy *copy, int64_t day) {
    struct table_name table = days_table(copy->from, RESOLUTION_TRACE, day);
    struct copying c = {.copy = copy,
                        .table = table.text,
                        .day = day,
                        .records = arena_with_limit(2 * ROW_BYTES_MAX)};
    return copy_all(&c, "id", take_trace);
}

static void take_rollup(struct copying *c, bool is_over) {
    if (is_over) {
        bulk_flush(&c->bulk);
        c->resolution = NONE; /* retention may drop the partition between two turns */
        return;
    }
    int64_t resolution = statement_int(c->rows, 0), start_us = statement_int(c->rows, 1);
    if (resolution != RESOLUTION_MINUTE && resolution != RESOLUTION_HOUR)
        database_fail(c->copy->from, DATABASE_BAD_ROW);
    else if (resolution != c->resolution || start_us / US_PER_DAY != c->day)
        days_ensure(c->copy->to, (enum resolution)(c->resolution = resolution),
                    c->day = start_us / US_PER_DAY);
    struct span aggregate = statement_bytes(c->rows, 4);
    c->bytes += aggregate.len;
    bulk_add(&c->bulk,
             SQL_VALUES(SQL_INT(resolution), SQL_INT(start_us), SQL_INT(statement_int(c->rows, 2)),
                        SQL_BLOB(with_origin(c, statement_bytes(c->rows, 3))),
                        SQL_BLOB(aggregate)));
}

int64_t table_copy_rollups(const struct table_copy *copy) {
    struct copying c = {.copy = copy, .table = "rollups", .resolution = NONE};
    bulk_start(
        &c.bulk, copy->to, "INSERT INTO rollups",
        "ON CONFLICT (grain, start_us, overflow, labels) DO UPDATE SET tally = excluded.tally");
    return copy_all(&c, "grain, start_us, overflow, labels", take_rollup);
}

/* Two nodes may each have made a job for one idempotency key. Both stay, and the first keeps it. */
static bool is_key_taken(struct copying *c, struct value id, struct value key) {
    struct statement *other = database_prepare(
        c->copy->to, "SELECT 1 FROM %s WHERE idempotency = ?1 AND id <> ?2", c->table);
    statement_bind(other, SQL_VALUES(key, id));
    bool is_taken = statement_step(other);
    statement_free(other);
    return is_taken;
}

static void take_row(struct copying *c, bool is_over) {
    if (is_over) {
        bulk_flush(&c->bulk);
        return;
    }
    struct value values[COLUMNS_MAX] = {0};
    for (size_t i = 0; i < c->column_count; i++) {
        values[i] = statement_value(c->rows, (int)i, c->types[i]);
        c->bytes += values[i].bytes.len;
    }
    struct value *key = c->idempotency == NONE ? NULL : &values[c->idempotency];
    if (key && key->type != VALUE_NULL && is_key_taken(c, values[0], *key))
        *key = SQL_NULL;
    bulk_add(&c->bulk, values, c->column_count);
}

static void read_columns(struct copying *c, struct buf *key, struct buf *changes) {
    static const char *const type_names[] = {
        [VALUE_INTEGER] = "INTEGER", [VALUE_TEXT] = "TEXT", [VALUE_BLOB] = "BLOB"};
    struct statement *columns = database_query(
        c->copy->from, "SELECT cid, name, upper(type), pk FROM pragma_table_info(?1) ORDER BY pk",
        SQL_VALUES(SQL_TEXT(span_of(c->table))));
    for (; statement_step(columns); c->column_count++) {
        int64_t at = statement_int(columns, 0);
        struct span name = statement_bytes(columns, 1);
        int type = span_index(statement_bytes(columns, 2), type_names, COUNT(type_names));
        if (at >= COLUMNS_MAX || type == NONE || memchr(name.at, '"', name.len)) {
            database_fail(c->copy->from, DATABASE_BAD_ROW);
            break;
        }
        c->types[at] = type;
        c->idempotency = span_is(name, "idempotency") ? (int)at : c->idempotency;
        if (statement_int(columns, 3))
            buf_printf(key, "%s\"%.*s\"", key->len ? ", " : "", SPAN_ARG(name));
        buf_printf(changes, "%s\"%.*s\" = excluded.\"%.*s\"", changes->len ? ", " : "",
                   SPAN_ARG(name), SPAN_ARG(name));
    }
    statement_free(columns);
}

int64_t table_copy_rows(const struct table_copy *copy, const char *table) {
    struct copying c = {.copy = copy, .table = table, .idempotency = NONE};
    struct buf key = buf_with_limit(SQL_MAX), changes = key, before = key, after = key;
    read_columns(&c, &key, &changes);
    buf_printf(&before, "INSERT INTO %s", table);
    /* Every node has a row for each alert, and the cluster's own is the one that counts. */
    if (key.len == 0 || strcmp(table, "alerts") == 0)
        buf_add_text(&after, "ON CONFLICT DO NOTHING");
    else
        buf_printf(&after, "ON CONFLICT (%s) DO UPDATE SET %s", buf_text(&key), buf_text(&changes));
    bulk_start(&c.bulk, copy->to, buf_text(&before), buf_text(&after));
    if (key.failed || changes.failed || before.failed || after.failed)
        database_fail(copy->to, DATABASE_NO_MEMORY);
    int64_t copied = copy_all(&c, key.len ? buf_text(&key) : "rowid", take_row);
    buf_free(&key);
    buf_free(&changes);
    buf_free(&before);
    buf_free(&after);
    return copied;
}
