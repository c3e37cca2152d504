#include "core/policy/budget/rules.h"

#include <math.h>

static unsigned level_bit(struct span name) {
    int level = span_index(name, level_names, LEVEL_COUNT);
    return level == NONE ? 0 : LEVEL_BIT(level);
}

static bool allows_name(const struct name_list *list, struct span name) {
    return !list->count || span_index(name, list->names, list->count) != NONE;
}

bool rule_is_pressure(const struct rule *rule) {
    const struct conditions *when = &rule->when;
    return when->ttft_p95_ms_over != NONE || !isnan(when->failure_rate_over) ||
           !isnan(when->error_budget_spent_over) || !isnan(when->spend_share_over) ||
           rule_watches_demand(rule);
}

bool rule_watches_demand(const struct rule *rule) {
    return rule->when.queue_depth_over != NONE || rule->when.in_flight_over != NONE;
}

static bool holds_but_for_difficulty(const struct workflow *workflow, size_t index,
                                     const struct rule_facts *facts, unsigned risk) {
    const struct rule *rule = &workflow->rules[index];
    const struct conditions *when = &rule->when;
    bool spared = risk == LEVEL_BIT(LEVEL_HIGH) && !when->risks;
    if (rule_is_pressure(rule) && (spared || !(facts->pressed >> index & 1)))
        return false;
    return (!when->risks || (when->risks & risk)) &&
           (!when->names_tools || when->has_tools == facts->has_tools) &&
           (when->input_tokens_over == NONE || facts->input_tokens > when->input_tokens_over) &&
           (isnan(when->spend_share_over) || facts->spend_share > when->spend_share_over) &&
           allows_name(&when->tiers, facts->tier) && allows_name(&when->tenants, facts->tenant);
}

uint64_t rules_match_candidate(const struct workflow *workflow, const struct rule_facts *facts) {
    if (workflow->rule_count == 0)
        return 0;
    unsigned risk = level_bit(facts->risk), difficulty = level_bit(facts->difficulty);
    uint64_t matched = 0;
    for (size_t i = 0; i < workflow->rule_count; i++) {
        unsigned wanted = workflow->rules[i].when.difficulties;
        if ((!wanted || (wanted & difficulty)) &&
            holds_but_for_difficulty(workflow, i, facts, risk))
            matched |= UINT64_C(1) << i;
    }
    return matched;
}

uint64_t rules_match(const struct workflow *workflow, const struct rule_facts *facts) {
    uint64_t own = workflow->experiment ? UINT64_C(1) << workflow->experiment->position : 0;
    return rules_match_candidate(workflow, facts) & ~own;
}

void rules_apply(const struct workflow *workflow, uint64_t matched, struct budget *budget) {
    for (; matched; matched &= matched - 1)
        rule_apply(&workflow->rules[__builtin_ctzll(matched)], budget);
}

bool rules_ask_difficulty(const struct workflow *workflow, const struct rule_facts *facts) {
    if (facts->difficulty.len)
        return false;
    for (size_t i = 0; i < workflow->rule_count; i++)
        if (workflow->rules[i].when.difficulties &&
            holds_but_for_difficulty(workflow, i, facts, level_bit(facts->risk)))
            return true;
    return false;
}
