/* handler.h: one request to one of pacer's own routes, from its match to its answer.
 * The handler owns the exchange and its own memory, and holds the state that it began with. It
 * belongs to its loop, but for the time that it is away with another thread. */
#pragma once
#include <jansson.h>

#include "app/admin/admin.h"
#include "core/api/api_error.h"
#include "lib/db/database.h"
#include "lib/net/io/offload.h"
#include "services/auth/signed_link.h"

#define OUT_OF_MEMORY "pacer is out of memory."
#define JSON_HEADERS "content-type: application/json\r\ncache-control: no-store\r\n"

struct handler;
/* On the loop. True to wait: `step` runs again at each wake-up. False to end, which sends the
 * error if there is one, and else `status`, `headers` and `body`. */
typedef bool handler_step(struct handler *h);
typedef void handler_work(struct handler *h);

enum access {
    ACCESS_ADMIN,
    ACCESS_KEY,
    ACCESS_LINK, /* a key, or a signed link that the route checks */
    ACCESS_OPEN,
    ACCESS_MANAGE, /* not even an open gateway lets a request without a key in */
    ACCESS_ADMIN_OR_MANAGE,
};

/* A table of these ends with a zeroed one. */
struct route {
    const char *method; /* "GET HEAD" for both */
    /* `*` is one segment and `**` all the rest; either becomes `id`. A final `/?` is optional. */
    const char *path;
    enum access access;
    handler_step *serve; /* the first step, */
    handler_work *read;  /* or else all the work, as for handler_read */
    size_t size;         /* of a larger struct that starts with the handler, and is zeroed */
    const void *variant; /* for a function that serves several routes */
    const struct layout *layout; /* of the tables that it reads; NULL for those of the traces */
    enum database_use use;       /* of those */
};

struct handler {
    const struct route *route;
    struct admin *admin;
    struct worker *worker;
    struct http_exchange *exchange; /* NULL once it is answered or handed on */
    const struct http_request *request;
    struct state *state;
    const struct config *config;
    const struct access_key *key; /* NULL without one, and for a link */
    bool is_link;
    /* Of the key or the link, or absent. A stream is cut once either is no longer let in. */
    struct span stored_key, own_tenant;
    struct span id, query; /* as sent */
    struct arena arena;
    json_t *json; /* the request's body, once query_read_body has read it */

    int status;
    const char *headers; /* whole lines */
    struct buf body;
    bool is_refused;
    enum code code;
    int64_t retry_after_s;
    struct error why;

    handler_step *step; /* NULL ends it */
    struct task wake;   /* also posted when the client leaves, or has taken all that was sent */
    struct timer timer; /* posts `wake` */
    bool is_away;       /* no step runs until `back` has */
    struct task back;
    bool is_streaming;
    handler_work *on_end;  /* on the loop */
    handler_work *on_free; /* on any thread, for what a read may still be using at the end */

    struct offload_task offload;
    handler_work *work;
    struct database *db; /* during a read */
    const struct config *first_config;
    _Atomic bool has_ended;
    int64_t read_until; /* 0 for no limit */
};

/* NULL if none of the table's routes takes the request. */
const struct route *route_find(const struct route *table, const struct http_request *request,
                               struct span *id);
bool route_takes_link(const struct route *route, const struct http_request *request);
/* The key that a request was let in with, or NULL; and the memory that holds it. */
struct presented {
    const struct access_key *key;
    struct arena arena;
};
struct presented handler_identify(const struct worker *worker, const struct http_head *head);
/* Takes over the exchange and the arena. Access has been checked. */
void handler_start(const struct route *route, struct admin *admin, struct worker *worker,
                   struct http_exchange *exchange, struct span id, struct presented *presented);

/* These return false. They work on any thread that has the handler. The first error counts. */
bool handler_refuse(struct handler *h, enum code code, const char *format, ...) PRINTF_LIKE(3, 4);
bool handler_out_of_memory(struct handler *h);
/* For a failure of pacer's own. It replaces any error, as "not found" may only be what the failure
 * looked like. */
bool handler_fail(struct handler *h, const char *format, ...) PRINTF_LIKE(2, 3);
/* For a struct that starts with its `handler`. */
#define REFUSE(larger, ...) handler_refuse(&(larger)->handler, __VA_ARGS__)
/* Sets `headers`. */
void handler_format_headers(struct handler *h, const char *format, ...) PRINTF_LIKE(2, 3);

/* For an action that is safe to repeat: tells in a header whether it has changed anything. */
void handler_tell_change(struct handler *h, bool has_changed);

/* These two answer at once, and return false. The second takes the page, which may be NULL. */
bool handler_respond(struct handler *h, int status, const char *headers, struct span body);
bool handler_respond_json(struct handler *h, int status, json_t *page);
/* Sends `headers`. A stream that ends without its last piece is cut. */
void handler_start_stream(struct handler *h, struct span data, bool is_last);

/* Every hand-over to another thread is between these two, which are for the loop. No step runs
 * meanwhile, and `then` runs after. The first refuses the request if memory has run out. */
MUST_USE bool handler_hand_over(struct handler *h, handler_step *then);
void handler_take_back(struct handler *h);

/* Runs `work` on a thread of the offload pool, and then the step. False if too much is waiting. */
MUST_USE bool handler_offload(struct handler *h, handler_work *work, handler_step *then);
/* The same on a reader thread, with `db` open on the traces. A failure of either is an API error.
 * If the client of a GET leaves, the handler ends and `db` fails. So `work` may use only `id`,
 * `query`, `json`, the arena and the answer. */
MUST_USE bool handler_read(struct handler *h, handler_work *work, handler_step *then);

/* The same for a long read that changes nothing, whatever its method. It also ends after `most_ms`,
 * with an error. */
MUST_USE bool handler_read_within(struct handler *h, handler_work *work, int64_t most_ms);

/* Checks the query's token. The caller sets the link's kind and id; the tenant is in the arena.
 * One whose key no longer works has expired, and one of a suspended tenant is refused. */
enum link_check handler_check_link(struct handler *h, struct signed_link *link);
