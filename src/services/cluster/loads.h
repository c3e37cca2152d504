/* loads.h: what a node tells the others of its load on each upstream, and what it takes from
 * theirs. One thread at a time. Owns its scratch space, and borrows the state. */
#pragma once
#include "core/policy/scheduler/sharing.h"
#include "services/runtime/state.h"

struct loads {
    uint64_t node; /* differs between processes */
    struct buf told, entry;
    struct scheduler_report reports[NODES_MAX];
};

void loads_init(struct loads *loads, uint64_t node);
void loads_free(struct loads *loads);

/* Any thread. For an outage; with `only_new`, for the schedulers that a reload adds. */
void loads_partition(const struct state *state, int64_t nodes, bool only_new);
/* It is kept until the next. `*is_busy` says whether any upstream has a limit or a queue. */
struct span loads_tell(struct loads *loads, const struct state *state, int64_t now, bool *is_busy);

struct node_loads {
    uint64_t node;
    struct span loads;
};

/* With the state last told of. Fewer than NODES_MAX. Returns as scheduler_hear. */
bool loads_hear(struct loads *loads, const struct state *state, const struct node_loads *others,
                size_t count, int64_t now);
