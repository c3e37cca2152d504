/* host.h: what the parts of a running simulator share. Private to sim/, and to its loop's thread.
 * A call owns itself, from sim_accept until its exchange is released. */
#pragma once
#include "app/sim/rate_limit.h"
#include "app/sim/sim.h"
#include "app/sim/writer.h"
#include "lib/net/http/http_server.h"

#define SIM_REPLY_BYTES_MAX (64 * MIB)

/* Each request ends as one of completed, cancelled, refused or broken; until then it is open. */
struct sim_stats {
    int64_t requests, completed, cancelled, refused, broken;
    int64_t rate_limited, faults;
    int64_t open, peak_open;
};

struct sim {
    struct sim_options options; /* `faults` changes as it runs */
    struct loop *loop;
    struct http_server *server;
    pthread_t thread;
    struct task stop, stopped;

    struct engine engine;
    struct task step;
    struct timer step_timer;

    struct rate_limit rate_limit;
    struct random fault_dice, ids;
    struct sim_stats stats;

    /* Scratch, valid within one task. */
    struct jdoc doc;
    struct buf out;
};

struct sim_call {
    struct sim *sim;
    struct http_exchange *exchange;
    struct task task;
    struct timer timer;
    struct sim_plan plan;
    struct sequence sequence;
    struct sim_fault fault;
    struct buf headers;
    int error_status; /* or 0 */
    struct buf error_body;

    enum { SIM_CALL_ARRIVING, SIM_CALL_ANSWERING, SIM_CALL_CUTTING } state;
    int64_t hold_until; /* nothing is sent before this */
    int64_t delivered;  /* tokens */
    bool opened;
};

/* Reads a request to a generating route, decides its outcome, and starts its call. */
void sim_accept(struct sim *sim, struct http_exchange *exchange, enum api api);
/* Answers a request to a token-counting route. */
void sim_count_tokens(struct sim *sim, struct http_exchange *exchange);
/* Starts to deliver it, at its `hold_until`. */
void sim_call_start(struct sim_call *call);
/* The engine's on_token. */
void sim_call_wake(struct sequence *sequence);

/* The server's handler: `context` is the simulator. */
void sim_route(void *context, struct http_exchange *exchange);
/* These two answer at once, and release the exchange. The first sends `sim->out`. */
void sim_respond(struct sim *sim, struct http_exchange *exchange, int status, const char *type);
void sim_refuse(struct sim *sim, struct http_exchange *exchange, enum api api, int status,
                const char *message);
