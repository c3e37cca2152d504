/* scenario.h: the demo's make-believe product: its engines and its budgets.
 * Constant data and pure functions. */
#pragma once
#include "app/sim/sim.h"

enum demo_engine { DEMO_GPUS, DEMO_HOSTED, DEMO_ENGINE_COUNT };

struct sim_options demo_engine_options(enum demo_engine engine);
/* The gateway's configuration, for engines on these loopback ports. */
void demo_write_config(const int ports[DEMO_ENGINE_COUNT], struct buf *out);
