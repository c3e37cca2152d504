/* fetch.h: one HTTP request to an origin, and its response, decoded. Loop thread only.
 * It lives in its owner, and never calls back: it posts `wake`, and the owner pulls what has come.
 * Owns its connection. Borrows the origin until closed, and the request's bytes until written. */
#pragma once
#include "lib/net/http/pool.h"

struct fetch;

/* Completes a request's head just before it leaves. The fetch owns it. */
struct fetch_signer {
    /* May replace the first part. Gives 1, IO_FAILED, or IO_WAIT and then posts the fetch's wake.
     */
    int (*sign)(struct fetch_signer *signer, struct fetch *f, struct error *error);
    /* Frees it. `status` is the response's, or NONE. Returns whether that refused a credential
     * which has been renewed since, or is about to be. */
    bool (*finish)(struct fetch_signer *signer, int status);
};

struct fetch_request {
    const struct origin *origin;
    struct span *parts; /* the whole request, head included; changed as it is written */
    size_t part_count;
    int64_t connect_timeout_ms;
    bool expects_no_body; /* it is a HEAD */
    bool needs_new_connection;
    struct fetch_signer *signer; /* may be NULL */
};

enum fetch_event {
    FETCH_WAIT,
    FETCH_HEAD, /* see fetch_head */
    FETCH_DATA, /* see `data` */
    FETCH_END,
    FETCH_FAILED,
};

struct fetch {
    struct connection *connection;
    struct span input; /* read, and not yet parsed */
    struct span data;  /* valid until the next fetch_next on this loop */
    struct gunzip *gunzip;
    struct dial *dial;
    struct pool *pool;
    struct task *wake;
    struct fetch_request request;
    int64_t written_at; /* 0 until the last byte of the request has left */
    bool wrote_any, read_any, has_head, paused;
    bool on_reused_connection;
    bool awaits_signer; /* after a failure: that is what failed */
    bool signer_renews; /* as its `finish` said */
};

/* Starts nothing yet: the first fetch_next does. */
void fetch_init(struct fetch *f, struct pool *pool, const struct fetch_request *request,
                struct task *wake);
/* Input waits in the loop's shared buffer, so once woken, call this until it gives FETCH_WAIT, END
 * or FAILED, or close the fetch. */
enum fetch_event fetch_next(struct fetch *f, struct error *error);
/* Valid from FETCH_HEAD until the next fetch_next. */
const struct http_head *fetch_head(const struct fetch *f);
/* While paused, nothing more is read from the network. After resuming, call fetch_next. */
void fetch_pause(struct fetch *f, bool paused);
/* For an owner who has all that it needs: the connection is kept if the response ends at once. */
void fetch_finish(struct fetch *f);
/* Hangs up, which tells the server to stop. Does nothing to a zeroed or closed fetch. */
void fetch_close(struct fetch *f);

/* Adds the request line, for the origin's path with `path` after it, and the Host header. */
void fetch_add_request_line(struct buf *head, const struct origin *origin, struct span method,
                            struct span path, struct span query);
