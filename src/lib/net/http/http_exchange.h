/* http_exchange.h: what the server's files share. Private to net/. Loop thread only.
 * http_server.c accepts, http_connection.c moves a connection through its states, http_receive.c
 * reads requests, http_respond.c writes responses, and http_local.c makes exchanges that have no
 * connection. */
#pragma once
#include "lib/net/http/http_server.h"
#include "lib/net/io/socket.h"

struct http_server {
    struct loop *loop;
    struct http_server_options options;
    struct socket *listener; /* NULL once draining */
    struct task accept_task;
    struct timer accept_timer;
    struct link connections;
    bool ends_keep_alive;
    struct task *drained;
};

enum exchange_state {
    EXCHANGE_RECEIVING,
    EXCHANGE_HANDLING,  /* the handler holds it */
    EXCHANGE_FLUSHING,  /* released, with a backlog */
    EXCHANGE_LINGERING, /* discarding an unread body, as a close would wipe out the response */
};

/* A connection has one exchange at a time, so one struct serves as both. */
struct http_exchange {
    struct socket *socket; /* NULL once the client has gone */
    struct http_local *local;
    bool local_waits; /* it stands for the socket where there is none */
    struct buf backlog;
    size_t backlog_sent;
    struct http_hold *hold;
    bool chunked, head_only, response_ended, keep_alive;
    bool lost_output; /* the client left before it had taken all */
    enum exchange_state state;
    struct task task;
    struct task *watcher;
    struct http_server *server;
    struct link link;
    struct timer timer;
    int64_t active_at; /* the last progress, which timeouts count from */
    bool used;         /* it has served a request */
    struct http_parser parser;
    struct http_request request;
    struct buf body;
    size_t streamed;      /* bytes of a body that is read in pieces, so far */
    size_t held;          /* this body's share of `held_bodies` */
    struct buf pipelined; /* input that came before its turn */
};

/* Takes the descriptor. */
void exchange_open(struct http_server *server, int fd);
void exchange_destroy(struct http_exchange *x);
enum { EXCHANGE_CLOSE = 0 };
/* Reads what has come, and hands a request over. Returns when to be woken, or EXCHANGE_CLOSE. */
int64_t exchange_receive(struct http_exchange *x);
int64_t exchange_receive_deadline(const struct http_exchange *x);
void exchange_name_request(struct http_exchange *x);
void exchange_lose_client(struct http_exchange *x);
void exchange_flush(struct http_exchange *x);
