#include "app/bench/compare.h"

#include <math.h>

#include "app/bench/document.h"
#include "lib/base/text.h"

#define CHANCE 0.05
#define ROUNDING 1e-9

const char *const change_verdict_names[CHANGE_VERDICT_COUNT] = {
    "unknown", "unclear", "likely_better", "likely_worse", "better", "worse"};

static struct estimate difference_at(const struct pairing *pairing, const struct metric *metric,
                                     double z) {
    if (pairing->matched && metric->kind != METRIC_PERCENTILE && metric->kind != METRIC_RATE)
        return estimate_paired(pairing, metric, z);
    return estimate_difference(estimate_of(pairing->runs[0], metric, z),
                               estimate_of(pairing->runs[1], metric, z));
}

static bool leaves_out_zero(struct estimate difference, double before) {
    return difference.low > ROUNDING * before || difference.high < -ROUNDING * before;
}

static bool answers_at_once(const struct bench_result *result) {
    for (const struct bench_record *r = result->records; r < result->records + result->count; r++)
        if (r->first_answer_us != NONE && r->first_answer_us != r->ttft_us)
            return false;
    return true;
}

static struct comparison compare_pairs(const struct pairing *pairing) {
    const struct bench_result *before = pairing->runs[0], *after = pairing->runs[1];
    struct comparison comparison = {.paired_calls = pairing->matched};
    bool has_no_reasoning = answers_at_once(before) && answers_at_once(after);
    double compared = 0, z = estimate_z(CHANCE);
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        const struct metric *metric = &metrics[i];
        struct estimate a = estimate_of(before, metric, z), b = estimate_of(after, metric, z);
        struct change *change = &comparison.changes[i];
        *change = (struct change){
            a.value, b.value, difference_at(pairing, metric, z),
            .verdict = isnan(b.value - a.value) ? CHANGE_UNKNOWN : CHANGE_UNCLEAR,
            .is_repeat = has_no_reasoning && metric->measure == MEASURE_FIRST_ANSWER};
        compared += change->verdict != CHANGE_UNKNOWN && !change->is_repeat;
    }
    double joint_z = estimate_z(CHANCE / fmax(compared, 1)); /* Bonferroni's allowance */
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        struct change *change = &comparison.changes[i];
        if (change->verdict == CHANGE_UNKNOWN ||
            !leaves_out_zero(change->difference, change->before))
            continue;
        bool is_worse = (change->difference.value > 0) != metrics[i].more_is_better;
        if (leaves_out_zero(difference_at(pairing, &metrics[i], joint_z), change->before))
            change->verdict = is_worse ? CHANGE_WORSE : CHANGE_BETTER;
        else
            change->verdict = is_worse ? CHANGE_LIKELY_WORSE : CHANGE_LIKELY_BETTER;
    }
    return comparison;
}

bool compare_results(const struct bench_result *before, const struct bench_result *after,
                     struct comparison *comparison) {
    struct pairing pairing;
    bool has_memory = pairing_build(&pairing, before, after);
    if (has_memory)
        *comparison = compare_pairs(&pairing);
    pairing_free(&pairing);
    return has_memory;
}

static void add_value(struct buf *text, const json_t *value) {
    if (value)
        document_write(text, value, 0);
    else
        buf_add_text(text, "not set");
}

/* `path` names what is compared, and is left as it was. */
static void list_differences(json_t *list, struct buf *path, json_t *before, json_t *after) {
    size_t len = path->len;
    if (json_is_object(before) && json_is_object(after)) {
        json_t *names = json_copy(before), *value;
        const char *name;
        json_object_update(names, after);
        json_object_foreach(names, name, value) {
            buf_printf(path, "%s%s", len ? "." : "", name);
            list_differences(list, path, json_object_get(before, name),
                             json_object_get(after, name));
            path->len = len;
        }
        json_decref(names);
    } else if (before != after && !json_equal(before, after)) {
        buf_add_text(path, " differs: ");
        add_value(path, before);
        buf_add_text(path, ", then ");
        add_value(path, after);
        json_array_append_new(list, document_text(text_clip(buf_span(path), 400)));
        path->len = len;
    }
}

static json_t *conditions_of(const json_t *summary, const char *group) {
    json_t *conditions = json_deep_copy(json_object_get(summary, "conditions"));
    json_t *groups = json_object_get(conditions, "groups");
    if (group)
        json_object_set_new(conditions, "groups",
                            json_pack("{sO?}", group, json_object_get(groups, group)));
    json_object_set(conditions, "metrics_version", json_object_get(summary, "metrics_version"));
    return conditions;
}

static void list_doubts(json_t *list, const json_t *summary, const char *which) {
    if (json_is_true(json_object_get(summary, "interrupted")))
        json_array_append_new(list, json_sprintf("the %s run was interrupted", which));
    if (json_is_true(document_at(summary, "generator.fell_behind")))
        json_array_append_new(list, json_sprintf("the generator fell behind in the %s run", which));
}

