/* http_server.h: serves HTTP/1.1 on one listening socket. Loop thread only.
 * The server owns its connections. The handler borrows an exchange (one request and its response)
 * until it calls http_exchange_release, which it must do once, even if the client has gone. */
#pragma once
#include "lib/net/http/http_parser.h"
#include "lib/net/io/loop.h"
#include "lib/net/io/tls.h"

/* A request that could not be read still reaches the handler, to be answered and recorded. */
enum http_fault {
    FAULT_NONE,
    FAULT_MALFORMED,
    FAULT_HEAD_TOO_LARGE,
    FAULT_BODY_TOO_LARGE,
    FAULT_TOO_SLOW,
    FAULT_NO_ROOM, /* `held_bodies` is used up, or memory is */
    FAULT_CLIENT_LEFT,
    FAULT_UNWANTED, /* `wants_body` said so */
};

struct http_request {
    const struct http_head *head; /* after a fault it may hold only some of the headers */
    struct span method, path, query;
    struct span body;
    bool has_more; /* `body` is only a piece: see http_exchange_read_more */
    int64_t first_byte_at, received_at;
    enum http_fault fault;
    const char *problem; /* constant text, with FAULT_MALFORMED */
    void *origin;        /* what made it, if it comes from this process; else NULL */
};

struct http_exchange;
struct http_server;

enum http_wanted { BODY_UNWANTED, BODY_WHOLE, BODY_IN_PIECES };

struct http_server_options {
    void (*handle)(void *context, struct http_exchange *x);
    /* May be NULL. Asked after a head whose body has not all come with it. */
    enum http_wanted (*wants_body)(void *context, const struct http_head *head);
    void *context;
    const struct tls *tls; /* or NULL */
    size_t head_limit, body_limit;
    size_t backlog_limit;    /* of one response's unsent bytes; past it the client is cut off */
    int64_t held_bodies;     /* a limit on the bytes of all request bodies in this process */
    int64_t head_timeout_ms; /* also the longest pause in a body, or in reading a response's end */
};

/* Takes the listening descriptor, and closes it on failure. */
struct http_server *http_server_new(struct loop *loop, int fd,
                                    const struct http_server_options *options, struct error *error);
/* Applies from each connection's next request. The old `tls` may be freed afterwards. */
void http_server_configure(struct http_server *server, const struct http_server_options *options);
/* Each further response ends its connection, so that none is closed under a client's request. */
void http_server_end_keep_alive(struct http_server *server);
/* Stops listening, closes idle connections, and posts `done` once the last one has ended. */
void http_server_drain(struct http_server *server, struct task *done);
/* Makes every client count as gone, which hurries a drain. */
void http_server_cut_off(struct http_server *server);
/* After `done`, or if the loop never ran. Accepts NULL. */
void http_server_free(struct http_server *server);

/* The client's side of an exchange that has no connection. It takes whole responses only. */
struct http_local {
    void *origin;
    struct task *wake; /* posted when a drain begins, and when the exchange has ended */
    struct http_exchange *exchange; /* NULL once it has ended */
    int status;                     /* 0 without a response */
    struct buf body;                /* the client sets its limit, and frees it */
};

/* Makes `local->exchange`, for the caller to give to a handler. The server drains it and cuts it
 * off like any other. `head` is a request's line and headers, without framing, and is changed.
 * Takes `body`. False if the server is draining, the head is bad, or memory is short. */
MUST_USE bool http_server_open_local(struct http_server *server, struct buf *head, struct buf *body,
                                     struct http_local *local);
bool http_server_is_draining(const struct http_server *server);

/* Valid until release. The head and body go earlier with http_exchange_drop_request. */
const struct http_request *http_exchange_request(const struct http_exchange *x);
void http_exchange_drop_request(struct http_exchange *x);
/* While the request `has_more` and no fault: puts the next piece in place of its body. If that is
 * empty, the watcher is posted when to ask again. Nothing is read in between, which holds the
 * client back. `body_limit` does not apply: the handler sets its own. */
void http_exchange_read_more(struct http_exchange *x);
/* Takes `body` in place of the request's. False if `held_bodies` has no room for its growth. */
MUST_USE bool http_exchange_replace_body(struct http_exchange *x, struct buf *body);
/* Posts `wake` when the client leaves, and when the backlog has all been sent. */
void http_exchange_watch(struct http_exchange *x, struct task *wake);
bool http_exchange_is_gone(const struct http_exchange *x);
/* An endless response should end now. */
bool http_exchange_is_draining(const struct http_exchange *x);
/* Whether the response has ended, and all of it went out before the client left. */
bool http_exchange_was_delivered(const struct http_exchange *x);
/* Bytes that the client has not taken yet. While there are any, stop producing. */
size_t http_exchange_backlog(const struct http_exchange *x);

/* `headers` is whole lines, each ending in CRLF, without the framing ones. All bytes are sent or
 * copied before these return. Once the client has gone they do nothing. */
void http_respond(struct http_exchange *x, int status, struct span headers, struct span body);
void http_stream_start(struct http_exchange *x, int status, struct span headers, struct span data,
                       bool last);
void http_stream_write(struct http_exchange *x, struct span data, bool last);

/* While an exchange has one, nothing goes out, and the first bytes count as taken, as they would in
 * the socket's buffer. It outlasts the release. Its owner must end it soon. */
struct http_hold {
    void (*free)(struct http_hold *hold); /* called when it ends, or the connection does */
};
struct http_hold *http_exchange_hold(const struct http_exchange *x); /* or NULL */
/* Frees the one before. With NULL, what was held goes out. */
void http_exchange_set_hold(struct http_exchange *x, struct http_hold *hold);

/* A finished response is still delivered. An unfinished one is cut, so it cannot look whole. */
void http_exchange_release(struct http_exchange *x);
/* Drops the backlog and the connection, as if the client had gone. Release it all the same. */
void http_exchange_abort(struct http_exchange *x);
