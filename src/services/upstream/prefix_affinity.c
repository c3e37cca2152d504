#include "services/upstream/prefix_affinity.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { ROWS = 1 << 16, WAYS = 8, REPLICA_BITS = 6 };
#define PLACE_MASK UINT64_C(0xFFFFFFFF)

/* An entry is the top half of the reference's hash, a hash of the upstream's name, and the replica.
 * A row has its newest first. Two writers at once may lose one entry, which does no harm. */
struct prefix_affinity {
    _Atomic uint64_t rows[ROWS][WAYS];
};

struct prefix_affinity *prefix_affinity_new(void) {
    return calloc(1, sizeof(struct prefix_affinity));
}

static uint64_t place_of(const struct upstream *upstream) {
    return span_hash(span_of(upstream->name)) << REPLICA_BITS & PLACE_MASK;
}

static void note(struct prefix_affinity *affinity, uint64_t reference, uint64_t place) {
    uint64_t entry = (reference & ~PLACE_MASK) | (place & PLACE_MASK);
    _Atomic uint64_t *row = affinity->rows[reference % ROWS];
    for (size_t way = 0; way < WAYS && entry; way++)
        entry = atomic_exchange_explicit(&row[way], entry, memory_order_relaxed);
}

void prefix_affinity_note(struct prefix_affinity *affinity, const struct references *issued,
                          const struct upstream *upstream, size_t replica) {
    for (size_t i = 0; i < REFERENCES_KEPT && issued->newest[i]; i++)
        note(affinity, issued->newest[i], place_of(upstream) | replica);
}

int prefix_affinity_find(const struct prefix_affinity *affinity, const struct references *used,
                         const struct upstream *upstream) {
    for (size_t i = 0; i < REFERENCES_KEPT && used->newest[i]; i++) {
        for (size_t way = 0; way < WAYS; way++) {
            uint64_t entry = atomic_load_explicit(&affinity->rows[used->newest[i] % ROWS][way],
                                                  memory_order_relaxed);
            if ((entry ^ used->newest[i]) & ~PLACE_MASK)
                continue;
            uint64_t replica = (entry & PLACE_MASK) ^ place_of(upstream);
            return replica < upstream->replica_count ? (int)replica : NONE;
        }
    }
    return NONE;
}
