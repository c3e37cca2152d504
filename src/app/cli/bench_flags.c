#include <math.h>

#include "app/bench/recorded.h"
#include "app/bench/scenario.h"
#include "app/cli/bench.h"
#include "lib/base/units.h"

#define DEFAULT_ATTAINMENT 0.95

static size_t add_setting_flags(struct flag *flags, struct bench_flags *f) {
    size_t count = 0;
    for (size_t i = 0; i < SETTING_ROWS; i++) {
        const struct setting *s = &settings[i];
        if (s->type == SETTING_SWITCH)
            flags[count++] = (struct flag){s->flag, FLAG_SWITCH, &f->switches[i], .help = s->help};
        else if (s->flag)
            flags[count++] =
                (struct flag){s->flag, FLAG_LIST, &f->values[i], s->value_name, .help = s->help};
    }
    return count;
}

/* `--goodput ttft:1000 tpot:50` has several words after one flag. */
static void take_limits(struct bench_flags *f, const struct flag_list *operands) {
    size_t row = 0;
    while (settings[row].type != SETTING_GOODPUT)
        row++;
    struct flag_list *limits = &f->values[row];
    for (size_t i = 0; i < operands->count; i++) {
        if (!limits->count || limits->count == COUNT(limits->items))
            command_refuse("an argument belongs to no flag; put quotes around a value with spaces "
                           "(see \"pacer bench --help\")");
        limits->items[limits->count++] = operands->items[i];
    }
}

static const char *conflict_of(struct bench_flags *f) {
    const struct source *s = &f->source;
    if (!f->url)
        return "give the endpoint's base URL, as in --url http://127.0.0.1:8000/v1";
    if (f->recorded && f->scenario)
        return "give --recorded or --scenario, but not both";
    if (!f->recorded && (s->file || s->data_dir || s->since || s->from || s->to || s->zone))
        return "--config, --data-dir, --since, --from, --to and --tz go with --recorded; a trace's "
               "window is --trace-from and --trace-to";
    if (f->study.sweep == NONE && (f->sweep_attainment || !isnan(f->study.ceiling)))
        return "--sweep-max and --sweep-attainment go with --sweep";
    if (f->study.ceiling < 1e-3 || f->study.ceiling > BENCH_CALLS_MAX)
        return "--sweep-max: expected a number from 0.001 to 1000000";
    if (f->sweep_attainment &&
        !(units_parse_share(span_of(f->sweep_attainment), &f->study.attainment) &&
          f->study.attainment > 0 && f->study.attainment <= 1))
        return "--sweep-attainment: expected a share, such as 99%";
    return NULL;
}

void bench_parse_flags(int argc, char **argv, struct bench_flags *f) {
    *f = (struct bench_flags){.seed = NONE, .study = {NONE, NAN, DEFAULT_ATTAINMENT, NULL}};
    const struct flag own[] = {
        {"scenario", FLAG_TEXT, &f->scenario, "FILE",
         .help = "Several groups of calls, each with these settings"},
        {"recorded", FLAG_SWITCH, &f->recorded,
         .help = "Replay the shapes of the calls that a gateway recorded"},
        {"config", FLAG_TEXT, &f->source.file, "FILE", .letter = 'c',
         .help = "That gateway's file, for its data and budgets"},
        {"data-dir", FLAG_TEXT, &f->source.data_dir, "DIR", .help = "Or its data directory"},
        {"since", FLAG_TEXT, &f->source.since, "DURATION", .help = "Its latest calls (default 1h)"},
        {"from", FLAG_TEXT, &f->source.from, "TIME", .help = "Or those from this time on"},
        {"to", FLAG_TEXT, &f->source.to, "TIME", .help = "And before this one"},
        {"tz", FLAG_TEXT, &f->source.zone, "ZONE", .help = "The zone of both (default UTC)"},
        {"sweep", FLAG_CHOICE, &f->study.sweep, "rate|concurrency",
         .help = "Run at rising loads, 20s each by default"},
        {"sweep-max", FLAG_NUMBER, &f->study.ceiling, "N",
         .help = "The highest load to try (default 10000/s, or 64 open)"},
        {"sweep-attainment", FLAG_TEXT, &f->sweep_attainment, "SHARE",
         .help = "What it takes to hold the budget (default 95%)"},
        {"seed", FLAG_COUNT, &f->seed, "N", .help = "For arrivals and lengths (default 0)"},
        {"label", FLAG_LIST, &f->labels, "KEY=VALUE",
         .help = "A condition to record, such as gpu=h100; may be repeated"},
        {"ca-file", FLAG_TEXT, &f->ca_file, "FILE", .help = "Trust these certificate authorities"},
        {"out", FLAG_TEXT, &f->out, "FILE", .help = "Save the result, with each call, as JSON"},
        {"html", FLAG_TEXT, &f->html, "FILE", .help = "Write a report with charts"},
        {"format", FLAG_CHOICE, &f->source.format, "table|json", .help = "Default table"},
    };
    struct flag flags[1 + SETTING_ROWS + COUNT(own)] = {
        {"url", FLAG_TEXT, &f->url, "URL", .help = "The base URL, as an SDK takes it"}};
    size_t count = 1 + add_setting_flags(flags + 1, f);
    memcpy(flags + count, own, sizeof own);
    struct flag_list operands = {0};
    flags_read(argc, argv,
               (struct usage_page){
                   "bench", "--url URL --model NAME [flags]",
                   "Sends load to an OpenAI- or Anthropic-compatible endpoint, and "
                   "measures it.\nCtrl-C keeps what was measured. See docs/guides/bench.md.",
                   .flags = flags, .flag_count = count + COUNT(own), .operands = &operands});
    take_limits(f, &operands);
    const char *conflict = conflict_of(f);
    if (conflict)
        command_refuse("%s", conflict);
}

