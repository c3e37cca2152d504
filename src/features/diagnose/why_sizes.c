/* The causes that lie in the tokens: long_outputs, context_bloat, unstable_prefix, and the part of
 * cache_drop that is about an upstream's prompt cache. */
#include <math.h>

#include "features/diagnose/why_study.h"

/* Typical prices beside an input token's. They only share out a rise in cost among its causes. */
#define OUTPUT_PRICE 4.0
#define CACHED_PRICE 0.25
/* The least growth that is a change, and the least that makes a slow call an outlier. */
#define GROWTH 1.25
#define OUTLIER_GROWTH 4.0
enum { CACHEABLE_TOKENS = 500 };

struct sizes {
    struct shift input, output, cached, cost, start, whole;
    /* In input tokens' worth: a usual call, and what each cause adds to it. */
    double usual, by_input, by_output, by_misses;
};

static bool grew(const struct study *study, struct shift shift) {
    if (!shift.rose)
        return false;
    if (study->judges_mix)
        return shift.after >= GROWTH * shift.before;
    return study->comparison == WHY_SLOW_CALLS && shift.after >= OUTLIER_GROWTH * shift.before;
}

/* Takes from an unexplained time as much as `most`. */
static double explain(double *unexplained_ms, double most) {
    double taken = most > 0 ? fmin(*unexplained_ms, most) : 0;
    *unexplained_ms -= taken;
    return taken;
}

/* What a time would gain if all of it grew by that share, which is the most that tokens can do. */
static double in_proportion(struct shift time, double share) {
    return time.before * time.coverage * share;
}

static struct effect cost_of(const struct study *study, const struct sizes *sizes, double tokens) {
    double usual_usd = study->sides[USUAL].cost_usd;
    if (!(tokens > 0))
        return (struct effect){0};
    if (!(usual_usd > 0))
        return (struct effect){.cost_share = tokens * sizes->input.coverage / sizes->usual};
    double usd = fmax(sizes->cost.change * sizes->cost.coverage, 0) * tokens /
                 (sizes->by_input + sizes->by_output + sizes->by_misses);
    return (struct effect){.usd = usd, .cost_share = usd / usual_usd};
}

/* A cap that nearly all usual calls are within. */
static double cap_for(const struct study *study, int measure) {
    return round_setting(1.1 * cohort_quantile(&study->cohort, measure, USUAL, 0.99));
}

static void find_long_outputs(struct study *study, const struct sizes *sizes) {
    struct shift output = sizes->output, pace = study_model(study, M_TPOT);
    if (!grew(study, output))
        return;
    struct shift reasoning = study_model(study, M_REASONING);
    double per_token = fmax(pace.before, 0) * fmax(output.coverage - sizes->whole.coverage, 0);
    /* Reasoning that is not streamed delays the first token. */
    double hidden_ms = explain(&study->start_ms, per_token * shift_excess(reasoning));
    struct effect effect = cost_of(study, sizes, sizes->by_output);
    effect.ms = fmax(per_token * output.change, hidden_ms) +
                explain(&study->whole_ms,
                        in_proportion(sizes->whole, output.change / fmax(output.before, 1)));
    struct why_finding *f = study_find(study, CAUSE_LONG_OUTPUTS, effect, M_OUTPUT, output.before);
    if (!f)
        return;
    bool thinks = reasoning.change >= output.change / 2;
    f->evidence = study_say(
        study, "Answers have %s tokens%s.%s", NUMBER(output.after),
        study_against(study, NUMBER(output.before)),
        thinks ? study_say(study, " %s of them are reasoning.", NUMBER(reasoning.after)) : "");
    f->advice = thinks ? "Put a ceiling on reasoning."
                       : "Cap the answer, and ask for a short one in the prompt.";
    f->config = study_config(
        study, "workflows", study->workflow,
        thinks ? "thinking: {effort: low}"
               : study_say(study, "max_output_tokens: %.0f", cap_for(study, M_OUTPUT)));
}

static double explain_prefill(struct study *study, const struct sizes *sizes, double tokens) {
    double computed = sizes->input.before - fmax(sizes->cached.before, 0);
    double share = tokens / fmax(computed, 1);
    return explain(&study->start_ms, in_proportion(sizes->start, share)) +
           explain(&study->whole_ms, in_proportion(sizes->whole, share));
}

