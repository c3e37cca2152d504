#include "features/alerts/alert_rows.h"

#include "core/trace/request_id.h"
#include "lib/base/log.h"
#include "lib/db/directory.h"

enum { COLUMNS_MAX = 6 };
#define MESSAGE_LIMIT MIB
/* No wait that pacer sets is longer: the clock has been set back. */
#define LONGEST_WAIT_US INT64_C(600000000)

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

/* Of this webhook alone. Counting on from another's, which may stay, would give one id twice. */
static int64_t last_id(struct database *db, struct span webhook) {
    struct statement *row = database_query(
        db, "SELECT max(id) FROM alert_messages WHERE webhook = ?1", SQL_VALUES(SQL_TEXT(webhook)));
    int64_t id = statement_step(row) ? statement_int(row, 0) : NONE;
    statement_free(row);
    return id;
}

int64_t alert_message_add(struct database *db, struct span webhook, struct span json,
                          struct span text) {
    /* Another node's clock may be ahead, and "resolved" must not pass "firing". */
    int64_t id = request_id_next(), last = last_id(db, webhook);
    for (id = MAX(id, last + 1); !db->failed; id++) /* another webhook's message may have it */
        if (database_change(
                db,
                "INSERT INTO alert_messages (id, webhook, due_us, tries, payload, words) "
                "VALUES (?1, ?2, 0, 0, ?3, ?4) ON CONFLICT DO NOTHING",
                SQL_VALUES(SQL_INT(id), SQL_TEXT(webhook), SQL_BLOB(json), SQL_BLOB(text))))
            break;
    return database_change(
        db,
        "DELETE FROM alert_messages WHERE webhook = ?1 AND id <= (SELECT id FROM "
        "alert_messages WHERE webhook = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
        SQL_VALUES(SQL_TEXT(webhook), SQL_INT(ALERT_MESSAGES_MAX)));
}

/* The count of tries is what a claim compares. */
static bool set_due(struct database *db, const struct alert_message *message, int64_t due_us,
                    int64_t tries) {
    database_begin(db);
    int64_t changed = database_change(
        db, "UPDATE alert_messages SET due_us = ?1, tries = ?2 WHERE id = ?3 AND tries = ?4",
        SQL_VALUES(SQL_INT(due_us), SQL_INT(tries), SQL_INT(message->id), SQL_INT(message->tries)));
    return database_commit(db) && changed == 1;
}

bool alert_message_claim(struct database *db, struct span webhook, int64_t now_us, int64_t until_us,
                         struct alert_message *message) {
    *message = (struct alert_message){
        .due_us = NONE, .json.limit = MESSAGE_LIMIT, .text.limit = MESSAGE_LIMIT};
    struct statement *row =
        database_query(db,
                       "SELECT id, due_us, tries, payload, words FROM alert_messages "
                       "WHERE webhook = ?1 ORDER BY id LIMIT 1",
                       SQL_VALUES(SQL_TEXT(webhook)));
    bool is_due = statement_step(row);
    if (is_due) {
        message->id = statement_int(row, 0);
        message->due_us = statement_int(row, 1);
        message->tries = statement_int(row, 2);
        buf_add(&message->json, statement_bytes(row, 3));
        buf_add(&message->text, statement_bytes(row, 4));
        is_due = message->due_us <= now_us || message->due_us > now_us + LONGEST_WAIT_US;
    }
    statement_free(row);
    if (message->json.failed || message->text.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    if (!is_due || db->failed || !set_due(db, message, until_us, message->tries + 1))
        return false;
    message->tries++;
    return true;
}

void alert_message_put_off(struct database *db, const struct alert_message *message,
                           int64_t due_us) {
    set_due(db, message, due_us, message->tries);
}

void alert_message_remove(struct database *db, const struct alert_message *message) {
    database_begin(db);
    database_change(db, "DELETE FROM alert_messages WHERE id = ?1",
                    SQL_VALUES(SQL_INT(message->id)));
    (void)!database_commit(db);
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