static bool apply_flags(void *context, struct bench_group *group, struct arena *memory,
                        struct error *error) {
    const struct bench_flags *f = context;
    for (size_t i = 0; i < SETTING_ROWS; i++) {
        const struct setting *setting = &settings[i];
        struct flag_list values = f->values[i];
        if (f->switches[i])
            values.items[values.count++] = strncmp(setting->flag, "no-", 3) ? "true" : "false";
        if (values.count)
            setting_start_over(setting, group);
        for (size_t j = 0; j < values.count; j++)
            if (!setting_apply(setting, group, span_of(values.items[j]), memory, error))
                return FAIL(error, "--%s: %s", setting->flag, error->message);
    }
    return true;
}

static bool add_recorded(struct source *source, struct bench_plan *plan,
                         const struct bench_group *like, struct error *error) {
    if (like->trace_file)
        return FAIL(error, "give --recorded or --trace, but not both");
    source_open(source, US_PER_HOUR);
    int status = recorded_add_groups(plan, like, &source->db, source->period, error)
                     ? EXIT_OK
                     : command_fail(EXIT_FAILED, "%s", error->message);
    if (source_close(source, status) != EXIT_OK)
        command_exit(EXIT_FAILED);
    if (!source->file || group_has_budget(like))
        return true;
    struct config *config = config_load(
        &(struct config_flags){source->file, .data_dir = source->data_dir, .workers = NONE}, error);
    for (size_t i = 0; config && i < plan->group_count; i++)
        recorded_take_budget(&plan->groups[i], config);
    bool is_loaded = config != NULL;
    config_release(config);
    return is_loaded;
}

static bool add_groups(struct bench_flags *f, struct bench_plan *plan, struct error *error) {
    struct bench_group like = plan_blank_group();
    if (f->scenario)
        return scenario_load(plan, f->scenario, apply_flags, f, error);
    bool good = apply_flags(f, &like, &plan->memory, error) &&
                (f->recorded ? add_recorded(&f->source, plan, &like, error)
                             : plan_add_group(plan, &like, SPAN("default"), error) != NULL);
    for (size_t i = 0; good && i < plan->group_count; i++)
        good = plan_load_group(plan, &plan->groups[i], error);
    return good;
}

void bench_build_plan(struct bench_flags *f, struct bench_plan *plan) {
    struct error error;
    if (!add_groups(f, plan, &error))
        command_refuse("%s", error.message);
    plan->seed = f->seed == NONE ? plan->seed : f->seed;
    for (size_t i = 0; i < f->labels.count; i++) {
        struct span value = span_of(f->labels.items[i]), name = span_cut(&value, '=');
        if (!name.len || !value.len)
            command_refuse("--label: expected KEY=VALUE, such as gpu=h100");
        if (!pairs_set(&plan->labels, name, value, &error))
            command_refuse("--label: %s", error.message);
    }
    if (!study_check(plan, &f->study, &error))
        command_refuse("%s", error.message);
}
