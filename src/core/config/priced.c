/* Refuses a money limit that could meet a model with no price. */

#include <math.h>

#include "core/config/models.h"
#include "core/config/sections.h"
#include "core/config/wildcard.h"

/* One that embeds writes nothing. A call for anything else is refused that model, and so is a call
 * for a wildcard's model that has no price. */
static bool lacks_price(const struct model *model) {
    return !wildcard_is(span_of(model->name)) &&
           (isnan(model->price.input) || (isnan(model->price.output) && !model_embeds(model)));
}

static const char *missing_part(const struct model *model) {
    return isnan(model->price.input) ? "a price" : "an output price";
}

static bool has_price(const struct model *model, const char *role, struct error *error) {
    return !lacks_price(model) ||
           FAIL(error, "max_cost_usd needs %s for %s \"%s\"; give it one (0 if it is free)",
                missing_part(model), role, model->name);
}

static bool any_request_has_price(const struct reader *reader, struct error *error) {
    const struct names *models = &reader->collections[COLLECTION_MODELS];
    if (reader->config->upstream_count == 1 && !reader->config->upstreams->provider)
        return FAIL(error, "max_cost_usd needs \"models\": without them a request may name any "
                           "model, which has no price");
    for (size_t i = 0; i < models->count; i++)
        if (!has_price((const struct model *)(const void *)models->items + i, "model", error))
            return FAIL(error, "without \"models\" a request may name any model, so %s",
                        error->message);
    return true;
}

static bool has_prices(const struct reader *reader, const struct workflow *workflow,
                       const struct budget *budget, struct error *error) {
    if (isnan(budget->max_cost_usd) && isnan(workflow->run.max_cost_usd))
        return true;
    /* One that lacks only its output price is passed over, if there is another to ask. */
    bool any_will_do = false;
    for (size_t i = 0; i < budget->model_count; i++)
        any_will_do |= !lacks_price(budget->models[i]);
    for (size_t i = 0; i < budget->model_count; i++)
        if ((!any_will_do || isnan(budget->models[i]->price.input)) &&
            !has_price(budget->models[i], "model", error))
            return false;
    const struct model *embedder = budget->cache.similar.model;
    if (embedder && isnan(embedder->price.input) &&
        !has_price(embedder, "the similar model", error))
        return false;
    if (budget->classify.model && !has_price(budget->classify.model, "the classify model", error))
        return false;
    const struct model *summarizer = budget->context.summarize_with;
    if (summarizer && !has_price(summarizer, "the summarize_with model", error))
        return false;
    return budget->model_count || any_request_has_price(reader, error);
}

static struct budget for_items(struct budget budget) {
    if (budget.job.set)
        overrides_apply(budget.job.set, &budget);
    return budget;
}

static bool is_priced(const struct reader *reader, const struct workflow *workflow,
                      const struct budget *budget, struct error *error) {
    struct budget items = for_items(*budget);
    return has_prices(reader, workflow, budget, error) &&
           (has_prices(reader, workflow, &items, error) ||
            FAIL(error, "with job.set, %s", error->message));
}

static bool levels_meet(unsigned a, unsigned b) {
    return !a || !b || (a & b);
}

static bool names_meet(const struct name_list *a, const struct name_list *b) {
    for (size_t i = 0; i < a->count; i++)
        if (span_index(span_of(a->names[i]), b->names, b->count) != NONE)
            return true;
    return !a->count || !b->count;
}

static bool can_both_hold(const struct conditions *a, const struct conditions *b) {
    return levels_meet(a->risks, b->risks) && levels_meet(a->difficulties, b->difficulties) &&
           (!a->names_tools || !b->names_tools || a->has_tools == b->has_tools) &&
           names_meet(&a->tiers, &b->tiers) && names_meet(&a->tenants, &b->tenants);
}

/* The limit comes from one place and the model from another, so pairs cover every combination. */
static bool rule_is_priced(const struct reader *reader, const struct workflow *workflow,
                           const struct rule *rule, struct error *error) {
    struct budget budget = workflow->budget;
    rule_apply(rule, &budget);
    if (!is_priced(reader, workflow, &budget, error))
        return false;
    for (const struct rule *earlier = workflow->rules; earlier < rule; earlier++) {
        budget = workflow->budget;
        rule_apply(earlier, &budget);
        rule_apply(rule, &budget);
        if (!is_priced(reader, workflow, &budget, error) &&
            can_both_hold(&earlier->when, &rule->when))
            return FAIL(error, "together with rule \"%s\", %s", earlier->name, error->message);
    }
    return true;
}

bool check_priced(struct reader *reader, const struct node *map, const struct workflow *workflow) {
    struct error cause;
    if (!is_priced(reader, workflow, &workflow->budget, &cause)) {
        const struct node *limit = tree_get(map, "max_cost_usd");
        return REFUSE(reader, limit ? limit : map, "%s", cause.message);
    }
    for (size_t i = 0; i < workflow->rule_count; i++) {
        if (rule_is_priced(reader, workflow, &workflow->rules[i], &cause))
            continue;
        const struct node *rule = reader_enter_rule(reader, map, workflow, i);
        return REFUSE_KEY(reader, rule, "set", "%s", cause.message);
    }
    return true;
}

