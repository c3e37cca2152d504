/* Replays the sample on a guess, fits the cost model to the work that the replay did in each time
 * that was measured, and repeats. The limits are searched for, with the costs fitted at each. */
#include <math.h>
#include <stdlib.h>

#include "core/engine/fit_sample.h"

enum { FIRST_ROUNDS = 8, TRIAL_ROUNDS = 3, USUAL_BATCHED_TOKENS = 2048, LOAD_LEVELS = 10 };
enum { RARE_WEIGHT_MAX = 16, FEW_CALLS = 30 /* among which a limit needs twice the evidence */ };
#define EVIDENCE 0.85        /* a limit is believed if it leaves at most this share of the error */
#define OUTLIER_ERROR 0.25   /* a timing that is this far off counts half */
#define FAR_TOO_QUICK 2      /* times as quick as its replay */
#define GUESS_ALLOWANCE 1.5  /* how many times the error may grow with the guessed calls */
#define PRIOR_WEIGHT 0.0003  /* as a share of the timings' weight */
#define PRIOR_ALLOWANCE 1.03 /* how many times the error may grow with the prior */
#define DELAY_EVIDENCE 0.97  /* a longer delay must leave at most this share of the error */
#define PROMPT_EVIDENCE 0.95 /* likewise, a cost for each prompt */
#define LARGE_STEPS 4
#define PHASE_STEPS 8 /* a time of so few steps from sending counts half */

struct search {
    const struct engine_fit *fit;
    struct timings timings;
    double least_step; /* nanoseconds */
    struct engine_fitted start;
    bool with_guesses, with_prior, with_cost_per_prompt, failed;
};

static double error_of(double modelled, double took) {
    return fabs(modelled - took) / fmax(modelled, took);
}

static int load_level(const struct timing *timing) {
    double streams = timing->work.of[WORK_DECODED_TOKENS] / fmax(timing->work.of[WORK_STEPS], 1);
    return MIN(ilogb(streams + 1), LOAD_LEVELS - 1);
}

/* Only the few calls at another load show what a step costs apart from its streams. */
static void weigh_rare_loads(struct timings *t) {
    double counts[LOAD_LEVELS] = {0}, most = 0;
    for (const struct timing *each = t->all; each < t->all + t->count; each++)
        most = fmax(most, ++counts[load_level(each)]);
    for (struct timing *each = t->all; each < t->all + t->count; each++)
        each->weight = fmin(most / counts[load_level(each)], RARE_WEIGHT_MAX);
}

/* Where in a step a call arrives is chance, so a first token after a few steps tells little. */
static void replay(struct search *s, struct engine_fitted *model) {
    struct timings *t = &s->timings;
    *t = (struct timings){.all = t->all};
    for (int i = 0; i < STRETCHES && s->fit->kept[i].count; i++)
        s->failed |= !stretch_replay(&s->fit->kept[i], model, s->with_guesses, t);
    weigh_rare_loads(t);
    double errors = 0, weights = 0;
    for (struct timing *each = t->all; each < t->all + t->count; each++) {
        each->weight *=
            each->from_sending ? 1 / (1 + pow(PHASE_STEPS * s->least_step / each->took, 2)) : 1;
        each->work.of[WORK_SECOND_PROMPT_TOKENS] *= s->with_cost_per_prompt;
        errors += each->weight * error_of(each->replayed, each->took);
        weights += each->weight;
    }
    model->error = t->count ? errors / weights : INFINITY;
    model->calls = t->calls;
    model->most_running = t->most_running;
}

static double modelled(const struct cost_model *costs, double delay, const struct timing *timing) {
    return cost_model_time(costs, &timing->work) + (timing->from_sending ? delay : 0);
}

/* Under a load that never changes, nothing shows how much of a step would remain under a lighter
 * one. A weak prior says half; none would promise too much of more replicas. */
