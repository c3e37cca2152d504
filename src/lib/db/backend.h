/* backend.h: what each kind of database gives database.c. Private to db/; on the connection's
 * thread. A failure is recorded with database_record_failure, and nothing but `rollback`, `release`
 * and `close` is called after one. */
#pragma once
#include "lib/db/database.h"

/* A back end's own statement starts with this. */
struct statement {
    struct database *db;
    bool is_short, is_long; /* it is known to give few rows, or may give very many */
};

struct backend {
    /* Sets `name` and `connection`, and checks the layout's version or migrates to it. */
    void (*open)(struct database *db, const struct location *location, enum database_use use);
    void (*close)(struct database *db);
    void (*run)(struct database *db, const char *sql);
    void (*begin)(struct database *db);
    void (*rollback)(struct database *db);

    struct statement *(*prepare)(struct database *db, const char *sql);
    void (*bind)(struct statement *statement, const struct value *values, size_t count);
    bool (*step)(struct statement *statement);
    int64_t (*changes)(struct statement *statement);
    /* The column as that type, or VALUE_NULL. */
    struct value (*column)(struct statement *statement, int column, int type);
    void (*release)(struct statement *statement);
};

extern const struct backend sqlite_backend, postgres_backend;

/* Keeps the first one only. `damaged`: trying again cannot mend it. */
void database_record_failure(struct database *db, bool damaged, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Whether a reader takes that version as it is. Sets `older_version`. */
static inline bool database_can_read(struct database *db, int64_t version) {
    const struct layout *layout = db->layout;
    db->older_version = version < layout->latest ? version : 0;
    return version >= layout->latest ||
           (layout->oldest_readable && version >= layout->oldest_readable);
}
