#include "features/diagnose/why.h"

#include <math.h>
#include <stdlib.h>

#include "features/diagnose/why_study.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

const char *const why_cause_names[CAUSE_COUNT] = {
    "gateway_queue",   "noisy_tenant",  "over_capacity", "engine_queue", "kv_pressure",
    "context_bloat",   "provider_slow", "slow_decode",   "long_outputs", "stalls",
    "buffered_stream", "retry_loop",    "routing_shift", "cache_drop",   "unstable_prefix",
    "slow_tool",       "slow_client",   "refused"};
const char *const why_verdict_names[WHY_VERDICT_COUNT] = {"too_little_data", "healthy", "found"};
const char *const why_comparison_names[WHY_COMPARISON_COUNT] = {"baseline", "change", "slow_calls",
                                                                "standing"};
const char *const why_outcome_names[WHY_OUTCOME_COUNT] = {"helps", "no_gain", "harms", "no_figure"};
const char *const why_part_names[PART_COUNT] = {
    "app", "gateway", "queue", "retry", "first_token", "decode", "stalls", "whole_reply", "client"};

enum { SUBJECT_FINDINGS_MAX = 4 }; /* beside one on refusals */
/* A cause with less than this part of its workflow's top score is minor. */
#define MINOR 0.25

static const char *describe_comparison(const struct study *study) {
    const char *what = study->of_runs ? "runs" : "calls";
    const char *times = study_times(study, study->period);
    struct human suspects = human_count(study->sides[SUSPECT].calls);
    if (study->comparison == WHY_STANDING)
        return study_say(study, "All %s %s from %s.", suspects.text, what, times);
    bool is_baseline = study->comparison == WHY_BASELINE;
    return study_say(study, "%s %s%s from %s, against %s%s%s.", suspects.text,
                     study->comparison == WHY_SLOW_CALLS ? "slow " : "", what, times,
                     is_baseline ? "" : "the other ", NUMBER(study->sides[USUAL].calls),
                     is_baseline ? " in the baseline" : "");
}

/* Tells the figure that has changed most. */
static const char *describe_change(const struct study *study, bool of_runs) {
    const struct why_figures *usual = &study->sides[USUAL], *now = &study->sides[SUSPECT];
    const char *who = study->comparison == WHY_SLOW_CALLS ? of_runs ? "Slow runs" : "Slow calls"
                      : of_runs                           ? "Runs"
                                                          : "Calls";
    double slower = now->total_ms / usual->total_ms;
    if (now->failure_rate - usual->failure_rate >= 0.1 && slower < 1.5)
        return study_say(study, "%s fail %s of the time%s.", who, SHARE(now->failure_rate),
                         study_against(study, SHARE(usual->failure_rate)));
    if (slower < 1.2 && now->ttft_ms > 1.3 * usual->ttft_ms)
        return study_say(study, "%s wait %s for the first token%s.", who, MS(now->ttft_ms),
                         study_against(study, MS(usual->ttft_ms)));
    if (slower < 1.2 && now->cost_usd > 1.2 * usual->cost_usd)
        return study_say(study, "%s cost %s%s.", who, human_usd(now->cost_usd).text,
                         study_against(study, human_usd(usual->cost_usd).text));
    return study_say(study, "%s take %s%s.", who, MS(now->total_ms),
                     study_against(study, MS(usual->total_ms)));
}

static int by_score(const void *a, const void *b) {
    const struct why_finding *first = a, *second = b;
    return first->score != second->score ? COMPARE(second->score, first->score)
                                         : COMPARE(first->cause, second->cause);
}

static bool is_queue(enum why_cause cause) {
    return cause == CAUSE_GATEWAY_QUEUE || cause == CAUSE_NOISY_TENANT ||
           cause == CAUSE_OVER_CAPACITY;
}

/* These lie in what callers ask for, or in errors, and no delay brings them about. */
static bool stands_alone(enum why_cause cause) {
    return cause == CAUSE_CONTEXT_BLOAT || cause == CAUSE_LONG_OUTPUTS || cause == CAUSE_RETRY_LOOP;
}

