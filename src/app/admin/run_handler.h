/* run_handler.h: one request about a run, while it is answered. Private to the run routes.
 * Loop thread only. It owns its arena, link and search, and borrows the exchange.
 * Each step is run once nothing is awaited any more, and only run_routes.c frees the visit. */
#pragma once
#include <jansson.h>

#include "core/api/api_error.h"
#include "lib/net/http/http_server.h"
#include "lib/net/io/offload.h"
#include "services/runs/run_link.h"

#define RUNS_PATH "/pacer/runs/"
#define RUN_LINK_KIND "run"

/* A look in the database, on a reader thread. It owns all that it reads and finds. */
struct run_search {
    struct offload_task offload;
    const struct config *config;
    int64_t call_id;                   /* or NONE, for the run */
    char tenant[IDENTIFIER_MAX + 1];   /* a call's may be empty, for any; it is then filled in */
    char run[IDENTIFIER_MAX + 1];      /* a call's is filled in, if it has one */
    char workflow[IDENTIFIER_MAX + 1]; /* of a call */
    bool is_found, has_failed;
    struct error error;
    struct run_log log;
    struct database *db;
};

struct run_visit;
/* Returns false once it has answered or refused. Else it has set `step`, or asks to be run again.
 */
typedef bool run_step_fn(struct run_visit *v);

struct run_visit {
    struct task task;
    struct timer timer;
    run_step_fn *step, *once_found;
    bool is_idle; /* set by a step that waits for its timer, or for news */
    struct worker *worker;
    struct http_exchange *exchange;
    const struct http_request *request;
    struct arena arena;

    struct span tenant, id;
    bool names_tenant, is_bound;
    const struct access_key *key; /* if it is kept to some workflows */
    const struct config *config;  /* held for that key */
    bool may_create;
    struct span owner;    /* encoded, if the request names a workflow */
    struct run_part part; /* the finish, verdict or status that it brings */
    int64_t call_id;      /* that the verdict is on, or NONE */
    struct run_link link;
    struct run_search *search;
    int64_t search_until;

    int64_t expires_us, statuses_seen, wrote_at; /* of an event stream */
    bool is_listener;

    bool is_refused;
    enum code code;
    int64_t retry_after_s;
    struct error why;
};

#define RUN_REFUSE(v, cause, ...)                                                                  \
    ((v)->is_refused = true, (v)->code = (cause), FAIL(&(v)->why, __VA_ARGS__))

/* run_reading.c. All are false after a refusal. The first sets the tenant, the owner and the
 * expiry. */
MUST_USE bool run_read_caller(struct run_visit *v, const struct access_key *key);
/* Counts the parts that it posts, if its key is bound. */
MUST_USE bool run_keep_pace(struct run_visit *v, size_t parts);
MUST_USE bool run_read_link(struct run_visit *v);
MUST_USE bool run_read_id(struct run_visit *v, struct span encoded);

/* run_bodies.c. The first queues the spans on the link; the rest set `part`. */
MUST_USE bool run_read_spans(struct run_visit *v);
MUST_USE bool run_read_status(struct run_visit *v);
MUST_USE bool run_read_finish(struct run_visit *v);
/* Also sets `id` or `call_id`. */
MUST_USE bool run_read_feedback(struct run_visit *v);

/* run_search.c: replaces `search`. False after a refusal. */
MUST_USE bool run_search_start(struct run_visit *v, int64_t call_id);

/* run_events.c */
run_step_fn run_events_start;
void run_events_end(struct run_visit *v);
void run_events_add_url(struct buf *out, const struct run_visit *v);
