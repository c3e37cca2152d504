/* What the calls of a replay share, and the fleet through which dispatch sees it. */
#include <stdlib.h>

#include "features/whatif/call.h"

enum { UNLISTED_MAX = 1024 };

struct unlisted {
    struct map_node node;
    struct model model;
};

static bool is_same_upstream(const struct upstream *one, const struct upstream *other) {
    return strcmp(one->name, other->name) == 0 && one->replica_count == other->replica_count;
}

static bool add_upstream(struct gateway *gateway, const struct upstream *upstream,
                         const struct gateway *previous) {
    struct upstream_state **state = &gateway->upstreams[upstream->index];
    for (size_t i = 0; previous && i < previous->config->upstream_count; i++)
        if (is_same_upstream(&previous->config->upstreams[i], upstream))
            *state = previous->upstreams[i];
    if (!*state) {
        *state = &gateway->own_upstreams[upstream->index];
        if (!queue_init(&(*state)->queue, gateway->replay, upstream))
            return false;
    }
    queue_configure(&(*state)->queue, gateway->config, upstream);
    return true;
}

static bool add_model(struct gateway *gateway, const struct model *model,
                      const struct gateway *previous) {
    const struct upstream *upstream = model->upstream;
    const struct model *before =
        previous && model->name ? config_model(previous->config, span_of(model->name)) : NULL;
    struct model_state *state = &gateway->models[model->index];
    if (history_is_listed(model))
        state->source =
            history_source(gateway->replay->plan.history, gateway->config, model, SPAN_NONE);
    state->health = before && is_same_upstream(before->upstream, upstream) &&
                            previous->models[before->index].source == state->source
                        ? health_hold(previous->models[before->index].health)
                        : health_new(upstream->replica_count);
    state->queue = &gateway->upstreams[upstream->index]->queue;
    if (!upstream_shares_admission(upstream)) {
        if (!queue_init(state->queue = &gateway->queues[model->index], gateway->replay, upstream))
            return false;
        queue_configure(state->queue, gateway->config, upstream);
    }
    return state->health != NULL;
}

static bool fill(struct gateway *gateway, const struct gateway *previous) {
    const struct config *config = gateway->config;
    struct arena *memory = &gateway->memory;
    gateway->models = arena_array(memory, config->model_count + 1, sizeof *gateway->models);
    gateway->queues = arena_array(memory, config->model_count + 1, sizeof *gateway->queues);
    gateway->upstreams = arena_array(memory, config->upstream_count, sizeof(void *));
    gateway->own_upstreams =
        arena_array(memory, config->upstream_count, sizeof *gateway->own_upstreams);
    gateway->pressures = arena_array(memory, config->workflow_count, sizeof(void *));
    bool is_whole = !memory->failed;
    for (size_t i = 0; is_whole && i < config->upstream_count; i++)
        is_whole = add_upstream(gateway, &config->upstreams[i], previous);
    for (size_t i = 0; is_whole && i < config->model_count; i++)
        is_whole = add_model(gateway, &config->models[i], previous);
    for (size_t i = 0; is_whole && i < config->workflow_count; i++)
        is_whole = (gateway->pressures[i] = pressure_new(&config->workflows[i], NULL)) ||
                   !pressure_is_needed(&config->workflows[i]);
    return is_whole &&
           (!config->unlisted_model || add_model(gateway, config->unlisted_model, previous));
}

struct gateway *gateway_for(struct replay *replay, const struct recorded *call) {
    const struct config *config = replay->plan.config;
    struct gateway **gateway =
        &replay->gateways[config ? 0 : call->epoch - replay->plan.history->epochs];
    if (!*gateway && (*gateway = replay_alloc(replay, sizeof **gateway))) {
        **gateway = (struct gateway){replay, config ? config : call->epoch->config,
                                     .memory = arena_with_limit(128 * MIB)};
        replay->lacks_memory |= !fill(*gateway, replay->latest_gateway);
        replay->latest_gateway = *gateway;
    }
    return replay->lacks_memory ? NULL : *gateway;
}

void gateway_free(struct gateway *gateway) {
    if (!gateway)
        return;
    const struct config *config = gateway->config;
    for (size_t i = 0; gateway->models && i <= config->model_count; i++)
        health_release(gateway->models[i].health);
    for (size_t i = 0; gateway->queues && i <= config->model_count; i++)
        if (gateway->queues[i].replay)
            scheduler_free(&gateway->queues[i].scheduler);
    for (size_t i = 0; gateway->own_upstreams && i < config->upstream_count; i++)
        if (gateway->own_upstreams[i].queue.replay)
            scheduler_free(&gateway->own_upstreams[i].queue.scheduler);
    for (size_t i = 0; gateway->pressures && i < config->workflow_count; i++)
        pressure_free(gateway->pressures[i]);
    map_free(&gateway->unlisted);
    arena_free(&gateway->memory);
    free(gateway);
}

