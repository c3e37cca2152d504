#include "app/bench/compare.h"

#include <math.h>

#include "app/bench/document.h"
#include "app/bench/saved.h"
#include "app/cli/command.h"
#include "app/cli/table.h"
#include "lib/base/human.h"

struct compare_flags {
    struct flag_list files, gate_texts;
    struct gate gates[COUNT(((struct flag_list *)0)->items)];
    const char *group;
    int format;
};

static void parse(int argc, char **argv, struct compare_flags *f) {
    const struct flag flags[] = {
        {"fail-if", FLAG_LIST, &f->gate_texts, "GATE",
         .help = "worse, 'ttft_ms.p95>+10%' or 'attainment<99%'; may be repeated"},
        {"group", FLAG_TEXT, &f->group, "NAME", .help = "Compare one group of a scenario"},
        {"format", FLAG_CHOICE, &f->format, "table|json", .help = "Default table"},
    };
    flags_read(
        argc, argv,
        (struct usage_page){"compare", "BEFORE AFTER [flags]",
                            "Compares two results of pacer bench --out, with confidence "
                            "intervals.\nExits 1 unless each gate holds. See docs/guides/bench.md.",
                            FLAGS(flags), .operands = &f->files});
    struct error error;
    for (size_t i = 0; i < f->gate_texts.count; i++)
        if (!gate_parse(span_of(f->gate_texts.items[i]), &f->gates[i], &error))
            command_refuse("--fail-if \"%.80s\": %s", f->gate_texts.items[i], error.message);
    if (f->files.count != 2)
        command_refuse("give two results: pacer compare BEFORE AFTER");
}

static struct human shown_value(const struct metric *metric, double value) {
    if (metric->kind == METRIC_SHARE)
        return human_share(value);
    if (metric->kind == METRIC_RATIO)
        return human_usd(value);
    return metric->kind == METRIC_RATE ? human_rate(value) : human_ms(value);
}

/* Shares change by points, and all else by a part of what it was. */
static struct human shown_change(const struct metric *metric, double amount, double before) {
    bool in_points = metric->kind == METRIC_SHARE;
    double percent = 100 * amount / (in_points ? 1 : before);
    struct human shown = {"?"};
    if (fabs(percent) < 1e9)
        snprintf(shown.text, sizeof shown.text, "%+.1f%s", percent, in_points ? "pt" : "%");
    return shown;
}

static void add_row(struct table *table, const struct metric *metric, const struct change *change) {
    static const char *const verdicts[CHANGE_VERDICT_COUNT] = {
        "", "", "likely better", "likely worse", "better", "worse"};
    bool is_known = change->verdict != CHANGE_UNKNOWN;
    char interval[80];
    snprintf(interval, sizeof interval, "%s to %s",
             shown_change(metric, change->difference.low, change->before).text,
             shown_change(metric, change->difference.high, change->before).text);
    table_cell(table, metric->name);
    table_cell(table, shown_value(metric, change->before).text);
    table_cell(table, shown_value(metric, change->after).text);
    table_cell(table, is_known ? shown_change(metric, change->difference.value, change->before).text
                               : "-");
    table_cell(table, is_known ? interval : "-");
    table_cell(table, verdicts[change->verdict]);
}

static bool is_shown(const struct change *change) {
    return !isnan(change->before) || !isnan(change->after);
}

static const char *overall_verdict(const struct comparison *comparison) {
    bool better = false, worse = false;
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        better |= comparison->changes[i].verdict == CHANGE_BETTER;
        worse |= comparison->changes[i].verdict == CHANGE_WORSE;
    }
    return better && worse ? "mixed" : better ? "better" : worse ? "worse" : "unclear";
}

