#include <math.h>

#include "app/cli/check_fallbacks.h"
#include "app/cli/command.h"
#include "core/config/alert_warnings.h"
#include "core/config/models.h"
#include "core/config/warnings.h"

static void print_warning(void *count, const char *message) {
    ++*(size_t *)count;
    command_note("warning: %s", message);
}

static const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}

static void print_summary(const struct config *config, size_t warnings) {
    size_t workflows = config->workflow_count - !config->default_workflow->in_file;
    command_print(stdout, "%s is valid: %zu upstream%s, %zu model%s, %zu workflow%s, %zu warning%s",
                  config->path ? config->path : "The configuration", config->upstream_count,
                  plural(config->upstream_count), config->model_count, plural(config->model_count),
                  workflows, plural(workflows), warnings, plural(warnings));
}

/* Embeddings have neither a first token nor output. */
static bool only_embeds(const struct budget *budget) {
    for (size_t i = 0; i < budget->model_count; i++)
        if (!model_embeds(budget->models[i]))
            return false;
    return budget->model_count > 0;
}

/* A "default" that the file does not mention counts only where it is all there is. */
static bool is_shown(const struct config *config, const struct workflow *workflow) {
    return workflow->in_file || config->workflow_count == 1;
}

static void print_fallbacks(const struct config *config, const struct workflow *workflow) {
    struct fallbacks apis = fallbacks_of(config, &workflow->budget);
    struct buf text = buf_with_limit(KIB);
    buf_add_text(&text, apis.covered ? "a fallback for " : "no fallback");
    fallbacks_add_names(&text, apis.covered);
    if (apis.served & ~apis.covered) {
        buf_add_text(&text, apis.covered ? "; none for " : " for ");
        fallbacks_add_names(&text, apis.served & ~apis.covered);
    }
    command_print(stdout, "%s has %s", workflow->name, buf_text(&text));
    buf_free(&text);
}

struct gaps {
    const char *workflow;
    size_t count;
};

static void print_gap(struct gaps *gaps, const char *what, const char *name) {
    if (gaps->count++ == 0)
        command_print(stdout, "%s lacks", gaps->workflow);
    command_print(stdout, "%s%s", what, name);
}

static void print_fallback_gap(struct gaps *gaps, struct fallbacks apis) {
    unsigned lacking = apis.claimed & ~apis.covered;
    struct buf text = buf_with_limit(KIB);
    buf_add_text(&text, lacking == apis.claimed ? "  a fallback" : "  a fallback for ");
    fallbacks_add_names(&text, lacking == apis.claimed ? 0 : lacking);
    if (lacking || !apis.covered)
        print_gap(gaps, buf_text(&text),
                  lacking == API_BIT(API_EMBEDDINGS)
                      ? ": a replica, or a second model of the same name"
                      : ": a second model, a replica or fallback_reply");
    buf_free(&text);
}

static bool is_watched(const struct config *config, const struct workflow *workflow) {
    for (size_t i = 0; i < config->alert_count; i++)
        if (alert_watches(&config->alerts[i], span_of(workflow->name)))
            return true;
    return false;
}

/* Returns whether the workflow is ready. */
static bool print_gaps(const struct config *config, const struct workflow *workflow) {
    const struct budget *budget = &workflow->budget;
    struct gaps gaps = {.workflow = workflow->name};
    if (budget->max_ttft_ms == NONE && !only_embeds(budget))
        print_gap(&gaps, "  a first-token target: ", "max_ttft_ms");
    if (!workflow->sets_deadline)
        print_gap(&gaps, "  a deadline of its own: ", "max_total_ms");
    if (budget->max_input_tokens == NONE)
        print_gap(&gaps, "  an input cap: ", "max_input_tokens");
    if (budget->max_output_tokens == NONE && !only_embeds(budget))
        print_gap(&gaps, "  an output cap: ", "max_output_tokens");
    if (budget->model_count == 0)
        print_gap(&gaps, "  a list of priced models: ", "models");
    for (size_t i = 0; i < budget->model_count; i++)
        if (isnan(budget->models[i]->price.input))
            print_gap(&gaps, "  a price for the model ", budget->models[i]->name);
    print_fallback_gap(&gaps, fallbacks_of(config, budget));
    if (!is_watched(config, workflow))
        print_gap(&gaps, "  an alert that watches it: ", "alerts");
    if (gaps.count == 0)
        command_print(stdout, "%s is ready", workflow->name);
    return gaps.count == 0;
}

static bool print_launch_list(const struct config *config) {
    bool ready = true;
    for (size_t i = 0; i < config->workflow_count; i++)
        if (is_shown(config, &config->workflows[i]))
            ready &= print_gaps(config, &config->workflows[i]);
    bool notifies = false;
    for (size_t i = 0; i < config->alert_count; i++)
        notifies |= config->alerts[i].notify != NULL;
    if (config->alert_count && !notifies)
        puts("No alert has \"notify\", so they show only in the log and on the dashboard.");
    return ready;
}

int command_check(int argc, char **argv) {
    struct config_flags given = {.workers = NONE};
    bool launch = false;
    const struct flag flags[] = {
        {"config", FLAG_TEXT, &given.file, "FILE", "The file to check (default: ./pacer.yaml)",
         .letter = 'c'},
        {"upstream", FLAG_TEXT, &given.upstream, "URL",
         .help = "Check it as \"pacer serve --upstream URL\" would read it"},
        {"launch", FLAG_SWITCH, &launch,
         .help = "List what each workflow lacks, and exit 1 if anything"},
    };
    flags_read(argc, argv,
               (struct usage_page){
                   "check", "[flags]",
                   "Validates a configuration, warns of budgets that cannot hold, and shows\n"
                   "the client APIs in which each workflow has a fallback.\n"
                   "It contacts no upstream. Errors exit 2; warnings exit 0.",
                   FLAGS(flags)});
    struct config *config = command_configure(&given);
    size_t warnings = 0;
    config_warnings(config, print_warning, &warnings);
    for (size_t i = 0; !launch && i < config->workflow_count; i++)
        if (is_shown(config, &config->workflows[i]))
            print_fallbacks(config, &config->workflows[i]);
    print_summary(config, warnings);
    int status = !launch || print_launch_list(config) ? EXIT_OK : EXIT_FAILED;
    config_release(config);
    return status;
}
