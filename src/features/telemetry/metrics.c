#include "features/telemetry/metrics.h"

#include <stdio.h>

#include "features/jobs/jobs.h"
#include "features/telemetry/metrics_calls.h"
#include "services/cache/distributed_lock.h"
#include "services/webhook/notifier.h"

static void add_budgets(struct exposition *e, const struct config *config) {
    exposition_family(e, "budget_seconds", "gauge",
                      "A workflow's targets and deadline, before its rules.");
    for (const struct workflow *w = config->workflows;
         w < config->workflows + config->workflow_count; w++) {
        const int64_t ms[] = {[BUDGET_TTFT] = w->budget.max_ttft_ms,
                              [BUDGET_TPOT] = w->budget.max_tpot_ms,
                              [BUDGET_FIRST_ANSWER] = w->budget.max_first_answer_ms,
                              [BUDGET_TOTAL] = w->budget.max_total_ms};
        for (size_t key = 0; key < COUNT(ms); key++) {
            if (ms[key] == NONE)
                continue;
            exposition_open(e, "");
            exposition_label(e, "workflow", span_of(w->name));
            exposition_label(e, "key", span_of(budget_key_names[key]));
            exposition_close(e, (double)ms[key] / 1000);
        }
    }
}

/* The configured models, then the one that stands for any other name. NULL if there is none. */
static const struct model *model_at(const struct config *config, size_t index) {
    return index < config->model_count ? &config->models[index] : config->unlisted_model;
}

int64_t metrics_queued(const struct state *state, const struct upstream *upstream) {
    const struct admission *shared = state->upstreams[upstream->index]->admission;
    int64_t queued = admission_queued(shared);
    for (size_t i = 0; i <= state->config->model_count; i++) {
        const struct model *model = model_at(state->config, i);
        if (model && model->upstream == upstream && state->admissions[i] != shared)
            queued += admission_queued(state->admissions[i]);
    }
    return queued;
}

/* A replica goes by its position, as its URL may hold a secret. */
static void open_for_replica(struct exposition *e, const struct upstream *upstream,
                             size_t replica) {
    char position[24];
    snprintf(position, sizeof position, "%zu", replica + 1);
    exposition_open(e, "");
    exposition_label(e, "upstream", span_of(upstream->name));
    exposition_label(e, "replica", span_of(position));
}

static void add_upstreams(struct exposition *e, const struct state *state) {
    const struct config *config = state->config;
    exposition_family(e, "queued_calls", "gauge", "Calls that wait in pacer for an upstream.");
    for (size_t i = 0; i < config->upstream_count; i++)
        exposition_sample(e, "upstream", config->upstreams[i].name,
                          (double)metrics_queued(state, &config->upstreams[i]));
    exposition_family(e, "attempts_in_flight", "gauge", "Open requests to a replica.");
    for (size_t i = 0; i < config->upstream_count; i++) {
        for (size_t replica = 0; replica < config->upstreams[i].replica_count; replica++) {
            open_for_replica(e, &config->upstreams[i], replica);
            exposition_close(e, (double)state->upstreams[i]->replica_in_flight[replica]);
        }
    }
}

static void add_breakers(struct exposition *e, const struct state *state) {
    exposition_family(e, "breaker_open", "gauge",
                      "1 while a model's replica is passed over for failing.");
    for (size_t i = 0; i <= state->config->model_count; i++) {
        const struct model *model = model_at(state->config, i);
        uint64_t down = model ? health_look(state->models[i], 0, true, clock_now()).down : 0;
        for (size_t replica = 0; model && replica < model->upstream->replica_count; replica++) {
            open_for_replica(e, model->upstream, replica);
            exposition_label(e, "model", span_of(model->name));
            exposition_close(e, (double)(down >> replica & 1));
        }
    }
}

static void add_single(struct exposition *e, const char *name, const char *help, double value) {
    exposition_family(e, name, span_ends(span_of(name), "_total") ? "counter" : "gauge", help);
    exposition_sample(e, NULL, NULL, value);
}

