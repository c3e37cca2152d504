/* engine_probe.h: asks one replica's engine what its metrics do not tell: its size, its order of
 * priorities, and what its chat templates do with a partial answer. Loop thread only.
 * Borrows all that it is given. */
#pragma once
#include "services/runtime/worker.h"

struct engine_probe;

/* Keeps the size in `facts`, which it passes to the scheduler. NULL without memory. */
struct engine_probe *engine_probe_new(struct worker *worker, const struct upstream *upstream,
                                      size_t replica, struct upstream_load *load,
                                      struct engine_facts *facts);
/* Has it read the engine's settings from now on. Accepts NULL. */
void engine_probe_follow_settings(struct engine_probe *probe);
void engine_probe_free(struct engine_probe *probe); /* accepts NULL */
