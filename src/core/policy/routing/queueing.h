/* queueing.h: how a call's attempt meets its upstream's scheduler, live or replayed. Pure
 * functions. */
#pragma once
#include "core/policy/routing/dispatch.h"
#include "core/policy/scheduler/queue_entry.h"

/* Background work always takes a permit, as a burst of it is how a rate limit gets found. */
static inline bool queueing_needs_permit(const struct budget *budget, bool upstream_has_limits) {
    return upstream_has_limits || budget->class == CLASS_BACKGROUND;
}

/* A call that pacer has preempted was already let in. */
static inline int64_t queueing_limit(const struct dispatch *dispatch, const struct config *config) {
    return dispatch->preemptions ? INT64_MAX : config->limits.queue;
}

static inline void queueing_describe_target(const struct target *target,
                                            struct queue_entry *entry) {
    entry->replicas = target->replicas;
    entry->preferred_replica = target->replica;
    entry->has_affinity = target->has_affinity || target->model->upstream->has_weights;
}
