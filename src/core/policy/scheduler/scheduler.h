/* scheduler.h: decides when each request goes to an upstream, and to which replica. Once sent, a
 * request can only be cancelled, so that moment is the gateway's one lever. Pure: the time is
 * passed in, and the caller does the locking. Borrows each entry from scheduler_try or
 * scheduler_enqueue to scheduler_leave. After any change, call scheduler_next until NULL. */
#pragma once
#include "core/policy/scheduler/engine_facts.h"
#include "core/policy/scheduler/fair_queue.h"
#include "core/policy/scheduler/rate_meter.h"
#include "core/policy/scheduler/replica_window.h"

struct scheduler {
    int64_t concurrency; /* for each replica; or CONCURRENCY_AUTO, or CONCURRENCY_UNLIMITED */
    struct fair_queue queue;
    struct link arrivals;
    int64_t queued, in_flight;
    int32_t wanting[CLASS_COUNT][CONFIG_REPLICAS_MAX]; /* queued entries that may go to each */
    struct rate_meter meter;
    int64_t typical_output;
    int64_t background_went_at; /* or began to wait */
    /* The time between grants while there is a backlog, for foreground and for background. */
    struct drain {
        int64_t last_at, interval, samples;
    } drains[2];
    size_t replica_count;
    struct replica_window *windows;

    /* In a cluster; see sharing.h. */
    bool is_shared;
    int64_t nodes_partitioned; /* 0 while it hears from the others */
    struct scheduler_peer {
        uint64_t node;
        int64_t used[RATE_SHARED_COUNT]; /* in its latest report */
    } * peers;
    size_t peer_count;
};

/* False without memory. It starts without any limit. */
MUST_USE bool scheduler_init(struct scheduler *scheduler, size_t replica_count);
void scheduler_configure(struct scheduler *scheduler, int64_t concurrency,
                         int64_t requests_per_minute, int64_t tokens_per_minute);
void scheduler_free(struct scheduler *scheduler);

/* Under a fixed concurrency: how many requests this node may have at that replica. */
int64_t scheduler_places(const struct scheduler *scheduler, const struct replica_window *window);
/* Whether background that is queued has waited for so long that it goes first. */
bool scheduler_background_is_overdue(const struct scheduler *scheduler, int64_t now);

/* Grants the entry if nothing goes before it and there is room. */
bool scheduler_try(struct scheduler *scheduler, struct queue_entry *entry, int64_t now);
/* False without memory. */
MUST_USE bool scheduler_enqueue(struct scheduler *scheduler, struct queue_entry *entry,
                                int64_t now);
/* Grants the next entry that can go, or gives NULL. */
struct queue_entry *scheduler_next(struct scheduler *scheduler, int64_t now);
/* Paces and buckets change by themselves, so while any entry waits, ask at least this often. */
enum { SCHEDULER_TICK_MS = 5 };

void scheduler_first_token(struct scheduler *scheduler, struct queue_entry *entry, int64_t now);
/* For an entry in any state. */
void scheduler_leave(struct scheduler *scheduler, struct queue_entry *entry,
                     const struct queue_entry_end *end, int64_t now);

struct forecast {
    int64_t position; /* 1 for the next to go */
    int64_t wait;     /* in the queue; 0 while that cannot be told */
    int64_t ttft;     /* after that; likewise */
};

/* For a queued entry. */
struct forecast scheduler_forecast(struct scheduler *scheduler, const struct queue_entry *entry,
                                   int64_t now);
