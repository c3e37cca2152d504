/* rules.h: which of a workflow's rules hold for a call, and the budget that results.
 * Pure functions. Bit i of a set of rules stands for workflow.rules[i]. */
#pragma once
#include "core/config/config.h"

/* A fact that is absent or NONE meets no condition. */
struct rule_facts {
    struct span risk, difficulty; /* in lower case */
    struct span tier, tenant;
    bool has_tools;
    int64_t input_tokens;
    double spend_share; /* it only grows until the day or month ends, so it needs no hysteresis */
    uint64_t pressed;   /* the rules whose pressure conditions hold */
};

/* A pressure rule leaves high-risk calls alone, unless its `risk` names them. */
uint64_t rules_match(const struct workflow *workflow, const struct rule_facts *facts);
/* The same on the candidate's side of the workflow's experiment, whose rule holds only there. */
uint64_t rules_match_candidate(const struct workflow *workflow, const struct rule_facts *facts);
/* `budget` starts as a copy of the workflow's. Later rules win. */
void rules_apply(const struct workflow *workflow, uint64_t matched, struct budget *budget);
bool rule_is_pressure(const struct rule *rule);
bool rule_watches_demand(const struct rule *rule);
/* Whether the difficulty is absent, and learning it could make another rule hold. */
bool rules_ask_difficulty(const struct workflow *workflow, const struct rule_facts *facts);
