/* A call's effective budget: its workflow's, as its rules, its request and its run change it. */
#include <math.h>
#include <stdlib.h>

#include "call/call.h"
#include "call/item.h"
#include "core/config/models.h"
#include "core/config/wildcard.h"
#include "core/policy/budget/rules.h"
#include "services/quota/spend_flusher.h"

struct budget_copy {
    struct budget budget;
    size_t users;
    struct budget_copy **listed_at; /* its place in `latest`, while it is there */
};

/* This loop's most recent copy for each workflow, or for a few that share a place. */
static _Thread_local struct budget_copy *latest[32];

static struct budget_copy *copy_of(const struct call *call) {
    return CONTAINER_OF(call->budget, struct budget_copy, budget);
}

static struct budget *own(const struct call *call) {
    INVARIANT(copy_of(call)->users == 1);
    return &copy_of(call)->budget;
}

bool call_budget_init(const struct call *call, const struct budget *budget) {
    struct budget_copy *copy = malloc(sizeof *copy);
    if (!copy)
        return false;
    *copy = (struct budget_copy){*budget, .users = 1};
    *OWN(call, budget) = &copy->budget;
    return true;
}

void call_budget_free(const struct call *call) {
    struct budget_copy *copy = copy_of(call);
    if (--copy->users)
        return;
    if (copy->listed_at && *copy->listed_at == copy)
        *copy->listed_at = NULL;
    free(copy);
}

void call_budget_share(const struct call *call) {
    if (call->http->origin) /* a job's item gets its deadline only when it is sent */
        return;
    struct budget_copy **place = &latest[call->caller.workflow->index % COUNT(latest)];
    if (*place && span_equal(MAP_KEY((*place)->budget), MAP_KEY(*call->budget))) {
        call_budget_free(call);
        (*place)->users++;
        *OWN(call, budget) = &(*place)->budget;
    } else {
        *place = copy_of(call);
        (*place)->listed_at = place;
    }
}

static const struct budget *first_budget(const struct call *call) {
    return call_is_own(call) ? call->given_budget : &call->caller.workflow->budget;
}

static struct rule_facts facts_of(const struct call *call, struct span difficulty) {
    return (struct rule_facts){.risk = call->caller.risk,
                               .difficulty = difficulty,
                               .tier = call->caller.tier,
                               .tenant = call->caller.tenant,
                               .has_tools = call->request.facts.has_tools,
                               .input_tokens = call->request.facts.input_tokens,
                               .spend_share = call->rules.spend_share,
                               .pressed = call->rules.pressed};
}

static uint64_t match(const struct call *call, const struct rule_facts *facts, bool is_candidate) {
    return (is_candidate ? rules_match_candidate : rules_match)(call->caller.workflow, facts);
}

uint64_t call_match_rules(const struct call *call, bool is_candidate) {
    struct span told = call->caller.difficulty;
    struct rule_facts facts = facts_of(call, told.at ? told : call->classify.difficulty);
    return match(call, &facts, is_candidate);
}

static void note_rules(const struct call *call, uint64_t matched) {
    struct buf names = buf_with_limit(CONFIG_RULES_MAX * (IDENTIFIER_MAX + 1));
    struct rules *rules = OWN(call, rules);
    rules->matched = matched;
    rules->by_pressure = false;
    for (; matched; matched &= matched - 1) {
        const struct rule *rule = &call->caller.workflow->rules[__builtin_ctzll(matched)];
        buf_printf(&names, "%s%s", names.len ? "," : "", rule->name);
        rules->by_pressure |= rule_is_pressure(rule);
    }
    rules->names = names.len ? arena_copy(call->arena, buf_span(&names)) : SPAN_NONE;
    buf_free(&names);
}

/* Pressure comes and goes, and an index cannot hold vectors from two models. */
static void keep_calm_models(const struct call *call, struct rule_facts facts) {
    struct budget calm = call->caller.workflow->budget;
    facts.pressed = 0;
    rules_apply(call->caller.workflow, rules_match(call->caller.workflow, &facts), &calm);
    own(call)->models = calm.models;
    own(call)->model_count = calm.model_count;
}

static bool watches_spend(const struct workflow *workflow) {
    for (size_t i = 0; i < workflow->rule_count; i++)
        if (!isnan(workflow->rules[i].when.spend_share_over))
            return true;
    return false;
}

static double share_of(const struct call *call, const struct quota *quota, struct span tenant) {
    if (!quota_caps_spend(quota))
        return 0;
    struct use use = ledger_use(call->state->commons->ledger, tenant, SPAN_NONE, quota_time_now());
    return quota_spend_share(quota, &use);
}

/* The largest share used of the tenant's and the whole bill's limits, if a rule asks. Else 0. */
static double spend_share(const struct call *call) {
    if (!watches_spend(call->caller.workflow))
        return 0;
    return fmax(share_of(call, &call->config->spend, SPAN_NONE),
                share_of(call, &call->caller.plan.tier.per_tenant, call->caller.tenant));
}