static void add_deliveries(struct exposition *e, const struct metrics_sources *sources) {
    struct store_counts stored = store_counts(sources->store);
    const struct export_queue *export_queues = sources->monitor->export_queues;
    exposition_family(e, "traces_written_total", "counter", "Traces that reached a destination.");
    exposition_sample(e, "to", "store", (double)stored.written);
    for (size_t i = 0; i < EXPORT_QUEUE_COUNT; i++)
        exposition_sample(e, "to", export_queue_names[i], (double)export_queues[i].sent);
    exposition_family(e, "traces_dropped_total", "counter", "Traces that never will.");
    exposition_sample(e, "to", "store", (double)stored.dropped);
    for (size_t i = 0; i < EXPORT_QUEUE_COUNT; i++)
        exposition_sample(e, "to", export_queue_names[i], (double)export_queues[i].dropped);
    add_single(e, "store_failing", "1 while traces cannot be stored.", stored.failing);
    if (stored.is_shared) {
        add_single(e, "postgres_up", "1 while PostgreSQL answers.", !stored.is_cut_off);
        add_single(e, "traces_spooled", "Traces that wait on local disk for PostgreSQL.",
                   (double)stored.waiting);
    }
    add_single(e, "webhook_messages_lost_total", "Messages that no webhook took.",
               (double)notifier_lost_in_all());
}

static void add_alerts(struct exposition *e, const struct config *config,
                       struct alert_board *board) {
    json_t *list = alert_board_get(board);
    e->out->failed |= !list;
    exposition_family(e, "alert_firing", "gauge", "How many of an alert's groups are firing.");
    for (size_t i = 0; i < config->alert_count; i++) {
        size_t firing = 0;
        for (size_t j = 0; j < json_array_size(list); j++) {
            const json_t *entry = json_array_get(list, j);
            firing +=
                span_is(span_of(json_string_value(json_object_get(entry, "state"))), "firing") &&
                span_is(span_of(json_string_value(json_object_get(entry, "name"))),
                        config->alerts[i].name);
        }
        exposition_sample(e, "alert", config->alerts[i].name, (double)firing);
    }
    json_decref(list);
    if (config->alert_count == 0)
        return;
    add_single(e, "alerts_failing", "1 while the alerts cannot be judged.", board->failing);
    exposition_family(e, "alert_messages_total", "counter",
                      "Tries at telling a webhook of an alert, and messages given up.");
    exposition_sample(e, "outcome", "delivered", (double)board->delivered);
    exposition_sample(e, "outcome", "failed", (double)board->failed_tries);
    exposition_sample(e, "outcome", "lost", (double)board->lost);
}

static void add_jobs(struct exposition *e, const struct job_gauges *gauges) {
    exposition_family(e, "jobs", "gauge", "Jobs that have not ended, on all nodes.");
    for (size_t state = 0; state < JOB_OPEN_STATES; state++)
        exposition_sample(e, "state", job_state_names[job_open_states[state]],
                          (double)gauges->by_state[state]);
    add_single(e, "job_items_in_flight", "Items of jobs that this node is running.",
               (double)gauges->items_in_flight);
}

void metrics_write(struct buf *out, const struct metrics_sources *sources) {
    struct exposition e = {.out = out};
    exposition_family(&e, "build_info", "gauge", "Always 1.");
    exposition_sample(&e, "version", PACER_VERSION, 1);
    add_budgets(&e, sources->state->config);
    add_upstreams(&e, sources->state);
    add_breakers(&e, sources->state);
    add_single(&e, "cache_bytes", "Memory that the response cache holds.",
               (double)cache_bytes(sources->cache));
    add_single(&e, "cache_waiters", "Calls that wait for the answer to an identical call.",
               (double)(cache_waiters(sources->cache) + cache_waiters(sources->idempotent_answers) +
                        distributed_lock_followers));
    metrics_add_engines(&e, sources->engines);
    add_deliveries(&e, sources);
    add_jobs(&e, jobs_gauges(sources->jobs));
    add_alerts(&e, sources->state->config, sources->alerts);
    metrics_add_calls(&e, sources->monitor->counters);
}
