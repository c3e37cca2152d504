/* What a call's key may do, and whom it speaks for. */
#include <math.h>

#include "call/item.h"
#include "call/stages/affinity.h"

static bool is_bound(const struct call *call) {
    return call->key && call->key->tenant;
}

static bool check_bound(struct call *call) {
    struct trace *trace = &call->trace;
    struct span own = span_of(call->key->tenant), named = trace->tenant;
    const char *header = trace->tier.at   ? "x-pacer-tier"
                         : trace->role.at ? "x-pacer-role"
                         : trace->risk.at ? "x-pacer-risk"
                                          : NULL;
    trace->tenant = own; /* so that a refusal is not put down to someone else */
    trace->tier = trace->role = trace->risk = SPAN_NONE;
    if (named.at && !span_equal(named, own))
        return call_fail(call, CODE_FORBIDDEN,
                         "This key speaks only for the tenant \"%.*s\". Leave out x-pacer-tenant.",
                         SPAN_ARG(own));
    return !header ||
           call_fail(call, CODE_FORBIDDEN,
                     "This key is bound to a tenant, so it cannot set %s. Leave it out.", header);
}

static bool check_tier(struct call *call) {
    struct span named = call->trace.tier;
    if (!named.at || !call->config->names_tiers ||
        span_is(named, config_tier(call->config, named)->name))
        return true;
    call->trace.tier = SPAN_NONE;
    return call_fail(call, CODE_INVALID_REQUEST,
                     "x-pacer-tier names no tier: \"%.*s\". Correct it, or add it under \"tiers\" "
                     "in the configuration.",
                     SPAN_ARG(named));
}

bool access_name_caller(struct call *call) {
    struct trace *trace = &call->trace;
    const struct item *item = call->request->origin;
    trace->job = item ? item->job : SPAN_NONE;
    bool good = is_bound(call) ? check_bound(call) : check_tier(call);
    if (!trace->tenant.at)
        trace->tenant = SPAN("default");
    if (!trace->tier.at) {
        const struct tenant *tenant = config_tenant(call->config, trace->tenant);
        trace->tier = span_of((tenant ? tenant->tier : call->config->default_tier)->name);
    }
    return good;
}

bool access_refuse_workflow(struct call *call) {
    return call_fail(call, CODE_FORBIDDEN,
                     "This key may not call the workflow \"%s\". Name one from GET /v1/models.",
                     call->workflow->name);
}

static bool owns_its_ids(const struct call *call, const struct upstream *upstream,
                         struct ineligible *ineligible) {
    enum ownership ownership = affinity_ownership(call, upstream);
    if (ownership == OWNERSHIP_UNCHECKED) {
        ineligible->code = CODE_OVERLOADED;
        return FAIL(&ineligible->why, "pacer cannot reach its store, to check that the ids in the "
                                      "request are this tenant's; try again");
    }
    return ownership == OWNERSHIP_PROVEN ||
           FAIL(&ineligible->why,
                "the request refers to state kept at the provider (such as a response, "
                "conversation, item or file id) that the upstream \"%s\" is not known to have "
                "issued to this tenant; send the content itself, or set shared_state there",
                upstream->name);
}

bool access_may_use(const struct call *call, const struct model *model,
                    struct ineligible *ineligible) {
    ineligible->code = CODE_FORBIDDEN;
    if (!model->name &&
        (is_bound(call) || (isnan(model->price.input) && reservation_counts_spend(call))))
        return FAIL(&ineligible->why,
                    "it is not a configured model, which %s; name one from GET /v1/models",
                    is_bound(call) ? "a key that is bound to a tenant needs"
                                   : "a limit on spend needs for its price");
    if (call->trace.job.at && model->upstream->forward_auth)
        return FAIL(&ineligible->why,
                    "its upstream \"%s\" has forward_auth, and a job stores no credential",
                    model->upstream->name);
    return !affinity_needs_ownership(call, model->upstream) ||
           owns_its_ids(call, model->upstream, ineligible);
}
