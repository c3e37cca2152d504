#include "services/auth/deletions.h"

#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/db/postgres.h"

#define US_PER_S INT64_C(1000000)

/* The first lets the nodes hear of it, and write the traces that they hold. */
static const int64_t waits_us[] = {3 * US_PER_S / 2, 60 * US_PER_S, 3600 * US_PER_S};

void deletion_add(struct database *db, struct span tenant, struct audit_mark change) {
    database_change(
        db,
        "INSERT INTO deletions VALUES (?1, ?2, ?3, 0, ?4) ON CONFLICT (tenant) DO UPDATE"
        " SET change = ?2, changed_us = ?3, passes = 0, due_us = ?4",
        SQL_VALUES(SQL_TEXT(tenant), SQL_INT(change.number), SQL_INT(change.time_us),
                   SQL_INT(change.time_us + waits_us[0])));
}

#define DELETIONS "SELECT tenant, changed_us, passes FROM deletions"

static bool read_one(struct statement *row, struct deletion *deletion) {
    bool is_found = statement_step(row);
    if (is_found) {
        struct span tenant = statement_bytes(row, 0);
        snprintf(deletion->tenant, sizeof deletion->tenant, "%.*s", SPAN_ARG(tenant));
        deletion->asked_us = statement_int(row, 1);
        deletion->passes = statement_int(row, 2);
    }
    statement_free(row);
    return is_found;
}

bool deletion_find(struct database *db, struct span tenant, struct deletion *deletion) {
    return read_one(
        database_query(db, DELETIONS " WHERE tenant = ?1", SQL_VALUES(SQL_TEXT(tenant))), deletion);
}

struct statement *deletions_query_new(struct database *db, int64_t after) {
    return database_query(db,
                          after == NONE ? "SELECT tenant, passes FROM deletions WHERE due_us < ?1"
                                        : "SELECT tenant, passes FROM deletions WHERE change > ?1",
                          SQL_VALUES(SQL_INT(after == NONE ? NEVER : after)));
}

int64_t deletions_due_us(struct database *db) {
    int64_t due_us = database_number(db, "SELECT min(due_us) FROM deletions");
    return due_us == NONE ? NEVER : due_us;
}

/* Unless it has been asked for again, or another node has finished the pass. */
static void advance(struct database *db, const struct deletion *deletion, int64_t passes,
                    int64_t due_us) {
    database_change(db,
                    "UPDATE deletions SET passes = ?4, due_us = ?5"
                    " WHERE tenant = ?1 AND changed_us = ?2 AND passes = ?3",
                    SQL_VALUES(SQL_TEXT(span_of(deletion->tenant)), SQL_INT(deletion->asked_us),
                               SQL_INT(deletion->passes), SQL_INT(passes), SQL_INT(due_us)));
}

/* A node that is alone has nobody to keep off, and so goes on at once after a crash. */
static void hold(struct database *db, const struct deletion *deletion) {
    if (database_is_shared(db))
        advance(db, deletion, deletion->passes, clock_unix_us() + DELETION_HELD_S * US_PER_S);
}

bool deletion_take(struct database *db, struct deletion *deletion) {
    database_begin(db);
    bool is_due =
        read_one(database_query(db, DELETIONS " WHERE due_us <= ?1 ORDER BY passes, due_us LIMIT 1",
                                SQL_VALUES(SQL_INT(clock_unix_us()))),
                 deletion);
    if (is_due)
        hold(db, deletion);
    return database_commit(db) && is_due;
}

void deletion_renew(struct database *db, const struct deletion *deletion) {
    database_begin(db);
    hold(db, deletion);
    (void)!database_commit(db);
}

void deletion_finish_pass(struct database *db, const struct deletion *deletion) {
    size_t passes = (size_t)deletion->passes + 1;
    database_begin(db);
    advance(db, deletion, (int64_t)passes,
            passes < COUNT(waits_us) ? clock_unix_us() + waits_us[passes] : NEVER);
    (void)!database_commit(db);
}
