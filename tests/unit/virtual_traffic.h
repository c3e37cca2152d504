/* virtual_traffic.h: seeded chat for the virtual engine, and how it and the bulk beside it fared.
 */
#pragma once
#include <math.h>

#include "lib/base/random.h"
#include "virtual_engine.h"

enum { BULK_AT_S = 10 };

static double next_gap(struct random *r, double rate) {
    return -log(1 - random_unit(r)) / rate;
}

/* Skewed to the small, with that mean. */
static int64_t length(struct random *r, int64_t mean) {
    return 16 + (int64_t)fmin(next_gap(r, 1.0 / (double)mean), 3.5 * (double)mean);
}

static inline void add_chat(struct random *r, double rate, double seconds) {
    for (double at = 0; (at += next_gap(r, rate)) < seconds;)
        world_add(CLASS_INTERACTIVE, at, length(r, 1100), length(r, 210));
}

struct result {
    double attainment, bulk_s, queued_share;
    int64_t ended_at;
    double bulk_work_ms, waste; /* the second as a share of the first */
};

static struct result summarize(void) {
    struct result result = {.ended_at = world->now,
                            .bulk_work_ms = world->useful_ms,
                            .waste = world->wasted_ms / fmax(world->useful_ms, 1)};
    double chats = 0;
    for (size_t i = 0; i < world->count; i++) {
        const struct virtual_call *call = &world->calls[i];
        if (call->is_bulk) {
            result.bulk_s =
                fmax(result.bulk_s, (double)(call->ended_at - EPOCH) / NS_PER_S - BULK_AT_S);
            continue;
        }
        chats++;
        result.attainment += is_good(call);
        result.queued_share += call->granted_at > call->arrives_at;
    }
    result.attainment /= fmax(chats, 1);
    result.queued_share /= fmax(chats, 1);
    return result;
}
