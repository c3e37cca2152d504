/* site.h: what the traces show of one upstream as a whole: whether its calls slow each other as a
 * batching engine's do, and if so, which engine. One thread at a time. Owns its lists of calls. */
#pragma once
#include "features/whatif/engine_clock.h"
#include "features/whatif/engine_trial.h"

struct site {
    struct map_node node; /* its key is the upstream's name */
    size_t index;
    bool is_hosted, is_engine; /* as configured; it may be neither */
    int64_t slots, kv_tokens;  /* as the engine told; or NONE */
    bool tells_load, tells_kv_use;
    bool has_slow_replica; /* set by its sources. One engine then cannot stand for all replicas */
    struct stretch latest, busiest;

    /* Set by site_conclude. */
    bool has_engine; /* its calls slow each other, by its kind or by their times */
    bool fits_well;  /* otherwise a replay draws its attempts, unless the load changes */
    struct learned_engine engine;
    struct engine_clock clock;
};

/* False without memory. */
MUST_USE bool site_add(struct site *site, const struct observation *seen);
/* After its sources. Calls sent after `known_until` were not added; it may be NEVER. */
void site_conclude(struct site *site, int64_t known_until);
void site_free(struct site *site);
