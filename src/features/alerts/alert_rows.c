#include "features/alerts/alert_rows.h"

#include "core/trace/request_id.h"
#include "lib/base/log.h"
#include "lib/db/directory.h"

enum { COLUMNS_MAX = 6 };

static const char *const migrations[] = {
    /* `states` is JSON: see features/alerts/alert_states.h. */
    "CREATE TABLE alerts (name TEXT PRIMARY KEY, judged_us INTEGER NOT NULL, states BLOB NOT NULL);"
    "CREATE TABLE alert_messages (id INTEGER PRIMARY KEY, webhook TEXT NOT NULL,"
    "  due_us INTEGER NOT NULL, tries INTEGER NOT NULL, payload BLOB NOT NULL, words BLOB NOT "
    "NULL);"
    "CREATE INDEX alert_messages_in_line ON alert_messages (webhook, id);",
};
const struct layout alerts_layout = {.file = "alerts.db",
                                     .application_id = 0x70616c72 /* "palr" */,
                                     .migrations = migrations,
                                     .latest = COUNT(migrations),
                                     .durable = true};

int64_t alert_row_read(struct database *db, struct span name, struct buf *states) {
    struct statement *row = database_query(
        db, "SELECT judged_us, states FROM alerts WHERE name = ?1", SQL_VALUES(SQL_TEXT(name)));
    int64_t judged_us = 0;
    if (statement_step(row)) {
        judged_us = statement_int(row, 0);
        buf_add(states, statement_bytes(row, 1));
    }
    statement_free(row);
    if (states->failed)
        database_fail(db, DATABASE_NO_MEMORY);
    return judged_us;
}

bool alert_row_replace(struct database *db, struct span name, int64_t seen_us, int64_t now_us,
                       struct span states) {
    return database_change(db,
                           "INSERT INTO alerts (name, judged_us, states) VALUES (?1, ?2, ?3) "
                           "ON CONFLICT (name) DO UPDATE SET judged_us = ?2, states = ?3 "
                           "WHERE alerts.judged_us = ?4",
                           SQL_VALUES(SQL_TEXT(name), SQL_INT(now_us), SQL_BLOB(states),
                                      SQL_INT(seen_us))) == 1;
}

int64_t alert_rows_tidy(struct database *db, int64_t states_before_us, int64_t messages_before_us) {
    database_begin(db);
    database_change(db, "DELETE FROM alerts WHERE judged_us < ?1",
                    SQL_VALUES(SQL_INT(states_before_us)));
    int64_t removed = database_change(db, "DELETE FROM alert_messages WHERE id < ?1",
                                      SQL_VALUES(SQL_INT(request_id_floor(messages_before_us))));
    return database_commit(db) ? removed : 0;
}

static void copy_rows(struct database *from, struct database *to, const char *table,
                      const char *marks, const int *types, size_t count) {
    struct statement *rows = database_prepare(from, "SELECT * FROM %s ORDER BY 1", table);
    struct statement *add =
        database_prepare(to, "INSERT INTO %s VALUES (%s) ON CONFLICT DO NOTHING", table, marks);
    while (!to->failed && statement_step(rows)) {
        struct value values[COLUMNS_MAX];
        for (size_t i = 0; i < count; i++)
            values[i] = statement_value(rows, (int)i, types[i]);
        statement_change(add, values, count);
    }
    statement_free(add);
    statement_free(rows);
}

void alert_rows_adopt(struct database *db, const char *data_dir) {
    static const int state[] = {VALUE_TEXT, VALUE_INTEGER, VALUE_BLOB};
    static const int message[COLUMNS_MAX] = {VALUE_INTEGER, VALUE_TEXT, VALUE_INTEGER,
                                             VALUE_INTEGER, VALUE_BLOB, VALUE_BLOB};
    struct database own;
    if (!directory_has(data_dir, alerts_layout.file))
        return;
    if (database_open(&own, &(struct location){.data_dir = data_dir}, &alerts_layout,
                      DATABASE_WRITE)) {
        database_begin(db);
        copy_rows(&own, db, "alerts", "?, ?, ?", state, COUNT(state));
        copy_rows(&own, db, "alert_messages", "?, ?, ?, ?, ?, ?", message, COUNT(message));
        if (database_commit(db))
            database_run(&own, "DELETE FROM alert_messages");
    }
    if (own.failed)
        log_line(LOG_WARNING, "the alerts' earlier states are left behind: %s", own.error.message);
    database_close(&own);
}
