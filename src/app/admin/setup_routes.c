/* What the file sets, and how busy this node is now. */
#include <math.h>

#include "app/admin/routes.h"
#include "features/telemetry/metrics.h"
#include "lib/json/values.h"

static json_t *describe_workflow(const struct workflow *workflow) {
    static const char *const classes[] = {[CLASS_REALTIME] = "realtime",
                                          [CLASS_INTERACTIVE] = "interactive",
                                          [CLASS_BACKGROUND] = "background"};
    const struct budget *budget = &workflow->budget;
    json_t *models = json_array();
    for (size_t i = 0; i < budget->model_count; i++)
        json_array_append_new(models, json_string(budget->models[i]->name));
    return json_pack("{ss sb ss so so so so so so so so so so}", "name", workflow->name, "in_file",
                     workflow->in_file, "class", classes[budget->class], "models", models,
                     "max_ttft_ms", json_integer_or_null(budget->max_ttft_ms), "max_tpot_ms",
                     json_integer_or_null(budget->max_tpot_ms), "max_first_answer_ms",
                     json_integer_or_null(budget->max_first_answer_ms), "max_total_ms",
                     json_integer_or_null(workflow->sets_deadline ? budget->max_total_ms : NONE),
                     "max_input_tokens", json_integer_or_null(budget->max_input_tokens),
                     "max_output_tokens", json_integer_or_null(budget->max_output_tokens),
                     "max_cost_usd", json_real_or_null(budget->max_cost_usd), "error_budget",
                     json_real_or_null(budget->error_budget), "run_target_ms",
                     json_integer_or_null(workflow->run.target_ms));
}

static bool serve_workflows(struct handler *h) {
    const struct config *config = h->config;
    json_t *workflows = json_array(), *models = json_array(), *tiers = json_array();
    for (size_t i = 0; i < config->workflow_count; i++)
        json_array_append_new(workflows, describe_workflow(&config->workflows[i]));
    for (size_t i = 0; i < config->model_count; i++)
        json_array_append_new(models, json_string(config->models[i].name));
    for (size_t i = 0; i < config->tier_count; i++)
        json_array_append_new(tiers, json_string(config->tiers[i].name));
    return handler_respond_json(
        h, 200, json_pack("{so so so}", "workflows", workflows, "models", models, "tiers", tiers));
}

static json_t *describe_concurrency(int64_t concurrency) {
    if (concurrency >= 0)
        return json_integer(concurrency);
    return json_string(concurrency == CONCURRENCY_AUTO ? "auto" : "unlimited");
}

static json_t *describe_rates(struct admission *admission) {
    static const char *const names[RATE_UNIT_COUNT] = {"requests_per_minute", "tokens_per_minute",
                                                       "input_tokens_per_minute",
                                                       "output_tokens_per_minute"};
    struct minute_bucket rates[RATE_UNIT_COUNT];
    admission_rates(admission, rates, clock_now());
    json_t *limits = json_object();
    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++) {
        json_int_t limit = llround(rates[unit].per_minute), left = (json_int_t)rates[unit].level;
        if (limit)
            json_object_set_new(limits, names[unit],
                                json_pack("{sI sI sI}", "limit", limit, "used", limit - left,
                                          "remaining", MAX(left, 0)));
    }
    return limits;
}

/* The one with no name stands for all that the file does not list. */
static json_t *describe_model(const struct state *state, const struct model *model) {
    struct health_view health = health_look(state->models[model->index], 0, true, clock_now());
    bool has_own_limits = !upstream_shares_admission(model->upstream);
    return json_pack(
        "{ss? si si so}", "name", model->name, "replicas_down", __builtin_popcountll(health.down),
        "replicas_paused", __builtin_popcountll(health.busy), "limits",
        has_own_limits ? describe_rates(state->admissions[model->index]) : json_object());
}

static json_t *describe_upstream(const struct state *state, const struct upstream *upstream) {
    const struct config *config = state->config;
    const struct upstream_load *load = state->upstreams[upstream->index];
    json_t *models = json_array();
    for (size_t i = 0; i <= config->model_count; i++) {
        const struct model *model =
            i < config->model_count ? &config->models[i] : config->unlisted_model;
        if (model && model->upstream == upstream)
            json_array_append_new(models, describe_model(state, model));
    }
    return json_pack("{ss ss si so sI sI so so}", "name", upstream->name, "kind",
                     kind_names[upstream->kind], "replicas", (int)upstream->replica_count,
                     "concurrency", describe_concurrency(upstream->concurrency), "in_flight",
                     (json_int_t)load->in_flight, "queued",
                     (json_int_t)metrics_queued(state, upstream), "limits",
                     describe_rates(load->admission), "models", models);
}

static bool serve_queue(struct handler *h) {
    const struct state *state = h->state;
    json_t *upstreams = json_array();
    for (size_t i = 0; i < state->config->upstream_count; i++)
        json_array_append_new(upstreams, describe_upstream(state, &state->config->upstreams[i]));
    return handler_respond_json(h, 200, json_pack("{so}", "upstreams", upstreams));
}

const struct route setup_routes[] = {
    {"GET HEAD", "/pacer/workflows", ACCESS_ADMIN, .serve = serve_workflows},
    {"GET HEAD", "/pacer/queue", ACCESS_ADMIN, .serve = serve_queue},
    {0},
};
