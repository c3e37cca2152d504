/* What the file sets, how busy this node is now, and what has been used of the limits. */
#include <math.h>
#include <stdlib.h>

#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "features/telemetry/metrics.h"
#include "services/quota/spend_flusher.h"

/* A longer page would hold up the other calls on this loop. */
enum { TENANTS_LISTED = 200 };

static json_t *real_or_null(double value) {
    return isnan(value) ? json_null() : json_real(value);
}

static json_t *limit_or_null(int64_t limit) {
    return limit == NONE ? json_null() : json_integer(limit);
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

static json_t *describe_upstream(const struct state *state, const struct upstream *upstream) {
    const struct config *config = state->config;
    const struct upstream_load *load = state->upstreams[upstream->index];
    json_t *models = json_array();
    for (size_t i = 0; i < config->model_count; i++) {
        if (config->models[i].upstream != upstream)
            continue;
        struct health_view health = health_look(state->models[i], 0, true, clock_now());
        json_array_append_new(models,
                              json_pack("{ss si si}", "name", config->models[i].name,
                                        "replicas_down", __builtin_popcountll(health.down),
                                        "replicas_paused", __builtin_popcountll(health.busy)));
    }
    return json_pack("{ss ss si so sI sI so}", "name", upstream->name, "kind",
                     kind_names[upstream->kind], "replicas", (int)upstream->replica_count,
                     "concurrency", describe_concurrency(upstream->concurrency), "in_flight",
                     (json_int_t)load->in_flight, "queued",
                     (json_int_t)metrics_queued(state, upstream), "models", models);
}

static bool serve_queue(struct handler *h) {
    const struct state *state = h->state;
    json_t *upstreams = json_array();
    for (size_t i = 0; i < state->config->upstream_count; i++)
        json_array_append_new(upstreams, describe_upstream(state, &state->config->upstreams[i]));
    return handler_respond_json(h, 200, json_pack("{so}", "upstreams", upstreams));
}

static json_t *describe_spend(const struct use *use) {
    return json_pack("{sI sf sf sf}", "in_flight", (json_int_t)use->in_flight, "usd_held",
                     (double)use->held / NANOS_PER_USD, "usd_today",
                     (double)use->spent_today / NANOS_PER_USD, "usd_this_month",
                     (double)use->spent_this_month / NANOS_PER_USD);
}

static json_t *describe_bill(struct ledger *ledger, const struct quota *quota) {
    if (!quota_caps_spend(quota))
        return json_null();
    struct use use = ledger_use(ledger, SPAN_NONE, SPAN_NONE, quota_time_now());
    json_t *bill = describe_spend(&use);
    json_object_set_new(bill, "usd_per_day", real_or_null(quota->usd_per_day));
    json_object_set_new(bill, "usd_per_month", real_or_null(quota->usd_per_month));
    return bill;
}

static json_t *describe_tenant(struct span tenant, struct span user, const struct use *use) {
    json_t *entry = json_pack("{ss% sI sI}", "tenant", tenant.at, tenant.len, "requests",
                              (json_int_t)ceil(use->requests.level), "tokens",
                              (json_int_t)ceil(use->tokens.level));
    if (user.len)
        json_object_set_new(entry, "user", json_stringn(user.at, user.len));
    json_object_update_new(entry, describe_spend(use));
    return entry;
}

static json_t *describe_tenants(struct ledger *ledger, const struct config *config) {
    struct tenant_use *tenants = malloc(TENANTS_LISTED * sizeof *tenants);
    if (!tenants)
        return NULL;
    struct ledger_counts counts = ledger_list(ledger, tenants, TENANTS_LISTED, quota_time_now());
    json_t *list = json_array();
    for (int64_t i = 0; i < MIN(counts.tenants, TENANTS_LISTED); i++)
        json_array_append_new(
            list, describe_tenant(span_of(tenants[i].name), SPAN_NONE, &tenants[i].use));
    free(tenants);
    return json_pack("{so so sI sI}", "spend", describe_bill(ledger, &config->spend), "tenants",
                     list, "tenants_tracked", (json_int_t)counts.tenants, "users_tracked",
                     (json_int_t)counts.users);
}

static bool serve_limits(struct handler *h) {
    static const char *const names[] = {"tenant", "user"};
    struct ledger *ledger = h->state->commons->ledger;
    struct span given[COUNT(names)] = {0};
    ledger_catch_up(ledger, quota_time_now());
    if (!query_read(h, names, COUNT(names), false, given) || (given[1].at && !given[0].at))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The query may be tenant=NAME, or tenant=NAME&user=NAME.");
    if (!given[0].at)
        return handler_respond_json(h, 200, describe_tenants(ledger, h->config));
    struct span tenant = given[0], user = given[1].at ? given[1] : SPAN("");
    struct use use = ledger_use(ledger, tenant, user, quota_time_now());
    return handler_respond_json(h, 200, describe_tenant(tenant, user, &use));
}

const struct route setup_routes[] = {
    {"GET HEAD", "/pacer/workflows", ACCESS_ADMIN, .serve = serve_workflows},
    {"GET HEAD", "/pacer/queue", ACCESS_ADMIN, .serve = serve_queue},
    {"GET HEAD", "/pacer/limits", ACCESS_ADMIN, .serve = serve_limits},
    {0},
};
