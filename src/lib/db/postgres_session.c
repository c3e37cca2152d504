#include "lib/db/postgres_session.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/clock.h"
#include "lib/db/backend.h"

#define CONNECT_TIMEOUT_S "3"
#define KEY_BYTES_MAX (256 * KIB)
enum { POLL_MS = 100 };

/* libpq would take the rest of a password that holds / or @ for a host or a database, and show it
 * in its errors. */
static bool has_stray_at_sign(const char *url) {
    const char *authority = strstr(url, "://");
    const char *end = authority ? strpbrk(authority + 3, "@/") : NULL;
    return end && strchr(end + 1, '@');
}

static const char *option(const PQconninfoOption *options, const char *name) {
    for (; options->keyword; options++)
        if (options->val && strcmp(options->keyword, name) == 0)
            return options->val;
    return "";
}

void session_init(struct session *session, struct database *db, const char *url) {
    session->db = db;
    PQconninfoOption *options = has_stray_at_sign(url) ? NULL : PQconninfoParse(url, NULL);
    if (!options) {
        database_record_failure(
            db, true,
            "cluster.postgres is not a URL that libpq accepts. Check the names of its parameters, "
            "and write @, / and %% in a user name or password as %%40, %%2F and %%25");
        return;
    }
    const char *port = option(options, "port");
    if (asprintf(&db->name, "PostgreSQL at %s%s%s/%s", option(options, "host"), *port ? ":" : "",
                 port, option(options, "dbname")) < 0)
        db->name = NULL;
    PQconninfoFree(options);
    if (!db->name || !(session->url = strdup(url)))
        database_fail(db, DATABASE_NO_MEMORY);
}

void session_drop(struct session *session) {
    PQfinish(session->conn);
    session->conn = NULL;
    while (session->prepared_count)
        buf_free(&session->prepared[--session->prepared_count]);
}

void session_free(struct session *session) {
    session_drop(session);
    free(session->url);
}

static void fail(struct session *session, enum postgres_fault fault, const char *reason) {
    if (!session->db->failed)
        session->fault = fault;
    database_record_failure(session->db, false, "%s: %.*s", session->db->name,
                            (int)strcspn(reason, "\n"), reason);
}

/* libpq reports each address that it tried. Of "localhost", the first often just refuses. */
static const char *last_try(const char *message) {
    for (const char *next; (next = strstr(message, "\nconnection to server"));)
        message = next + 1;
    return message;
}

static bool lose(struct session *session, const char *reason) {
    fail(session, POSTGRES_OTHER, reason ? reason : last_try(PQerrorMessage(session->conn)));
    session_drop(session);
    return false;
}

static void ignore_notice(void *unused, const char *message) {
    (void)unused, (void)message;
}

void session_connect(struct session *session) {
    /* What the URL says replaces what stands before it. libpq's own wait has a deadline for each of
     * several hosts, which its non-blocking form lacks. */
    static const char *const names[] = {"connect_timeout",           "gssencmode",
                                        "fallback_application_name", "dbname",
                                        "client_encoding",           NULL};
    const char *const values[] = {CONNECT_TIMEOUT_S, "disable", "pacer",
                                  session->url,      "UTF8",    NULL};
    session_drop(session);
    session->conn = session->url ? PQconnectdbParams(names, values, 1) : NULL;
    if (!session->conn)
        lose(session, "out of memory");
    else if (PQstatus(session->conn) != CONNECTION_OK || PQsetnonblocking(session->conn, 1) != 0)
        lose(session, NULL);
    else
        PQsetNoticeProcessor(session->conn, ignore_notice, NULL);
}

bool session_is_up(struct session *session) {
    if (!session->conn || PQtransactionStatus(session->conn) != PQTRANS_IDLE)
        return session->conn != NULL;
    /* All that a server sends unasked is that it is closing. */
    return poll(&(struct pollfd){PQsocket(session->conn), POLLIN, 0}, 1, 0) <= 0;
}

