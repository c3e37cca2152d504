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
    struct shift input, output, cached, shared, cost, start, whole;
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
    f->work = output.change / fmax(output.before, 1);
    f->check = thinks ? "Look at the reasoning effort that callers ask for."
                      : "Look for a change in the prompt that asks for longer answers.";
}

static double explain_prefill(struct study *study, const struct sizes *sizes, double tokens) {
    double cached = isnan(sizes->cached.before) ? sizes->shared.before * sizes->input.before
                                                : sizes->cached.before;
    double computed = sizes->input.before - fmax(cached, 0);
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
    f->work = input.change / fmax(input.before, 1);
    f->check = "Look for history or documents that the application need not send.";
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

static void word_prefix(struct study *study, struct why_finding *f, const struct sizes *sizes,
                        struct shift unstable, struct shift share) {
    const char *prompts = "", *hits = "";
    if (!isnan(share.after))
        hits = study_say(study, "The upstream's prompt cache serves %s of input tokens%s.",
                         SHARE(fmax(share.after, 0)), study_against(study, SHARE(share.before)));
    if (f->cause == CAUSE_CACHE_DROP)
        prompts = "The prompts still begin alike.";
    else if (unstable.rose)
        prompts = study_say(study,
                            "%s of system prompts begin in a new way, yet end as earlier ones did.",
                            SHARE(unstable.after));
    else if (sizes->shared.fell)
        prompts = study_say(study, "Prompts share %s of their length with earlier ones%s.",
                            SHARE(fmax(sizes->shared.after, 0)),
                            study_against(study, SHARE(sizes->shared.before)));
    f->evidence = study_say(study, "%s%s%s", hits, *hits && *prompts ? " " : "", prompts);
    f->check = f->cause == CAUSE_CACHE_DROP
                   ? "Look for an engine that has restarted, or whose prefix cache is off or too "
                     "small."
                   : "Look for a time, an id or a name near the start of the prompt, or tools that "
                     "change. A prompt cache needs the same bytes from the first on.";
}

/* Whether prompts begin as much alike as they did, so that the upstream has lost the hits. */
static bool is_stable(const struct study *study, const struct sizes *sizes, double change) {
    struct shift new_heads = cohort_shift(&study->cohort, M_NEW_HEAD);
    if (sizes->shared.coverage >= 0.5)
        return !(sizes->shared.fell && sizes->shared.change <= change / 2);
    return new_heads.coverage >= 0.5 && !new_heads.rose;
}

static void find_prefix(struct study *study, const struct sizes *sizes) {
    struct shift unstable = study_waste(study, M_UNSTABLE), share = cached_share(study, sizes);
    /* Where the upstream tells nothing of its cache, the prompts show what it could have served. */
    struct shift hits = isnan(share.after) ? sizes->shared : share;
    bool is_standing = study->comparison == WHY_STANDING;
    bool is_cacheable = sizes->input.after >= CACHEABLE_TOKENS;
    bool lost_hits = study->judges_mix && hits.fell && hits.change <= -0.15;
    bool changes = (is_standing || study->judges_mix) && unstable.rose &&
                   unstable.change >= (is_standing ? 0.5 : 0.25) && is_cacheable &&
                   (lost_hits || !(share.after >= 0.5));
    if (!lost_hits && !changes)
        return;
    struct effect effect = cost_of(study, sizes, sizes->by_misses);
    if (lost_hits)
        effect.ms = explain_prefill(study, sizes, -hits.change * sizes->input.before);
    effect.is_early = true;
    effect.is_plain = changes || (lost_hits && is_cacheable && share.change <= -0.5);
    bool is_drop = !changes && is_stable(study, sizes, hits.change);
    struct why_finding *f = study_find(study, is_drop ? CAUSE_CACHE_DROP : CAUSE_UNSTABLE_PREFIX,
                                       effect, changes ? M_UNSTABLE : NONE, 0);
    if (!f)
        return;
    if (lost_hits)
        f->work = -hits.change / fmax(1 - hits.before, 0.05);
    word_prefix(study, f, sizes, unstable, share);
}

void why_find_sizes(struct study *study) {
    struct sizes sizes = {.input = study_model(study, M_INPUT),
                          .output = study_model(study, M_OUTPUT),
                          .cached = study_model(study, M_CACHED),
                          .shared = study_model(study, M_SHARED),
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
