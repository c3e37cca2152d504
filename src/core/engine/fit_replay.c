/* Sends a stretch of calls to a simulated engine, and sets its times beside the real ones. */
#include <stdlib.h>

#include "core/engine/fit_sample.h"

struct moment {
    int64_t at;
    struct work work; /* that the engine had done by then */
};

struct replayed {
    struct sequence sequence;
    const struct engine *engine;
    struct moment arrival, first, last; /* `at` is NONE until it comes */
    int64_t leaves_at;
    struct link leaving;
};

static struct moment moment_of(const struct engine *e, int64_t now) {
    struct moment moment = {now, e->all_work};
    int64_t step = engine_time_of(&e->options, &e->step_work);
    if (e->stepping && step > 0)
        for (int unit = 0; unit < WORK_UNIT_COUNT; unit++)
            moment.work.of[unit] -=
                e->step_work.of[unit] * (double)(e->step_ends_at - now) / (double)step;
    return moment;
}

static void note_token(struct sequence *sequence) {
    struct replayed *r = CONTAINER_OF(sequence, struct replayed, sequence);
    struct moment moment = moment_of(r->engine, sequence->last_token_at);
    if (sequence->produced == 1)
        r->first = moment;
    if (sequence->produced == sequence->output_tokens)
        r->last = moment;
}

/* Keeps `leaving` in order of time. */
static void plan_leaving(struct link *leaving, struct replayed *r) {
    struct link *next = leaving;
    while (next->previous != leaving &&
           CONTAINER_OF(next->previous, struct replayed, leaving)->leaves_at > r->leaves_at)
        next = next->previous;
    list_append(next, &r->leaving);
}

static void run_until(struct engine *e, struct link *leaving, int64_t now) {
    LIST_EACH(link, leaving) {
        struct replayed *r = CONTAINER_OF(link, struct replayed, leaving);
        if (r->leaves_at > now)
            break;
        engine_run_until(e, r->leaves_at);
        engine_remove(e, &r->sequence);
        link_remove(link);
    }
    engine_run_until(e, now);
}

static bool shows_tokens(const struct engine_call *call) {
    return call->streamed || call->first_token_at != NONE;
}

/* A cancelled stream is asked for the one token that it did not get in time. */
static int64_t tokens_to_ask(const struct engine_call *call) {
    if (!call->cancelled)
        return MAX(call->output_tokens, 1);
    return shows_tokens(call) ? call->output_tokens + 1 : CALL_TOKENS_MAX;
}

static void send_all(struct engine *e, const struct stretch *s, int count, int64_t delay,
                     struct replayed *all, struct timings *timings) {
    struct link leaving;
    list_init(&leaving);
    for (int i = 0; i < count; i++) {
        const struct engine_call *call = &s->calls[i];
        int64_t now = call->sent_at - s->calls[0].sent_at + delay;
        run_until(e, &leaving, now - 1);
        all[i] = (struct replayed){.sequence = {now, call->input_tokens, tokens_to_ask(call),
                                                .streams = 1, .cached_tokens = call->cached_tokens,
                                                .priority = call->priority},
                                   .engine = e,
                                   .arrival = moment_of(e, now),
                                   .first.at = NONE,
                                   .last.at = NONE,
                                   .leaves_at = call->ended_at - s->calls[0].sent_at};
        engine_add(e, &all[i].sequence);
        if (call->cancelled)
            plan_leaving(&leaving, &all[i]);
        if (i < s->count)
            timings->most_running = MAX(timings->most_running, e->metrics.running);
    }
    run_until(e, &leaving, NEVER);
}

/* An engine serves in order of arrival, so later calls slow nothing before these have begun. */
static int64_t undisturbed_until(const struct stretch *s) {
    int64_t until = s->known_until;
    for (int i = s->inherited; i < s->count; i++)
        until = MAX(until, s->calls[i].first_token_at);
    return until;
}

static void add_timing(struct timings *timings, const struct moment *from, const struct moment *to,
                       struct timing timing, bool is_lower_bound) {
    timing.replayed += (double)(to->at - from->at);
    if (to->at == NONE || timing.took <= 0 || (is_lower_bound && timing.replayed >= timing.took))
        return;
    for (int unit = 0; unit < WORK_UNIT_COUNT; unit++)
        timing.work.of[unit] = to->work.of[unit] - from->work.of[unit];
    timings->all[timings->count++] = timing;
}

static void compare(const struct engine_call *call, const struct replayed *r, int64_t delay,
                    int64_t until, struct timings *timings) {
    struct timing start = {.replayed = (double)delay, .from_sending = true};
    bool has_first = call->first_token_at != NONE;
    int64_t seen_at = has_first ? call->first_token_at : call->ended_at;
    start.took = (double)(seen_at - call->sent_at);
    if (seen_at > until)
        return;
    timings->calls++;
    add_timing(timings, &r->arrival, has_first ? &r->first : &r->last, start,
               !has_first && call->cancelled);
    struct timing rest = {.took = (double)(call->ended_at - seen_at)};
    if (has_first && call->ended_at <= until && r->sequence.output_tokens > 1)
        add_timing(timings, &r->first, &r->last, rest, call->cancelled);
}

bool stretch_replay(const struct stretch *s, const struct engine_fitted *model, bool with_guesses,
                    struct timings *timings) {
    struct engine engine;
    int count = s->count + (with_guesses ? s->guessed : 0);
    struct replayed *all = calloc((size_t)count, sizeof *all);
    int64_t delay = (int64_t)(model->delay_ms * NS_PER_MS);
    int64_t until = with_guesses ? NEVER : undisturbed_until(s);
    bool ready = engine_init(&engine, &model->options, note_token) && all;
    engine.metrics.skips_timings = true;
    if (ready) {
        send_all(&engine, s, count, delay, all, timings);
        for (int i = s->inherited; i < s->count; i++)
            compare(&s->calls[i], &all[i], delay, until, timings);
    }
    engine_free(&engine);
    free(all);
    return ready;
}
