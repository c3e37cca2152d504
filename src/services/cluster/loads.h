/* loads.h: what a node tells the others of its load on each upstream, and what it takes from
 * theirs. One thread at a time. Owns its scratch space, and borrows the state. */
#pragma once
#include "core/policy/scheduler/sharing.h"
#include "services/runtime/state.h"

struct loads;

/* `node` differs between processes. NULL without memory. */
struct loads *loads_new(uint64_t node);
void loads_free(struct loads *loads); /* accepts NULL */

/* Any thread. For an outage; with `only_new`, for the gates of a reload. */
void loads_go_apart(const struct state *state, int64_t nodes, bool only_new);
/* It is kept until the next. `*is_busy` says whether any upstream has a limit or a queue. */
struct span loads_tell(struct loads *loads, const struct state *state, int64_t now, bool *is_busy);

struct told {
    uint64_t node;
    struct span loads;
};

/* With the state last told of. Fewer than NODES_MAX. Returns as scheduler_hear. */
bool loads_hear(struct loads *loads, const struct state *state, const struct told *others,
                size_t count, int64_t now);