static struct cost_model prior_of(const struct timings *t) {
    struct cost_model prior = {0};
    double took = 0, steps = 0;
    for (const struct timing *each = t->all; each < t->all + t->count; each++) {
        took += each->took;
        steps += each->work.of[WORK_STEPS];
    }
    if (steps > 0)
        cost_model_add(&prior, &(struct work){{[WORK_STEPS] = 1}}, took / steps / 2,
                       PRIOR_WEIGHT * (double)t->count);
    return prior;
}

/* Each pass after the first gives less weight to what the one before could not explain, such as a
 * model being loaded. Tokens that were held up and came all at once would decide even the first.
 * Gives the error that is left. */
static double fit_costs(const struct timings *t, const struct cost_model *prior, double delay,
                        struct cost_model *costs) {
    double errors = 0;
    for (int pass = 0; pass < 3; pass++) {
        struct cost_model next = *prior;
        for (const struct timing *each = t->all; each < t->all + t->count; each++) {
            double busy = each->took - (each->from_sending ? delay : 0);
            double off = pass ? fabs(modelled(costs, delay, each) / each->took - 1)
                              : fmax(each->replayed / each->took - FAR_TOO_QUICK, 0);
            if (busy > 0)
                cost_model_add(&next, &each->work, busy,
                               each->weight * pow(busy / each->took, 2) /
                                   (1 + pow(off / OUTLIER_ERROR, 2)));
        }
        cost_model_fit(&next);
        *costs = next;
    }
    for (const struct timing *each = t->all; each < t->all + t->count; each++)
        errors += each->weight * error_of(modelled(costs, delay, each), each->took);
    return errors;
}

/* Moves the model by `share` of the way to what fits its last replay. */
static void adjust(const struct search *s, struct engine_fitted *model, double share) {
    const struct timings *t = &s->timings;
    /* The delay is some share of the quickest first token. */
    static const double delay_shares[] = {0, 0.3, 0.6, 0.8, 0.9, 0.97};
    double quickest = INFINITY, least_error = INFINITY, delay = 0;
    struct cost_model prior = s->with_prior ? prior_of(t) : (struct cost_model){0};
    struct cost_model costs = {0}, tried;
    for (const struct timing *each = t->all; each < t->all + t->count; each++)
        quickest = each->from_sending ? fmin(quickest, each->took) : quickest;
    if (isinf(quickest))
        return;
    for (size_t i = 0; i < COUNT(delay_shares); i++) {
        double longer = quickest * delay_shares[i];
        double error = fit_costs(t, &prior, longer, &tried);
        if (error >= least_error * DELAY_EVIDENCE)
            break;
        least_error = error;
        delay = longer;
        costs = tried;
    }
    struct engine_options *o = &model->options;
    double *const ms[] = {[WORK_STEPS] = &o->step_ms,
                          [WORK_PROMPT_TOKENS] = &o->prompt_token_ms,
                          [WORK_DECODED_TOKENS] = &o->stream_ms,
                          [WORK_CONTEXT_TOKENS] = &o->context_token_ms,
                          [WORK_SECOND_PROMPT_TOKENS] = &o->prompt_ms};
    for (size_t unit = 0; unit < COUNT(ms); unit++)
        *ms[unit] += share * (costs.time_of[unit] / NS_PER_MS - *ms[unit]);
    model->delay_ms += share * (delay / NS_PER_MS - model->delay_ms);
}

/* The best of some rounds. Slower steps overlap more calls, which makes steps look cheaper, so a
 * round that overshot is followed by shorter moves. */
static struct engine_fitted settle(struct search *s, struct engine_fitted model, int rounds) {
    replay(s, &model);
    struct engine_fitted best = model;
    double share = 1;
    for (int round = 0; round < rounds && s->timings.count; round++) {
        double before = model.error;
        adjust(s, &model, share);
        replay(s, &model);
        share *= model.error > before ? 0.5 : 1;
        best = model.error < best.error ? model : best;
    }
    return best;
}

enum limit { BATCH, KV, LIMIT_COUNT };

static int64_t *limit_in(struct engine_fitted *model, enum limit limit) {
    return limit == BATCH ? &model->options.max_batch : &model->options.kv_tokens;
}

