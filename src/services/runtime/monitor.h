/* monitor.h: what is kept for those who watch from outside: the totals behind /metrics, a bounded
 * queue for each exporter, and the alerts' states. It outlives reloads, and owns them all.
 * monitor_add is for a shard's thread, an export queue's other functions for its exporter's thread.
 */
#pragma once
#include <stdatomic.h>

#include "features/alerts/alert_board.h"
#include "services/runtime/counters.h"
#include "services/store/batch.h"

enum export_queue_kind { EXPORT_QUEUE_JSONL, EXPORT_QUEUE_OTLP, EXPORT_QUEUE_COUNT };
extern const char *const export_queue_names[EXPORT_QUEUE_COUNT];

struct export_queue {
    struct batch batch;
    size_t passed;                 /* of the batch's items */
    _Atomic int64_t sent, dropped; /* traces; any thread may read these */
};

enum { MONITOR_JOB_STATES = 4 };

/* The thread of jobs writes it. */
struct job_counts {
    _Atomic int64_t counts[MONITOR_JOB_STATES]; /* as job_open_states, of all nodes */
    _Atomic int64_t items_in_flight;            /* on this one */
    int64_t taken_at;                           /* for that thread alone */
};

struct monitor {
    struct counters *counters;
    struct export_queue export_queues[EXPORT_QUEUE_COUNT];
    struct alert_board alerts;
    struct alert_board *alert_board; /* borrowed from the server */
    struct job_counts jobs;
};

/* NULL without memory. */
struct monitor *monitor_new(size_t shards);
void monitor_free(struct monitor *monitor); /* accepts NULL */
/* `config` is the one that the call began with, and says which exporters get it. */
void monitor_add(struct monitor *monitor, size_t shard, const struct config *config,
                 const struct trace *trace);

/* The traces that are next in line, which stay valid until they are passed. Returns how many. */
size_t export_queue_peek(struct export_queue *queue, const struct batch_item **items);
/* Takes the first `count` of them out of line, as sent or as dropped. */
void export_queue_pass(struct export_queue *queue, size_t count, bool were_sent);
/* Counts all that still waits as dropped, and returns how many that was. */
size_t export_queue_abandon(struct export_queue *queue);
