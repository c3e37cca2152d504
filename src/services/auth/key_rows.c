#include "services/auth/key_rows.h"

#include <inttypes.h>

#include "lib/base/clock.h"
#include "lib/base/map.h"

enum { AUDIT_ENTRIES_KEPT = 2000000, TRIM_EVERY = 1024 };

#define NUMBER " INTEGER NOT NULL,"
#define WORDS " TEXT NOT NULL,"
#define CHANGE " change" NUMBER " changed_us" NUMBER

static const char *const migrations[] = {
    "CREATE TABLE access_keys (id" WORDS CHANGE " name" WORDS " tenant" WORDS " workflows" WORDS
    " roles" NUMBER " sha256 BLOB NOT NULL, previous_sha256 BLOB NOT NULL,"
    " previous_until_us" NUMBER " created_us" NUMBER " expires_us" NUMBER " revoked_us" NUMBER
    " PRIMARY KEY (id)) WITHOUT ROWID;"
    "CREATE INDEX access_keys_by_change ON access_keys (change);"
    "CREATE INDEX access_keys_by_tenant ON access_keys (tenant, id);"
    "CREATE TABLE tenants (name" WORDS CHANGE " settings" WORDS
    " PRIMARY KEY (name)) WITHOUT ROWID;"
    "CREATE INDEX tenants_by_change ON tenants (change);"
    /* See deletions.h. */
    "CREATE TABLE deletions (tenant" WORDS CHANGE " passes" NUMBER " due_us" NUMBER
    " PRIMARY KEY (tenant)) WITHOUT ROWID;"
    "CREATE INDEX deletions_by_due ON deletions (due_us);"
    "CREATE INDEX deletions_by_change ON deletions (change);"
    "CREATE TABLE audit (change INTEGER PRIMARY KEY, time_us" NUMBER " actor" WORDS
    " actor_id" WORDS " action" WORDS " key_id" WORDS " tenant" WORDS " details TEXT NOT NULL);"
    "CREATE INDEX audit_by_key ON audit (key_id, change);"
    "CREATE INDEX audit_by_tenant ON audit (tenant, change);"
    /* See key_copy.h. */
    "CREATE TABLE copied_until (change INTEGER PRIMARY KEY, time_us INTEGER NOT NULL);"
    "CREATE TABLE merged_until (origin INTEGER PRIMARY KEY, change INTEGER NOT NULL);",
};

const struct layout keys_layout = {.file = "keys.db",
                                   .application_id = 0x706b6579 /* "pkey" */,
                                   .migrations = migrations,
                                   .latest = COUNT(migrations),
                                   .durable = true,
                                   .is_patient = true};

struct audit_mark audit_end(struct database *db) {
    struct statement *row =
        database_prepare(db, "SELECT change, time_us FROM audit ORDER BY change DESC LIMIT 1");
    struct audit_mark end = {0};
    if (statement_step(row))
        end = (struct audit_mark){statement_int(row, 0), statement_int(row, 1)};
    statement_free(row);
    return end;
}

static int64_t number_of(struct statement *row) {
    int64_t number = statement_step(row) ? statement_int(row, 0) : NONE;
    statement_free(row);
    return number;
}

int64_t audit_resume_after(struct database *db, struct audit_mark mark) {
    return number_of(database_query(db,
                                    "SELECT change FROM audit WHERE change = ?1 AND time_us = ?2",
                                    SQL_VALUES(SQL_INT(mark.number), SQL_INT(mark.time_us))));
}

void audit_add(struct database *db, struct audit_entry *entry) {
    entry->mark = (struct audit_mark){audit_end(db).number + 1, clock_unix_us()};
    database_change(db, "INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    SQL_VALUES(SQL_INT(entry->mark.number), SQL_INT(entry->mark.time_us),
                               SQL_TEXT(entry->actor), SQL_TEXT(entry->actor_id),
                               SQL_TEXT(entry->action), SQL_TEXT(entry->key),
                               SQL_TEXT(entry->tenant), SQL_TEXT(entry->details)));
    audit_trim(db, entry->mark.number - 1, entry->mark.number);
}