static const struct model *first_unpriced(const struct config *config,
                                          const struct budget *budget) {
    for (size_t i = 0; i < budget->model_count; i++)
        if (lacks_price(budget->models[i]))
            return budget->models[i];
    for (size_t i = 0; !budget->model_count && i < config->model_count; i++)
        if (lacks_price(&config->models[i]))
            return &config->models[i];
    const struct model *summarizer = budget->context.summarize_with;
    if (summarizer && lacks_price(summarizer))
        return summarizer;
    const struct model *embedder = budget->cache.similar.model;
    if (embedder && isnan(embedder->price.input))
        return embedder;
    const struct model *classifier = budget->classify.model;
    return classifier && lacks_price(classifier) ? classifier : NULL;
}

static const struct model *unpriced_model(const struct config *config,
                                          const struct budget *budget) {
    struct budget items = for_items(*budget);
    const struct model *model = first_unpriced(config, budget);
    return model ? model : first_unpriced(config, &items);
}

static const struct model *unpriced_judge(const struct workflow *workflow) {
    const struct model *judge = workflow->experiment ? workflow->experiment->judge.model : NULL;
    return judge && lacks_price(judge) ? judge : NULL;
}

/* A shadow call has the candidate's budget, or under a canary's judge the baseline's. */
bool check_experiment_priced(struct reader *reader, const struct node *map,
                             const struct workflow *workflow) {
    const struct experiment *experiment = workflow->experiment;
    bool is_shadow = experiment->mode == EXPERIMENT_SHADOW;
    if (isnan(experiment->max_usd) || (!is_shadow && !experiment->judge.model))
        return true;
    const struct model *model = unpriced_judge(workflow);
    for (size_t other = 0; !model && other < workflow->rule_count; other++) {
        struct budget budget = workflow->budget;
        for (size_t i = 0; i < workflow->rule_count; i++)
            if (i == experiment->position ? is_shadow : i == other)
                rule_apply(&workflow->rules[i], &budget);
        model = unpriced_model(reader->config, &budget);
    }
    return !model || REFUSE_KEY(reader, map, "max_usd",
                                "it needs %s for model \"%s\"; give it one (0 if it is free)",
                                missing_part(model), model->name);
}

/* `tier` is NULL for the whole bill, here and below. */
static const struct model *unpriced_in_reach(const struct config *config,
                                             const struct workflow *workflow,
                                             const struct tier *tier) {
    const struct model *model = unpriced_model(config, &workflow->budget);
    for (size_t i = 0; !model && i < workflow->rule_count; i++) {
        const struct name_list *tiers = &workflow->rules[i].when.tiers;
        if (tier && tiers->count &&
            span_index(span_of(tier->name), tiers->names, tiers->count) == NONE)
            continue;
        struct budget budget = workflow->budget;
        rule_apply(&workflow->rules[i], &budget);
        model = unpriced_model(config, &budget);
    }
    return model || tier ? model : unpriced_judge(workflow);
}

static bool can_call(const struct config *config, const struct tier *tier,
                     const struct workflow *workflow) {
    for (size_t i = 0; i < config->key_count; i++) {
        const struct access_key *key = &config->keys[i];
        const struct tenant *tenant = config_tenant(config, span_of(key->tenant));
        if (access_key_allows(key, workflow) &&
            (!tier || !key->tenant || tier == (tenant ? tenant->tier : config->default_tier)))
            return true;
    }
    return !config->key_count && !config->is_outline; /* which has left out any keys */
}

static bool spend_is_priced(const struct config *config, const struct tier *tier,
                            struct error *error) {
    if (!config->model_count && !config->upstreams->provider)
        return FAIL(error, "a limit on spend needs \"models\", each with a price");
    for (size_t i = 0; i < config->workflow_count; i++) {
        const struct workflow *workflow = &config->workflows[i];
        const struct model *model = unpriced_in_reach(config, workflow, tier);
        if (model && can_call(config, tier, workflow))
            return FAIL(error,
                        "a limit on spend needs %s for model \"%s\", which workflow \"%s\" "
                        "can reach; give it one (0 if it is free)",
                        missing_part(model), model->name, workflow->name);
    }
    return true;
}

bool check_spend_priced(struct reader *reader, const struct node *map,
                        const struct config *config) {
    struct error cause;
    if (quota_caps_spend(&config->spend) && !spend_is_priced(config, NULL, &cause))
        return REFUSE_KEY(reader, map, "spend", "%s", cause.message);
    for (const struct tier *tier = config->tiers; tier < config->tiers + config->tier_count;
         tier++) {
        if ((!quota_caps_spend(&tier->per_tenant) && !quota_caps_spend(&tier->per_user)) ||
            spend_is_priced(config, tier, &cause))
            continue;
        reader_enter(reader, "tiers");
        return REFUSE_KEY(reader, tree_get(map, "tiers"), tier->name, "%s", cause.message);
    }
    return true;
}
