/* A configuration is refused with a reason, or loads, and so does the outline that is stored. */
#include "core/config/outline.h"
#include "core/config/warnings.h"
#include "fuzz.h"

static void expect_words(void *context, const char *message) {
    (void)context;
    CHECK(message[0]);
}

static void check_outline(const struct config *config) {
    struct error error = {""};
    json_t *outline = json_loads(config->outline, 0, NULL);
    struct config *again = outline ? outline_load(outline, &error) : NULL;
    if (!again)
        fprintf(stderr, "%s\n%s\n", config->outline, error.message);
    CHECK(again && again->workflow_count == config->workflow_count);
    config_release(again);
    json_decref(outline);
}

static void fuzz(struct span input) {
    /* Paths in the input lead nowhere, unless they start at the root. */
    if (span_contains(input, "/dev") || span_contains(input, "/proc") ||
        span_contains(input, "/sys"))
        return;
    struct error error = {""};
    struct config *config = config_parse(
        input, &(struct config_flags){.file = "nowhere/pacer.yaml", .workers = NONE}, &error);
    if (!config) {
        expect_words(NULL, error.message);
        return;
    }
    config_warnings(config, expect_words, NULL);
    check_outline(config);
    for (const struct workflow *workflow = config->workflows;
         workflow < config->workflows + config->workflow_count; workflow++) {
        struct budget budget = workflow->budget;
        for (size_t i = 0; i < workflow->rule_count; i++)
            rule_apply(&workflow->rules[i], &budget);
        CHECK(config_workflow(config, span_of(workflow->name)) == workflow);
        CHECK(budget.max_total_ms > 0 && (budget.max_stall_ms > 0 || budget.max_stall_ms == NONE));
    }
    config_release(config);
}