void audit_trim(struct database *db, int64_t from, int64_t to) {
    if (to > AUDIT_ENTRIES_KEPT && from / TRIM_EVERY != to / TRIM_EVERY)
        database_run(db,
                     "DELETE FROM audit WHERE change < %1$" PRId64 ";"
                     "DELETE FROM access_keys WHERE change < %1$" PRId64
                     " AND (revoked_us > 0 OR expires_us BETWEEN 1 AND %2$" PRId64 ");"
                     "DELETE FROM tenants WHERE change < %1$" PRId64 " AND settings = '';"
                     "DELETE FROM deletions WHERE change < %1$" PRId64 " AND passes > 0",
                     to - AUDIT_ENTRIES_KEPT, clock_unix_us() - clock_doubt_us());
}

int64_t audit_count_since(struct database *db, struct span tenant, int64_t since_us, int64_t most) {
    return number_of(
        database_query(db,
                       "SELECT count(*) FROM (SELECT time_us FROM audit WHERE tenant ="
                       " ?1 ORDER BY change DESC LIMIT ?3) AS a WHERE time_us > ?2",
                       SQL_VALUES(SQL_TEXT(tenant), SQL_INT(since_us), SQL_INT(most))));
}

struct statement *audit_query(struct database *db, struct span key, struct span tenant,
                              int64_t before, int64_t limit) {
    struct statement *rows = database_prepare(
        db, "SELECT * FROM audit WHERE %s AND %s AND change < ?3 ORDER BY change DESC LIMIT ?4",
        key.at ? "key_id = ?1" : "?1 = ''", tenant.at ? "tenant = ?2" : "?2 = ''");
    statement_bind(rows,
                   SQL_VALUES(SQL_TEXT(key), SQL_TEXT(tenant), SQL_INT(before), SQL_INT(limit)));
    return rows;
}

bool audit_step(struct statement *rows, struct audit_entry *entry) {
    if (!statement_step(rows))
        return false;
    *entry = (struct audit_entry){{statement_int(rows, 0), statement_int(rows, 1)},
                                  statement_bytes(rows, 2),
                                  statement_bytes(rows, 3),
                                  statement_bytes(rows, 4),
                                  statement_bytes(rows, 5),
                                  statement_bytes(rows, 6),
                                  statement_bytes(rows, 7)};
    return true;
}

void key_put(struct database *db, const struct key_row *key, struct audit_mark change) {
    database_change(
        db,
        "INSERT INTO access_keys VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)"
        " ON CONFLICT (id) DO UPDATE SET change = ?2, changed_us = ?3, sha256 = ?8,"
        " previous_sha256 = ?9, previous_until_us = ?10, expires_us = ?12, revoked_us = ?13",
        SQL_VALUES(SQL_TEXT(key->id), SQL_INT(change.number), SQL_INT(change.time_us),
                   SQL_TEXT(key->name), SQL_TEXT(key->tenant), SQL_TEXT(key->workflows),
                   SQL_INT(key->roles), SQL_BLOB(MAP_KEY(key->digest)),
                   SQL_BLOB(MAP_KEY(key->previous)), SQL_INT(key->previous_until_us),
                   SQL_INT(key->created_us), SQL_INT(key->expires_us), SQL_INT(key->revoked_us)));
    /* With no time, it replaces no settings when two databases are merged. */
    if (key->tenant.len && !key->revoked_us)
        database_change(db,
                        "INSERT INTO tenants VALUES (?1, ?2, 0, '{}') ON CONFLICT (name) DO UPDATE"
                        " SET change = ?2, settings = '{}' WHERE tenants.settings = ''",
                        SQL_VALUES(SQL_TEXT(key->tenant), SQL_INT(change.number)));
}

