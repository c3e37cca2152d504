/* Runs of steps that only decode are taken at once: their time is linear in the context. */
#include "core/engine/step.h"

enum { QUIET_STEPS_MAX = 4096 }; /* at a time, so that their sum stays within range */

/* Steps from the current one on, at whose ends all that happens is that each stream gets a token.
 */
struct quiet_run {
    int64_t steps, streams, context;
};

/* Of the `count` steps that follow the current one. */
static struct work work_ahead(const struct quiet_run *run, int64_t count) {
    double n = (double)count, streams = (double)run->streams;
    return (struct work){
        {[WORK_STEPS] = n,
         [WORK_DECODED_TOKENS] = n * streams,
         [WORK_CONTEXT_TOKENS] = n * ((double)run->context + streams * (n + 1) / 2)}};
}

static int64_t end_ahead(const struct engine *e, const struct quiet_run *run, int64_t count) {
    struct work work = work_ahead(run, count);
    return e->step_ends_at + engine_time_of(&e->options, &work);
}

static void end_run_by(const struct engine *e, struct quiet_run *run, int64_t time) {
    for (int64_t low = 0; low < run->steps;) {
        int64_t middle = low + (run->steps - low) / 2;
        if (end_ahead(e, run, middle) <= time)
            low = middle + 1;
        else
            run->steps = middle;
    }
}

static struct quiet_run quiet_run(const struct engine *e) {
    struct quiet_run run = {.steps = QUIET_STEPS_MAX};
    if (!e->stepping || e->step_work.of[WORK_PROMPT_TOKENS] > 0)
        return (struct quiet_run){0};
    LIST_EACH(link, &e->running) {
        const struct sequence *s = SEQUENCE_AT(link);
        run.steps = MIN(run.steps, s->in_step ? s->output_tokens - s->produced - 1 : 0);
        run.streams += s->streams;
        run.context += context_tokens(s);
    }
    if (!run.streams)
        return (struct quiet_run){0};
    struct step next = {
        .batch = run.streams, .decoding = run.streams, .kv = run.context + 2 * run.streams};
    if (e->options.kv_tokens != NONE && e->metrics.running > 1)
        run.steps = MIN(run.steps, MAX((e->options.kv_tokens - run.context) / run.streams - 1, 0));
    if (!list_is_empty(&e->waiting) && engine_has_room(e, &next, SEQUENCE_AT(e->waiting.next)))
        end_run_by(e, &run, SEQUENCE_AT(e->waiting.next)->arrived_at - 1);
    return run;
}

static void skip(struct engine *e, const struct quiet_run *run) {
    int64_t last_end = end_ahead(e, run, run->steps - 1), tokens = run->steps * run->streams;
    LIST_EACH(link, &e->running) {
        SEQUENCE_AT(link)->produced += run->steps;
        SEQUENCE_AT(link)->last_token_at = last_end;
    }
    struct work work = work_ahead(run, run->steps);
    count_work(e, &work);
    e->step_ends_at = end_ahead(e, run, run->steps);
    e->step_work.of[WORK_DECODED_TOKENS] = (double)run->streams;
    e->step_work.of[WORK_CONTEXT_TOKENS] = (double)(run->context + tokens);
    e->metrics.generated_tokens += tokens;
    show_kv_use(e, run->context + tokens + run->streams);
}

int64_t engine_next_event(const struct engine *e) {
    struct quiet_run run = quiet_run(e);
    return run.steps ? end_ahead(e, &run, run.steps) : engine_due(e);
}

void engine_run_until(struct engine *e, int64_t now) {
    while (engine_due(e) != NEVER && engine_due(e) <= now) {
        struct quiet_run run = quiet_run(e);
        end_run_by(e, &run, now);
        if (run.steps)
            skip(e, &run);
        if (engine_due(e) <= now)
            engine_end_step(e, false);
    }
}
