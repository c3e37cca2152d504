/* scheduler.h: decides when each request goes to an upstream, and to which replica. Once sent, a
 * request can only be cancelled, so it also decides which to cancel. Pure: the time is
 * passed in, and the caller does the locking. Borrows each entry from scheduler_try or
 * scheduler_enqueue to scheduler_leave. After any change, call scheduler_next and then
 * scheduler_next_preempted, each until NULL. */
#pragma once
#include "core/policy/scheduler/fair_queue.h"
#include "core/policy/scheduler/floods.h"
#include "core/policy/scheduler/rate_meter.h"
#include "core/policy/scheduler/replica_window.h"

struct scheduler {
    int64_t concurrency; /* for each replica; or CONCURRENCY_AUTO, or CONCURRENCY_UNLIMITED */
    struct fair_queue queue;
    struct link arrivals;
    int64_t queued, in_flight;
    int32_t wanting[RANK_COUNT][CONFIG_REPLICAS_MAX]; /* queued entries that may go to each */
    struct rate_meter meter;
    struct floods floods;
    int64_t floods_judged_at;
    struct answers {
        int64_t length; /* 0 until one has ended */
        double capped_share;
    } answers[2];                /* of those that yield, and of the protected */
    int64_t went_at[RANK_COUNT]; /* or began to wait */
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
/* Room is kept for foreground with these targets, even while none comes. */
void scheduler_expect(struct scheduler *scheduler, struct targets configured);
void scheduler_note_engine(struct scheduler *scheduler, size_t replica,
                           const struct engine_facts *facts, int64_t now);
void scheduler_free(struct scheduler *scheduler);

/* While it has none, foreground needs no entry. */
bool scheduler_has_limits(const struct scheduler *scheduler);
/* Under a fixed concurrency: how many requests this node may have at that replica. */
int64_t scheduler_places(const struct scheduler *scheduler, const struct replica_window *window);
/* Whether those of a rank that yields have waited for so long that one goes first. */
bool scheduler_is_overdue(const struct scheduler *scheduler, enum rank rank, int64_t now);

/* Grants the entry if nothing goes before it and there is room. */
bool scheduler_try(struct scheduler *scheduler, struct queue_entry *entry, int64_t now);
/* False without memory. */
MUST_USE bool scheduler_enqueue(struct scheduler *scheduler, struct queue_entry *entry,
                                int64_t now);
/* The same, for a queue that takes `limit` and has `waiting`, at this upstream and others. False
 * also if it has no place for the entry. */
MUST_USE bool scheduler_enqueue_within(struct scheduler *scheduler, struct queue_entry *entry,
                                       int64_t waiting, int64_t limit, int64_t now);
/* Grants the next entry that can go, or gives NULL. */
struct queue_entry *scheduler_next(struct scheduler *scheduler, int64_t now);
/* Marks the next granted entry that has to make room, or gives NULL. See queue_entry.h. */
struct queue_entry *scheduler_next_preempted(struct scheduler *scheduler, int64_t now);
/* Paces and buckets change by themselves. While this gives an entry, one that is likely to stay,
 * ask both of those at least once in each tick. */
struct queue_entry *scheduler_needs_ticks(const struct scheduler *scheduler);
enum { SCHEDULER_TICK_MS = 5 };

void scheduler_first_token(struct scheduler *scheduler, struct queue_entry *entry, int64_t now);
/* For an entry in any state. `end` is NULL if nothing was sent. */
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
