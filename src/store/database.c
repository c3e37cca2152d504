#include "store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buf.h"
#include "store/schema.h"

enum { OPENING_WAIT_MS = 5000, WRITER_WAIT_MS = 250 };
#define SQL_MAX (16 * KIB)

static void fail_because(struct database *db, int code, const char *reason) {
    if (db->failed)
        return;
    db->failed = true;
    db->damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
    int cause =
        code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(db->sqlite) : 0;
    if (db->damaged)
        error_format(&db->error,
                     "%s is damaged (%s). pacer leaves it as it is: restore a backup, or move it "
                     "and its -wal and -shm files away to start afresh",
                     db->path, reason);
    else if (cause)
        error_format(&db->error, "%s: %s (%s)", db->path, reason, strerror(cause));
    else
        error_format(&db->error, "%s: %s", db->path, reason);
}

void database_fail(struct database *db, int code) {
    fail_because(db, code, code == SQLITE_CORRUPT ? "a row cannot be read" : sqlite3_errstr(code));
}

static void check(struct database *db, int code) {
    if (code != SQLITE_OK && code != SQLITE_DONE && code != SQLITE_ROW)
        fail_because(db, code, sqlite3_errmsg(db->sqlite));
}

PRINTF_LIKE(2, 0)
static struct buf format_sql(struct database *db, const char *sql, va_list arguments) {
    struct buf text = buf_with_limit(SQL_MAX);
    buf_vprintf(&text, sql, arguments);
    if (text.failed)
        database_fail(db, SQLITE_NOMEM);
    return text;
}

PRINTF_LIKE(2, 0)
static sqlite3_stmt *prepare(struct database *db, const char *sql, va_list arguments) {
    sqlite3_stmt *statement = NULL;
    struct buf text = format_sql(db, sql, arguments);
    if (!db->failed)
        check(db, sqlite3_prepare_v2(db->sqlite, buf_text(&text), -1, &statement, NULL));
    buf_free(&text);
    return statement;
}

void database_run(struct database *db, const char *sql, ...) {
    va_list arguments;
    va_start(arguments, sql);
    struct buf text = format_sql(db, sql, arguments);
    va_end(arguments);
    if (!db->failed)
        check(db, sqlite3_exec(db->sqlite, buf_text(&text), NULL, NULL, NULL));
    buf_free(&text);
}

sqlite3_stmt *database_prepare(struct database *db, const char *sql, ...) {
    va_list arguments;
    va_start(arguments, sql);
    sqlite3_stmt *statement = prepare(db, sql, arguments);
    va_end(arguments);
    return statement;
}

int64_t database_number(struct database *db, const char *sql, ...) {
    va_list arguments;
    va_start(arguments, sql);
    sqlite3_stmt *statement = prepare(db, sql, arguments);
    va_end(arguments);
    bool found = database_step(db, statement) && sqlite3_column_type(statement, 0) != SQLITE_NULL;
    int64_t number = found ? sqlite3_column_int64(statement, 0) : NONE;
    sqlite3_finalize(statement);
    return number;
}

bool database_step(struct database *db, sqlite3_stmt *statement) {
    if (db->failed)
        return false;
    int code = sqlite3_step(statement);
    if (code == SQLITE_ROW)
        return true;
    check(db, code);
    sqlite3_reset(statement);
    return false;
}

void database_bind_bytes(sqlite3_stmt *statement, int position, struct span bytes) {
    sqlite3_bind_blob(statement, position, bytes.at ? bytes.at : "", (int)bytes.len, SQLITE_STATIC);
}

struct span database_column_bytes(sqlite3_stmt *statement, int column) {
    const char *at = sqlite3_column_blob(statement, column);
    return (struct span){at, at ? (size_t)sqlite3_column_bytes(statement, column) : 0};
}

void database_begin(struct database *db) {
    db->failed = db->damaged;
    database_run(db, "BEGIN IMMEDIATE");
}

bool database_commit(struct database *db) {
    database_run(db, "COMMIT");
    if (db->failed && !sqlite3_get_autocommit(db->sqlite))
        sqlite3_exec(db->sqlite, "ROLLBACK", NULL, NULL, NULL);
    return !db->failed;
}

static bool name_file(struct database *db, const char *data_dir, const struct layout *layout) {
    *db = (struct database){.layout = layout};
    /* SQLite would read a name that starts with "file:" as a URI. */
    const char *prefix = span_starts(span_of(data_dir), "file:") ? "./" : "";
    if (asprintf(&db->path, "%s%s/%s", prefix, data_dir, layout->file) >= 0)
        return true;
    db->path = NULL;
    return FAIL(&db->error, "out of memory");
}

static void connect_to_file(struct database *db, int mode) {
    int code = sqlite3_open_v2(db->path, &db->sqlite, mode | SQLITE_OPEN_NOMUTEX, NULL);
    check(db, code);
    if (db->failed)
        return;
    sqlite3_busy_timeout(db->sqlite, OPENING_WAIT_MS);
    /* Left in place, the log's files let a reader work where it may not create them. */
    sqlite3_file_control(db->sqlite, "main", SQLITE_FCNTL_PERSIST_WAL, &(int){1});
}

bool database_open_to_write(struct database *db, const char *data_dir) {
    return database_open_layout(db, data_dir, &traces_layout);
}

bool database_open_layout(struct database *db, const char *data_dir, const struct layout *layout) {
    if (!name_file(db, data_dir, layout))
        return false;
    /* Made here for its mode, which SQLite gives to the log's files too. */
    int fd = open(db->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return FAIL(&db->error, "cannot open %s: %s", db->path, strerror(errno));
    close(fd);
    connect_to_file(db, SQLITE_OPEN_READWRITE);
    int64_t version = schema_version(db);
    if (version == 0)
        database_run(db, "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL");
    database_run(db, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                     "PRAGMA cache_size = -1024; PRAGMA secure_delete = FAST;"
                     "PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 256;"
                     "PRAGMA journal_size_limit = 16777216");
    if (db->failed || !schema_migrate(db, version))
        return false;
    sqlite3_busy_timeout(db->sqlite, WRITER_WAIT_MS);
    return true;
}

static bool fail_without_data(struct database *db, const char *data_dir) {
    return FAIL(&db->error,
                "no data in %s: no gateway has run there yet. Name its configuration with -c, or "
                "its directory with --data-dir",
                data_dir);
}

bool database_open_to_read(struct database *db, const char *data_dir) {
    if (!name_file(db, data_dir, &traces_layout))
        return false;
    if (access(db->path, R_OK) != 0)
        return errno == ENOENT ? fail_without_data(db, data_dir)
                               : FAIL(&db->error, "cannot read %s: %s", db->path, strerror(errno));
    connect_to_file(db, SQLITE_OPEN_READONLY);
    database_run(db, "BEGIN");
    int64_t version = schema_version(db);
    if (db->failed)
        return false;
    if (version == 0)
        return fail_without_data(db, data_dir);
    if (version < traces_layout.latest)
        return FAIL(&db->error, "%s is from an older pacer: \"pacer serve\" brings it up to date",
                    db->path);
    return true;
}

void database_close(struct database *db) {
    /* Closing copies the log into the file, which must not happen to one that was refused. */
    if (db->sqlite && db->failed)
        sqlite3_db_config(db->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_close(db->sqlite);
    free(db->path);
    db->sqlite = NULL;
    db->path = NULL;
}