static void find_context_bloat(struct study *study, const struct sizes *sizes) {
    struct shift input = sizes->input;
    if (!grew(study, input))
        return;
    struct effect effect = cost_of(study, sizes, sizes->by_input);
    effect.ms = explain_prefill(study, sizes, input.change);
    effect.is_early = true;
    struct why_finding *f = study_find(study, CAUSE_CONTEXT_BLOAT, effect, M_INPUT, input.before);
    if (!f)
        return;
    f->evidence = study_say(study, "Prompts have %s tokens%s.%s", NUMBER(input.after),
                            study_against(study, NUMBER(input.before)),
                            sizes->start.rose
                                ? study_say(study, " The model's first token takes %s, up from %s.",
                                            MS(sizes->start.after), MS(sizes->start.before))
                                : "");
    f->advice = "Send less history and fewer documents, or let pacer pack them to a limit.";
    f->config = study_workflow_config(study, "max_input_tokens: %.0f, on_oversize: pack",
                                      cap_for(study, M_INPUT));
}

/* The share of the prompt that the upstream had cached, by its own count or its engine's. */
static struct shift cached_share(const struct study *study, const struct sizes *sizes) {
    struct shift share = sizes->cached;
    if (isnan(share.after))
        return study_model(study, M_ENGINE_HITS);
    share.before /= fmax(sizes->input.before, 1);
    share.after /= fmax(sizes->input.after, 1);
    share.change = share.after - share.before;
    return share;
}

static void word_prefix(struct study *study, struct why_finding *f, struct shift unstable,
                        struct shift share) {
    const char *hits = "";
    if (!isnan(share.after))
        hits = study_say(study, "The upstream's prompt cache serves %s of input tokens%s.",
                         SHARE(fmax(share.after, 0)), study_against(study, SHARE(share.before)));
    f->evidence = hits;
    if (unstable.rose)
        f->evidence = study_say(
            study, "%s of system prompts begin in a new way, yet end as earlier ones did.%s%s",
            SHARE(unstable.after), *hits ? " " : "", hits);
    if (f->cause == CAUSE_UNSTABLE_PREFIX) {
        f->advice = "Keep the start of the prompt the same, byte for byte. Move times, ids and "
                    "names after the fixed text.";
        return;
    }
    f->evidence = study_say(study, "%s The prompts still begin alike.", hits);
    f->advice = "Look for a restarted or crowded engine, or changed tools, and let pacer steer "
                "the cache.";
    f->config = study_workflow_config(study, "prompt_cache: auto");
}

static void find_prefix(struct study *study, const struct sizes *sizes) {
    struct shift unstable = study_waste(study, M_UNSTABLE), share = cached_share(study, sizes);
    bool is_standing = study->comparison == WHY_STANDING;
    bool lost_hits = study->judges_mix && share.fell && share.change <= -0.15;
    bool changes = (is_standing || study->judges_mix) && unstable.rose &&
                   unstable.change >= (is_standing ? 0.5 : 0.25) &&
                   sizes->input.after >= CACHEABLE_TOKENS && (lost_hits || !(share.after >= 0.5));
    if (!lost_hits && !changes)
        return;
    struct effect effect = cost_of(study, sizes, sizes->by_misses);
    if (lost_hits)
        effect.ms = explain_prefill(study, sizes, -share.change * sizes->input.before);
    effect.is_early = true;
    effect.is_plain = changes;
    struct shift new_heads = cohort_shift(&study->cohort, M_NEW_HEAD);
    bool is_stable = !changes && new_heads.coverage >= 0.5 && !new_heads.rose;
    struct why_finding *f = study_find(study, is_stable ? CAUSE_CACHE_DROP : CAUSE_UNSTABLE_PREFIX,
                                       effect, changes ? M_UNSTABLE : NONE, 0);
    if (f)
        word_prefix(study, f, unstable, share);
}

void why_find_sizes(struct study *study) {
    struct sizes sizes = {.input = study_model(study, M_INPUT),
                          .output = study_model(study, M_OUTPUT),
                          .cached = study_model(study, M_CACHED),
                          .cost = study_model(study, M_COST),
                          .start = study_model(study, M_START),
                          .whole = study_model(study, M_WHOLE)};
    sizes.usual = fmax(sizes.input.before - (1 - CACHED_PRICE) * fmax(sizes.cached.before, 0) +
                           OUTPUT_PRICE * fmax(sizes.output.before, 0),
                       1);
    sizes.by_input = fmax(sizes.input.change, 0);
    sizes.by_output = OUTPUT_PRICE * fmax(sizes.output.change, 0);
    sizes.by_misses = (1 - CACHED_PRICE) * fmax(-sizes.cached.change, 0);
    find_long_outputs(study, &sizes);
    find_context_bloat(study, &sizes);
    find_prefix(study, &sizes);
}