/* Until a result can be taken. False if the connection was given up. */
static bool await_result(struct session *session) {
    int64_t deadline = clock_now() + session->wait_s_max * NS_PER_S;
    for (;;) {
        int unsent = PQflush(session->conn);
        if (unsent < 0)
            return lose(session, NULL);
        if (!unsent && !PQisBusy(session->conn))
            return true;
        struct pollfd socket = {PQsocket(session->conn), (short)(POLLIN | (unsent ? POLLOUT : 0)),
                                0};
        int ready = poll(&socket, 1, POLL_MS);
        if (ready > 0)
            deadline = clock_now() + session->wait_s_max * NS_PER_S;
        if (clock_now() > (session->give_up_at ? MIN(deadline, *session->give_up_at) : deadline))
            return lose(session, "the server does not answer");
        if (ready > 0 && !PQconsumeInput(session->conn))
            return lose(session, NULL);
    }
}

static void fail_as_told(struct session *session, const PGresult *result) {
    struct span state = span_of(PQresultErrorField(result, PG_DIAG_SQLSTATE));
    const char *reason = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    /* The classes of bad data, broken constraints and exceeded limits. */
    bool is_rejected =
        span_starts(state, "22") || span_starts(state, "23") || span_starts(state, "54");
    enum postgres_fault fault = is_rejected               ? POSTGRES_REJECTED
                                : span_is(state, "55P03") ? POSTGRES_LOCKED
                                                          : POSTGRES_OTHER;
    fail(session, fault, reason ? reason : PQresultErrorMessage(result));
}

/* The last result of what was sent, or NULL after a failure. */
static PGresult *collect(struct session *session, int sent) {
    PGresult *last = NULL, *next;
    bool is_whole = sent || lose(session, NULL);
    while (session->conn && await_result(session) && (next = PQgetResult(session->conn))) {
        if (PQresultStatus(next) == PGRES_FATAL_ERROR) {
            fail_as_told(session, next);
            is_whole = false;
        }
        PQclear(last);
        last = next;
    }
    if (session->conn && PQstatus(session->conn) != CONNECTION_OK)
        is_whole = lose(session, NULL);
    if (is_whole && session->conn)
        return last;
    PQclear(last);
    return NULL;
}

void session_run(struct session *session, const char *sql) {
    if (session->conn)
        PQclear(collect(session, PQsendQuery(session->conn, sql)));
}

struct statement_name {
    char text[24];
};

static struct statement_name name_at(size_t position) {
    struct statement_name name;
    snprintf(name.text, sizeof name.text, "s%zu", position);
    return name;
}

static int64_t prepare(struct session *session, struct buf *key, const char *sql,
                       const struct parameters *p) {
    if (session->prepared_count == SESSION_PREPARED_MAX) {
        session_run(session, "DEALLOCATE ALL");
        while (!session->db->failed && session->prepared_count)
            buf_free(&session->prepared[--session->prepared_count]);
    }
    if (!session->db->failed)
        PQclear(collect(session, PQsendPrepare(session->conn, name_at(session->prepared_count).text,
                                               sql, p->count, p->types)));
    if (session->db->failed)
        return NONE;
    session->prepared[session->prepared_count] = buf_take(key);
    return (int64_t)session->prepared_count++;
}

/* Where it stands among the prepared statements, or NONE. Most that hold numbers run only once. */
static int64_t find_prepared(struct session *session, const char *sql, const struct parameters *p) {
    struct buf key = buf_with_limit(KEY_BYTES_MAX);
    buf_add(&key, (struct span){sql, strlen(sql) + 1});
    buf_add(&key, (struct span){(const char *)p->types, (size_t)p->count * sizeof *p->types});
    int64_t position = NONE;
    for (size_t i = 0; i < session->prepared_count && !key.failed && position == NONE; i++)
        if (span_equal(buf_span(&session->prepared[i]), buf_span(&key)))
            position = (int64_t)i;
    if (position == NONE && !key.failed) {
        uint64_t hash = span_hash(buf_span(&key)), *seen = &session->seen[hash % SESSION_SEEN_MAX];
        if (*seen == hash)
            position = prepare(session, &key, sql, p);
        *seen = hash;
    }
    buf_free(&key);
    return position;
}

PGresult *session_query(struct session *session, const char *sql, const struct parameters *p,
                        bool may_recur) {
    int64_t position = may_recur && !session->db->failed ? find_prepared(session, sql, p) : NONE;
    if (session->db->failed)
        return NULL;
    if (position == NONE)
        return collect(session, PQsendQueryParams(session->conn, sql, p->count, p->types, p->values,
                                                  p->lengths, p->formats, 1));
    return collect(session, PQsendQueryPrepared(session->conn, name_at((size_t)position).text,
                                                p->count, p->values, p->lengths, p->formats, 1));
}
