#include "core/policy/scheduler/cost_history.h"

#include <math.h>

enum { ROUNDS = 2, LEAST_CONTEXT = 32, RECENT_S = 5, LONG_SAMPLE_STEPS = 16 };
/* A fit is costly, and a kind's median moves only after several samples. So there is one for each
 * of a kind's first samples, then for every third that the model does not explain, and else seldom.
 * An engine so slow that samples are few can afford more. */
enum { NEWS_ENOUGH = 96, NEWS_OF_SURPRISE = 32, LONG_SAMPLE_MS = 400 };
#define SURPRISE 0.25
#define NOISE 0.05 /* errors above this share count by their size, and not by its square */

static size_t kind_of(const struct work *work) {
    if (work->of[WORK_PROMPT_TOKENS] > 0 || work->of[WORK_SECOND_PROMPT_TOKENS] > 0)
        return 2 * (work->of[WORK_STEPS] > 0) + (work->of[WORK_PROMPT_TOKENS] > 0);
    double context = work->of[WORK_CONTEXT_TOKENS] / fmax(work->of[WORK_STEPS], 1);
    return 4 + (size_t)fmin(log2(fmax(context / LEAST_CONTEXT, 1)), HISTORY_KINDS - 5);
}

/* A busy engine takes in the same number of prompt tokens with every step, so one sample cannot
 * tell their times apart. It speaks only for its larger part, and the last fit for the other. */
static double keep_larger_part(const struct cost_model *last, struct work *work, double took) {
    struct work prompts = {0};
    bool is_priced = true;
    for (int i = 0; i < 2; i++) {
        enum work_unit unit = i ? WORK_SECOND_PROMPT_TOKENS : WORK_PROMPT_TOKENS;
        prompts.of[unit] = work->of[unit];
        is_priced &= work->of[unit] == 0 || last->time_of[unit] > 0;
        work->of[unit] = 0;
    }
    double for_prompts = cost_model_time(last, &prompts);
    if (is_priced && for_prompts < took / 8 &&
        work->of[WORK_STEPS] >= LONG_SAMPLE_STEPS * (for_prompts > 0))
        return took - for_prompts;
    /* The step that ends a prompt runs even with no stream to show it. */
    work->of[WORK_STEPS] = fmax(work->of[WORK_STEPS], 1);
    double rest = took - cost_model_time(last, work);
    *work = prompts;
    return fmax(rest, took / 100);
}

/* A pause makes one sample far too slow, and the burst after it makes the next far too quick. So
 * each is weighed by how well the last fit explains it, which tends to the median. */
static void add_weighted(struct cost_model *next, const struct cost_model *last,
                         const struct cost_sample *sample, int64_t now) {
    struct work work = sample->work;
    /* With no stream running, the time includes the network's. */
    double weight = work.of[WORK_STEPS] > 0 ? 1 : 0.25;
    double took = keep_larger_part(last, &work, (double)sample->took);
    double error = cost_model_time(last, &work) - took;
    double scale = (double)sample->took + fmax(error, 0),
           age = (double)(now - sample->at) / NS_PER_S;
    weight *= (0.1 + 1 / (1 + age / RECENT_S)) / fmax(fabs(error) / scale, NOISE);
    cost_model_add(next, &work, took, weight * (took / scale) * (took / scale));
}

void cost_history_add(struct cost_history *history, struct cost_sample sample,
                      struct cost_model *model) {
    size_t kind = kind_of(&sample.work);
    struct cost_sample *place = &history->samples[kind][history->next[kind]++ % HISTORY_DEPTH];
    double error = fabs(cost_model_time(model, &sample.work) / (double)sample.took - 1);
    history->news += !place->took ? NEWS_ENOUGH : error > SURPRISE ? NEWS_OF_SURPRISE : 1;
    history->news += sample.took > LONG_SAMPLE_MS * NS_PER_MS ? NEWS_OF_SURPRISE : 0;
    *place = sample;
    if (history->news < NEWS_ENOUGH)
        return;
    history->news = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct cost_model next = {0};
        for (kind = 0; kind < HISTORY_KINDS; kind++)
            for (size_t i = 0; i < HISTORY_DEPTH && history->samples[kind][i].took; i++)
                add_weighted(&next, model, &history->samples[kind][i], sample.at);
        cost_model_fit(&next);
        *model = next;
    }
}
