/* state.h: a configuration, joined to what the loops have learned about the things that it names.
 * Any thread. A state is counted by those who use it, and holds its configuration.
 * Its records are shared with the state before a reload wherever the names are the same. */
#pragma once
#include <stdatomic.h>

#include "config/config.h"

struct upstream_load {
    _Atomic int references;
    _Atomic int64_t in_flight;
};

struct state {
    _Atomic int64_t references;
    const struct config *config;
    struct upstream_load **upstreams; /* by upstream.index */
};

/* `previous` may be NULL. The caller holds the one reference. NULL without memory. */
struct state *state_new(const struct config *config, const struct state *previous);
struct state *state_hold(struct state *state);
void state_release(struct state *state); /* accepts NULL */