static int64_t answer_began(const struct engine_call *call) {
    return call->first_token_at == NONE ? call->sent_at : call->first_token_at;
}

/* The most calls that were being answered at once, and the most tokens that they held. A whole
 * reply that waited, or a stream that the engine had preempted, makes these too high. */
static void find_peaks(const struct stretch *s, int64_t peaks[LIMIT_COUNT]) {
    for (int i = s->inherited; i < s->count; i++) {
        int64_t now = answer_began(&s->calls[i]), calls = 0, tokens = 0;
        for (const struct engine_call *c = s->calls; c < s->calls + s->count && c->sent_at <= now;
             c++) {
            int64_t began = answer_began(c);
            if (began > now || c->ended_at <= now ||
                (c->cancelled && c->streamed && c->first_token_at == NONE))
                continue;
            double share = (double)(now - began) / (double)(c->ended_at - began);
            calls++;
            tokens += c->input_tokens + (int64_t)(share * (double)c->output_tokens);
        }
        peaks[BATCH] = MAX(peaks[BATCH], calls);
        peaks[KV] = MAX(peaks[KV], tokens);
    }
}

static bool try_limit(struct search *s, struct engine_fitted *best, enum limit limit,
                      double factor) {
    struct engine_fitted model = *best;
    int64_t *value = limit_in(&model, limit), before = *value;
    *value = llround((double)before * factor);
    if (*value == before || *value < 1)
        return false;
    model = settle(s, model, TRIAL_ROUNDS);
    bool is_better = model.error < best->error * 0.99;
    *best = is_better ? model : *best;
    return is_better;
}

/* Goes down from the peak, by ever smaller moves. The costs start afresh, as those that were found
 * without the limit stood in for it. */
static struct engine_fitted with_limit(struct search *s, struct engine_fitted model,
                                       enum limit limit, int64_t peak) {
    static const double factors[] = {2, 1.3, 1.12, 1.05, 1.02};
    *limit_in(&model, limit) = peak;
    struct engine_fitted afresh = s->start;
    afresh.options.max_batch = model.options.max_batch;
    afresh.options.kv_tokens = model.options.kv_tokens;
    model = settle(s, afresh, FIRST_ROUNDS);
    for (size_t i = 0; i < COUNT(factors); i++) {
        int moves = 0;
        while (moves < 8 && try_limit(s, &model, limit, 1 / factors[i]))
            moves++;
        while (moves <= 0 && moves > -2 && try_limit(s, &model, limit, factors[i]))
            moves--;
    }
    return model;
}

/* The search may have found better costs, and the limit be of no help to them. */
static bool is_needed(struct search *s, struct engine_fitted model, enum limit limit) {
    double error = model.error;
    *limit_in(&model, limit) = NONE;
    double evidence = pow(EVIDENCE, 1 + (double)FEW_CALLS / (double)MAX(model.calls, 1));
    return error < settle(s, model, TRIAL_ROUNDS).error * evidence;
}

/* Either limit can explain a queue, so the one that explains more goes first, and a second needs
 * more evidence. */
static struct engine_fitted with_limits(struct search *s, struct engine_fitted best) {
    int64_t peaks[LIMIT_COUNT] = {1, 1};
    for (int i = 0; i < STRETCHES; i++)
        find_peaks(&s->fit->kept[i], peaks);
    for (int added = 0; added < LIMIT_COUNT; added++) {
        struct engine_fitted without = best;
        for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
            if (*limit_in(&without, limit) != NONE)
                continue;
            struct engine_fitted model = with_limit(s, without, limit, peaks[limit]);
            if (model.error < fmin(best.error, without.error * pow(EVIDENCE, added + 1)) &&
                is_needed(s, model, limit))
                best = model;
        }
        if (best.error == without.error)
            break;
    }
    return best;
}

static struct engine_fitted with_batched_tokens(struct search *s, struct engine_fitted usual) {
    static const int64_t others[] = {512, 8192, 32768};
    struct engine_fitted best = usual;
    for (size_t i = 0; i < COUNT(others); i++) {
        struct engine_fitted model = usual;
        model.options.max_batched_tokens = others[i];
        model = settle(s, model, TRIAL_ROUNDS);
        if (model.error < fmin(best.error, usual.error * EVIDENCE))
            best = model;
    }
    return best;
}

