/* sharing.h: how the schedulers of several nodes share one upstream. Each reports often, and reads
 * the latest report of every other. Pure: the time is passed in, and the caller locks. */
#pragma once
#include "core/policy/scheduler/scheduler.h"
#include "lib/base/buf.h"

enum { NODES_MAX = 64 };

struct replica_window_report {
    int64_t claim;          /* under a fixed concurrency: the most that it may have in flight */
    int64_t urgent, demand; /* in flight or queued: foreground, and all */
    struct replica_load load;
};

struct scheduler_report {
    uint64_t node;
    struct node_demand {
        int64_t queued, in_flight; /* the second counts calls that need no entry too */
    } demand;
    struct meter_report meter;
    struct replica_window_report windows[CONFIG_REPLICAS_MAX];
};

/* Until it hears from the others, it has one part in `nodes` of each limit. Also for an outage. */
void scheduler_partition(struct scheduler *scheduler, int64_t nodes);
/* Leaves `node` and `demand` to the caller. */
void scheduler_report(struct scheduler *scheduler, struct scheduler_report *report, int64_t now);
/* `reports` is this node's latest, and then the others' as they were once that had been stored.
 * `turn` is about the same on all, and decides who gets a place that cannot be divided.
 * True if it wants a larger share than it claimed, so that reporting again at once would help. */
bool scheduler_hear(struct scheduler *scheduler, const struct scheduler_report *reports,
                    size_t count, int64_t turn, int64_t now);

void scheduler_report_encode(const struct scheduler_report *report, size_t replica_count,
                             struct buf *out);
/* False if it is damaged, or about another number of replicas. */
MUST_USE bool scheduler_report_decode(struct span bytes, size_t replica_count,
                                      struct scheduler_report *report);
