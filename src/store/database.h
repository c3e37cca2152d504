/* database.h: one connection to the SQLite file, with the few helpers that all its users need.
 * One thread at a time, and never an event loop: every call can block.
 * The first failure sticks, and later calls do nothing: do a whole piece of work, then check once.
 */
#pragma once
#include <sqlite3.h>

#include "base/error.h"
#include "base/span.h"

#define DATABASE_FILE "pacer.db"

/* One kind of file. Each migration takes it to the next version: add at the end, and never edit a
 * released one. */
struct layout {
    const char *file;
    int application_id;
    const char *const *migrations;
    int64_t latest;
};

struct database {
    const struct layout *layout;
    sqlite3 *sqlite;
    char *path;
    bool failed;
    bool damaged; /* the failure is one that trying again cannot mend */
    struct error error;
};

/* For the gateway, which holds the directory's lock: creates the file and migrates it. */
MUST_USE bool database_open_to_write(struct database *db, const char *data_dir);
/* The same for a file other than that of the traces. */
MUST_USE bool database_open_layout(struct database *db, const char *data_dir,
                                   const struct layout *layout);
/* Creates nothing. All reads see the moment of opening, whatever the gateway writes meanwhile. */
MUST_USE bool database_open_to_read(struct database *db, const char *data_dir);
/* Needed after a failed open too. */
void database_close(struct database *db);

/* `sql` may be several statements. Only numbers and pacer's own words may be formatted into SQL. */
void database_run(struct database *db, const char *sql, ...) PRINTF_LIKE(2, 3);
/* The first column of the first row, or NONE if there is none or it is NULL. */
int64_t database_number(struct database *db, const char *sql, ...) PRINTF_LIKE(2, 3);
/* The caller finalizes the result, which is NULL after a failure. */
sqlite3_stmt *database_prepare(struct database *db, const char *sql, ...) PRINTF_LIKE(2, 3);
/* True while there is a row. After the last one, the statement is ready to be bound again. */
bool database_step(struct database *db, sqlite3_stmt *statement);
/* Borrows the bytes until the statement has run. */
void database_bind_bytes(sqlite3_stmt *statement, int position, struct span bytes);
/* Valid until the next step. */
struct span database_column_bytes(sqlite3_stmt *statement, int column);

/* Starts a write transaction, forgetting an earlier failure unless that was damage. */
void database_begin(struct database *db);
/* Commits, or rolls back if anything failed. */
MUST_USE bool database_commit(struct database *db);

/* For failures that the caller finds: SQLITE_NOMEM, or SQLITE_CORRUPT for bytes it cannot read. */
void database_fail(struct database *db, int code);
