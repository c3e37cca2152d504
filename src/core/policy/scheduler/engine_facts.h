/* engine_facts.h: what one replica's engine tells of itself. Plain data. */
#pragma once
#include <stdint.h>

/* Each figure is NONE where the engine does not tell it. */
struct engine_facts {
    int64_t slots;            /* the most requests that it runs at once */
    int64_t kv_tokens;        /* the size of the KV cache that they share */
    int64_t running, waiting; /* from all its clients */
    double kv_use;            /* from 0 to 1 */
};
