#include "lib/db/postgres.h"

#include <inttypes.h>
#include <stdlib.h>

#include "lib/db/postgres_statement.h"

#define SQL_MAX (64 * KIB)
/* The first key of the advisory lock under which any layout is made or migrated: "pac!". */
enum { MIGRATION_LOCK = 0x70616321, MIGRATION_TIMEOUT_S = 600 };

/* The server ends a transaction that has been idle for `idle_s`, so that a frozen or dead node
 * holds its locks no longer. A writer waits longer than that for its turn. */
static const struct {
    int idle_s, statement_s;
} limits[] = {[DATABASE_WRITE] = {4, 7}, [DATABASE_READ] = {300, 30}};

bool database_is_shared(const struct database *db) {
    return db->backend == &postgres_backend;
}

enum postgres_fault postgres_fault(struct database *db) {
    if (!db->failed)
        return POSTGRES_OTHER;
    return db->connection && session_of(db)->conn ? session_of(db)->fault : POSTGRES_ABSENT;
}

void postgres_give_up_at(struct database *db, const _Atomic int64_t *at) {
    session_of(db)->give_up_at = at;
}

static void run(struct database *db, const char *sql) {
    struct buf text = buf_with_limit(SQL_MAX);
    postgres_respell(&text, sql);
    if (!*buf_text(&text))
        database_fail(db, DATABASE_NO_MEMORY);
    if (postgres_is_ready(db))
        session_run(session_of(db), buf_text(&text));
    buf_free(&text);
}

static void rollback(struct database *db) {
    struct session *session = session_of(db);
    if (session->conn && PQtransactionStatus(session->conn) != PQTRANS_IDLE)
        session_run(session, "ROLLBACK");
}

void postgres_begin(struct database *db) {
    database_recover(db);
    if (db->failed)
        return;
    session_of(db)->fault = POSTGRES_OTHER;
    database_run(db, "BEGIN ISOLATION LEVEL READ COMMITTED");
}

void postgres_take_turn(struct database *db) {
    database_run(db, "SELECT pg_advisory_xact_lock(%d, 0)", db->layout->application_id);
}

static void begin(struct database *db) {
    postgres_begin(db);
    postgres_take_turn(db);
}

/* 0 if it has not been made. One from a newer pacer is a failure. */
static int64_t read_version(struct database *db) {
    if (database_number(db, "SELECT count(*) FROM pg_tables WHERE schemaname = 'pacer'"
                            " AND tablename = 'layouts'") != 1)
        return 0;
    int64_t version =
        database_number(db, "SELECT version FROM layouts WHERE name = '%s'", db->layout->file);
    if (version > db->layout->latest)
        database_record_failure(db, false,
                                "%s was written by a newer pacer (format %" PRId64
                                ", and this one reads up to %" PRId64 "); upgrade pacer",
                                db->name, version, db->layout->latest);
    return MAX(version, 0);
}

static void migrate(struct database *db) {
    const struct layout *layout = db->layout;
    database_run(db, "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(%d, 0)",
                 MIGRATION_LOCK);
    postgres_take_turn(db);
    /* IF NOT EXISTS would need the right to create schemas, even where one was made for pacer. */
    if (database_number(db, "SELECT count(*) FROM pg_namespace WHERE nspname = 'pacer'") == 0)
        database_run(db, "CREATE SCHEMA pacer");
    database_run(db, "CREATE TABLE IF NOT EXISTS pacer.layouts"
                     " (name TEXT PRIMARY KEY, version INTEGER NOT NULL)");
    int64_t version = read_version(db);
    if (version > 0) { /* there may be much data to change */
        database_run(db, "SET LOCAL statement_timeout = '%ds'", MIGRATION_TIMEOUT_S);
        session_of(db)->wait_s_max = MIGRATION_TIMEOUT_S + 1;
    }
    for (; version < layout->latest; version++)
        database_run(db, "%s",
                     version == 0 && layout->shared_start ? layout->shared_start
                                                          : layout->migrations[version]);
    database_run(db,
                 "INSERT INTO layouts VALUES ('%s', %" PRId64 ")"
                 " ON CONFLICT (name) DO UPDATE SET version = excluded.version; COMMIT",
                 layout->file, layout->latest);
}

static void start_reading(struct database *db) {
    database_run(db, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
    int64_t version = read_version(db);
    if (version == 0)
        database_record_failure(db, false, "no data in %s: no gateway has used it yet", db->name);
    else if (!database_can_read(db, version))
        database_record_failure(
            db, false, "%s is from an older pacer: \"pacer serve\" brings it up to date", db->name);
}

static void start_writing(struct database *db) {
    /* Reports read sums by the megabyte, and the server's default is slow to decompress. */
    database_run(db, "SELECT set_config(name, 'lz4', false) FROM pg_settings"
                     " WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)");
    if (read_version(db) < db->layout->latest)
        migrate(db);
}

static void connect_anew(struct database *db) {
    struct session *session = session_of(db);
    int idle_s = limits[session->use].idle_s, statement_s = limits[session->use].statement_s;
    session->wait_s_max = statement_s + 1;
    session_connect(session);
    database_run(db,
                 "SET search_path = pacer; SET jit = off; SET client_min_messages = error;"
                 "SET statement_timeout = '%ds'; SET idle_in_transaction_session_timeout = '%ds';"
                 "SET tcp_user_timeout = '%ds'; SET tcp_keepalives_idle = 10",
                 statement_s, idle_s, statement_s);
    (session->use == DATABASE_READ ? start_reading : start_writing)(db);
    session->wait_s_max = statement_s + 1;
    if (db->failed)
        session_drop(session);
}

bool postgres_is_ready(struct database *db) {
    if (!db->failed && !session_is_up(session_of(db)))
        connect_anew(db);
    return !db->failed;
}

static void open_server(struct database *db, const struct location *location,
                        enum database_use use) {
    struct session *session = db->connection = calloc(1, sizeof *session);
    if (!session) {
        database_fail(db, DATABASE_NO_MEMORY);
        return;
    }
    session->use = use;
    session_init(session, db, location->postgres);
    postgres_is_ready(db);
}

static void close_server(struct database *db) {
    session_free(session_of(db));
    free(db->connection);
}

const struct backend postgres_backend = {.open = open_server,
                                         .close = close_server,
                                         .run = run,
                                         .begin = begin,
                                         .rollback = rollback,
                                         .prepare = postgres_prepare,
                                         .bind = postgres_bind,
                                         .step = postgres_step,
                                         .changes = postgres_changes,
                                         .column = postgres_column,
                                         .release = postgres_release};