/* Few engines have such a cost, and it could stand in for the delay, so a small one needs
 * evidence. One of many steps stalls the other streams, which no delay does. */
static struct engine_fitted with_cost_per_prompt(struct search *s, struct engine_fitted without) {
    s->with_cost_per_prompt = true;
    struct engine_fitted model = settle(s, without, FIRST_ROUNDS);
    const struct engine_options *o = &model.options;
    bool is_large = o->prompt_ms > LARGE_STEPS * (o->step_ms + o->stream_ms);
    s->with_cost_per_prompt = model.error < without.error * (is_large ? 1 : PROMPT_EVIDENCE);
    return s->with_cost_per_prompt ? with_limits(s, model) : without;
}

/* The calls that ended among unknown later ones may be most of the sample. They count once the
 * limits are settled, and only if the guess at those later calls explains them. */
static struct engine_fitted with_guesses(struct search *s, struct engine_fitted sure) {
    s->with_guesses = true;
    struct engine_fitted model = settle(s, sure, FIRST_ROUNDS);
    s->with_guesses = model.error < sure.error * GUESS_ALLOWANCE;
    return s->with_guesses ? model : sure;
}

static struct engine_fitted with_prior(struct search *s, struct engine_fitted without) {
    struct engine_fitted model = without;
    s->with_prior = true;
    for (int round = 0; round < TRIAL_ROUNDS; round++) {
        replay(s, &model);
        adjust(s, &model, 1);
    }
    model = settle(s, model, TRIAL_ROUNDS);
    return model.error < without.error * PRIOR_ALLOWANCE ? model : without;
}

static double quickest_pace(const struct engine_fit *fit) {
    double quickest = INFINITY;
    for (const struct stretch *s = fit->kept; s < fit->kept + STRETCHES; s++)
        for (const struct engine_call *c = s->calls + s->inherited; c < s->calls + s->count; c++)
            if (!c->cancelled)
                quickest =
                    fmin(quickest, (double)(c->ended_at - c->sent_at) / (double)c->output_tokens);
    return isinf(quickest) ? NS_PER_MS : quickest;
}

static bool has_priorities(const struct engine_fit *fit) {
    for (const struct stretch *s = fit->kept; s < fit->kept + STRETCHES; s++)
        for (int i = 1; i < s->count; i++)
            if (s->calls[i].priority != s->calls[0].priority)
                return true;
    return false;
}

static struct engine_fitted in_order(struct search *s, bool by_priority) {
    s->start.options.by_priority = by_priority;
    return with_batched_tokens(s, with_limits(s, settle(s, s->start, FIRST_ROUNDS)));
}

bool engine_fit_solve(const struct engine_fit *fit, int64_t max_batch, int64_t kv_tokens,
                      struct engine_fitted *fitted) {
    struct search s = {fit,
                       .timings.all = malloc(sizeof(struct timing[2 * STRETCHES * STRETCH_CALLS]))};
    if (!s.timings.all)
        return false;
    s.least_step = quickest_pace(fit);
    s.start = (struct engine_fitted){.options = {.step_ms = s.least_step / NS_PER_MS,
                                                 .max_batch = max_batch,
                                                 .max_batched_tokens = USUAL_BATCHED_TOKENS,
                                                 .kv_tokens = kv_tokens}};
    *fitted = in_order(&s, false);
    if (has_priorities(fit)) {
        struct engine_fitted ranked = in_order(&s, true);
        *fitted = ranked.error < fitted->error * EVIDENCE ? ranked : *fitted;
    }
    *fitted = with_cost_per_prompt(&s, settle(&s, *fitted, FIRST_ROUNDS));
    *fitted = with_prior(&s, with_guesses(&s, *fitted));
    free(s.timings.all);
    return !s.failed && isfinite(fitted->error);
}
