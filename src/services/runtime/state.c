#include "services/runtime/state.h"

#include <stdlib.h>

#include "lib/base/lock.h"
#include "services/quota/ledger_import.h"
#include "services/quota/spend_flusher.h"
#include "services/runs/run_rows.h"
#include "services/runs/runs.h"
#include "services/store/store.h"

static bool is_same_upstream(const struct upstream *a, const struct upstream *b) {
    if (strcmp(a->name, b->name) != 0 || a->url_count != b->url_count)
        return false;
    for (size_t i = 0; i < a->url_count; i++)
        if (strcmp(a->urls[i], b->urls[i]) != 0)
            return false;
    return true;
}

static struct upstream_load *load_for(const struct config *config, const struct upstream *upstream,
                                      const struct state *previous) {
    struct upstream_load *load = NULL;
    for (size_t i = 0; previous && i < previous->config->upstream_count; i++)
        if (is_same_upstream(&previous->config->upstreams[i], upstream))
            load = previous->upstreams[i];
    if (!load && (load = calloc(1, sizeof *load)) &&
        !(load->admission = admission_new(upstream->replica_count))) {
        free(load);
        return NULL;
    }
    if (load) {
        if (load->references++ == 0)
            engine_traits_init(&load->engine);
        admission_configure(load->admission, upstream);
        admission_expect(load->admission, config, upstream);
    }
    return load;
}

static void release_load(struct upstream_load *load) {
    if (load && --load->references == 0) {
        admission_release(load->admission);
        engine_traits_free(&load->engine);
        free(load);
    }
}

static const struct model *same_model_before(const struct model *model,
                                             const struct state *previous) {
    const struct model *before = NULL;
    if (previous)
        before = model->name ? config_model(previous->config, span_of(model->name))
                             : previous->config->unlisted_model;
    return before && is_same_upstream(before->upstream, model->upstream) &&
                   span_equal(span_of(before->upstream_name), span_of(model->upstream_name))
               ? before
               : NULL;
}

static bool add_model(struct state *state, const struct model *model,
                      const struct state *previous) {
    const struct model *before = same_model_before(model, previous);
    const struct upstream *upstream = model->upstream;
    struct admission **admission = &state->admissions[model->index];
    if (upstream_shares_admission(upstream))
        *admission = admission_hold(state->upstreams[upstream->index]->admission);
    else if (before && !upstream_shares_admission(before->upstream))
        *admission = admission_hold(previous->admissions[before->index]);
    else
        *admission = admission_new(upstream->replica_count);
    state->models[model->index] =
        before ? health_hold(previous->models[before->index]) : health_new(upstream->replica_count);
    if (upstream->has_accounts &&
        !(state->rates[model->index] = account_rates_new(upstream->replica_count)))
        return false;
    return *admission && state->models[model->index];
}

static bool add_pressure(struct state *state, const struct workflow *workflow,
                         const struct state *previous) {
    const struct workflow *before =
        previous ? config_workflow(previous->config, span_of(workflow->name)) : NULL;
    struct pressure **pressure = &state->workflows[workflow->index];
    *pressure = pressure_new(workflow, before ? previous->workflows[before->index] : NULL);
    return *pressure || !pressure_is_needed(workflow);
}

static void release_commons(struct commons *commons) {
    if (!commons || --commons->references)
        return;
    pthread_mutex_destroy(&commons->retry_budget_lock);
    free(commons->prefixes);
    credentials_free(commons->credentials);
    ledger_free(commons->ledger);
    runs_free(commons->runs);
    key_index_free(commons->keys);
    valkey_server_free(commons->valkey);
    free(commons);
}

static bool add_commons(struct state *state, const struct state *previous) {
    struct commons *commons = previous ? previous->commons : calloc(1, sizeof *commons);
    if (!commons)
        return false;
    state->commons = commons;
    if (commons->references++ == 0) {
        pthread_mutex_init(&commons->retry_budget_lock, NULL);
        commons->prefixes = prefix_affinity_new();
        commons->ledger = ledger_new();
        commons->runs = runs_new();
        commons->keys = key_index_new();
        commons->credentials = credentials_new();
    }
    state->auth = (struct auth){state->config, commons->keys};
    return commons->keys && commons->prefixes && commons->ledger && commons->runs &&
           commons->credentials;
}

