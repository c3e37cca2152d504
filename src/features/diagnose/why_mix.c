/* The causes that lie in who answers: routing_shift and cache_drop. */
#include <math.h>

#include "features/diagnose/why_study.h"

enum { MODELS_MAX = 32, MODEL_CALLS_MIN = 8 };
#define LEAST_SHIFT 0.1

struct model_use {
    uint16_t name;
    size_t calls[SIDE_COUNT];
    double weight[SIDE_COUNT], ms[SIDE_COUNT], usd[SIDE_COUNT];
};

struct mix {
    size_t count;
    double weight[SIDE_COUNT];
    struct model_use models[MODELS_MAX];
};

static void add_call(struct mix *mix, const struct why_call *call) {
    struct model_use *use = mix->models;
    while (use < mix->models + mix->count && use->name != call->labels[L_MODEL])
        use++;
    if (use == mix->models + MODELS_MAX)
        return;
    mix->count += use == mix->models + mix->count;
    enum why_side side = call->side == SUSPECT ? SUSPECT : USUAL;
    use->name = call->labels[L_MODEL];
    use->calls[side]++;
    use->weight[side] += call->weight;
    use->ms[side] += call->weight * call->measures[M_MODEL_TIME];
    use->usd[side] += call->weight * call->measures[M_COST];
    mix->weight[side] += call->weight;
}

static double gain_of(const struct mix *mix, const struct model_use *use) {
    return use->weight[SUSPECT] / mix->weight[SUSPECT] - use->weight[USUAL] / mix->weight[USUAL];
}

/* A model is judged by its usual calls, as a change within it has another cause. */
static double typical(const struct model_use *use, const double sums[SIDE_COUNT]) {
    enum why_side side =
        use->calls[USUAL] >= MODEL_CALLS_MIN || !use->calls[SUSPECT] ? USUAL : SUSPECT;
    return sums[side] / use->weight[side];
}

static const char *describe_model(const struct study *study, const struct model_use *use) {
    double usd = typical(use, use->usd);
    return study_say(study, "%s%s%s", MS(typical(use, use->ms)), isnan(usd) ? "" : " and ",
                     isnan(usd) ? "" : human_usd(usd).text);
}

static void word_routing(struct study *study, struct why_finding *f, struct shift share,
                         const struct model_use *to, const struct model_use *from) {
    struct shift diverted = cohort_shift(&study->cohort, M_DIVERTED);
    struct leader rule = cohort_leader(&study->cohort, L_RULES, M_SCRATCH, 0);
    const char *before = from->name ? study_name(study, from->name) : "the others";
    f->evidence = study_say(study, "%s answers %s of calls%s. It takes %s, where %s takes %s.",
                            f->model, SHARE(share.after), study_against(study, SHARE(share.before)),
                            describe_model(study, to), before, describe_model(study, from));
    f->detail = rule.share >= 0.5 ? study_name(study, rule.name) : NULL;
    if (rule.share >= 0.5)
        f->check = study_say(study,
                             "The rule %s sends them there. Look at its conditions, and at the "
                             "labels that the application sends.",
                             study_name(study, rule.name));
    else if (diverted.change >= share.change / 2)
        f->check = study_say(study, "They go there because %s fails, is late or is full.", before);
    else
        f->check = "Look at what changed in the workflow's models, or in the model that callers "
                   "ask for.";
    /* Failing over is then only how the trouble shows. */
    static const enum why_cause roots[] = {CAUSE_RETRY_LOOP, CAUSE_PROVIDER_SLOW};
    for (size_t i = 0; i < COUNT(roots) && diverted.change >= share.change / 2; i++)
        if (study->findings[roots[i]].score > 0)
            study->findings[roots[i]].score += f->score;
}

static void find_routing_shift(struct study *study) {
    const struct cohort *cohort = &study->cohort;
    struct mix mix = {0};
    for (size_t i = 0; i < cohort->count; i++)
        if (cohort->calls[i]->side != NONE && !isnan(cohort->calls[i]->measures[M_MODEL_TIME]))
            add_call(&mix, cohort->calls[i]);
    if (mix.count < 2 || mix.weight[USUAL] == 0 || mix.weight[SUSPECT] == 0)
        return;
    struct effect effect = {0};
    const struct model_use *to = mix.models, *from = mix.models;
    for (const struct model_use *use = mix.models; use < mix.models + mix.count; use++) {
        effect.ms += gain_of(&mix, use) * typical(use, use->ms);
        effect.usd += gain_of(&mix, use) * typical(use, use->usd);
        to = gain_of(&mix, use) > gain_of(&mix, to) ? use : to;
        from = gain_of(&mix, use) < gain_of(&mix, from) ? use : from;
    }
    for (size_t i = 0; i < cohort->count; i++) {
        struct why_call *call = cohort->calls[i];
        call->measures[M_SCRATCH] =
            isnan(call->measures[M_MODEL_TIME]) ? NAN : (float)(call->labels[L_MODEL] == to->name);
    }
    struct shift share = cohort_shift(cohort, M_SCRATCH);
    if (!share.rose || share.change < LEAST_SHIFT || !to->name)
        return;
    /* Calls that return to their first choice have recovered, whatever the backup cost. */
    if (cohort_shift(cohort, M_DIVERTED).change <= -share.change / 2)
        return;
    effect.ms *= share.coverage;
    effect.usd = fmax(effect.usd * share.coverage, 0);
    if (study->sides[USUAL].cost_usd > 0)
        effect.cost_share = effect.usd / study->sides[USUAL].cost_usd;
    struct why_finding *f = study_find(study, CAUSE_ROUTING_SHIFT, effect, M_SCRATCH, 0);
    if (f)
        word_routing(study, f, share, to, from);
}

static void find_cache_drop(struct study *study) {
    struct shift hits = cohort_shift(&study->cohort, M_HIT);
    if (!hits.fell || hits.change > -LEAST_SHIFT)
        return;
    /* Each lost hit is one more call to a model. */
    double miss_ms = fmin(cohort_mean(&study->cohort, M_MODEL_TIME, USUAL),
                          cohort_mean(&study->cohort, M_MODEL_TIME, SUSPECT));
    double miss_usd = study->sides[SUSPECT].cost_usd / (1 - hits.after);
    struct effect effect = {-hits.change * miss_ms, .usd = fmax(-hits.change * miss_usd, 0),
                            .cost_share = -hits.change / fmax(1 - hits.before, 0.05)};
    struct why_finding *f = study_find(study, CAUSE_CACHE_DROP, effect, NONE, 0);
    if (!f)
        return;
    f->evidence =
        study_say(study, "The response cache answers %s of calls%s. A miss takes %s.",
                  SHARE(hits.after), study_against(study, SHARE(hits.before)), MS(miss_ms));
    f->check = "Look for something new in each request, such as a time or an id, and for a changed "
               "cache.version, scope or ttl. pacer report --by cache,cache_off_reason shows calls "
               "that could not use the cache.";
}

void why_find_mix(struct study *study) {
    bool was_diverted = study->comparison == WHY_SLOW_CALLS &&
                        cohort_mean(&study->cohort, M_DIVERTED, SUSPECT) >= 0.5;
    if (study->judges_mix || was_diverted)
        find_routing_shift(study);
    if (study->judges_mix)
        find_cache_drop(study);
}
