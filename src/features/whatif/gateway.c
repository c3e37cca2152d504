/* What the calls of a replay share, and the fleet through which dispatch sees it. */
#include <stdlib.h>

#include "core/config/models.h"
#include "features/whatif/call.h"

enum { UNLISTED_MAX = 1024, ALL = CONFIG_REPLICAS_MAX };

struct unlisted {
    struct map_node node;
    struct model model;
};

static size_t queue_count(const struct config *config) {
    return config->upstream_count + config->model_count + 1;
}

static bool add_model(struct gateway *gateway, const struct model *model) {
    const struct upstream *upstream = model->upstream;
    struct model_state *state = &gateway->models[model->index];
    state->queue = &gateway->queues[upstream_shares_admission(upstream)
                                        ? upstream->index
                                        : gateway->config->upstream_count + model->index];
    if (model->name)
        state->source = history_source(gateway->replay->plan.history, model, SPAN_NONE);
    return (state->health = health_new(upstream->replica_count)) &&
           (state->queue->gateway || queue_init(state->queue, gateway, upstream));
}

static bool fill(struct gateway *gateway) {
    const struct config *config = gateway->config;
    struct arena *memory = &gateway->memory;
    gateway->models = arena_array(memory, config->model_count + 1, sizeof *gateway->models);
    gateway->queues = arena_array(memory, queue_count(config), sizeof *gateway->queues);
    gateway->in_flight = arena_array(memory, config->upstream_count, sizeof *gateway->in_flight);
    gateway->pressures = arena_array(memory, config->workflow_count, sizeof(void *));
    bool is_whole = !memory->failed;
    for (size_t i = 0; is_whole && i < config->model_count; i++)
        is_whole = add_model(gateway, &config->models[i]);
    for (size_t i = 0; is_whole && i < config->workflow_count; i++)
        is_whole = (gateway->pressures[i] = pressure_new(&config->workflows[i], NULL)) ||
                   !pressure_is_needed(&config->workflows[i]);
    return is_whole && (!config->unlisted_model || add_model(gateway, config->unlisted_model));
}

struct gateway *gateway_for(struct replay *replay, const struct recorded *call) {
    const struct config *config = replay->plan.config;
    struct gateway **gateway =
        &replay->gateways[config ? 0 : call->epoch - replay->plan.history->epochs];
    if (!*gateway && (*gateway = replay_alloc(replay, sizeof **gateway))) {
        **gateway = (struct gateway){replay, config ? config : call->epoch->config,
                                     .memory = arena_with_limit(128 * MIB)};
        replay->lacks_memory |= !fill(*gateway);
    }
    return replay->lacks_memory ? NULL : *gateway;
}

void gateway_free(struct gateway *gateway) {
    if (!gateway)
        return;
    const struct config *config = gateway->config;
    for (size_t i = 0; gateway->models && i <= config->model_count; i++)
        health_release(gateway->models[i].health);
    for (size_t i = 0; gateway->queues && i < queue_count(config); i++)
        if (gateway->queues[i].gateway)
            scheduler_free(&gateway->queues[i].scheduler);
    for (size_t i = 0; gateway->pressures && i < config->workflow_count; i++)
        pressure_free(gateway->pressures[i]);
    map_free(&gateway->unlisted);
    arena_free(&gateway->memory);
    free(gateway);
}

const struct model *gateway_named_model(struct gateway *gateway, struct span name) {
    const struct model *model = history_model(gateway->config, name);
    if (!model || model->name)
        return model;
    struct unlisted *known = MAP_FIND(&gateway->unlisted, name, struct unlisted, node);
    if (!known && gateway->unlisted.count < UNLISTED_MAX &&
        (known = arena_alloc(&gateway->memory, sizeof *known))) {
        known->model = *model;
        model_describe(gateway->config, &known->model, name);
        map_add(&gateway->unlisted, &known->node, arena_copy(&gateway->memory, name));
    }
    return known ? &known->model : model;
}

/* At the upstreams that the workflow's calls can go to. */
static void note_demand(struct gateway *gateway, const struct workflow *workflow) {
    const struct budget *budget = &workflow->budget;
    int64_t queued = budget->model_count ? 0 : gateway->queued, in_flight = 0;
    for (size_t i = 0; !budget->model_count && i < gateway->config->upstream_count; i++)
        in_flight += gateway->in_flight[i][ALL];
    for (size_t i = 0; i < budget->model_count; i++) {
        const struct queue *queue = gateway->models[budget->models[i]->index].queue;
        bool has_new_queue = true, has_new_upstream = true;
        for (size_t j = 0; j < i; j++) {
            has_new_queue &= gateway->models[budget->models[j]->index].queue != queue;
            has_new_upstream &= budget->models[j]->upstream != queue->upstream;
        }
        queued += has_new_queue ? queue->scheduler.queued : 0;
        in_flight += has_new_upstream ? gateway->in_flight[queue->upstream->index][ALL] : 0;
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
    return call_of(fleet)
        ->gateway->in_flight[model->upstream->index][replica == NONE ? ALL : replica];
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
    return retry_budget_spend(&gateway->retry_budget, &gateway->config->retry_budget, now);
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
