#include "services/cache/registry_rows.h"

#include <openssl/rand.h>

#include "lib/base/buf.h"
#include "lib/base/clock.h"
#include "lib/db/bulk.h"

enum { ID_BYTES = 16, FOUND_AT_ONCE = 128 };

static const char *const migrations[] = {
    "CREATE TABLE registry (kind INTEGER NOT NULL, id BLOB NOT NULL, value BLOB NOT NULL,"
    "  expires_us INTEGER NOT NULL, PRIMARY KEY (kind, id)) WITHOUT ROWID;"
    "CREATE INDEX registry_by_expiry ON registry (kind, expires_us);"
    "CREATE TABLE registry_secrets (secret BLOB NOT NULL PRIMARY KEY, made_us INTEGER NOT NULL);",
};
const struct layout registry_layout = {.file = "registry.db",
                                       .application_id = 0x70726567 /* "preg" */,
                                       .migrations = migrations,
                                       .latest = COUNT(migrations),
                                       .durable = true};

static struct span head_of(const struct digest *digest, size_t len) {
    return (struct span){(const char *)digest->bytes, len};
}

static struct value whole(const struct digest *digest) {
    return SQL_BLOB(head_of(digest, sizeof *digest));
}

static void read_digest(struct database *db, struct span bytes, struct digest *out) {
    if (bytes.len == sizeof *out)
        memcpy(out->bytes, bytes.at, bytes.len);
    else
        database_fail(db, DATABASE_BAD_ROW);
}

/* The result borrows `room`. */
static struct value id_of(struct registry_rows *rows, size_t secret,
                          const struct registry_entry *entry, struct digest *room) {
    struct span key = head_of(&entry->key, sizeof entry->key);
    if (!digest_keyed(&rows->secrets[secret], &key, 1, room))
        database_fail(&rows->db, DATABASE_NO_MEMORY);
    return SQL_BLOB(head_of(room, ID_BYTES));
}

void registry_rows_prepare(struct registry_rows *rows, bool writes) {
    struct database *db = &rows->db;
    struct statement *row = database_prepare(
        db, "SELECT secret FROM registry_secrets ORDER BY made_us LIMIT %d", REGISTRY_SECRETS_MAX);
    for (rows->secret_count = 0; statement_step(row); rows->secret_count++)
        read_digest(db, statement_bytes(row, 0), &rows->secrets[rows->secret_count]);
    statement_free(row);
    if (rows->secret_count || !writes)
        return;
    if (RAND_bytes(rows->secrets[0].bytes, sizeof rows->secrets[0].bytes) != 1)
        database_fail(db, DATABASE_NO_MEMORY);
    database_change(db, "INSERT INTO registry_secrets VALUES (?1, ?2)",
                    SQL_VALUES(whole(&rows->secrets[0]), SQL_INT(clock_unix_us())));
    rows->secret_count = 1;
}

static void find_under(struct registry_rows *rows, size_t secret, struct registry_entry *entries,
                       size_t count, int64_t now_us) {
    struct digest ids[FOUND_AT_ONCE];
    struct value values[2 + FOUND_AT_ONCE] = {SQL_INT(entries->kind), SQL_INT(now_us)};
    struct buf sql = buf_with_limit(KIB);
    /* The sum keeps planners off the index by expiry. */
    buf_add_text(&sql, "SELECT id, value FROM registry WHERE kind = ? AND expires_us + 0 > ?"
                       " AND id IN (");
    for (size_t i = 0; i < count; i++) {
        values[2 + i] = id_of(rows, secret, &entries[i], &ids[i]);
        buf_add_text(&sql, i + 1 < count ? "?," : "?)");
    }
    if (!*buf_text(&sql) || sql.failed)
        database_fail(&rows->db, DATABASE_NO_MEMORY);
    struct statement *row = database_query(&rows->db, buf_text(&sql), values, 2 + count);
    while (statement_step(row)) {
        struct span id = statement_bytes(row, 0);
        for (size_t i = 0; i < count; i++) {
            if (!entries[i].is_found && span_equal(id, values[2 + i].bytes)) {
                read_digest(&rows->db, statement_bytes(row, 1), &entries[i].value);
                entries[i].is_found = !rows->db.failed;
            }
        }
    }
    statement_free(row);
    buf_free(&sql);
}

void registry_rows_find(struct registry_rows *rows, struct registry_entry *entries, size_t count,
                        int64_t now_us) {
    for (size_t secret = 0; secret < rows->secret_count; secret++)
        for (size_t at = 0; at < count; at += FOUND_AT_ONCE)
            find_under(rows, secret, entries + at, MIN(count - at, (size_t)FOUND_AT_ONCE), now_us);
}

/* PostgreSQL refuses to change one row twice in a statement. */
static bool comes_again(const struct registry_entry *entry, const struct registry_entry *end) {
    for (const struct registry_entry *later = entry + 1; later < end; later++)
        if (later->kind == entry->kind && digest_equal(&later->key, &entry->key))
            return true;
    return false;
}

void registry_rows_put(struct registry_rows *rows, const struct registry_entry *entries,
                       size_t count) {
    struct bulk bulk;
    struct digest id;
    bulk_start(&bulk, &rows->db, "INSERT INTO registry",
               "ON CONFLICT (kind, id) DO UPDATE SET value = excluded.value,"
               " expires_us = excluded.expires_us");
    for (const struct registry_entry *entry = entries; entry < entries + count; entry++)
        if (!comes_again(entry, entries + count))
            bulk_add(&bulk, SQL_VALUES(SQL_INT(entry->kind), id_of(rows, 0, entry, &id),
                                       whole(&entry->value), SQL_INT(entry->expires_us)));
    bulk_flush(&bulk);
}

void registry_rows_remove(struct registry_rows *rows, const struct registry_entry *entry) {
    struct digest id;
    for (size_t secret = 0; secret < rows->secret_count; secret++)
        database_change(&rows->db,
                        "DELETE FROM registry WHERE kind = ?1 AND id = ?2 AND value = ?3",
                        SQL_VALUES(SQL_INT(entry->kind), id_of(rows, secret, entry, &id),
                                   whole(&entry->value)));
}

/* Hashes are spread evenly, so those that start with a zero byte stand for all. */
static int64_t estimate_count(struct database *db, enum registry_kind kind) {
    struct statement *row =
        database_query(db, "SELECT count(*) FROM registry WHERE kind = ?1 AND id < ?2",
                       SQL_VALUES(SQL_INT(kind), SQL_BLOB(SPAN("\x01"))));
    int64_t sample = statement_step(row) ? statement_int(row, 0) : 0;
    statement_free(row);
    return sample * 256;
}

int64_t registry_rows_trim(struct registry_rows *rows, enum registry_kind kind, int64_t before_us,
                           int64_t most, bool *was_full) {
    *was_full = estimate_count(&rows->db, kind) > most;
    return database_change(&rows->db,
                           "DELETE FROM registry WHERE kind = ?1 AND id IN (SELECT id FROM registry"
                           " WHERE kind = ?1 AND expires_us <= ?2 ORDER BY expires_us LIMIT ?3)",
                           SQL_VALUES(SQL_INT(kind), SQL_INT(*was_full ? INT64_MAX : before_us),
                                      SQL_INT(REGISTRY_TRIMMED_MAX)));
}
