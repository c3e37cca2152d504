#include "lib/db/sqlite.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/db/backend.h"

enum { OPENING_WAIT_MS = 5000, WRITER_WAIT_MS = 250 };

struct sqlite_statement {
    struct statement base;
    sqlite3_stmt *compiled;
};

static sqlite3_stmt *compiled_of(struct statement *statement) {
    return CONTAINER_OF(statement, struct sqlite_statement, base)->compiled;
}

void sqlite_fail_damaged(struct database *db, const char *reason) {
    database_record_failure(
        db, true,
        "%s is damaged (%s). pacer leaves it as it is: restore a backup, or move it "
        "and its -wal and -shm files away to start afresh",
        db->name, reason);
}

static void check(struct database *db, int code) {
    if (code == SQLITE_OK || code == SQLITE_DONE || code == SQLITE_ROW)
        return;
    const char *reason = sqlite3_errmsg(db->connection);
    int cause =
        code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(db->connection) : 0;
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        sqlite_fail_damaged(db, reason);
    else if (cause)
        database_record_failure(db, false, "%s: %s (%s)", db->name, reason, strerror(cause));
    else
        database_record_failure(db, false, "%s: %s", db->name, reason);
}

static void run(struct database *db, const char *sql) {
    check(db, sqlite3_exec(db->connection, sql, NULL, NULL, NULL));
}

static void begin(struct database *db) {
    run(db, "BEGIN IMMEDIATE");
}

static void rollback(struct database *db) {
    if (!sqlite3_get_autocommit(db->connection))
        sqlite3_exec(db->connection, "ROLLBACK", NULL, NULL, NULL);
}

