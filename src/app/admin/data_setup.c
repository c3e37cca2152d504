/* GET /pacer/workflows and /pacer/queue: what the file sets, and how busy this node is now. */
#include <math.h>

#include "app/admin/data_pages.h"
#include "app/admin/status_pages.h"
#include "lib/base/clock.h"

static json_t *limit_or_null(int64_t limit) {
    return limit == NONE ? json_null() : json_integer(limit);
}

static json_t *real_or_null(double value) {
    return isnan(value) ? json_null() : json_real(value);
}

static json_t *describe_workflow(const struct workflow *workflow) {
    static const char *const classes[] = {[CLASS_REALTIME] = "realtime",
                                          [CLASS_INTERACTIVE] = "interactive",
                                          [CLASS_BACKGROUND] = "background"};
    const struct budget *budget = &workflow->budget;
    json_t *models = json_array();
    for (size_t i = 0; i < budget->model_count; i++)
        json_array_append_new(models, json_string(budget->models[i]->name));
    return json_pack(
        "{ss sb ss so so so so so so so so so so}", "name", workflow->name, "in_file",
        workflow->in_file, "class", classes[budget->class], "models", models, "max_ttft_ms",
        limit_or_null(budget->max_ttft_ms), "max_tpot_ms", limit_or_null(budget->max_tpot_ms),
        "max_first_answer_ms", limit_or_null(budget->max_first_answer_ms), "max_total_ms",
        limit_or_null(workflow->sets_deadline ? budget->max_total_ms : NONE), "max_input_tokens",
        limit_or_null(budget->max_input_tokens), "max_output_tokens",
        limit_or_null(budget->max_output_tokens), "max_cost_usd",
        real_or_null(budget->max_cost_usd), "error_budget", real_or_null(budget->error_budget),
        "run_target_ms", limit_or_null(workflow->run.target_ms));
}

void data_workflows(struct worker *worker, struct http_exchange *exchange) {
    const struct config *config = worker->state->config;
    json_t *workflows = json_array(), *models = json_array(), *tiers = json_array();
    for (size_t i = 0; i < config->workflow_count; i++)
        json_array_append_new(workflows, describe_workflow(&config->workflows[i]));
    for (size_t i = 0; i < config->model_count; i++)
        json_array_append_new(models, json_string(config->models[i].name));
    for (size_t i = 0; i < config->tier_count; i++)
        json_array_append_new(tiers, json_string(config->tiers[i].name));
    status_page_send(
        worker, exchange, 200,
        json_pack("{so so so}", "workflows", workflows, "models", models, "tiers", tiers));
}

static json_t *describe_concurrency(int64_t concurrency) {
    if (concurrency >= 0)
        return json_integer(concurrency);
    return json_string(concurrency == CONCURRENCY_AUTO ? "auto" : "unlimited");
}

static json_t *describe_upstream(const struct state *state, const struct upstream *upstream) {
    const struct config *config = state->config;
    const struct upstream_load *load = state->upstreams[upstream->index];
    int64_t queued = admission_queued(load->admission);
    json_t *models = json_array();
    for (size_t i = 0; i < config->model_count; i++) {
        if (config->models[i].upstream != upstream)
            continue;
        if (state->admissions[i] != load->admission)
            queued += admission_queued(state->admissions[i]);
        struct health_view health = health_look(state->models[i], 0, true, clock_now());
        json_array_append_new(models,
                              json_pack("{ss si si}", "name", config->models[i].name,
                                        "replicas_down", __builtin_popcountll(health.down),
                                        "replicas_paused", __builtin_popcountll(health.busy)));
    }
    const struct model *unlisted = config->unlisted_model;
    if (unlisted && state->admissions[unlisted->index] != load->admission)
        queued += admission_queued(state->admissions[unlisted->index]);
    return json_pack("{ss ss si so sI sI so}", "name", upstream->name, "kind",
                     kind_names[upstream->kind], "replicas", (int)upstream->replica_count,
                     "concurrency", describe_concurrency(upstream->concurrency), "in_flight",
                     (json_int_t)load->in_flight, "queued", (json_int_t)queued, "models", models);
}

void data_queue(struct worker *worker, struct http_exchange *exchange) {
    const struct state *state = worker->state;
    json_t *upstreams = json_array();
    for (size_t i = 0; i < state->config->upstream_count; i++)
        json_array_append_new(upstreams, describe_upstream(state, &state->config->upstreams[i]));
    status_page_send(worker, exchange, 200, json_pack("{so}", "upstreams", upstreams));
}
