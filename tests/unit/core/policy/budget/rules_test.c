#include "core/policy/budget/rules.h"

#include <stdio.h>

#include "configs.h"
#include "lib/base/buf.h"

static void conditions(void **state) {
    (void)state;
    const struct {
        const char *when;
        struct rule_facts facts;
        bool holds;
    } rows[] = {
        {"risk: Low", {.risk = SPAN("low")}, true},
        {"risk: [low, high]", {.risk = SPAN("high")}, true},
        {"risk: [low, high]", {.risk = SPAN("medium")}, false},
        {"risk: [low, medium, high]", {.difficulty = SPAN("low")}, false},
        {"difficulty: medium", {.difficulty = SPAN("medium")}, true},
        {"difficulty: medium", {.risk = SPAN("medium")}, false},
        {"tier: [free, trial]", {.tier = SPAN("trial")}, true},
        {"tier: free", {.tier = SPAN("Free")}, false},
        {"tier: free", {.tenant = SPAN("free")}, false},
        {"tenant: 42", {.tenant = SPAN("42")}, true},
        {"has_tools: true", {.has_tools = true}, true},
        {"has_tools: false", {.has_tools = true}, false},
        {"has_tools: false", {.has_tools = false}, true},
        {"input_tokens_over: 10", {.input_tokens = 10}, false},
        {"input_tokens_over: 10", {.input_tokens = 11, .has_tools = true}, true},
        {"input_tokens_over: 0", {.input_tokens = NONE}, false},
        {"risk: low, tier: pro", {.risk = SPAN("low"), .tier = SPAN("free")}, false},
        {"risk: low, tier: pro", {.risk = SPAN("low"), .tier = SPAN("pro")}, true},
        {"failure_rate_over: 5%", {.pressed = 2}, false},
        {"failure_rate_over: 5%", {.pressed = 1}, true},
        {"ttft_p95_ms_over: 5", {.pressed = 1, .risk = SPAN("medium")}, true},
        {"ttft_p95_ms_over: 5", {.pressed = 1, .risk = SPAN("high")}, false},
        {"ttft_p95_ms_over: 5, risk: high", {.pressed = 1, .risk = SPAN("high")}, true},
        {"ttft_p95_ms_over: 5, risk: high", {.risk = SPAN("high")}, false},
        {"tier: pro", {.tier = SPAN("pro"), .risk = SPAN("high")}, true},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        char text[512];
        snprintf(text, sizeof text, WORKFLOW("rules: [{when: {%s}, set: {models: a}}]"),
                 rows[i].when);
        struct config *config = config_from(text);
        if (rules_match(config->default_workflow, &rows[i].facts) != rows[i].holds)
            fail_msg("row %zu: %s", i, rows[i].when);
        config_release(config);
    }
}

static void whole_keys_are_replaced_in_order(void **state) {
    (void)state;
    struct config *config = config_from(
        WORKFLOW("models: [a, b], max_ttft_ms: 1, max_total_ms: 2, max_retries: 3, "
                 "thinking: {effort: high, max_tokens: 4}, messages: {done: x}, fallback_reply: "
                 "{text: y}, rules: ["
                 "{when: {risk: low}, set: {models: b, max_ttft_ms: 5, thinking: {effort: low}}},"
                 "{when: {risk: high}, set: {max_retries: 0}},"
                 "{when: {tier: t}, set: {max_ttft_ms: 6, max_total_ms: null, messages: {waiting: "
                 "z}, fallback_reply: null}}]"));
    const struct workflow *workflow = config->default_workflow;
    uint64_t matched =
        rules_match(workflow, &(struct rule_facts){.risk = SPAN("low"), .tier = SPAN("t")});
    assert_int_equal(matched, 5);
    struct budget budget = workflow->budget;
    rules_apply(workflow, matched, &budget);
    assert_true(budget.model_count == 1 && budget.models[0] == &config->models[1]);
    assert_true(budget.max_ttft_ms == 6 && budget.max_total_ms == 600000 &&
                budget.max_retries == 3);
    assert_true(budget.thinking.effort == EFFORT_LOW && budget.thinking.max_tokens == NONE);
    assert_string_equal(budget_message(&budget, SPAN("waiting")), "z");
    assert_true(!budget_message(&budget, SPAN("done")) && !budget.fallback_reply.text);
    config_release(config);
}

static void the_last_of_64_rules_works(void **state) {
    (void)state;
    struct buf rules = buf_with_limit(MIB), text = buf_with_limit(MIB);
    for (int i = 1; i <= CONFIG_RULES_MAX; i++)
        buf_printf(&rules, "{when: {ttft_p95_ms_over: 1}, set: {max_ttft_ms: %d}},", i);
    buf_printf(&text, WORKFLOW("rules: [%s]"), buf_text(&rules));
    struct config *config = config_from(buf_text(&text));
    const struct workflow *workflow = config->default_workflow;
    struct rule_facts facts = {.pressed = UINT64_C(1) << 63 | 1};
    assert_true(rules_match(workflow, &facts) == facts.pressed);
    struct budget budget = workflow->budget;
    rules_apply(workflow, facts.pressed, &budget);
    assert_int_equal(budget.max_ttft_ms, 64);
    assert_string_equal(workflow->rules[63].name, "rule-64");
    config_release(config);
    buf_free(&rules);
    buf_free(&text);
}

static void difficulty_is_asked_only_where_it_matters(void **state) {
    (void)state;
    struct config *config =
        config_from(WORKFLOW("rules: [{when: {difficulty: low, tier: free}, set: {models: a}},"
                             "{when: {difficulty: high, failure_rate_over: 1%}, set: {models: b}},"
                             "{when: {has_tools: false}, set: {models: b}}]"));
    const struct workflow *workflow = config->default_workflow;
    const struct {
        struct rule_facts facts;
        bool asks;
    } rows[] = {{{.tier = SPAN("free")}, true},
                {{.tier = SPAN("free"), .difficulty = SPAN("high")}, false},
                {{.tier = SPAN("pro")}, false},
                {{.pressed = 2}, true},
                {{.pressed = 2, .risk = SPAN("high")}, false}};
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_int_equal(rules_ask_difficulty(workflow, &rows[i].facts), rows[i].asks);
    config_release(config);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conditions),
        cmocka_unit_test(whole_keys_are_replaced_in_order),
        cmocka_unit_test(the_last_of_64_rules_works),
        cmocka_unit_test(difficulty_is_asked_only_where_it_matters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
