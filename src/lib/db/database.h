/* database.h: one connection to SQLite or PostgreSQL, behind one interface.
 * One thread at a time, and never an event loop: every call can block.
 * The first failure sticks, and later calls do nothing: do a whole piece of work, then check once.
 *
 * Write only SQL that both accept. Parameters are ?1, ?2 and so on. Columns are INTEGER (64 bits,
 * flags too), TEXT (UTF-8 without NUL) or BLOB, and a table may end in WITHOUT ROWID; these words
 * are respelled for PostgreSQL. Name the table before a column in DO UPDATE, give subqueries an
 * alias, CAST a sum() AS INTEGER, and avoid reserved words such as "user". */
#pragma once
#include "lib/base/error.h"
#include "lib/base/span.h"

#define DATABASE_FILE "pacer.db"

/* One set of tables: a file of its own in SQLite. Each migration takes it to the next version: add
 * at the end, and never edit a released one. */
struct layout {
    const char *file;
    int application_id;
    const char *const *migrations;
    int64_t latest;
    int64_t oldest_readable; /* a version that a reader takes as it is; or 0 */
    bool durable;            /* a commit is on disk before it returns */
    bool is_private;         /* what is deleted is overwritten */
    bool is_patient;         /* a writer waits seconds for another connection, and not a moment */

    const char *shared_start; /* if set, PostgreSQL runs this in place of the first migration */
};

/* Borrows its text. */
struct location {
    const char *data_dir;
    const char *postgres; /* a URL, which may hold a password; or NULL for the data directory */
};

enum database_use {
    /* Creates nothing. All reads see the moment of opening, whatever is written meanwhile. */
    DATABASE_READ,
    /* For the gateway, which holds the directory's lock: creates the tables and migrates them. */
    DATABASE_WRITE,
};

struct database {
    const struct layout *layout;
    const struct backend *backend;
    void *connection;      /* the back end's */
    char *name;            /* for messages: the file's path, or the server without its password */
    int64_t older_version; /* 0, unless it is open to read and lacks the latest tables */
    bool failed;
    bool damaged; /* the failure is one that trying again cannot mend */
    struct error error;
    /* May be set once it is open. When another thread makes it true, the next row is a failure. */
    const _Atomic bool *is_unwanted;
};

MUST_USE bool database_open(struct database *db, const struct location *location,
                            const struct layout *layout, enum database_use use);
/* Needed after a failed open too. */
void database_close(struct database *db);

/* A parameter. Text and bytes are borrowed until the statement has run. */
struct value {
    enum { VALUE_NULL, VALUE_INTEGER, VALUE_TEXT, VALUE_BLOB } type;
    int64_t integer;
    struct span bytes;
};
#define SQL_NULL ((struct value){.type = VALUE_NULL})
#define SQL_INT(number) ((struct value){VALUE_INTEGER, .integer = (number)})
#define SQL_TEXT(span) ((struct value){VALUE_TEXT, .bytes = (span)}) /* absent is empty */
#define SQL_BLOB(span) ((struct value){VALUE_BLOB, .bytes = (span)}) /* likewise */
#define SQL_VALUES(...)                                                                            \
    (const struct value[]){__VA_ARGS__}, COUNT(((const struct value[]){__VA_ARGS__}))

struct statement;

/* `sql` may be several statements. Only numbers and pacer's own words may be formatted into SQL. */
void database_run(struct database *db, const char *sql, ...) PRINTF_LIKE(2, 3);
/* The first column of the first row, or NONE if there is none or it is NULL. */
int64_t database_number(struct database *db, const char *sql, ...) PRINTF_LIKE(2, 3);
/* The caller frees the result, which is NULL after a failure. Statement functions accept that. */
struct statement *database_prepare(struct database *db, const char *sql, ...) PRINTF_LIKE(2, 3);
/* Prepares and binds, as in database_query(db, sql, SQL_VALUES(SQL_INT(1), SQL_TEXT(name))). */
struct statement *database_query(struct database *db, const char *sql, const struct value *values,
                                 size_t count);
/* Runs one statement with parameters, and returns how many rows it changed. */
int64_t database_change(struct database *db, const char *sql, const struct value *values,
                        size_t count);

/* Drops any rows that are left, and sets the parameters from ?1 on. */
void statement_bind(struct statement *statement, const struct value *values, size_t count);
/* Before its first step: even inside a write transaction, its rows are not all held at once. Free
 * it before the commit. */
void statement_expect_many(struct statement *statement);
/* Before its first step: its rows may all be held at once, which takes one round trip. */
void statement_expect_few(struct statement *statement);
/* True while there is a row. Other statements may run between two rows. */
bool statement_step(struct statement *statement);
/* Binds, runs to the end, and returns how many rows changed. */
int64_t statement_change(struct statement *statement, const struct value *values, size_t count);
/* Of the current row. NULL reads as NONE or absent. Bytes are valid until the next step. */
int64_t statement_int(struct statement *statement, int column);
struct span statement_bytes(struct statement *statement, int column);
/* As a parameter of that type, or SQL_NULL. */
struct value statement_value(struct statement *statement, int column, int type);
void statement_free(struct statement *statement);

/* Forgets an earlier failure, unless that was damage. */
void database_recover(struct database *db);
/* Recovers, and starts a write transaction. Those on one layout run one at a time, on all nodes,
 * so what is read inside one stays true until its end. */
void database_begin(struct database *db);
/* Commits, or rolls back if anything failed. False may also mean that the answer was lost. */
MUST_USE bool database_commit(struct database *db);

/* For failures that the caller finds. */
enum database_fault { DATABASE_NO_MEMORY, DATABASE_BAD_ROW };
void database_fail(struct database *db, enum database_fault fault);