json_t *compare_conditions(const json_t *before, const json_t *after, const char *group) {
    json_t *list = json_array(), *a = conditions_of(before, group),
           *b = conditions_of(after, group);
    struct buf path = buf_with_limit(MIB);
    list_differences(list, &path, a, b);
    buf_free(&path);
    json_decref(a);
    json_decref(b);
    list_doubts(list, before, "first");
    list_doubts(list, after, "second");
    return list;
}

static bool find_metric(struct span name, int *metric, struct error *error) {
    struct spelling spelling = {.word = name};
    for (*metric = 0; *metric < METRIC_COUNT; ++*metric) {
        if (span_is(name, metrics[*metric].name))
            return true;
        spelling_offer(&spelling, metrics[*metric].name);
    }
    *metric = NONE;
    if (span_is(name, "worse"))
        return true;
    return spelling.best ? FAIL(error, "unknown figure; did you mean %s?", spelling.best)
                         : FAIL(error, "expected worse, or a figure such as ttft_ms.p95");
}

bool gate_parse(struct span text, struct gate *gate, struct error *error) {
    *gate = (struct gate){.above = !span_contains(text, "<")};
    struct span rest = span_trim(text), name = span_trim(span_cut(&rest, gate->above ? '>' : '<'));
    if (!find_metric(name, &gate->metric, error))
        return false;
    if (span_is(span_trim(text), "worse"))
        return true;
    rest = span_trim(rest);
    int sign = span_starts(rest, "+") - span_starts(rest, "-");
    bool in_percent = span_ends(rest, "%");
    rest = span_after(span_head(rest, rest.len - in_percent), sign != 0);
    if (!span_to_double(rest, &gate->limit) || gate->limit < 0)
        return FAIL(error, "expected a figure, > or <, and a number, as in 'ttft_ms.p95>+10%%'; "
                           "put quotes around it for the shell");
    gate->limit *= (sign < 0 ? -1 : 1) * (in_percent ? 0.01 : 1);
    gate->on_change = sign != 0 || gate->metric == NONE;
    if (gate->metric == NONE)
        return (gate->above && in_percent && sign >= 0) ||
               FAIL(error, "expected worse, or worse with a margin such as 'worse>5%%'");
    bool is_share = metrics[gate->metric].kind == METRIC_SHARE;
    gate->relative = in_percent && !is_share;
    if (gate->on_change ? gate->above != (sign > 0) : gate->relative)
        return FAIL(error, "write a rise as >+10%% and a fall as <-10%%");
    return !is_share || fabs(gate->limit) <= 1 ||
           FAIL(error, "a share is at most 1, or 100%% with a percent sign");
}

/* It holds only if the whole interval of the change lies on the good side of the limit. */
static enum gate_outcome judge_change(const struct change *change, bool above, double limit) {
    double sign = above ? 1 : -1, bound = above ? change->difference.high : change->difference.low;
    if (sign * (bound - limit) <= ROUNDING * change->before)
        return GATE_PASSED;
    bool is_past = sign * (change->difference.value - limit) > 0;
    return is_past && change->verdict != CHANGE_UNCLEAR ? GATE_TRIPPED : GATE_UNDECIDED;
}

/* Shares change by points, and all else by a part of what it was. */
static enum gate_outcome judge_margin(const struct change *change, const struct metric *metric,
                                      double margin) {
    double limit = margin * (metric->kind == METRIC_SHARE ? 1 : change->before);
    bool above = !metric->more_is_better;
    bool is_within = (above ? 1 : -1) * change->difference.value <= limit;
    /* The first run lacks the figure, or the runs are too short for so high a percentile. */
    if (isnan(change->before) ||
        (metric->kind == METRIC_PERCENTILE && isinf(change->difference.high) && is_within))
        return GATE_PASSED;
    return judge_change(change, above, above ? limit : -limit);
}

static enum gate_outcome judge_all(const struct gate *gate, const struct comparison *comparison,
                                   int *metric) {
    enum gate_outcome worst = GATE_PASSED;
    *metric = NONE;
    for (int i = 0; i < METRIC_COUNT && worst != GATE_TRIPPED; i++) {
        const struct change *change = &comparison->changes[i];
        enum gate_outcome outcome = gate->on_change ? judge_margin(change, &metrics[i], gate->limit)
                                    : change->verdict == CHANGE_WORSE ? GATE_TRIPPED
                                                                      : GATE_PASSED;
        if (outcome == GATE_TRIPPED || (outcome == GATE_UNDECIDED && worst == GATE_PASSED)) {
            worst = outcome;
            *metric = i;
        }
    }
    return worst;
}

enum gate_outcome gate_judge(const struct gate *gate, const struct comparison *comparison,
                             int *metric) {
    if (gate->metric == NONE)
        return judge_all(gate, comparison, metric);
    *metric = gate->metric;
    const struct change *change = &comparison->changes[*metric];
    double limit = gate->limit * (gate->relative ? change->before : 1);
    if (gate->on_change)
        return judge_change(change, gate->above, limit);
    if (isnan(change->after))
        return GATE_UNDECIDED;
    return (gate->above ? change->after <= limit : change->after >= limit) ? GATE_PASSED
                                                                           : GATE_TRIPPED;
}
