/* The terms that a call runs under: its workflow's budget, as its rules and its request change it.
 */
#include <inttypes.h>

#include "call/call.h"
#include "call/item.h"
#include "call/stages/run_call.h"
#include "core/config/models.h"
#include "core/policy/budget/budget.h"
#include "core/policy/budget/rules.h"

static struct rule_facts facts_of(const struct call *call) {
    const struct trace *trace = &call->trace;
    return (struct rule_facts){.risk = trace->risk,
                               .difficulty = trace->difficulty,
                               .tier = trace->tier,
                               .tenant = trace->tenant,
                               .has_tools = call->facts.has_tools,
                               .input_tokens = call->facts.input_tokens,
                               .spend_share = call->spend_share,
                               .pressed = call->pressed};
}

static void note_rules(struct call *call, uint64_t matched) {
    struct buf names = buf_with_limit(CONFIG_RULES_MAX * (IDENTIFIER_MAX + 1));
    bool by_pressure = false;
    for (; matched; matched &= matched - 1) {
        const struct rule *rule = &call->workflow->rules[__builtin_ctzll(matched)];
        buf_printf(&names, "%s%s", names.len ? "," : "", rule->name);
        by_pressure |= rule_is_pressure(rule);
    }
    call->trace.rules = names.len ? arena_copy(&call->arena, buf_span(&names)) : SPAN_NONE;
    call->trace.degraded &= ~DEGRADED_BIT(DEGRADED_PRESSURE);
    call->trace.degraded |= by_pressure ? DEGRADED_BIT(DEGRADED_PRESSURE) : 0;
    buf_free(&names);
}

/* Pressure comes and goes, and an index cannot hold vectors from two models. */
static void keep_calm_models(struct call *call, struct rule_facts facts) {
    struct budget calm = call->workflow->budget;
    facts.pressed = 0;
    rules_apply(call->workflow, rules_match(call->workflow, &facts), &calm);
    call->budget.models = calm.models;
    call->budget.model_count = calm.model_count;
}

void effective_budget_read_pressure(struct call *call) {
    struct pressure *pressure = call->state->workflows[call->workflow->index];
    int64_t now = call->request->received_at;
    if (pressure_watches_demand(pressure)) {
        struct demand demand = admission_demand(call->state, &call->workflow->budget);
        pressure_note_demand(pressure, demand.queued, demand.in_flight, now);
    }
    call->pressed = pressure_read(pressure, now);
    call->spend_share = pressure ? reservation_spend_share(call) : 0;
}

static void describe_unlisted(struct call *call) {
    const struct config *config = call->config;
    if (call->unlisted || call->budget.model_count || !config->unlisted_model ||
        config_model(config, call->requested_name))
        return;
    struct model model = *config->unlisted_model, *kept;
    model_describe(config, &model, call->requested_name);
    bool is_known = model.entry || model.abilities.efforts || model.abilities.has_thinking_switch;
    if (is_known && (call->unlisted = kept = arena_alloc(&call->arena, sizeof model)))
        *kept = model;
}

/* A compaction takes no cap and no stream, and what it gives is for the next request alone. */
static void fit_compaction(struct budget *budget) {
    budget->stream_upstream = false;
    budget->cache.ttl_ms = NONE;
    budget->accept = NULL;
    budget->fallback_reply.text = NULL;
}

void effective_budget_choose(struct call *call) {
    const struct workflow *workflow = call->workflow;
    struct budget *budget = &call->budget;
    *budget = workflow->budget;
    if (workflow->rule_count) {
        struct rule_facts facts = facts_of(call);
        uint64_t matched = call->matched_rules = rules_match(workflow, &facts);
        note_rules(call, matched);
        rules_apply(workflow, matched, budget);
        if (call->api == API_EMBEDDINGS)
            keep_calm_models(call, facts);
    }
    item_set_options(call);
    describe_unlisted(call);
    if (call->compacts)
        fit_compaction(budget);
    budget->stall_is_implied = budget->max_stall_ms == NONE;
    budget->max_stall_ms = budget_stall_ms(budget);
    budget->max_total_ms = tighter_limit(budget->max_total_ms, call->deadline_ms);
    if (call->run)
        run_call_tighten(call);
    call->trace.error_budget = budget->error_budget;
    call->trace.upstream_stream =
        call->facts.stream ||
        (budget->stream_upstream && call->api != API_EMBEDDINGS && !call->counting);
}

bool effective_budget_need_difficulty(const struct call *call) {
    if (!call->budget.classify.model || call->trace.difficulty.at || call->counting ||
        call->api == API_EMBEDDINGS)
        return false;
    struct rule_facts facts = facts_of(call);
    return rules_ask_difficulty(call->workflow, &facts);
}

static bool find_requested_model(struct call *call) {
    const struct config *config = call->config;
    struct span name = call->requested_name;
    call->budget.models = &call->requested_model;
    call->budget.model_count = 1;
    if ((call->requested_model = config_model(config, name)))
        return true;
    if (config->any_workflow || !config_workflow(config, name))
        call->requested_model = call_named_model(call);
    if (call->requested_model)
        return true;
    call->budget.model_count = 0;
    return call_fail(call, CODE_INVALID_REQUEST,
                     "The workflow \"%.*s\" lists no models, and the request's model \"%.*s\" is "
                     "not a configured one. Name one from GET /v1/models, or add it to the "
                     "configuration.",
                     SPAN_ARG(call->trace.workflow), SPAN_ARG(name));
}

static bool check_input_size(struct call *call) {
    int64_t tokens = call->facts.input_tokens, most = call->budget.max_input_tokens;
    if (call->counting || most == NONE || tokens <= most)
        return true;
    call->trace.missed |= BUDGET_BIT(BUDGET_INPUT_TOKENS);
    call->trace.usage.input = tokens;
    call->trace.usage.estimated = true;
    return call_fail(call, CODE_INPUT_TOO_LARGE,
                     "The input is about %" PRId64 " tokens, over max_input_tokens (%" PRId64
                     ") of the workflow \"%.*s\". Send less, or raise max_input_tokens.",
                     tokens, most, SPAN_ARG(call->trace.workflow));
}

bool effective_budget_find_model(struct call *call) {
    return call->budget.model_count || find_requested_model(call);
}

bool effective_budget_check(struct call *call) {
    return effective_budget_find_model(call) && check_input_size(call);
}
