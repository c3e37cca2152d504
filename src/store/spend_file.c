#include "store/spend_file.h"

#include <inttypes.h>

static const char *const migrations[] = {
    "CREATE TABLE spend (day INTEGER NOT NULL, tenant TEXT NOT NULL, user TEXT NOT NULL,"
    "  nano_usd INTEGER NOT NULL, monthly INTEGER NOT NULL,"
    "  PRIMARY KEY (day, tenant, user)) WITHOUT ROWID;",
};
static const struct layout layout = {"spend.db", 0x70616373 /* "pacs" */, migrations,
                                     COUNT(migrations)};

bool spend_file_open(struct database *db, const char *data_dir) {
    if (!database_open_layout(db, data_dir, &layout))
        return false;
    database_run(db, "PRAGMA synchronous = FULL"); /* so that it survives a power cut too */
    return !db->failed;
}

static void bind_name(sqlite3_stmt *statement, int position, struct span name) {
    sqlite3_bind_text(statement, position, name.at ? name.at : "", (int)name.len, SQLITE_STATIC);
}

bool spend_file_add(struct database *db, const struct spend_row *rows, size_t count) {
    database_begin(db);
    sqlite3_stmt *add = database_prepare(
        db, "INSERT INTO spend VALUES (?, ?, ?, ?, ?) ON CONFLICT (day, tenant, user) DO UPDATE SET"
            "  nano_usd = nano_usd + excluded.nano_usd, monthly = monthly | excluded.monthly");
    for (size_t i = 0; i < count && !db->failed; i++) {
        sqlite3_bind_int64(add, 1, rows[i].day);
        bind_name(add, 2, rows[i].tenant);
        bind_name(add, 3, rows[i].user);
        sqlite3_bind_int64(add, 4, rows[i].nanos);
        sqlite3_bind_int(add, 5, rows[i].monthly);
        database_step(db, add);
    }
    sqlite3_finalize(add);
    return database_commit(db);
}

bool spend_file_read(struct database *db, int64_t first_day, int64_t last_day,
                     bool (*visit)(void *context, const struct spend_row *row), void *context) {
    sqlite3_stmt *rows = database_prepare(db,
                                          "SELECT day, tenant, user, nano_usd, monthly FROM spend"
                                          "  WHERE day BETWEEN %" PRId64 " AND %" PRId64,
                                          first_day, last_day);
    while (database_step(db, rows)) {
        struct spend_row row = {sqlite3_column_int64(rows, 0), database_column_bytes(rows, 1),
                                database_column_bytes(rows, 2), sqlite3_column_int64(rows, 3),
                                sqlite3_column_int(rows, 4) != 0};
        if (row.nanos < 0 || row.tenant.len > IDENTIFIER_MAX || row.user.len > IDENTIFIER_MAX)
            database_fail(db, SQLITE_CORRUPT);
        else if (!visit(context, &row))
            database_fail(db, SQLITE_NOMEM);
    }
    sqlite3_finalize(rows);
    return !db->failed;
}
