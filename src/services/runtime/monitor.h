/* monitor.h: what is kept for those who watch from outside: the totals behind /metrics, a bounded
 * queue for each exporter, and the alerts' states. It outlives reloads, and owns them all.
 * monitor_add is for a lane's thread, an outlet's other functions for its exporter's thread. */
#pragma once
#include <stdatomic.h>

#include "features/alerts/alert_board.h"
#include "services/runtime/counters.h"
#include "services/store/batch.h"

enum outlet_kind { OUTLET_JSONL, OUTLET_OTLP, OUTLET_COUNT };
extern const char *const outlet_names[OUTLET_COUNT];

struct outlet {
    struct batch batch;
    size_t passed;                 /* of the batch's items */
    _Atomic int64_t sent, dropped; /* traces; any thread may read these */
};

enum { MONITOR_JOB_STATES = 4 };

/* The thread of jobs writes it. */
struct job_census {
    _Atomic int64_t counts[MONITOR_JOB_STATES]; /* as job_open_states, of all nodes */
    _Atomic int64_t items_in_flight;            /* on this one */
    int64_t taken_at;                           /* for that thread alone */
};

struct monitor {
    struct counters *counters;
    struct outlet outlets[OUTLET_COUNT];
    struct alert_board alerts;
    struct job_census jobs;
};

/* NULL without memory. */
struct monitor *monitor_new(size_t lanes);
void monitor_free(struct monitor *monitor); /* accepts NULL */
/* `config` is the one that the call began with, and says which exporters get it. */
void monitor_add(struct monitor *monitor, size_t lane, const struct config *config,
                 const struct trace *trace);

/* The traces that are next in line, which stay valid until they are passed. Returns how many. */
size_t outlet_peek(struct outlet *outlet, const struct batch_item **items);
/* Takes the first `count` of them out of line, as sent or as dropped. */
void outlet_pass(struct outlet *outlet, size_t count, bool were_sent);
/* Counts all that still waits as dropped, and returns how many that was. */
size_t outlet_abandon(struct outlet *outlet);