void call_budget_begin(const struct call *call) {
    *own(call) = *first_budget(call);
    OWN(call, rules)->are_known = true;
}

void call_budget_read_pressure(const struct call *call) {
    struct rules *rules = OWN(call, rules);
    struct pressure *pressure = call->state->workflows[call->caller.workflow->index];
    int64_t now = call->http->received_at;
    if (pressure_watches_demand(pressure)) {
        struct demand demand = state_demand(call->state, &call->caller.workflow->budget);
        pressure_note_demand(pressure, demand.queued, demand.in_flight, now);
    }
    rules->pressed = pressure_read(pressure, now);
    rules->spend_share = pressure ? spend_share(call) : 0;
}

static void describe_unlisted(const struct call *call) {
    const struct config *config = call->config;
    struct model model, *kept;
    if (call->rules.unlisted || call->budget->model_count ||
        config_model(config, call->request.model) ||
        !wildcard_describe(config, call->request.model, call->arena, &model))
        return;
    bool is_known = model.upstream_name || model.entry || model.abilities.efforts ||
                    model.abilities.has_thinking_switch ||
                    model.apis != config->unlisted_model->apis;
    if (is_known && (OWN(call, rules)->unlisted = kept = arena_alloc(call->arena, sizeof model)))
        *kept = model;
}

/* A compaction takes no cap and no stream, and what it gives is for the next request alone. */
static void fit_compaction(struct budget *budget) {
    budget->stream_upstream = false;
    budget->cache.ttl_ms = NONE;
    budget->accept = NULL;
    budget->fallback_reply.text = NULL;
}

void call_budget_limit(const struct call *call, int64_t total_ms) {
    struct budget *budget = own(call);
    double granted_usd = call->run.granted_usd;
    budget->max_total_ms = tighter_limit(total_ms, call->run.left_ms);
    if (!isnan(granted_usd) && !(budget->max_cost_usd <= granted_usd)) {
        budget->max_cost_usd = granted_usd;
        OWN(call, rules)->run_limits_cost = true;
    }
}

void call_budget_choose(const struct call *call, struct span difficulty) {
    const struct workflow *workflow = call->caller.workflow;
    struct budget *budget = own(call);
    *budget = *first_budget(call);
    if (workflow->rule_count && !call_is_own(call)) {
        struct rule_facts facts = facts_of(call, difficulty);
        note_rules(call, match(call, &facts, call->experiment.is_candidate));
        rules_apply(workflow, call->rules.matched, budget);
        if (call->api == API_EMBEDDINGS)
            keep_calm_models(call, facts);
    }
    if (!call_is_own(call))
        item_adjust_budget(call, budget);
    describe_unlisted(call);
    if (call->compacts)
        fit_compaction(budget);
    budget_imply_stall(budget);
    OWN(call, rules)->run_limits_cost = false;
    call_budget_limit(call, tighter_limit(budget->max_total_ms, call->caller.deadline_ms));
    *OWN(call, streams) = call->request.facts.stream ||
                          (budget->stream_upstream && call_generates(call) && !call->counting);
}

bool call_needs_difficulty(const struct call *call) {
    if (!call->budget->classify.model || call->caller.difficulty.at ||
        call->classify.difficulty.at || call->counting || !call_generates(call))
        return false;
    struct rule_facts facts = facts_of(call, SPAN_NONE);
    return rules_ask_difficulty(call->caller.workflow, &facts);
}

bool call_must_pack(const struct call *call) {
    const struct context_settings *settings = &call->budget->context;
    const struct request_facts *facts = &call->request.facts;
    bool names_tools = facts->has_tools || facts->hosted_tools || facts->forces_tool;
    return facts->has_pacer_member || (settings->tools.count && names_tools) ||
           (settings->max_tool_result_tokens != NONE &&
            call->request.body.len > (size_t)settings->max_tool_result_tokens);
}

bool call_may_pack(const struct call *call) {
    return api_has_conversation(call->api) &&
           (call_must_pack(call) || call->budget->on_oversize == OVERSIZE_PACK);
}

bool call_budget_find_model(const struct call *call) {
    const struct config *config = call->config;
    struct span name = call->request.model;
    if (call->budget->model_count)
        return true;
    bool may_be_unlisted = config->any_workflow || !config_workflow(config, name);
    const struct model **model = &OWN(call, rules)->requested_model;
    if ((*model = may_be_unlisted ? call_named_model(call) : config_model(config, name))) {
        own(call)->models = model;
        own(call)->model_count = 1;
        return true;
    }
    return call_fail(call, CODE_INVALID_REQUEST,
                     "The workflow \"%.*s\" lists no models, and the request's model \"%.*s\" is "
                     "not a configured one. Name one from GET /v1/models, or add it to the "
                     "configuration.",
                     SPAN_ARG(call->caller.workflow_name), SPAN_ARG(name));
}

struct limit call_limit_before_content(const struct call *call) {
    return budget_next_limit(call->budget,
                             &(struct progress){call->start_time, .streams = call->streams});
}
