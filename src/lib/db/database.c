#include "lib/db/database.h"

#include <stdlib.h>

#include "lib/base/buf.h"
#include "lib/base/memory.h"
#include "lib/db/backend.h"
#include "lib/db/sqlite.h"

#define SQL_MAX (16 * KIB)

void database_record_failure(struct database *db, bool damaged, const char *format, ...) {
    if (db->failed)
        return;
    db->failed = true;
    db->damaged = damaged;
    va_list arguments;
    va_start(arguments, format);
    error_vformat(&db->error, format, arguments);
    va_end(arguments);
}

void database_fail(struct database *db, enum database_fault fault) {
    if (fault == DATABASE_NO_MEMORY || memory_lacked()) /* which also stops a row being read */
        database_record_failure(db, false, "%s: out of memory",
                                db->name ? db->name : "the database");
    else if (db->backend == &sqlite_backend)
        sqlite_fail_damaged(db, "a row cannot be read");
    else
        database_record_failure(db, true, "%s is damaged (a row cannot be read)", db->name);
}

bool database_open(struct database *db, const struct location *location,
                   const struct layout *layout, enum database_use use) {
    *db = (struct database){.layout = layout,
                            .backend = location->postgres ? &postgres_backend : &sqlite_backend};
    db->backend->open(db, location, use);
    return !db->failed;
}

void database_close(struct database *db) {
    if (db->connection)
        db->backend->close(db);
    free(db->name);
    db->connection = NULL;
    db->name = NULL;
}

PRINTF_LIKE(2, 0)
static struct buf format_sql(struct database *db, const char *sql, va_list arguments) {
    struct buf text = buf_with_limit(SQL_MAX);
    buf_vprintf(&text, sql, arguments);
    buf_text(&text);
    if (text.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    return text;
}

PRINTF_LIKE(2, 0)
static struct statement *prepare(struct database *db, const char *sql, va_list arguments) {
    struct buf text = format_sql(db, sql, arguments);
    struct statement *statement = db->failed ? NULL : db->backend->prepare(db, buf_text(&text));
    buf_free(&text);
    return statement;
}

void database_run(struct database *db, const char *sql, ...) {
    va_list arguments;
    va_start(arguments, sql);
    struct buf text = format_sql(db, sql, arguments);
    va_end(arguments);
    if (!db->failed)
        db->backend->run(db, buf_text(&text));
    buf_free(&text);
}

struct statement *database_prepare(struct database *db, const char *sql, ...) {
    va_list arguments;
    va_start(arguments, sql);
    struct statement *statement = prepare(db, sql, arguments);
    va_end(arguments);
    return statement;
}

int64_t database_number(struct database *db, const char *sql, ...) {
    va_list arguments;
    va_start(arguments, sql);
    struct statement *statement = prepare(db, sql, arguments);
    va_end(arguments);
    statement_expect_few(statement);
    int64_t number = statement_step(statement) ? statement_int(statement, 0) : NONE;
    statement_free(statement);
    return number;
}

struct statement *database_query(struct database *db, const char *sql, const struct value *values,
                                 size_t count) {
    struct statement *statement = database_prepare(db, "%s", sql);
    statement_bind(statement, values, count);
    return statement;
}

int64_t database_change(struct database *db, const char *sql, const struct value *values,
                        size_t count) {
    struct statement *statement = database_prepare(db, "%s", sql);
    int64_t changed = statement_change(statement, values, count);
    statement_free(statement);
    return changed;
}

static bool is_usable(const struct statement *statement) {
    return statement && !statement->db->failed;
}

void statement_bind(struct statement *statement, const struct value *values, size_t count) {
    if (is_usable(statement))
        statement->db->backend->bind(statement, values, count);
}

void statement_expect_many(struct statement *statement) {
    if (statement)
        statement->is_long = true;
}

void statement_expect_few(struct statement *statement) {
    if (statement)
        statement->is_short = true;
}

bool statement_step(struct statement *statement) {
    if (statement && statement->db->is_unwanted && *statement->db->is_unwanted)
        database_record_failure(statement->db, false, "nobody waits for the answer");
    return is_usable(statement) && statement->db->backend->step(statement);
}

int64_t statement_change(struct statement *statement, const struct value *values, size_t count) {
    statement_bind(statement, values, count);
    while (statement_step(statement))
        continue;
    return is_usable(statement) ? statement->db->backend->changes(statement) : 0;
}

struct value statement_value(struct statement *statement, int column, int type) {
    struct value value =
        is_usable(statement) ? statement->db->backend->column(statement, column, type) : SQL_NULL;
    return type == VALUE_TEXT && value.type == VALUE_BLOB ? SQL_TEXT(value.bytes) : value;
}

int64_t statement_int(struct statement *statement, int column) {
    struct value value = statement_value(statement, column, VALUE_INTEGER);
    return value.type == VALUE_NULL ? NONE : value.integer;
}

struct span statement_bytes(struct statement *statement, int column) {
    return statement_value(statement, column, VALUE_BLOB).bytes;
}

void statement_free(struct statement *statement) {
    if (statement)
        statement->db->backend->release(statement);
}

void database_recover(struct database *db) {
    db->failed = db->damaged || !db->connection;
}

void database_begin(struct database *db) {
    database_recover(db);
    if (!db->failed)
        db->backend->begin(db);
}

bool database_commit(struct database *db) {
    if (memory_lacked()) /* a sum may have holes */
        database_fail(db, DATABASE_NO_MEMORY);
    memory_forget();
    database_run(db, "COMMIT");
    if (db->failed && db->connection)
        db->backend->rollback(db);
    return !db->failed;
}
