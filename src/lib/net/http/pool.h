/* pool.h: one loop's outgoing connections, with what it remembers of each server: idle
 * connections, addresses and a TLS session. Loop thread only.
 * The pool owns idle connections; a busy one belongs to its fetch. */
#pragma once
#include <netinet/in.h>

#include "lib/net/http/http_parser.h"
#include "lib/net/io/origin.h"
#include "lib/net/io/socket.h"

struct pool;

struct pool *pool_new(struct loop *loop);
struct loop *pool_loop(const struct pool *pool);
/* Every fetch must be closed by now. Accepts NULL. */
void pool_free(struct pool *pool);

/* The rest is for dial.c, resolve.c and fetch.c. */

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct addresses {
    union address list[8];
    size_t count;
};

/* One server. It lasts while it has connections, and for a while after. */
struct site {
    struct loop *loop;
    struct link link;
    struct link idle, draining; /* connections, oldest first */
    size_t connection_count, idle_count;
    int64_t used_at;
    struct ssl_session_st *session;
    struct addresses addresses;
    size_t preferred; /* the address that answered last */
    int64_t addresses_expire_at;
    struct lookup *lookup;
    struct link lookup_waiters;
    const char *lookup_failure;
    size_t key_len;
    char key[];
};

struct connection {
    struct socket *socket; /* NULL until dialled */
    struct http_parser parser;
    struct site *site;
    struct link link;
    struct task idle_task;
    int64_t expires_at, idle_ms;
    bool reused;
};

/* An idle connection, or a new one that still has to be dialled. NULL without memory. */
struct connection *pool_take(struct pool *pool, const struct origin *origin, struct task *wake);
/* Keeps it for another request. If the response has not quite ended, its last bytes are awaited. */
void pool_put(struct connection *connection);
void pool_discard(struct connection *connection); /* accepts NULL */
