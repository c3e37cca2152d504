/* postgres_session.h: one connection to a PostgreSQL server, on which nothing waits without a
 * limit. Private to db/; on the connection's thread. Failures are recorded in `db`, never with the
 * password. Owns its URL, its socket and the names of its prepared statements. */
#pragma once
#include <libpq-fe.h>
#include <stdatomic.h>

#include "lib/base/buf.h"
#include "lib/db/postgres.h"

enum { SESSION_PREPARED_MAX = 128, SESSION_SEEN_MAX = 512 };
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

struct session {
    struct database *db;
    char *url;
    PGconn *conn; /* NULL while there is none */
    enum database_use use;
    int wait_s_max;                    /* for one answer */
    const _Atomic int64_t *give_up_at; /* may be NULL */
    enum postgres_fault fault;         /* of the last failure */
    uint64_t cursors;                  /* how many were declared */

    uint64_t seen[SESSION_SEEN_MAX]; /* hashes of statements that ran once */
    struct buf prepared[SESSION_PREPARED_MAX];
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
void session_init(struct session *session, struct database *db, const char *url);
void session_connect(struct session *session);
/* False if it is not connected, or the server has hung up since the last transaction. */
bool session_is_up(struct session *session);
void session_drop(struct session *session);
void session_free(struct session *session);

/* Several statements, without parameters. */
void session_run(struct session *session, const char *sql);
/* One statement, whose rows come in binary form; the caller clears them. NULL after a failure.
 * With `may_recur`, it is prepared when it comes a second time. */
PGresult *session_query(struct session *session, const char *sql,
                        const struct parameters *parameters, bool may_recur);

static inline struct session *session_of(struct database *db) {
    struct session *session = db->connection;
    session->db = db; /* which may have been moved */
    return session;
}