int64_t keys_revoke_all(struct database *db, struct span tenant, struct audit_mark change) {
    return database_change(
        db,
        "UPDATE access_keys SET change = ?2, changed_us = ?3, revoked_us = ?3"
        " WHERE tenant = ?1 AND revoked_us = 0",
        SQL_VALUES(SQL_TEXT(tenant), SQL_INT(change.number), SQL_INT(change.time_us)));
}

struct statement *key_query(struct database *db, struct span id) {
    return database_query(db, "SELECT * FROM access_keys WHERE id = ?1", SQL_VALUES(SQL_TEXT(id)));
}

/* The order keeps PostgreSQL on the index, however old its statistics. */
static struct statement *query_changed(struct database *db, const char *select, int64_t after) {
    struct statement *rows =
        database_prepare(db, after == NONE ? "%s" : "%s WHERE change > ?1 ORDER BY change", select);
    if (after != NONE)
        statement_bind(rows, SQL_VALUES(SQL_INT(after)));
    statement_expect_many(rows);
    return rows;
}

struct statement *keys_query_changed(struct database *db, int64_t after) {
    return query_changed(db, "SELECT * FROM access_keys", after);
}

struct statement *keys_query_list(struct database *db, struct span tenant, struct span before,
                                  int64_t limit) {
    struct statement *rows = database_prepare(
        db,
        "SELECT * FROM access_keys WHERE %s AND %s AND revoked_us = 0 ORDER BY id DESC LIMIT ?3",
        tenant.at ? "tenant = ?1" : "?1 = ''", before.at ? "id < ?2" : "?2 = ''");
    statement_bind(rows, SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(before), SQL_INT(limit)));
    return rows;
}

bool key_step(struct database *db, struct statement *rows, struct key_row *key) {
    if (!statement_step(rows))
        return false;
    *key = (struct key_row){.id = statement_bytes(rows, 0),
                            .name = statement_bytes(rows, 3),
                            .tenant = statement_bytes(rows, 4),
                            .workflows = statement_bytes(rows, 5),
                            .roles = statement_int(rows, 6),
                            .previous_until_us = statement_int(rows, 9),
                            .created_us = statement_int(rows, 10),
                            .expires_us = statement_int(rows, 11),
                            .revoked_us = statement_int(rows, 12)};
    struct span digest = statement_bytes(rows, 7), previous = statement_bytes(rows, 8);
    if (digest.len != sizeof key->digest || previous.len != sizeof key->previous ||
        !key->name.len) {
        database_fail(db, DATABASE_BAD_ROW);
        return false;
    }
    memcpy(&key->digest, digest.at, digest.len);
    memcpy(&key->previous, previous.at, previous.len);
    return true;
}

void tenant_put(struct database *db, struct span name, struct span settings,
                struct audit_mark change) {
    database_change(db,
                    "INSERT INTO tenants VALUES (?1, ?2, ?3, ?4) ON CONFLICT (name) DO UPDATE"
                    " SET change = ?2, changed_us = ?3, settings = ?4",
                    SQL_VALUES(SQL_TEXT(name), SQL_INT(change.number), SQL_INT(change.time_us),
                               SQL_TEXT(settings)));
}

#define TENANTS "SELECT name, settings FROM tenants"

struct statement *tenant_query(struct database *db, struct span name) {
    return database_query(db, TENANTS " WHERE name = ?1 AND settings <> ''",
                          SQL_VALUES(SQL_TEXT(name)));
}

struct statement *tenants_query_changed(struct database *db, int64_t after) {
    return query_changed(db, TENANTS, after);
}

struct statement *tenants_query_list(struct database *db, struct span after, int64_t limit) {
    return database_query(db, TENANTS " WHERE name > ?1 AND settings <> '' ORDER BY name LIMIT ?2",
                          SQL_VALUES(SQL_TEXT(after), SQL_INT(limit)));
}
