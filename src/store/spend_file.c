#include "store/spend_file.h"

#include <inttypes.h>

static const char *const migrations[] = {
    "CREATE TABLE spend (day INTEGER NOT NULL, tenant TEXT NOT NULL, user TEXT NOT NULL,"
    "  nano_usd INTEGER NOT NULL, monthly INTEGER NOT NULL,"
    "  PRIMARY KEY (day, tenant, user)) WITHOUT ROWID;",
};
static const struct layout layout = {.file = "spend.db",
                                     .application_id = 0x70616373 /* "pacs" */,
                                     .migrations = migrations,
                                     .latest = COUNT(migrations),
                                     .durable = true};

bool spend_file_open(struct database *db, const char *data_dir) {
    return database_open(db, &(struct location){.data_dir = data_dir}, &layout, DATABASE_WRITE);
}

static bool write_rows(struct database *db, const struct spend_row *rows, size_t count,
                       const char *new_amount) {
    database_begin(db);
    struct statement *add = database_prepare(
        db,
        "INSERT INTO spend VALUES (?, ?, ?, ?, ?) ON CONFLICT (day, tenant, user) DO UPDATE SET"
        "  nano_usd = %s, monthly = monthly | excluded.monthly",
        new_amount);
    for (size_t i = 0; i < count; i++)
        statement_change(add, SQL_VALUES(SQL_INT(rows[i].day), SQL_TEXT(rows[i].tenant),
                                         SQL_TEXT(rows[i].user), SQL_INT(rows[i].nanos),
                                         SQL_INT(rows[i].monthly)));
    statement_free(add);
    return database_commit(db);
}

bool spend_file_add(struct database *db, const struct spend_row *rows, size_t count) {
    return write_rows(db, rows, count, "nano_usd + excluded.nano_usd");
}

bool spend_file_replace(struct database *db, const struct spend_row *rows, size_t count) {
    return write_rows(db, rows, count, "excluded.nano_usd");
}

bool spend_file_read(struct database *db, int64_t first_day, int64_t last_day,
                     bool (*visit)(void *context, const struct spend_row *row), void *context) {
    struct statement *rows =
        database_prepare(db,
                         "SELECT day, tenant, user, nano_usd, monthly FROM spend"
                         "  WHERE day BETWEEN %" PRId64 " AND %" PRId64,
                         first_day, last_day);
    while (statement_step(rows)) {
        struct spend_row row = {statement_int(rows, 0), statement_bytes(rows, 1),
                                statement_bytes(rows, 2), statement_int(rows, 3),
                                statement_int(rows, 4) != 0};
        if (row.nanos < 0 || row.tenant.len > IDENTIFIER_MAX || row.user.len > IDENTIFIER_MAX)
            database_fail(db, DATABASE_BAD_ROW);
        else if (!visit(context, &row))
            database_fail(db, DATABASE_NO_MEMORY);
    }
    statement_free(rows);
    return !db->failed;
}
