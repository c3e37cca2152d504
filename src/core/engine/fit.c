/* Replays the sample on a guess, fits the cost model to the work that the replay did in each time
 * that was measured, and repeats. The limits are searched for, with the costs fitted at each. */
#include <math.h>
#include <stdlib.h>

#include "core/engine/fit_sample.h"

enum { FIRST_ROUNDS = 8, TRIAL_ROUNDS = 3, DELAYS = 8, USUAL_BATCHED_TOKENS = 2048 };
/* A limit is believed only if it leaves at most this share of the error. */
#define EVIDENCE 0.85
#define OUTLIER_ERROR 0.25

struct search {
    const struct engine_fit *fit;
    struct timings timings;
    bool failed;
};

static double error_of(double modelled, double took) {
    return fabs(modelled - took) / fmax(modelled, took);
}

static void replay(struct search *s, struct engine_fitted *model) {
    struct timings *t = &s->timings;
    *t = (struct timings){.all = t->all};
    for (int i = 0; i < STRETCHES && s->fit->kept[i].count; i++)
        s->failed |= !stretch_replay(&s->fit->kept[i], model, t);
    double errors = 0, weights = 0;
    for (const struct timing *each = t->all; each < t->all + t->count; each++) {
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

/* Each pass after the first gives less weight to what the one before could not explain, such as a
 * model being loaded. Gives the error that is left. */
static double fit_costs(const struct timings *t, double delay, struct cost_model *costs) {
    double errors = 0;
    for (int pass = 0; pass < 3; pass++) {
        struct cost_model next = {0};
        for (const struct timing *each = t->all; each < t->all + t->count; each++) {
            double busy = each->took - (each->from_sending ? delay : 0);
            double off = pass ? error_of(modelled(costs, delay, each), each->took) : 0;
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
static void adjust(const struct timings *t, struct engine_fitted *model, double share) {
    double quickest = INFINITY, least_error = INFINITY, delay = 0;
    struct cost_model costs = {0}, tried;
    for (const struct timing *each = t->all; each < t->all + t->count; each++)
        quickest = each->from_sending ? fmin(quickest, each->took) : quickest;
    for (int i = 0; i < DELAYS; i++) {
        double longer = i ? quickest * (1 - pow(0.7, i * (i + 3) / 4.0)) : 0;
        double error = fit_costs(t, longer, &tried);
        if (error >= least_error)
            break;
        least_error = error, delay = longer, costs = tried;
    }
    struct engine_options *o = &model->options;
    double *const ms[WORK_UNIT_COUNT] = {[WORK_STEPS] = &o->step_ms,
                                         [WORK_PROMPT_TOKENS] = &o->prompt_token_ms,
                                         [WORK_DECODED_TOKENS] = &o->stream_ms,
                                         [WORK_CONTEXT_TOKENS] = &o->context_token_ms};
    for (int unit = 0; unit < WORK_UNIT_COUNT; unit++)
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
        adjust(&s->timings, &model, share);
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

/* Goes down from the peak, by ever smaller moves. */
static struct engine_fitted with_limit(struct search *s, struct engine_fitted model,
                                       enum limit limit, int64_t peak) {
    static const double factors[] = {2, 1.3, 1.12, 1.05, 1.02};
    *limit_in(&model, limit) = peak;
    model = settle(s, model, FIRST_ROUNDS);
    for (size_t i = 0; i < COUNT(factors); i++) {
        int moves = 0;
        while (moves < 8 && try_limit(s, &model, limit, 1 / factors[i]))
            moves++;
        while (moves <= 0 && moves > -2 && try_limit(s, &model, limit, factors[i]))
            moves--;
    }
    return model;
}

/* Either limit can explain a queue, so the one that explains more goes first. */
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
            if (model.error < fmin(best.error, without.error * EVIDENCE))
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

/* A step as long as the quickest pace that was seen, and nothing else. */
static double first_step_ms(const struct engine_fit *fit) {
    double quickest = INFINITY;
    for (const struct stretch *s = fit->kept; s < fit->kept + STRETCHES; s++)
        for (const struct engine_call *c = s->calls + s->inherited; c < s->calls + s->count; c++)
            if (!c->cancelled)
                quickest =
                    fmin(quickest, (double)(c->ended_at - c->sent_at) / (double)c->output_tokens);
    return isinf(quickest) ? 1 : quickest / NS_PER_MS;
}

bool engine_fit_solve(const struct engine_fit *fit, int64_t max_batch, int64_t kv_tokens,
                      struct engine_fitted *fitted) {
    struct search s = {fit,
                       .timings.all = malloc(sizeof(struct timing[2 * STRETCHES * STRETCH_CALLS]))};
    if (!s.timings.all)
        return false;
    struct engine_fitted guess = {.options = {.step_ms = first_step_ms(fit),
                                              .max_batch = max_batch,
                                              .max_batched_tokens = USUAL_BATCHED_TOKENS,
                                              .kv_tokens = kv_tokens}};
    *fitted = with_batched_tokens(&s, with_limits(&s, settle(&s, guess, FIRST_ROUNDS)));
    *fitted = settle(&s, *fitted, FIRST_ROUNDS);
    free(s.timings.all);
    return !s.failed && isfinite(fitted->error);
}
