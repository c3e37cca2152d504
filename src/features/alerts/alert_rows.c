#include "features/alerts/alert_rows.h"

#include "features/alerts/alert_outbox.h"
#include "lib/base/log.h"
#include "lib/db/directory.h"

static const char *const migrations[] = {
    /* `states` is JSON: see features/alerts/alert_states.h. */
    "CREATE TABLE alerts (name TEXT PRIMARY KEY, judged_us INTEGER NOT NULL, states BLOB NOT NULL);"
    /* Those that webhooks have yet to take. */
    OUTBOX_ORDERED_TABLE("alert_messages")
    /* For the first of each webhook. */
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
    int64_t removed = outbox_remove_before(&alert_outbox_rules, db, messages_before_us);
    return database_commit(db) ? removed : 0;
}

static void copy_states(struct database *from, struct database *to) {
    struct statement *rows = database_prepare(from, "SELECT name, judged_us, states FROM alerts");
    while (!to->failed && statement_step(rows))
        database_change(to, "INSERT INTO alerts VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
                        SQL_VALUES(SQL_TEXT(statement_bytes(rows, 0)),
                                   SQL_INT(statement_int(rows, 1)),
                                   SQL_BLOB(statement_bytes(rows, 2))));
    statement_free(rows);
}

void alert_rows_adopt(struct database *db, const char *data_dir) {
    struct database own;
    if (!directory_has(data_dir, alerts_layout.file))
        return;
    if (database_open(&own, &(struct location){.data_dir = data_dir}, &alerts_layout,
                      DATABASE_WRITE)) {
        database_begin(db);
        copy_states(&own, db);
        outbox_copy(&alert_outbox_rules, &own, db);
        if (database_commit(db))
            database_run(&own, "DELETE FROM alert_messages");
    }
    if (own.failed)
        log_line(LOG_WARNING, "the alerts' earlier states are left behind: %s", own.error.message);
    database_close(&own);
}
