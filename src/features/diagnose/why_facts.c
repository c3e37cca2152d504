/* Takes from a comparison the figures that changes get their values from. */
#include <math.h>

#include "features/diagnose/why_study.h"

enum { CALM_CALLS = 5 };
#define SPARED 0.75 /* of the answers, by a cap */

/* With no usual calls, the quicker of the suspect ones stand for them. */
static double usual(const struct study *study, int measure, double rank) {
    bool is_standing = study->comparison == WHY_STANDING;
    return cohort_quantile(&study->cohort, measure, is_standing ? SUSPECT : USUAL,
                           is_standing ? rank / 2 : rank);
}

static double usual_start(const struct study *study, double rank) {
    double ms = usual(study, M_START, rank);
    return isnan(ms) ? usual(study, M_WHOLE, rank) : ms;
}

/* Of the cohort's sums, the names with the largest, and then NULL. */
static void take_largest(const struct study *study, const char **names, size_t count) {
    double *sums = study->cohort.sums;
    sums[0] = 0;
    for (size_t i = 0; i < count; i++) {
        size_t best = 0;
        for (size_t name = 1; name < study->sample->name_count; name++)
            best = sums[name] > sums[best] ? name : best;
        names[i] = study_name(study, (uint16_t)best);
        sums[best] = 0;
    }
}

static void find_other_models(const struct study *study, const char **names) {
    const struct why_calls *all = &study->sample->calls;
    double *answers = study->cohort.sums;
    memset(answers, 0, study->sample->name_count * sizeof *answers);
    for (const struct why_call *call = all->items; call < all->items + all->count; call++)
        answers[call->labels[L_MODEL]] += call->measures[M_OUTPUT] > 0 ? call->weight : 0;
    for (size_t i = 0; i < study->cohort.count; i++)
        answers[study->cohort.calls[i]->labels[L_MODEL]] = 0;
    take_largest(study, names, WHY_OTHER_MODELS_MAX);
}

/* A small workflow's calls may all have got through by a retry, so failed attempts count. */
static void find_failing_workflows(const struct study *study, const char **names) {
    const struct why_calls *all = &study->sample->calls;
    double *failures = study->cohort.sums;
    memset(failures, 0, study->sample->name_count * sizeof *failures);
    for (const struct why_call *call = all->items; call < all->items + all->count; call++)
        if (call->at_us >= study->period.from_us && call->at_us < study->period.to_us &&
            study_shares_upstream(study, call))
            failures[call->labels[L_WORKFLOW]] += call->weight * call->measures[M_FAILED_ATTEMPTS];
    failures[study->cohort.calls[0]->labels[L_WORKFLOW]] = 0;
    take_largest(study, names, WHY_OTHER_WORKFLOWS_MAX);
}

/* Slow calls are scattered among the others, which a cap meets too. */
static struct why_cap fit_output_cap(const struct study *study, double least) {
    const struct cohort *cohort = &study->cohort;
    bool is_scattered = study->comparison == WHY_SLOW_CALLS;
    enum why_side side = is_scattered ? USUAL : SUSPECT;
    /* A standard error more, since later answers will not be these. */
    double rank = SPARED + sqrt(SPARED * (1 - SPARED) / fmax(study->sides[side].calls, 3));
    double most = cohort_quantile(cohort, M_OUTPUT, side, rank);
    double all = 0, over = 0;
    double tokens = most > 0 ? round_setting(fmax(least, most)) : NAN;
    for (size_t i = 0; i < cohort->count; i++) {
        const struct why_call *call = cohort->calls[i];
        if (call->side == SUSPECT || (is_scattered && call->side == USUAL)) {
            all += call->weight;
            over += call->measures[M_OUTPUT] > tokens ? call->weight : 0;
        }
    }
    return (struct why_cap){tokens, over / all};
}

/* A replay starts with every queue empty, so it must start where they were. The first calls of a
 * burst find room too, so the calm must last as long as a call. */
static int64_t find_lead(const struct study *study) {
    const struct cohort *cohort = &study->cohort;
    struct period period = study->period;
    double calm_ms = 2 * cohort_quantile(cohort, M_WAIT, USUAL, 0.1);
    double call_us = 1000 * cohort_quantile(cohort, M_TOTAL, USUAL, 0.5);
    int64_t from_us = period.from_us, busy_us = from_us;
    for (size_t i = cohort->count, calm = 0;
         i-- > 0 && (calm < CALM_CALLS || (double)(busy_us - from_us) < call_us);) {
        const struct why_call *call = cohort->calls[i];
        if (call->at_us >= period.from_us)
            continue;
        if (period.from_us - call->at_us > period.to_us - period.from_us)
            break;
        calm = call->measures[M_WAIT] > calm_ms ? 0 : calm + 1;
        from_us = call->at_us;
        busy_us = calm ? busy_us : from_us;
    }
    return period.from_us - from_us;
}

struct why_facts why_gather_facts(const struct study *study) {
    const struct cohort *cohort = &study->cohort;
    struct why_facts facts = {.start_p90_ms = usual_start(study, 0.9),
                              .input_cap = 1.1 * usual(study, M_INPUT, 0.99),
                              .pause_ms = study->sides[SUSPECT].part_ms[PART_STALL] /
                                          cohort_mean(cohort, M_STALLED, SUSPECT),
                              .in_flight = cohort_mean(cohort, M_IN_FLIGHT, SUSPECT),
                              .has_other_clients = study_has_other_clients(study),
                              .lead_us = study_found_crowding(study) ? find_lead(study) : 0};
    facts.output_caps[0] = fit_output_cap(study, 1.1 * usual(study, M_OUTPUT, 0.99));
    facts.output_caps[1] = fit_output_cap(study, usual(study, M_OUTPUT, 0.95));
    if (facts.output_caps[0].tokens > 0) /* another model's embeddings would not do */
        find_other_models(study, facts.other_models);
    find_failing_workflows(study, facts.failing_workflows);
    return facts;
}
