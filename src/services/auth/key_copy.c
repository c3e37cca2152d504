#include "services/auth/key_copy.h"

#include <inttypes.h>

#include "lib/base/buf.h"
#include "lib/db/backend.h"
#include "lib/db/bulk.h"

enum { COLUMNS_MAX = 16, ROWS_BETWEEN_PAUSES = 4096 };

/* The second column of each is its change. */
static const struct table {
    const char *name, *columns;
    const char *types; /* Text, Integer or Blob */
    const char *replaces;
} tables[] = {
    {"access_keys",
     "id change changed_us name tenant workflows roles sha256 previous_sha256 previous_until_us "
     "created_us expires_us revoked_us",
     "TIITTTIBBIIII",
     "t.revoked_us = 0 AND (t.changed_us < excluded.changed_us OR excluded.revoked_us > 0)"},
    {"tenants", "name change changed_us settings", "TIIT", "t.changed_us < excluded.changed_us"},
    {"deletions", "tenant change changed_us passes due_us", "TIIII",
     "t.changed_us < excluded.changed_us"},
};

static void add_upsert(struct buf *sql, const struct table *table, const char *condition) {
    struct span rest = span_of(table->columns), key = span_cut(&rest, ' ');
    buf_printf(sql, "ON CONFLICT (%.*s) DO UPDATE SET", SPAN_ARG(key));
    while (rest.len) {
        struct span column = span_cut(&rest, ' ');
        buf_printf(sql, " %.*s = excluded.%.*s%s", SPAN_ARG(column), SPAN_ARG(column),
                   rest.len ? "," : "");
    }
    buf_printf(sql, " WHERE %s", condition);
}

/* What was read before a failure may not be whole. */
static void share_failure(const struct database *from, struct database *to) {
    if (from->failed)
        database_record_failure(to, false, "%s", from->error.message);
}

static size_t read_values(struct statement *row, const char *types, struct value *values) {
    int count = 0;
    for (; types[count]; count++)
        values[count] = statement_value(row, count,
                                        types[count] == 'I'   ? VALUE_INTEGER
                                        : types[count] == 'T' ? VALUE_TEXT
                                                              : VALUE_BLOB);
    return (size_t)count;
}

/* With a `change` other than NONE it is a merge, and the rows get that number. `pause` may be
 * NULL. */
static int64_t copy_rows(struct database *from, struct database *to, const struct table *table,
                         int64_t after, int64_t change, const struct copy_pause *pause) {
    struct buf insert = buf_with_limit(4 * KIB), upsert = insert;
    buf_printf(&insert, "INSERT INTO %s AS t", table->name);
    add_upsert(&upsert, table, change == NONE ? "TRUE" : table->replaces);
    struct bulk bulk;
    bulk_start(&bulk, to, buf_text(&insert), buf_text(&upsert));
    if (insert.failed || upsert.failed)
        database_fail(to, DATABASE_NO_MEMORY);
    struct statement *rows = database_prepare(
        from, "SELECT * FROM %s WHERE change > %" PRId64 " ORDER BY change", table->name, after);
    statement_expect_many(rows);
    for (int64_t read = 1; !to->failed && statement_step(rows); read++) {
        struct value values[COLUMNS_MAX];
        size_t count = read_values(rows, table->types, values);
        if (change != NONE)
            values[1] = SQL_INT(change);
        bulk_add(&bulk, values, count);
        if (pause && read % ROWS_BETWEEN_PAUSES == 0)
            pause->run(pause->context);
    }
    statement_free(rows);
    share_failure(from, to);
    int64_t written = bulk_flush(&bulk);
    buf_free(&insert);
    buf_free(&upsert);
    return written;
}

bool key_copy_read_mark(struct database *file, struct audit_mark *mark) {
    *mark = (struct audit_mark){database_number(file, "SELECT change FROM copied_until"),
                                database_number(file, "SELECT time_us FROM copied_until")};
    return mark->number != NONE;
}

void key_copy_update(struct database *shared, struct database *file, struct audit_mark *mark,
                     struct audit_mark end, const struct copy_pause *pause) {
    database_run(shared, "BEGIN");
    int64_t after = audit_resume_after(shared, *mark);
    database_begin(file);
    for (const struct table *table = tables; table < tables + COUNT(tables); table++) {
        if (after == NONE)
            database_run(file, "DELETE FROM %s", table->name);
        copy_rows(shared, file, table, after, NONE, pause);
    }
    audit_trim(file, after, end.number);
    database_run(file,
                 "DELETE FROM audit; DELETE FROM copied_until;"
                 "INSERT INTO copied_until VALUES (%" PRId64 ", %" PRId64 ")",
                 end.number, end.time_us);
    if (database_commit(file))
        *mark = end;
    (void)!database_commit(shared);
}

void key_copy_promote(struct database *file) {
    database_begin(file);
    for (const struct table *table = tables; table < tables + COUNT(tables); table++)
        database_run(file, "UPDATE %s SET change = 1", table->name);
    database_run(file, "DELETE FROM copied_until");
    audit_add(file, &(struct audit_entry){.action = SPAN("keys.migrate"),
                                          .details = SPAN("{\"from\":\"postgres\"}")});
    (void)!database_commit(file);
}

static void append_audit(struct database *file, struct database *shared, int64_t after) {
    int64_t number = audit_end(shared).number;
    struct bulk bulk;
    bulk_start(&bulk, shared, "INSERT INTO audit", "");
    struct statement *rows =
        database_prepare(file, "SELECT * FROM audit WHERE change > %" PRId64 " ORDER BY 1", after);
    while (!shared->failed && statement_step(rows)) {
        struct value values[COLUMNS_MAX];
        size_t count = read_values(rows, "IITTTTTT", values);
        values[0] = SQL_INT(++number);
        bulk_add(&bulk, values, count);
    }
    statement_free(rows);
    bulk_flush(&bulk);
}

int64_t key_copy_merge(struct database *file, struct database *shared) {
    int64_t origin = database_number(file, "SELECT time_us FROM audit ORDER BY change LIMIT 1");
    int64_t end = audit_end(file).number, keys = 0;
    if (origin == NONE)
        return 0;
    database_begin(shared);
    int64_t after =
        database_number(shared, "SELECT change FROM merged_until WHERE origin = %" PRId64, origin);
    if (after < end) {
        struct audit_entry entry = {.action = SPAN("keys.migrate"),
                                    .details = SPAN("{\"from\":\"sqlite\"}")};
        append_audit(file, shared, after);
        audit_add(shared, &entry);
        keys = copy_rows(file, shared, &tables[0], after, entry.mark.number, NULL);
        for (const struct table *table = tables + 1; table < tables + COUNT(tables); table++)
            copy_rows(file, shared, table, after, entry.mark.number, NULL);
        database_change(shared,
                        "INSERT INTO merged_until VALUES (?1, ?2)"
                        " ON CONFLICT (origin) DO UPDATE SET change = ?2",
                        SQL_VALUES(SQL_INT(origin), SQL_INT(end)));
    }
    share_failure(file, shared);
    return database_commit(shared) ? keys : 0;
}
