/* scheduler.h: decides when each request goes to an upstream, and to which replica. Once sent, a
 * request can only be cancelled, so that moment is the gateway's one lever. Pure: the time is
 * passed in, and the caller does the locking. Borrows each ticket from gate_try or gate_enqueue
 * until gate_leave. After any change, call gate_next until it gives NULL. */
#pragma once
#include "core/policy/scheduler/fair_queue.h"
#include "core/policy/scheduler/rate_meter.h"
#include "core/policy/scheduler/replica_window.h"

struct gate {
    int64_t concurrency; /* for each replica; or CONCURRENCY_AUTO, or CONCURRENCY_UNLIMITED */
    struct fair_queue queue;
    struct link arrivals;
    int64_t queued, in_flight;
    int32_t wanting[CLASS_COUNT][CONFIG_REPLICAS_MAX]; /* queued tickets that may go to each */
    struct rate_meter meter;
    int64_t typical_output;
    int64_t background_went_at; /* or began to wait */
    /* The time between grants while there is a backlog, for foreground and for background. */
    struct drain {
        int64_t last_at, interval, samples;
    } drains[2];
    size_t lane_count;
    struct lane *lanes;

    /* In a cluster; see sharing.h. */
    bool is_shared;
    int64_t nodes_apart; /* 0 while it hears from the others */
    struct gate_peer {
        uint64_t node;
        int64_t used[RATE_SHARED_COUNT]; /* in its latest report */
    } * peers;
    size_t peer_count;
};

/* False without memory. It starts without any limit. */
MUST_USE bool gate_init(struct gate *gate, size_t replica_count);
void gate_configure(struct gate *gate, int64_t concurrency, int64_t requests_per_minute,
                    int64_t tokens_per_minute);
void gate_free(struct gate *gate);

/* Under a fixed concurrency: how many requests this node may have at that replica. */
int64_t gate_places(const struct gate *gate, const struct lane *lane);
/* Whether background that is queued has waited for so long that it goes first. */
bool gate_background_is_overdue(const struct gate *gate, int64_t now);

/* Grants the ticket if nothing goes before it and there is room. */
bool gate_try(struct gate *gate, struct ticket *ticket, int64_t now);
/* False without memory. */
MUST_USE bool gate_enqueue(struct gate *gate, struct ticket *ticket, int64_t now);
/* Grants the next ticket that can go, or gives NULL. */
struct ticket *gate_next(struct gate *gate, int64_t now);
/* Paces and buckets change by themselves, so while any ticket waits, ask at least this often. */
enum { GATE_TICK_MS = 5 };

void gate_first_token(struct gate *gate, struct ticket *ticket, int64_t now);
/* For a ticket in any state. */
void gate_leave(struct gate *gate, struct ticket *ticket, const struct ticket_end *end,
                int64_t now);

struct forecast {
    int64_t position; /* 1 for the next to go */
    int64_t wait;     /* in the queue; 0 while that cannot be told */
    int64_t ttft;     /* after that; likewise */
};

/* For a queued ticket. */
struct forecast gate_forecast(struct gate *gate, const struct ticket *ticket, int64_t now);
