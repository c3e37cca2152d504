/* postgres_link.h: one connection to a PostgreSQL server, on which nothing waits without a limit.
 * Private to store/; on the connection's thread. Failures are recorded in `db`, never with the
 * password. Owns its URL, its socket and the names of its prepared statements. */
#pragma once
#include <libpq-fe.h>
#include <stdatomic.h>

#include "lib/base/buf.h"
#include "lib/db/postgres.h"

enum { LINK_PREPARED_MAX = 128, LINK_SEEN_MAX = 512 };
/* The server's numbers for its types. */
enum {
    OID_BOOL = 16,
    OID_BYTEA = 17,
    OID_INT8 = 20,
    OID_INT2 = 21,
    OID_INT4 = 23,
    OID_TEXT = 25,
    OID_BYTEA_ARRAY = 1001,
    OID_INT8_ARRAY = 1016,
    OID_NUMERIC = 1700,
};

struct link {
    struct database *db;
    char *url;
    PGconn *conn; /* NULL while there is none */
    enum database_use use;
    int wait_s_max;                    /* for one answer */
    const _Atomic int64_t *give_up_at; /* may be NULL */
    enum postgres_fault fault;         /* of the last failure */
    uint64_t cursors;                  /* how many were declared */

    uint64_t seen[LINK_SEEN_MAX]; /* hashes of statements that ran once */
    struct buf prepared[LINK_PREPARED_MAX];
    size_t prepared_count;
};

/* All in binary form. */
struct parameters {
    int count;
    const Oid *types;
    const char *const *values;
    const int *lengths, *formats;
};

/* Sets the database's name. A URL that cannot be used counts as damage. */
void link_init(struct link *link, struct database *db, const char *url);
void link_connect(struct link *link);
/* False if it is not connected, or the server has hung up since the last transaction. */
bool link_is_up(struct link *link);
void link_drop(struct link *link);
void link_free(struct link *link);

/* Several statements, without parameters. */
void link_run(struct link *link, const char *sql);
/* One statement, whose rows come in binary form; the caller clears them. NULL after a failure.
 * With `may_recur`, it is prepared when it comes a second time. */
PGresult *link_query(struct link *link, const char *sql, const struct parameters *parameters,
                     bool may_recur);

static inline struct link *link_of(struct database *db) {
    struct link *link = db->connection;
    link->db = db; /* which may have been moved */
    return link;
}
