#include "lib/db/postgres_link.h"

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

void link_init(struct link *link, struct database *db, const char *url) {
    link->db = db;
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
    if (!db->name || !(link->url = strdup(url)))
        database_fail(db, DATABASE_NO_MEMORY);
}

void link_drop(struct link *link) {
    PQfinish(link->conn);
    link->conn = NULL;
    while (link->prepared_count)
        buf_free(&link->prepared[--link->prepared_count]);
}

void link_free(struct link *link) {
    link_drop(link);
    free(link->url);
}

static void fail(struct link *link, enum postgres_fault fault, const char *reason) {
    if (!link->db->failed)
        link->fault = fault;
    database_record_failure(link->db, false, "%s: %.*s", link->db->name, (int)strcspn(reason, "\n"),
                            reason);
}

static bool lose(struct link *link, const char *reason) {
    fail(link, POSTGRES_OTHER, reason ? reason : PQerrorMessage(link->conn));
    link_drop(link);
    return false;
}

static void ignore_notice(void *unused, const char *message) {
    (void)unused, (void)message;
}

void link_connect(struct link *link) {
    /* What the URL says replaces what stands before it. libpq's own wait has a deadline for each of
     * several hosts, which its non-blocking form lacks. */
    static const char *const names[] = {"connect_timeout",           "gssencmode",
                                        "fallback_application_name", "dbname",
                                        "client_encoding",           NULL};
    const char *const values[] = {CONNECT_TIMEOUT_S, "disable", "pacer", link->url, "UTF8", NULL};
    link_drop(link);
    link->conn = link->url ? PQconnectdbParams(names, values, 1) : NULL;
    if (!link->conn)
        lose(link, "out of memory");
    else if (PQstatus(link->conn) != CONNECTION_OK || PQsetnonblocking(link->conn, 1) != 0)
        lose(link, NULL);
    else
        PQsetNoticeProcessor(link->conn, ignore_notice, NULL);
}

bool link_is_up(struct link *link) {
    if (!link->conn || PQtransactionStatus(link->conn) != PQTRANS_IDLE)
        return link->conn != NULL;
    /* All that a server sends unasked is its farewell. */
    return poll(&(struct pollfd){PQsocket(link->conn), POLLIN, 0}, 1, 0) <= 0;
}

/* Until a result can be taken. False if the connection was given up. */
static bool await_result(struct link *link) {
    int64_t deadline = clock_now() + link->wait_s_max * NS_PER_S;
    for (;;) {
        int unsent = PQflush(link->conn);
        if (unsent < 0)
            return lose(link, NULL);
        if (!unsent && !PQisBusy(link->conn))
            return true;
        struct pollfd socket = {PQsocket(link->conn), (short)(POLLIN | (unsent ? POLLOUT : 0)), 0};
        int ready = poll(&socket, 1, POLL_MS);
        if (ready > 0)
            deadline = clock_now() + link->wait_s_max * NS_PER_S;
        if (clock_now() > (link->give_up_at ? MIN(deadline, *link->give_up_at) : deadline))
            return lose(link, "the server does not answer");
        if (ready > 0 && !PQconsumeInput(link->conn))
            return lose(link, NULL);
    }
}

static void fail_as_told(struct link *link, const PGresult *result) {
    struct span state = span_of(PQresultErrorField(result, PG_DIAG_SQLSTATE));
    const char *reason = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    /* The classes of bad data, broken constraints and exceeded limits. */
    bool is_rejected =
        span_starts(state, "22") || span_starts(state, "23") || span_starts(state, "54");
    enum postgres_fault fault = is_rejected               ? POSTGRES_REJECTED
                                : span_is(state, "55P03") ? POSTGRES_LOCKED
                                                          : POSTGRES_OTHER;
    fail(link, fault, reason ? reason : PQresultErrorMessage(result));
}

/* The last result of what was sent, or NULL after a failure. */
static PGresult *collect(struct link *link, int sent) {
    PGresult *last = NULL, *next;
    bool is_whole = sent || lose(link, NULL);
    while (link->conn && await_result(link) && (next = PQgetResult(link->conn))) {
        if (PQresultStatus(next) == PGRES_FATAL_ERROR) {
            fail_as_told(link, next);
            is_whole = false;
        }
        PQclear(last);
        last = next;
    }
    if (link->conn && PQstatus(link->conn) != CONNECTION_OK)
        is_whole = lose(link, NULL);
    if (is_whole && link->conn)
        return last;
    PQclear(last);
    return NULL;
}

void link_run(struct link *link, const char *sql) {
    if (link->conn)
        PQclear(collect(link, PQsendQuery(link->conn, sql)));
}

struct statement_name {
    char text[24];
};

static struct statement_name name_at(size_t position) {
    struct statement_name name;
    snprintf(name.text, sizeof name.text, "s%zu", position);
    return name;
}

static int64_t prepare(struct link *link, struct buf *key, const char *sql,
                       const struct parameters *p) {
    if (link->prepared_count == LINK_PREPARED_MAX) {
        link_run(link, "DEALLOCATE ALL");
        while (!link->db->failed && link->prepared_count)
            buf_free(&link->prepared[--link->prepared_count]);
    }
    if (!link->db->failed)
        PQclear(collect(link, PQsendPrepare(link->conn, name_at(link->prepared_count).text, sql,
                                            p->count, p->types)));
    if (link->db->failed)
        return NONE;
    link->prepared[link->prepared_count] = buf_take(key);
    return (int64_t)link->prepared_count++;
}

/* Where it stands among the prepared statements, or NONE. Most that hold numbers run only once. */
static int64_t find_prepared(struct link *link, const char *sql, const struct parameters *p) {
    struct buf key = buf_with_limit(KEY_BYTES_MAX);
    buf_add(&key, (struct span){sql, strlen(sql) + 1});
    buf_add(&key, (struct span){(const char *)p->types, (size_t)p->count * sizeof *p->types});
    int64_t position = NONE;
    for (size_t i = 0; i < link->prepared_count && !key.failed && position == NONE; i++)
        if (span_equal(buf_span(&link->prepared[i]), buf_span(&key)))
            position = (int64_t)i;
    if (position == NONE && !key.failed) {
        uint64_t hash = span_hash(buf_span(&key)), *seen = &link->seen[hash % LINK_SEEN_MAX];
        if (*seen == hash)
            position = prepare(link, &key, sql, p);
        *seen = hash;
    }
    buf_free(&key);
    return position;
}

PGresult *link_query(struct link *link, const char *sql, const struct parameters *p,
                     bool may_recur) {
    int64_t position = may_recur && !link->db->failed ? find_prepared(link, sql, p) : NONE;
    if (link->db->failed)
        return NULL;
    if (position == NONE)
        return collect(link, PQsendQueryParams(link->conn, sql, p->count, p->types, p->values,
                                               p->lengths, p->formats, 1));
    return collect(link, PQsendQueryPrepared(link->conn, name_at((size_t)position).text, p->count,
                                             p->values, p->lengths, p->formats, 1));
}
