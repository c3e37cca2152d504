/* What pacer answers about itself. */
#include "app/admin/routes.h"
#include "call/respond.h"
#include "core/config/wildcard.h"
#include "features/jobs/jobs.h"
#include "services/cluster/cluster.h"

/* Calls flow even while traces cannot be stored, so that is no reason to be restarted. */
static bool serve_health(struct handler *h) {
    struct store_counts counts = store_counts(h->worker->store);
    const struct cluster *cluster = h->state->commons->cluster;
    bool failing = counts.failing || cluster_is_down(cluster) ||
                   ledger_is_failing(h->state->commons->ledger) ||
                   jobs_are_failing(h->worker->jobs);
    const char *status = failing ? "degraded" : "ok";
    if (h->key ? !h->key->admin : !auth_is_open(&h->state->auth))
        return handler_respond_json(h, 200, json_pack("{ss}", "status", status));
    json_t *page =
        json_pack("{ss ss sI sI}", "status", status, "version", PACER_VERSION, "traces_written",
                  (json_int_t)counts.written, "traces_dropped", (json_int_t)counts.dropped);
    if (counts.is_shared) {
        json_object_set_new(page, "traces_waiting", json_integer(counts.waiting));
        json_object_set_new(page, "postgres", json_string(counts.is_cut_off ? "down" : "up"));
    }
    if (cluster) {
        json_object_set_new(page, "valkey", json_string(cluster_is_down(cluster) ? "down" : "up"));
        json_object_set_new(page, "nodes", json_integer(cluster_node_count(cluster)));
    }
    return handler_respond_json(h, 200, page);
}

static bool serve_ready(struct handler *h) {
    bool draining = h->admin->is_unready;
    h->admin->ready_asked_at = clock_now();
    return handler_respond_json(h, draining ? 503 : 200,
                                json_pack("{ss}", "status", draining ? "draining" : "ready"));
}

/* With both OpenAI's fields and Anthropic's, so that either SDK can read it. */
static void add_entry(json_t *list, const char *name, const char *owner, const char *kind) {
    json_array_append_new(list, json_pack("{ss ss si ss ss ss ss ss}", "id", name, "object",
                                          "model", "created", 0, "owned_by", owner, "type", "model",
                                          "display_name", name, "created_at",
                                          "1970-01-01T00:00:00Z", "pacer_kind", kind));
}

static json_t *id_at(const json_t *list, size_t index) {
    return json_object_get(json_array_get(list, index), "id");
}

/* A model is named through "default", or through another workflow that lists none. */
static bool may_name_models(const struct config *config, const struct access_key *key) {
    for (size_t i = 0; key && i < key->workflow_count; i++)
        if (key->workflows[i]->in_file && !key->workflows[i]->budget.model_count)
            return true;
    return access_key_allows(key, config->default_workflow);
}

static bool reaches(const struct config *config, struct span name, const struct model *wildcard) {
    const struct model *found = wildcard_find(config, name);
    return found && found->index == wildcard->index && !config_model(config, name) &&
           !config_workflow(config, name);
}

/* What the catalogue has for a wildcard, under the names that reach it. With no file, that is the
 * real name where it can be. */
static void add_listed(json_t *list, const struct config *config, const struct model *model) {
    const struct names *entries = &config->catalogue.entries;
    struct arena memory = arena_with_limit(4 * MIB);
    if (!model->upstream->provider || (!config->path && !wildcard_is_prefix(model)))
        return;
    for (size_t i = 0; i < entries->count; i++) {
        struct span key = span_of(names_at(entries, i)), rest = key, part;
        if (!span_is(span_cut(&rest, '/'), model->upstream->provider))
            continue;
        const char *name = ((const struct catalogue_entry *)names_find(entries, key))->model;
        if (!wildcard_fits(span_of(model->upstream_name), span_of(name), &part))
            continue;
        if (config->path || !reaches(config, span_of(name), model))
            name = wildcard_fill(span_of(model->name), part, &memory);
        if (name && reaches(config, span_of(name), model))
            add_entry(list, name, model->upstream->name, "model");
    }
    arena_free(&memory);
}

static bool serve_models(struct handler *h) {
    const struct config *config = h->config;
    const struct access_key *key = h->key;
    json_t *list = json_array();
    for (size_t i = 0; i < config->workflow_count; i++)
        if (config->workflows[i].in_file && access_key_allows(key, &config->workflows[i]))
            add_entry(list, config->workflows[i].name, "pacer", "workflow");
    size_t model_count = may_name_models(config, key) ? config->model_count : 0;
    for (size_t i = 0; i < model_count; i++) {
        const struct model *model = &config->models[i];
        bool is_wildcard = wildcard_is(span_of(model->name));
        if (is_wildcard && !(key && key->tenant))
            add_listed(list, config, model);
        else if (!is_wildcard && !config_workflow(config, span_of(model->name)))
            add_entry(list, model->name, model->upstream->name, "model");
    }
    return handler_respond_json(h, 200,
                                json_pack("{ss so sb sO? sO?}", "object", "list", "data", list,
                                          "has_more", 0, "first_id", id_at(list, 0), "last_id",
                                          id_at(list, json_array_size(list) - 1)));
}

const struct route status_routes[] = {
    {"GET HEAD", "/healthz", ACCESS_OPEN, .serve = serve_health},
    {"GET HEAD", "/readyz", ACCESS_OPEN, .serve = serve_ready},
    {"GET HEAD", "/v1/models", ACCESS_KEY, .serve = serve_models},
    {0},
};