static void add_table(struct buf *out, const struct comparison *comparison,
                      const struct saved *runs) {
    struct table table = table_new("<|Before|After|Change|95% interval|<");
    for (size_t i = 0; i < METRIC_COUNT; i++)
        if (is_shown(&comparison->changes[i]) && !comparison->changes[i].is_repeat)
            add_row(&table, &metrics[i], &comparison->changes[i]);
    table_finish(&table, out);
    buf_printf(out, "\nOver %s and %s calls, the change is: %s.\n",
               human_count((double)runs[0].result.count).text,
               human_count((double)runs[1].result.count).text, overall_verdict(comparison));
    if (comparison->paired_calls)
        buf_printf(out, "Calls that are paired by their prompt: %s.\n",
                   human_count((double)comparison->paired_calls).text);
    size_t doubts = 0;
    for (size_t i = 0; i < METRIC_COUNT; i++)
        doubts += comparison->changes[i].verdict == CHANGE_LIKELY_WORSE &&
                  !comparison->changes[i].is_repeat;
    if (doubts)
        buf_printf(out, "%zu %s likely worse; more calls would settle that.\n", doubts,
                   doubts == 1 ? "figure is" : "figures are");
}

static json_t *changes_as_json(const struct comparison *comparison) {
    json_t *all = json_object();
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        const struct change *change = &comparison->changes[i];
        if (!is_shown(change))
            continue;
        json_t *one = json_pack("{so so so so so ss}", "before", document_number(change->before),
                                "after", document_number(change->after), "difference",
                                document_number(change->difference.value), "low",
                                document_number(change->difference.low), "high",
                                document_number(change->difference.high), "verdict",
                                change_verdict_names[change->verdict]);
        json_object_set_new(all, metrics[i].name, one);
    }
    return all;
}

/* Prints why each gate that did not pass did not. Returns the exit status. */
static int judge_gates(const struct compare_flags *f, const struct comparison *comparison,
                       json_t *outcomes) {
    static const char *const names[] = {"passed", "tripped", "undecided"};
    int status = EXIT_OK, at;
    for (size_t i = 0; i < f->gate_texts.count; i++) {
        const char *text = f->gate_texts.items[i];
        enum gate_outcome outcome = gate_judge(&f->gates[i], comparison, &at);
        json_array_append_new(outcomes,
                              json_pack("{ss ss}", "gate", text, "outcome", names[outcome]));
        if (outcome == GATE_PASSED)
            continue;
        const struct change *change = &comparison->changes[at];
        struct error doubt = {""};
        if (outcome == GATE_UNDECIDED && change->verdict != CHANGE_UNKNOWN)
            error_format(&doubt,
                         ", and the change may be %s to %s; run more calls, or widen the margin",
                         shown_change(&metrics[at], change->difference.low, change->before).text,
                         shown_change(&metrics[at], change->difference.high, change->before).text);
        status = command_fail(EXIT_FAILED, "%s %s: %s went from %s to %s%s", text,
                              outcome == GATE_TRIPPED ? "tripped" : "is not shown to hold",
                              metrics[at].name, shown_value(&metrics[at], change->before).text,
                              shown_value(&metrics[at], change->after).text, doubt.message);
    }
    return status;
}

static int compare(const struct compare_flags *f, const struct saved *runs) {
    struct comparison comparison;
    if (!compare_results(&runs[0].result, &runs[1].result, &comparison))
        return command_fail(EXIT_FAILED, "out of memory");
    json_t *warnings = compare_conditions(runs[0].summary, runs[1].summary, f->group);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        command_note("%s", json_string_value(json_array_get(warnings, i)));
    json_t *outcomes = json_array();
    int status = judge_gates(f, &comparison, outcomes);
    json_t *all = json_pack("{ss sI so so so}", "verdict", overall_verdict(&comparison),
                            "paired_calls", (json_int_t)comparison.paired_calls, "figures",
                            changes_as_json(&comparison), "gates", outcomes, "warnings", warnings);
    struct buf text = buf_with_limit(64 * MIB);
    if (f->format == FORMAT_JSON) {
        document_write(&text, all, 2);
        buf_add_char(&text, '\n');
    } else {
        add_table(&text, &comparison, runs);
    }
    json_decref(all);
    return command_output(&text, status);
}

int command_compare(int argc, char **argv) {
    struct compare_flags flags = {0};
    struct saved runs[2] = {0};
    struct error error;
    parse(argc, argv, &flags);
    bool are_read = saved_read(&runs[0], flags.files.items[0], flags.group, &error) &&
                    saved_read(&runs[1], flags.files.items[1], flags.group, &error);
    int status = are_read ? compare(&flags, runs) : command_fail(EXIT_USAGE, "%s", error.message);
    saved_free(&runs[0]);
    saved_free(&runs[1]);
    return status;
}
