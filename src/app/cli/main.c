#include "app/cli/command.h"
#include "lib/base/text.h"

static const struct {
    const char *name;
    command_main *run;
    const char *about;
} commands[] = {
    {"serve", command_serve, "Run the gateway"},
    {"demo", command_demo, "See it work on simulated traffic, with no key or network"},
    {"init", command_init, "Write a starter configuration"},
    {"import", command_import, "Turn a LiteLLM configuration into pacer's"},
    {"check", command_check, "Validate a configuration, and warn of budgets that cannot hold"},
    {"models", command_models, "Show the prices and limits that pacer knows"},
    {"schema", command_schema, "Print the configuration's JSON Schema, for editors"},
    {"report", command_report, "Sum up latency, outcomes and cost"},
    {"usage", command_usage, "Print the bill: calls, tokens and cost from the ledger"},
    {"trace", command_trace, "List calls, or show where the time of one went"},
    {"why", command_why, "Name the cause of slowness or rising cost"},
    {"suggest", command_suggest, "Propose budgets that fit the observed traffic"},
    {"whatif", command_whatif, "Tell what a change would have done to stored calls"},
    {"experiments", command_experiments, "Tell whether a cheaper or faster setting is as good"},
    {"migrate", command_migrate, "Copy one node's data to PostgreSQL"},
    {"jobs", command_jobs, "Submit, watch and approve jobs"},
    {"keys", command_keys, "Make, rotate and revoke keys"},
    {"tenants", command_tenants, "Set tenants' tiers and limits, and suspend or delete them"},
    {"bench", command_bench, "Send load to any compatible endpoint, and measure it"},
    {"compare", command_compare, "Tell whether two benchmark results differ by more than chance"},
    {"tokens", command_tokens, "Count the tokens in a text"},
    {"sim", command_sim, "Run a simulated engine, with faults on request"},

};

static void print_usage(FILE *to) {
    fputs("pacer keeps LLM features inside their latency, cost and error budgets.\n\n"
          "Usage: pacer COMMAND [flags]\n\n",
          to);
    for (size_t i = 0; i < COUNT(commands); i++)
        fprintf(to, "  %-11s %s\n", commands[i].name, commands[i].about);
    fputs("\n\"pacer COMMAND --help\" lists a command's flags.\n", to);
}

static int run(int argc, char **argv) {
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    struct spelling spelling = {.word = span_of(argv[1])};
    if (span_is(spelling.word, "--help") || span_is(spelling.word, "-h") ||
        span_is(spelling.word, "help")) {
        print_usage(stdout);
        return EXIT_OK;
    }
    if (span_is(spelling.word, "--version") || span_is(spelling.word, "version")) {
        puts("pacer " PACER_VERSION);
        return EXIT_OK;
    }
    for (size_t i = 0; i < COUNT(commands); i++) {
        if (span_is(spelling.word, commands[i].name))
            return commands[i].run(argc - 2, argv + 2);
        spelling_offer(&spelling, commands[i].name);
    }
    if (spelling.best)
        return command_fail(EXIT_USAGE, "unknown command \"%s\"; did you mean \"%s\"?", argv[1],
                            spelling.best);
    return command_fail(EXIT_USAGE, "unknown command \"%s\" (see \"pacer --help\")", argv[1]);
}

int main(int argc, char **argv) {
    command_exit(run(argc, argv));
}