void sqlite_checkpoint(struct database *db) {
    sqlite3_wal_checkpoint_v2(db->connection, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
}

static struct statement *prepare(struct database *db, const char *sql) {
    struct sqlite_statement *statement = calloc(1, sizeof *statement);
    if (!statement) {
        database_fail(db, DATABASE_NO_MEMORY);
        return NULL;
    }
    statement->base.db = db;
    check(db, sqlite3_prepare_v2(db->connection, sql, -1, &statement->compiled, NULL));
    if (!db->failed)
        return &statement->base;
    free(statement);
    return NULL;
}

static int bind_one(sqlite3_stmt *compiled, int position, const struct value *value) {
    const char *at = value->bytes.at ? value->bytes.at : "";
    switch (value->type) {
    case VALUE_INTEGER:
        return sqlite3_bind_int64(compiled, position, value->integer);
    case VALUE_TEXT:
        return sqlite3_bind_text64(compiled, position, at, value->bytes.len, SQLITE_STATIC,
                                   SQLITE_UTF8);
    case VALUE_BLOB:
        return sqlite3_bind_blob64(compiled, position, at, value->bytes.len, SQLITE_STATIC);
    case VALUE_NULL:
        break;
    }
    return sqlite3_bind_null(compiled, position);
}

static void bind_all(struct statement *statement, const struct value *values, size_t count) {
    sqlite3_reset(compiled_of(statement));
    for (size_t i = 0; i < count; i++)
        check(statement->db, bind_one(compiled_of(statement), (int)i + 1, &values[i]));
}

static bool step(struct statement *statement) {
    int code = sqlite3_step(compiled_of(statement));
    if (code == SQLITE_ROW)
        return true;
    check(statement->db, code);
    sqlite3_reset(compiled_of(statement));
    return false;
}

static int64_t changes(struct statement *statement) {
    return sqlite3_changes(statement->db->connection);
}

static struct value column_as(struct statement *statement, int column, int type) {
    sqlite3_stmt *compiled = compiled_of(statement);
    if (sqlite3_column_type(compiled, column) == SQLITE_NULL)
        return SQL_NULL;
    if (type == VALUE_INTEGER)
        return SQL_INT(sqlite3_column_int64(compiled, column));
    const char *at = sqlite3_column_blob(compiled, column);
    struct span bytes = {at ? at : "", at ? (size_t)sqlite3_column_bytes(compiled, column) : 0};
    return SQL_BLOB(bytes);
}

static void release(struct statement *statement) {
    sqlite3_finalize(compiled_of(statement));
    free(statement);
}

/* 0 for an empty file. A file from a newer pacer, or from another program, is a failure. */
static int64_t read_version(struct database *db) {
    int64_t objects = database_number(db, "SELECT count(*) FROM sqlite_master");
    int64_t owner = database_number(db, "PRAGMA application_id");
    int64_t version = database_number(db, "PRAGMA user_version");
    if (objects == 0 && version == 0)
        return 0;
    if (owner != db->layout->application_id || version < 1)
        database_record_failure(
            db, false, "%s is not a pacer database; choose another data directory", db->name);
    else if (version > db->layout->latest)
        database_record_failure(db, false,
                                "%s was written by a newer pacer (format %" PRId64
                                ", and this one reads up to %" PRId64
                                "); upgrade pacer, or choose another data directory",
                                db->name, version, db->layout->latest);
    return db->failed ? NONE : version;
}

static void migrate(struct database *db, int64_t version) {
    for (; !db->failed && version < db->layout->latest; version++) {
        begin(db);
        database_run(db, "%s", db->layout->migrations[version]);
        database_run(db, "PRAGMA application_id = %d; PRAGMA user_version = %" PRId64,
                     db->layout->application_id, version + 1);
        if (!database_commit(db))
            return;
    }
}

static void connect_to_file(struct database *db, int mode) {
    sqlite3 *sqlite = NULL;
    int code = sqlite3_open_v2(db->name, &sqlite, mode | SQLITE_OPEN_NOMUTEX, NULL);
    db->connection = sqlite;
    check(db, code);
    if (db->failed)
        return;
    sqlite3_busy_timeout(sqlite, OPENING_WAIT_MS);
    /* Left in place, the log's files let a reader work where it may not create them. */
    sqlite3_file_control(sqlite, "main", SQLITE_FCNTL_PERSIST_WAL, &(int){1});
}

/* Made here for its mode, which SQLite gives to the log's files too. One that exists is left alone:
 * closing a descriptor of it would drop the locks of this process's other connections. */
static void create_file(struct database *db) {
    int fd = open(db->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
    else if (errno != EEXIST || access(db->name, R_OK | W_OK) != 0)
        database_record_failure(db, false, "cannot open %s: %s", db->name, strerror(errno));
}

static void open_to_write(struct database *db) {
    create_file(db);
    if (db->failed)
        return;
    connect_to_file(db, SQLITE_OPEN_READWRITE);
    int64_t version = read_version(db);
    if (version == 0)
        database_run(db, "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL");
    database_run(db,
                 "PRAGMA journal_mode = WAL; PRAGMA synchronous = %s;"
                 "PRAGMA cache_size = -1024; PRAGMA secure_delete = %s;"
                 "PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 256;"
                 "PRAGMA journal_size_limit = 16777216",
                 db->layout->durable ? "FULL" : "NORMAL", db->layout->is_private ? "ON" : "FAST");
    migrate(db, version);
    if (!db->failed && !db->layout->is_patient)
        sqlite3_busy_timeout(db->connection, WRITER_WAIT_MS);
}

static void fail_without_data(struct database *db, const char *data_dir) {
    database_record_failure(
        db, false,
        "no data in %s: no gateway has run there yet. Name its configuration with -c, or "
        "its directory with --data-dir",
        data_dir);
}

static void open_to_read(struct database *db, const char *data_dir) {
    if (access(db->name, R_OK) != 0) {
        if (errno == ENOENT)
            fail_without_data(db, data_dir);
        else
            database_record_failure(db, false, "cannot read %s: %s", db->name, strerror(errno));
        return;
    }
    connect_to_file(db, SQLITE_OPEN_READONLY);
    database_run(db, "BEGIN");
    int64_t version = read_version(db);
    if (version == 0)
        fail_without_data(db, data_dir);
    else if (!database_can_read(db, version))
        database_record_failure(
            db, false, "%s is from an older pacer: \"pacer serve\" brings it up to date", db->name);
}

static void open_file(struct database *db, const struct location *location, enum database_use use) {
    /* SQLite would read a name that starts with "file:" as a URI. */
    const char *prefix = span_starts(span_of(location->data_dir), "file:") ? "./" : "";
    if (asprintf(&db->name, "%s%s/%s", prefix, location->data_dir, db->layout->file) < 0) {
        db->name = NULL;
        database_fail(db, DATABASE_NO_MEMORY);
    } else if (use == DATABASE_WRITE) {
        open_to_write(db);
    } else {
        open_to_read(db, location->data_dir);
    }
}

static void close_file(struct database *db) {
    /* Closing copies the log into the file, which must not happen to one that was refused. */
    if (db->failed)
        sqlite3_db_config(db->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_close(db->connection);
}

const struct backend sqlite_backend = {.open = open_file,
                                       .close = close_file,
                                       .run = run,
                                       .begin = begin,
                                       .rollback = rollback,
                                       .prepare = prepare,
                                       .bind = bind_all,
                                       .step = step,
                                       .changes = changes,
                                       .column = column_as,
                                       .release = release};
