/* Calls that were refused as their caller's doing. They are in no comparison, as they took no time,
 * yet a limit that is too tight can refuse every call. */
#include <math.h>
#include <stdlib.h>

#include "features/diagnose/why_study.h"

enum { REFUSALS_MIN = 5, BURST_MIN = 20 };
#define SHARE_MIN 0.05
/* As much as a failure weighs in the other findings. */
#define REFUSAL_WEIGHT 3

static const char *check_for(const char *code) {
    static const char *const checks[][2] = {
        {"input_too_large", "Compare the prompts with the limit that the error names, such as the "
                            "workflow's max_input_tokens. Packing cannot shorten the newest turn."},
        {"body_too_large", "Compare the requests with limits.body."},
        {"rate_limited", "Compare what the caller sends with the limits of its tier."},
        {"spend_limit_reached", "A limit on spend is used up, until the next UTC day or month."},
        {"cost_budget_exceeded", "Compare the requests with the workflow's max_cost_usd."},
        {"run_budget_exceeded", "Look for an agent in a loop, and at the workflow's run limits."},
        {"unauthorized", "The caller lacks one of the keys in the configuration."},
        {"forbidden", "Look at what the caller's key is bound to."},
        {"unknown_workflow", "Compare the name that the caller sends with the workflows."},
        {"async_required", "This workflow takes its calls as jobs only."}};
    for (size_t i = 0; code && i < COUNT(checks); i++)
        if (strcmp(code, checks[i][0]) == 0)
            return checks[i][1];
    return "The error that the caller got names the cause. pacer report --by "
           "tenant,error_code,http_status shows who sends it.";
}

/* One workflow's calls, or some of them. */
struct stretch {
    struct why_call *const *first, *const *end;
    double refused, calls;
};

static void extend(struct stretch *stretch) {
    const struct why_call *call = *stretch->end++;
    stretch->calls += call->weight;
    stretch->refused += call->is_refusal ? call->weight : 0;
}

static double lead_of(const struct stretch *stretch) {
    return stretch->refused - (stretch->calls - stretch->refused);
}

/* Where refusals outnumber the other calls by most, which a long window would dilute. */
static struct stretch worst_stretch(const struct stretch *all) {
    struct stretch current = {all->first, all->first, 0, 0}, worst = current;
    while (current.end < all->end) {
        if (lead_of(&current) <= 0)
            current = (struct stretch){current.end, current.end, 0, 0};
        extend(&current);
        worst = lead_of(&current) > lead_of(&worst) ? current : worst;
    }
    return worst;
}

struct commonest {
    const char *name;
    double share;
    size_t names;
};

static struct commonest commonest(const struct study *study, const struct stretch *stretch,
                                  enum label_of_call label) {
    double *sums = study->cohort.sums;
    size_t count = study->sample->name_count, best = 0, names = 0;
    memset(sums, 0, count * sizeof *sums);
    for (struct why_call *const *call = stretch->first; call < stretch->end; call++)
        sums[(*call)->labels[label]] += (*call)->is_refusal ? (*call)->weight : 0;
    for (size_t i = 0; i < count; i++) {
        best = sums[i] > sums[best] ? i : best;
        names += sums[i] > 0;
    }
    struct commonest found = {study_name(study, (uint16_t)best), sums[best] / stretch->refused,
                              names};
    memset(sums, 0, count * sizeof *sums);
    return found;
}

/* From its first refusal to its last. */
static struct period period_of(const struct stretch *stretch) {
    struct period period = {END_OF_TIME_US, 0};
    for (struct why_call *const *call = stretch->first; call < stretch->end; call++)
        if ((*call)->is_refusal)
            period = (struct period){MIN(period.from_us, (*call)->at_us), (*call)->at_us + 1};
    return period;
}