/* A minor cause may be a side effect of the first. But a queue in pacer changes nothing in
 * what a model then does. The findings are in order. */
static bool is_minor(const struct study *study, const struct why_finding *finding) {
    const struct why_finding *top = study->findings;
    while (top < finding && is_queue(top->cause) && !is_queue(finding->cause))
        top++;
    return finding->score == 0 ||
           (finding->score < MINOR * top->score && !stands_alone(finding->cause));
}

static void keep_findings(struct why *why, struct why_subject *subject, struct study *study) {
    subject->verdict = WHY_FOUND;
    subject->comparison = study->comparison;
    subject->period = study->period;
    subject->summary = describe_change(study, subject->of_runs);
    subject->compared = describe_comparison(study);
    memcpy(subject->sides, study->sides, sizeof subject->sides);
    subject->facts = why_gather_facts(study);
    qsort(study->findings, CAUSE_COUNT, sizeof *study->findings, by_score);
    for (size_t i = 0; i < SUBJECT_FINDINGS_MAX; i++) {
        struct why_finding finding = study->findings[i];
        if (is_minor(study, &study->findings[i]))
            continue;
        /* Between workflows, the number of calls counts too, though less than the harm to each. */
        finding.score *= sqrt(study->sides[SUSPECT].calls);
        finding.subject = subject;
        why_illustrate(study, &finding);
        why->findings[why->finding_count++] = finding;
    }
}

static void study_workflow(struct why *why, struct study *study) {
    const struct cohort *cohort = &study->cohort;
    struct why_subject subject = {.workflow = study->workflow, .of_runs = study->of_runs};
    size_t first = cohort->count;
    for (; first > 0 && cohort->calls[first - 1]->at_us >= study->query->period.from_us; first--)
        subject.calls += cohort->calls[first - 1]->weight;
    bool is_enough = cohort->count - first >= WHY_CALLS_MIN;
    /* Names without number must not crowd out the workflows that can be judged. */
    if (first == cohort->count || why->subject_count >= WHY_SUBJECTS_MAX / (is_enough ? 1U : 2U))
        return;
    why->memory.failed |= is_enough && !why_measure_prompts(cohort->calls, cohort->count);
    subject.verdict = is_enough ? WHY_HEALTHY : WHY_TOO_LITTLE_DATA;
    struct why_subject *kept = &why->subjects[why->subject_count++];
    *kept = subject;
    study->first = first;
    if (is_enough && study->query->goal == WHY_INCIDENTS)
        why_find_incidents(why, study);
    else if (is_enough && why_compare(study))
        keep_findings(why, kept, study);
    why->verdict = MAX(why->verdict, kept->verdict);
}

static int by_workflow(const void *a, const void *b) {
    const struct why_call *first = *(struct why_call *const *)a;
    const struct why_call *second = *(struct why_call *const *)b;
    if (first->labels[L_WORKFLOW] != second->labels[L_WORKFLOW])
        return first->labels[L_WORKFLOW] - second->labels[L_WORKFLOW];
    return first->at_us != second->at_us ? COMPARE(first->at_us, second->at_us)
                                         : COMPARE(first, second);
}

struct why_call **why_by_workflow(const struct why_calls *calls, const struct why_calls *more,
                                  int64_t from_us) {
    size_t most = calls->count + (more ? more->count : 0), count = 0;
    struct why_call **sorted = calloc(most + 1, sizeof(struct why_call *));
    for (size_t i = 0; sorted && i < most; i++) {
        struct why_call *call =
            i < calls->count ? &calls->items[i] : &more->items[i - calls->count];
        if (call->at_us >= from_us)
            sorted[count++] = call;
    }
    if (sorted)
        qsort(sorted, count, sizeof(struct why_call *), by_workflow);
    return sorted;
}