static bool add_records(struct state *state, const struct state *previous) {
    const struct config *config = state->config;
    state->upstreams = calloc(config->upstream_count, sizeof(void *));
    state->models = calloc(config->model_count + 1, sizeof(void *));
    state->admissions = calloc(config->model_count + 1, sizeof(void *));
    state->rates = calloc(config->model_count + 1, sizeof(void *));
    state->workflows = calloc(config->workflow_count, sizeof(void *));
    bool whole =
        state->upstreams && state->models && state->admissions && state->rates && state->workflows;
    for (size_t i = 0; whole && i < config->upstream_count; i++)
        whole = (state->upstreams[i] = load_for(config, &config->upstreams[i], previous)) != NULL;
    for (size_t i = 0; whole && i <= config->model_count; i++) {
        const struct model *model =
            i < config->model_count ? &config->models[i] : config->unlisted_model;
        whole = !model || add_model(state, model, previous);
    }
    for (size_t i = 0; whole && i < config->workflow_count; i++)
        whole = add_pressure(state, &config->workflows[i], previous);
    return whole;
}

static bool has_limits(const struct config *config) {
    bool any = quota_is_set(&config->spend);
    for (size_t i = 0; i < config->tier_count; i++)
        any |=
            quota_is_set(&config->tiers[i].per_tenant) || quota_is_set(&config->tiers[i].per_user);
    return any;
}

static void destroy(struct state *state) {
    const struct config *config = state->config;
    for (size_t i = 0; state->upstreams && i < config->upstream_count; i++)
        release_load(state->upstreams[i]);
    for (size_t i = 0; state->admissions && i <= config->model_count; i++)
        admission_release(state->admissions[i]);
    for (size_t i = 0; state->models && i <= config->model_count; i++)
        health_release(state->models[i]);
    for (size_t i = 0; state->workflows && i < config->workflow_count; i++)
        pressure_free(state->workflows[i]);
    for (size_t i = 0; state->rates && i <= config->model_count; i++)
        account_rates_free(state->rates[i]);
    free(state->rates);
    free(state->upstreams);
    free(state->models);
    free(state->admissions);
    free(state->workflows);
    release_commons(state->commons);
    config_release(config);
    free(state);
}

struct state *state_new(const struct config *config, const struct state *previous) {
    struct state *state = calloc(1, sizeof *state);
    if (!state)
        return NULL;
    state->references = 1;
    state->config = config_hold(config);
    if (!add_commons(state, previous) || !add_records(state, previous)) {
        destroy(state);
        return NULL;
    }
    ledger_configure(state->commons->ledger, config->limits.accounts, has_limits(config));
    ledger_catch_up(state->commons->ledger, quota_time_now()); /* a new limit counts all so far */
    return state;
}

struct state *state_hold(struct state *state) {
    atomic_fetch_add_explicit(&state->references, 1, memory_order_relaxed);
    return state;
}

void state_release(struct state *state) {
    if (state && --state->references == 0)
        destroy(state);
}

void state_earn_retries(struct state *state, int64_t now) {
    HOLD_LOCK(&state->commons->retry_budget_lock);
    retry_budget_earn(&state->commons->retry_budget, &state->config->retry_budget, now);
}

bool state_spend_retry(struct state *state, int64_t now) {
    HOLD_LOCK(&state->commons->retry_budget_lock);
    return retry_budget_spend(&state->commons->retry_budget, &state->config->retry_budget, now);
}

struct demand state_demand(const struct state *state, const struct budget *budget) {
    struct demand demand = {budget->model_count ? 0 : admission_queued(NULL), 0};
    for (size_t i = 0; i < state->config->upstream_count; i++) {
        bool is_used = !budget->model_count;
        for (size_t j = 0; j < budget->model_count && !is_used; j++)
            is_used = budget->models[j]->upstream->index == i;
        struct node_demand others = admission_elsewhere(state->upstreams[i]->admission);
        demand.in_flight += is_used ? state->upstreams[i]->in_flight + others.in_flight : 0;
        demand.queued += budget->model_count ? 0 : others.queued;
    }
    for (size_t i = 0; i < budget->model_count; i++) {
        const struct admission *admission = state->admissions[budget->models[i]->index];
        bool is_new = true;
        for (size_t j = 0; j < i; j++)
            is_new &= state->admissions[budget->models[j]->index] != admission;
        if (is_new)
            demand.queued += admission_queued(admission) + admission_elsewhere(admission).queued;
    }
    return demand;
}

struct store *state_open_store(const struct location *location, const struct retention *retention,
                               size_t shards, struct error *error) {
    notes_register(NOTE_RUN_PART, &run_notes);
    /* The import comes before retention can remove a trace that the ledger lacks. */
    return store_open(location, retention, shards, ledger_import_directory, error);
}
