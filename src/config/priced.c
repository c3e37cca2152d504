#include "config/priced.h"

#include <math.h>

#include "config/rule_list.h"

static bool has_price(const struct model *model, const char *role, struct error *error) {
    return !isnan(model->price.input) ||
           FAIL(error, "max_cost_usd needs a price for %s \"%s\"; give it one (0 if it is free)",
                role, model->name);
}

static bool any_request_has_price(const struct reader *reader, struct error *error) {
    const struct names *models = &reader->collections[COLLECTION_MODELS];
    if (reader->collections[COLLECTION_UPSTREAMS].count == 1)
        return FAIL(error, "max_cost_usd needs \"models\": without them a request may name any "
                           "model, which has no price");
    for (size_t i = 0; i < models->count; i++)
        if (!has_price((const struct model *)(const void *)models->items + i, "model", error))
            return FAIL(error, "without \"models\" a request may name any model, so %s",
                        error->message);
    return true;
}

static bool is_priced(const struct reader *reader, const struct budget *budget,
                      struct error *error) {
    if (isnan(budget->max_cost_usd))
        return true;
    for (size_t i = 0; i < budget->model_count; i++)
        if (!has_price(budget->models[i], "model", error))
            return false;
    if (budget->classify.model && !has_price(budget->classify.model, "the classify model", error))
        return false;
    return budget->model_count || any_request_has_price(reader, error);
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
    if (!is_priced(reader, &budget, error))
        return false;
    for (const struct rule *earlier = workflow->rules; earlier < rule; earlier++) {
        budget = workflow->budget;
        rule_apply(earlier, &budget);
        rule_apply(rule, &budget);
        if (!is_priced(reader, &budget, error) && can_both_hold(&earlier->when, &rule->when))
            return FAIL(error, "together with rule \"%s\", %s", earlier->name, error->message);
    }
    return true;
}

bool check_priced(struct reader *reader, const struct node *map, const struct workflow *workflow) {
    struct error cause;
    if (!is_priced(reader, &workflow->budget, &cause))
        return REFUSE(reader, tree_get(map, "max_cost_usd"), "%s", cause.message);
    for (size_t i = 0; i < workflow->rule_count; i++) {
        if (rule_is_priced(reader, workflow, &workflow->rules[i], &cause))
            continue;
        const struct node *rule = reader_enter_rule(reader, map, i);
        return REFUSE_KEY(reader, rule, "set", "%s", cause.message);
    }
    return true;
}
