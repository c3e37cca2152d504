/* run_handler.h: one request about a run. Private to the run routes. Loop thread only. */
#pragma once
#include "app/admin/query.h"
#include "services/runs/run_link.h"

#define RUNS_PATH "/pacer/runs/"
#define RUN_LINK_KIND "run"

struct run_handler;
/* Runs once nothing is awaited. False at the end; else it has set `step`, or runs again. */
typedef bool run_step(struct run_handler *r);

struct run_handler {
    struct handler handler;
    run_step *step, *once_found;
    bool is_idle; /* set by a step that waits for its timer, or for news */

    struct span given[CALLER_NAME_COUNT], tenant, id;
    bool names_tenant, is_bound, may_create;
    const struct access_key *limited_key; /* if it is kept to some workflows */
    struct span owner;                    /* encoded, if the request names a workflow */
    struct run_part part;                 /* the finish, verdict or status that it brings */
    int64_t call_id;                      /* that the verdict is on, or NONE */
    double score;                         /* that goes with the verdict, or NAN */
    struct run_link link;

    int64_t search_until;
    bool is_found;             /* this and the next two are what a reader thread found */
    struct run_log stored;     /* of a run */
    struct span call_workflow; /* of a call, whose run goes to `tenant` and `id` */

    int64_t expires_us, statuses_seen, wrote_at; /* of an event stream */
    bool is_listener;
};

/* run_caller.c: sets the id, the tenant, the owner and the expiry. All these refuse if false. */
MUST_USE bool run_read_caller(struct run_handler *r);
/* Counts the parts that it posts, if its key is bound. */
MUST_USE bool run_check_rate(struct run_handler *r, size_t parts);

/* run_bodies.c. Spans go to the link. The rest set `part`, and feedback also `id` or `call_id`. */
typedef bool run_body_reader(struct run_handler *r, json_t *body);
run_body_reader run_body_spans, run_body_status, run_body_finish, run_body_feedback;
MUST_USE bool run_read_body(struct run_handler *r, run_body_reader *take);

/* run_events.c */
run_step run_events_start;
void run_events_add_url(struct buf *out, const struct run_handler *r);