static struct why_finding describe(const struct study *study, const struct stretch *stretch) {
    struct commonest code = commonest(study, stretch, L_DETAIL);
    struct commonest tenant = commonest(study, stretch, L_TENANT);
    const char *how = code.names > 1 ? study_say(study, "%s of them", SHARE(code.share)) : "all";
    return (struct why_finding){
        .cause = CAUSE_REFUSED,
        .workflow = study->workflow,
        .period = period_of(stretch),
        .is_ongoing = why_is_ongoing(study, period_of(stretch), stretch->refused, 0),
        .evidence =
            study_say(study, "%s of %s calls were refused, %s as %s.", NUMBER(stretch->refused),
                      NUMBER(stretch->calls), how, code.name ? code.name : "a bad request"),
        .affected = tenant.names > 1 && tenant.share < 0.75
                        ? study_say(study, "%s tenants.", NUMBER((double)tenant.names))
                    : tenant.name
                        ? study_say(study, "%s %s.", tenant.names > 1 ? "Mostly tenant" : "Tenant",
                                    tenant.name)
                        : "Callers without a known key.",
        .tenant = tenant.share >= 0.75 ? tenant.name : NULL,
        .check = check_for(code.name),
        .detail = code.name,
        .tier = commonest(study, stretch, L_TIER).name,
        .added_ms = NAN,
        .added_usd = NAN,
        .score = REFUSAL_WEIGHT * stretch->refused / sqrt(stretch->calls)};
}

/* The workflow's, which is added if all of its calls were refused. NULL if there is no room. */
static struct why_subject *subject_of(struct why *why, const char *workflow) {
    for (struct why_subject *s = why->subjects; s < why->subjects + why->subject_count; s++)
        if (!s->of_runs && strcmp(s->workflow, workflow) == 0)
            return s;
    if (why->subject_count == WHY_SUBJECTS_MAX)
        return NULL;
    why->subjects[why->subject_count] = (struct why_subject){.workflow = workflow};
    return &why->subjects[why->subject_count++];
}

static void fill_subject(struct why_subject *subject, const struct study *study,
                         const struct stretch *stretch) {
    subject->verdict = WHY_FOUND;
    subject->comparison = WHY_STANDING;
    subject->period = period_of(stretch);
    subject->summary =
        study_say(study, "%s of calls are refused.", SHARE(stretch->refused / stretch->calls));
    subject->compared = study_say(study, "All %s calls from %s.", NUMBER(stretch->calls),
                                  study_times(study, subject->period));
    struct why_figures *figures = &subject->sides[SUSPECT];
    *figures = (struct why_figures){stretch->calls, NAN, NAN, NAN,
                                    .failure_rate = stretch->refused / stretch->calls};
    for (size_t part = 0; part < PART_COUNT; part++)
        figures->part_ms[part] = NAN;
}

/* `among` is the number of calls that the refusals must be a good part of. */
static void judge(struct why *why, const struct study *study, const struct stretch *all,
                  double among) {
    struct stretch shown = *all;
    if (all->refused < REFUSALS_MIN || all->refused < SHARE_MIN * among) {
        shown = worst_stretch(all);
        if (shown.refused < BURST_MIN)
            return;
    }
    struct why_subject *subject = subject_of(why, study->workflow);
    if (!subject)
        return;
    if (subject->verdict != WHY_FOUND)
        fill_subject(subject, study, &shown);
    subject->calls += all->refused;
    why->verdict = WHY_FOUND;
    struct why_finding *f = &why->findings[why->finding_count++];
    *f = describe(study, &shown);
    f->subject = subject;
    for (struct why_call *const *call = shown.end; call-- > shown.first;)
        if ((*call)->is_refusal && study_name(study, (*call)->labels[L_DETAIL]) == f->detail)
            why_add_example(study, f, *call);
}

void why_find_refusals(struct why *why, struct study *study) {
    struct why_call **calls = why_by_workflow(&study->sample->calls, &study->sample->refusals,
                                              study->query->period.from_us);
    why->memory.failed |= !calls;
    double total = 0;
    for (size_t i = 0; calls && calls[i]; i++)
        total += calls[i]->weight;
    for (struct stretch all = {calls, calls, 0, 0}; calls && *all.end;) {
        uint16_t workflow = (*all.end)->labels[L_WORKFLOW];
        all = (struct stretch){all.end, all.end, 0, 0};
        while (*all.end && (*all.end)->labels[L_WORKFLOW] == workflow)
            extend(&all);
        study->workflow = workflow ? study_name(study, workflow) : "(none)";
        if (study->query->workflow.at && !span_is(study->query->workflow, study->workflow))
            continue;
        why->refused += all.refused;
        for (struct why_call *const *call = all.first; call < all.end; call++)
            why->replayed += (*call)->is_replayed ? (*call)->weight : 0;
        judge(why, study, &all, workflow ? all.calls : total);
    }
    free(calls);
}
