#include "core/policy/scheduler/foreground.h"

#include <math.h>

#include "core/policy/budget/rules.h"

enum { USUAL_TTFT_MS = 1000, FADE_S = 15, LONGEST_GAP_S = 30 };
#define UNSEEN_PROMPT_SHARE 0.25 /* of the engine's time, until foreground's own rate shows */
#define LEAST_SPAN (2.0 * NS_PER_S)

static struct targets targets_from(int64_t ttft, int64_t tpot) {
    return (struct targets){ttft < 0 ? USUAL_TTFT_MS * NS_PER_MS : ttft, tpot < 0 ? NEVER : tpot};
}

static struct targets tighter(struct targets a, struct targets b) {
    return (struct targets){least_known(a.ttft, b.ttft), least_known(a.tpot, b.tpot)};
}

struct targets targets_of(const struct queue_entry *entry) {
    return targets_from(entry->ttft_target, entry->tpot_target);
}

static struct targets targets_at(const struct budget *budget, const struct upstream *upstream) {
    bool reaches = !budget->model_count;
    for (size_t i = 0; i < budget->model_count; i++)
        reaches |= budget->models[i]->upstream == upstream;
    if (!reaches || budget->class == CLASS_BACKGROUND)
        return (struct targets){0};
    return targets_from(budget->max_ttft_ms * NS_PER_MS, budget->max_tpot_ms * NS_PER_MS);
}

struct targets foreground_configured(const struct config *config, const struct upstream *upstream) {
    struct targets tightest = {0};
    for (size_t i = 0; i < config->workflow_count; i++) {
        const struct workflow *workflow = &config->workflows[i];
        for (size_t rule = 0; workflow->in_file && rule <= workflow->rule_count; rule++) {
            struct budget budget = workflow->budget;
            rules_apply(workflow, rule ? UINT64_C(1) << (rule - 1) : 0, &budget);
            tightest = tighter(tightest, targets_at(&budget, upstream));
        }
    }
    return tightest;
}

/* Where calls are rare, a gap is no quiet spell. */
bool foreground_is_recent(const struct foreground *f, int64_t now) {
    return f->seen_at &&
           (double)(now - f->seen_at) < fmax(FOREGROUND_MEMORY_MS * NS_PER_MS, 5 * f->gap);
}

void foreground_pass_time(struct foreground *f, int64_t in_flight, int64_t now) {
    double passed = f->faded_at ? (double)MAX(now - f->faded_at, 0) : 0;
    double kept = exp(-passed / (FADE_S * NS_PER_S)), added = (1 - kept) * FADE_S * NS_PER_S;
    f->faded_at = MAX(now, f->faded_at);
    f->span = f->span * kept + added;
    f->call_time = f->call_time * kept + added * (double)in_flight;
    f->tokens *= kept;
    f->squares *= kept;
}

static void follow(double *mean, int64_t value) {
    *mean += ((double)value - *mean) / (*mean > 0 ? 8 : 1);
}

void foreground_note_start(struct foreground *f, const struct queue_entry *entry, int64_t now) {
    double tokens = (double)entry->input_tokens;
    if (!foreground_is_recent(f, now)) { /* the quiet says nothing of the rate that follows it */
        f->seen = (struct targets){0};
        f->span = f->tokens = f->squares = f->call_time = 0;
    }
    double gap = (double)(now - f->started_at);
    if (f->started_at && gap < LONGEST_GAP_S * NS_PER_S) {
        f->gap_error =
            f->gap > 0 ? f->gap_error + (fabs(gap - f->gap) - f->gap_error) / 3 : gap / 2;
        follow(&f->gap, now - f->started_at);
    }
    f->started_at = now;
    f->seen = tighter(f->seen, targets_of(entry));
    f->seen_at = now;
    f->tokens += tokens;
    f->squares += tokens * tokens;
    follow(&f->input, entry->input_tokens);
}

void foreground_forget(struct foreground *f, const struct queue_entry *entry, int64_t now) {
    double tokens = (double)entry->input_tokens, age = (double)(now - entry->granted_at);
    double kept = exp(-age / (FADE_S * NS_PER_S));
    f->tokens = fmax(f->tokens - tokens * kept, 0);
    f->squares = fmax(f->squares - tokens * tokens * kept, 0);
    f->call_time = fmax(f->call_time - (1 - kept) * FADE_S * NS_PER_S, 0);
}

void foreground_note_end(struct foreground *f, int64_t output_tokens, int64_t now) {
    double tokens = (double)output_tokens;
    f->seen_at = now;
    if (!output_tokens)
        return;
    follow(&f->output, output_tokens);
    /* It settles where about one answer in 20 is shorter. */
    double was = f->short_output > 0 ? f->short_output : fmin(tokens, 32);
    f->short_output = tokens < was ? fmax(tokens, was * 0.7) : fmin(tokens, was * 1.02);
}

struct targets foreground_targets(const struct foreground *f, int64_t now) {
    return foreground_is_recent(f, now) ? tighter(f->configured, f->seen) : f->configured;
}

static bool is_regular(const struct foreground *f) {
    return f->gap_error < f->gap / 10;
}

double foreground_lull(const struct foreground *f, int64_t now) {
    return is_regular(f) ? fmax((double)(f->started_at - now) + f->gap - 3 * f->gap_error, 0) : 0;
}

bool foreground_is_due(const struct foreground *f, int64_t now) {
    double phase = (double)(now - f->started_at) / fmax(f->gap, 1);
    return is_regular(f) && phase > 0.7 && phase < 1.5;
}

double foreground_prompt_time(const struct foreground *f, const struct engine_estimate *engine,
                              double span, double deviations) {
    if (!foreground_is_recent(f, f->faded_at))
        return span * UNSEEN_PROMPT_SHARE;
    double share = span / fmax(f->span, LEAST_SPAN);
    double tokens = f->tokens * share +
                    (is_regular(f) ? deviations / 2 : deviations) * sqrt(f->squares * share);
    return engine_prompt_time(engine, tokens, true);
}

int64_t foreground_peak(const struct foreground *f, double deviations) {
    double mean = f->call_time / fmax(f->span, LEAST_SPAN);
    return (int64_t)(mean + deviations * sqrt(mean));
}