const struct model *gateway_named_model(struct gateway *gateway, struct span name) {
    const struct model *model = history_model(gateway->config, name);
    if (!model || history_is_listed(model))
        return model;
    struct unlisted *known = MAP_FIND(&gateway->unlisted, name, struct unlisted, node);
    if (!known && gateway->unlisted.count < UNLISTED_MAX &&
        (known = arena_alloc(&gateway->memory, sizeof *known))) {
        gateway->replay->lacks_memory |=
            !wildcard_describe(gateway->config, name, &gateway->memory, &known->model);
        if (gateway->replay->lacks_memory)
            return NULL;
        map_add(&gateway->unlisted, &known->node, arena_copy(&gateway->memory, name));
    }
    return known ? &known->model : model;
}

/* At the upstreams that the workflow's calls can go to. */
static void note_demand(struct gateway *gateway, const struct workflow *workflow) {
    const struct budget *budget = &workflow->budget;
    int64_t queued = budget->model_count ? 0 : gateway->replay->queued, in_flight = 0;
    for (size_t i = 0; !budget->model_count && i < gateway->config->upstream_count; i++)
        in_flight += gateway->upstreams[i]->in_flight;
    for (size_t i = 0; i < budget->model_count; i++) {
        const struct queue *queue = gateway->models[budget->models[i]->index].queue;
        bool has_new_queue = true, has_new_upstream = true;
        for (size_t j = 0; j < i; j++) {
            has_new_queue &= gateway->models[budget->models[j]->index].queue != queue;
            has_new_upstream &= budget->models[j]->upstream != budget->models[i]->upstream;
        }
        queued += has_new_queue ? queue->scheduler.queued : 0;
        in_flight += has_new_upstream
                         ? gateway->upstreams[budget->models[i]->upstream->index]->in_flight
                         : 0;
    }
    pressure_note_demand(gateway->pressures[workflow->index], queued, in_flight,
                         gateway->replay->now);
}

uint64_t gateway_pressure(struct gateway *gateway, const struct workflow *workflow) {
    if (pressure_watches_demand(gateway->pressures[workflow->index]))
        note_demand(gateway, workflow);
    return pressure_read(gateway->pressures[workflow->index], gateway->replay->now);
}

static struct replayed_call *call_of(const struct fleet *fleet) {
    return CONTAINER_OF(fleet->random, struct replayed_call, random);
}

static struct health_view look(const struct fleet *fleet, const struct model *model, int64_t now) {
    const struct replayed_call *call = call_of(fleet);
    return health_look(state_of(call, model)->health, call->workload, call->terms.streams, now);
}

static int64_t in_flight(const struct fleet *fleet, const struct model *model, int replica) {
    const struct upstream_state *upstream =
        call_of(fleet)->gateway->upstreams[model->upstream->index];
    return replica == NONE ? upstream->in_flight : upstream->replica_in_flight[replica];
}

static int warm_replica(const struct fleet *fleet, const struct model *model) {
    return prefixes_warm_replica(call_of(fleet), model->upstream);
}

static int claim_replica_probe(const struct fleet *fleet, const struct model *model, int64_t now) {
    return health_claim_replica_probe(state_of(call_of(fleet), model)->health,
                                      &model->upstream->breaker, now);
}

static bool claim_speed_probe(const struct fleet *fleet, const struct model *model, int64_t now) {
    const struct replayed_call *call = call_of(fleet);
    return health_claim_speed_probe(state_of(call, model)->health, call->workload,
                                    model->upstream->breaker.cooldown_ms, now);
}

static bool try_admit(const struct fleet *fleet, struct target *target, int64_t now) {
    (void)now;
    return queue_try(call_of(fleet), target);
}

static bool spend_retry(const struct fleet *fleet, int64_t now) {
    struct gateway *gateway = call_of(fleet)->gateway;
    return retry_budget_spend(&gateway->replay->retry_budget, &gateway->config->retry_budget, now);
}

struct fleet gateway_fleet(struct replayed_call *call) {
    return (struct fleet){.context = call,
                          .random = &call->random,
                          .health = look,
                          .in_flight = in_flight,
                          .warm_replica = warm_replica,
                          .claim_replica_probe = claim_replica_probe,
                          .claim_speed_probe = claim_speed_probe,
                          .try_admit = try_admit,
                          .spend_retry = spend_retry};
}
