/* shared.h: what a call's dealings with Valkey have in common. Private to gateway/. Loop thread. */
#pragma once
#include "call/call.h"
#include "core/policy/budget/budget.h"
#include "services/cache/distributed_lock.h"

/* When to go on without Valkey's answer: a call keeps half of the time that it has left. */
static inline int64_t shared_give_up_at(const struct call *call, int64_t now) {
    struct progress progress = {.start_time = call->start_time,
                                .streams = call->trace.upstream_stream};
    return now + (budget_next_limit(&call->budget, &progress).at - now) / 2;
}

/* The same for the registry, which waits for a disk. */
static inline int64_t shared_registry_deadline(const struct call *call, int64_t now) {
    enum { WAIT_MS_MAX = 5000 };
    return MIN(shared_give_up_at(call, now), clock_after_ms(now, WAIT_MS_MAX));
}

/* The same claim, before all nodes. It looks for that one key. */
static inline struct distributed_lock shared_claim_of(const struct call *call,
                                                      const struct claim *near, const char *prefix,
                                                      int64_t limit) {
    return (struct distributed_lock){
        .store = {call->worker->valkey, prefix, limit},
        .loop = near->loop,
        .wake = near->wake,
        .key = near->key,
        .request = near->request,
        .query = {&near->key.digest, 1,
                  .lead_ms = remote_lead_ms(call->state->commons->valkey->timeout_ms)}};
}
