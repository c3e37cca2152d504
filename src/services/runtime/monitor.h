/* monitor.h: the totals behind /metrics, and a bounded queue for each exporter. It owns them, and
 * outlives reloads. monitor_add is for a shard's thread, the rest of a queue for its exporter's. */
#pragma once
#include <stdatomic.h>

#include "services/runtime/counters.h"
#include "services/store/batch.h"

enum export_queue_kind { EXPORT_QUEUE_JSONL, EXPORT_QUEUE_OTLP, EXPORT_QUEUE_COUNT };
extern const char *const export_queue_names[EXPORT_QUEUE_COUNT];

struct export_queue {
    struct batch batch;
    size_t passed;                 /* of the batch's items */
    _Atomic int64_t sent, dropped; /* traces; any thread may read these */
};

struct monitor {
    struct counters *counters;
    struct export_queue export_queues[EXPORT_QUEUE_COUNT];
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