static void study_each_workflow(struct why *why, struct study *study, struct why_calls *all) {
    struct why_call **calls = why_by_workflow(all, NULL, INT64_MIN);
    study->of_runs = all == &study->sample->runs;
    study->cohort.scratch = calloc(all->count + 1, sizeof(float));
    why->memory.failed |= !calls || !study->cohort.scratch;
    for (struct why_call **end = calls; calls && *end && !why->memory.failed;) {
        uint16_t workflow = (*end)->labels[L_WORKFLOW];
        for (study->cohort.calls = end; *end && (*end)->labels[L_WORKFLOW] == workflow;)
            end++;
        study->cohort.count = (size_t)(end - study->cohort.calls);
        study->workflow = study_name(study, workflow);
        if (workflow &&
            (!study->query->workflow.at || span_is(study->query->workflow, study->workflow)))
            study_workflow(why, study);
    }
    free(study->cohort.scratch);
    free(calls);
}

static const char *sum_up(const struct why *why, const struct study *study) {
    double calls[WHY_VERDICT_COUNT] = {0};
    if (why->verdict == WHY_FOUND) {
        const struct why_finding *top = &why->findings[0];
        return study_say(study, "%s: %s The likeliest cause is %s.", top->workflow,
                         top->subject->summary, why_cause_names[top->cause]);
    }
    for (size_t i = 0; i < why->subject_count; i++)
        calls[why->subjects[i].verdict] += why->subjects[i].of_runs ? 0 : why->subjects[i].calls;
    const char *refused =
        why->refused > 0 ? study_say(study, " Refused besides: %s.", NUMBER(why->refused)) : "";
    if (why->verdict == WHY_HEALTHY)
        return study_say(study, "Nothing stands out in %s calls.%s", NUMBER(calls[WHY_HEALTHY]),
                         refused);
    return study_say(study, "Too little data: %s call%s in this period, and a workflow needs %d.%s",
                     NUMBER(calls[WHY_TOO_LITTLE_DATA]), calls[WHY_TOO_LITTLE_DATA] == 1 ? "" : "s",
                     WHY_CALLS_MIN, refused);
}

static void finish_findings(struct why *why, struct study *study) {
    study_each_workflow(why, study, &study->sample->runs);
    why_find_refusals(why, study);
    qsort(why->findings, why->finding_count, sizeof *why->findings, by_score);
    why_find_fixes(why, study);
    why->summary = sum_up(why, study);
}

bool why_parse_baseline(const char *text, int64_t *baseline_us, struct error *error) {
    int64_t ms = text ? 0 : WHY_DEFAULT_BASELINE_US / 1000;
    if (text && strcmp(text, "off") != 0 && !units_parse_duration(span_of(text), &ms))
        return FAIL(error, "baseline \"%.*s\": expected a duration such as 1h or 7d, or off",
                    SPAN_ARG(text_clip(span_of(text), 80)));
    *baseline_us = ms * 1000;
    return true;
}

void why_build(struct why *why, struct database *db, const struct why_query *query) {
    *why = (struct why){.summary = "", .memory = arena_with_limit(64 * MIB)};
    struct period baseline = {MAX(query->period.from_us - query->baseline_us, 0),
                              query->period.from_us};
    struct study study = {.db = db,
                          .query = query,
                          .sample = why_sample_take(db, baseline, query->period, &why->memory)};
    study.cohort.sums = calloc((size_t)2 * WHY_NAMES_MAX, sizeof(double));
    why->subjects = arena_array(&why->memory, WHY_SUBJECTS_MAX, sizeof *why->subjects);
    why->findings = arena_array(&why->memory, (size_t)WHY_SUBJECTS_MAX * (SUBJECT_FINDINGS_MAX + 1),
                                sizeof *why->findings);
    why->incidents = arena_array(&why->memory, WHY_INCIDENTS_MAX, sizeof *why->incidents);
    bool has_memory = study.sample && study.cohort.sums && !why->memory.failed;
    if (has_memory && !db->failed) {
        study_each_workflow(why, &study, &study.sample->calls);
        if (query->goal != WHY_INCIDENTS)
            finish_findings(why, &study);
        why->sampled = study.sample->thinned;
    }
    if (!has_memory || why->memory.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    if (db->failed)
        *why = (struct why){.summary = "", .memory = why->memory};
    free(study.cohort.sums);
    why_sample_free(study.sample);
}

void why_free(struct why *why) {
    arena_free(&why->memory);
    *why = (struct why){0};
}
