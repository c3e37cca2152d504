/* Cuts a replica's calls into stretches that can be replayed alone, and keeps a few of them. */
#include "core/engine/fit_sample.h"

#include <stdlib.h>

struct engine_fit *engine_fit_new(void) {
    struct engine_fit *fit = calloc(1, sizeof *fit);
    if (fit)
        fit->open_unknown_until = INT64_MIN;
    return fit;
}

void engine_fit_free(struct engine_fit *fit) {
    free(fit);
}

static void forget_ended(struct engine_fit *fit, int64_t now) {
    int left = 0;
    for (int i = 0; i < fit->open_count; i++)
        if (fit->open[i].ended_at > now)
            fit->open[left++] = fit->open[i];
    fit->open_count = left;
}

static void remember_open(struct engine_fit *fit, const struct engine_call *call) {
    if (fit->open_count == OPEN_CALLS_MAX) {
        forget_ended(fit, call->sent_at);
        if (fit->open_count > OPEN_CALLS_MAX * 3 / 4)
            while (fit->open_count) {
                int64_t ended_at = fit->open[--fit->open_count].ended_at;
                fit->open_unknown_until = MAX(fit->open_unknown_until, ended_at);
            }
    }
    fit->open[fit->open_count++] = *call;
}

/* The rest of a call as one that is sent now, taking its tokens to have come evenly. */
static struct engine_call rest_of(struct engine_call call, int64_t now) {
    int64_t began = call.first_token_at == NONE ? call.sent_at : call.first_token_at;
    if (began < now) {
        double share = (double)(now - began) / (double)(call.ended_at - began);
        int64_t produced = (int64_t)(share * (double)call.output_tokens);
        call.cached_tokens = call.input_tokens += produced;
        call.output_tokens -= produced;
    }
    call.sent_at = now;
    return call;
}

static void begin_stretch(struct engine_fit *fit, int64_t now) {
    struct stretch *s = &fit->filling;
    forget_ended(fit, now);
    for (int i = 0; i < fit->open_count; i++)
        s->calls[i] = rest_of(fit->open[i], now);
    s->count = s->inherited = fit->open_count;
}

static int64_t last_end(const struct stretch *s) {
    int64_t end = INT64_MIN;
    for (int i = s->inherited; i < s->count; i++)
        end = MAX(end, s->calls[i].ended_at);
    return end;
}

static double mean_open(const struct stretch *s) {
    double sum = 0;
    for (int i = s->inherited; i < s->count; i++)
        sum += (double)(s->calls[i].ended_at - s->calls[i].sent_at);
    return sum / (double)(last_end(s) - s->calls[0].sent_at);
}

/* Takes the traffic to repeat itself, for as long as the stretch's own calls last. */
static void guess_later_calls(struct stretch *s) {
    int64_t end = last_end(s), period = s->known_until - s->calls[0].sent_at;
    for (s->guessed = 0; s->known_until < end && period > 0 && s->guessed < STRETCH_CALLS;
         s->guessed++) {
        struct engine_call call = s->calls[s->inherited + s->guessed];
        if ((call.sent_at += period) >= end)
            return;
        call.ended_at = end;
        call.cancelled = call.streamed = true;
        s->calls[s->count + s->guessed] = call;
    }
}

/* Only the busiest stretch may show a limit. The others are a reservoir sample of the rest. */
static void end_stretch(struct engine_fit *fit, int64_t known_until) {
    struct stretch *s = &fit->filling, *busiest = &fit->kept[0];
    s->known_until = known_until;
    s->busy = mean_open(s);
    guess_later_calls(s);
    bool is_busiest = !busiest->count || s->busy > busiest->busy;
    int64_t seen = fit->stretches_seen++;
    uint64_t place =
        seen < STRETCHES ? (uint64_t)seen : 1 + random_below(&fit->random, (uint64_t)seen);
    if (place && place < STRETCHES)
        fit->kept[place] = is_busiest ? *busiest : *s;
    if (is_busiest)
        *busiest = *s;
    s->count = s->inherited = 0;
}

/* Figures that cannot be are made harmless. */
static struct engine_call sane(struct engine_call call) {
    call.input_tokens = MIN(MAX(call.input_tokens, 1), CALL_TOKENS_MAX);
    call.output_tokens = MIN(MAX(call.output_tokens, !call.cancelled), CALL_TOKENS_MAX);
    call.cached_tokens = MAX(call.cached_tokens, 0);
    if (call.first_token_at <= call.sent_at || call.first_token_at > call.ended_at)
        call.first_token_at = NONE;
    return call;
}

void engine_fit_add(struct engine_fit *fit, const struct engine_call *given) {
    struct stretch *s = &fit->filling;
    struct engine_call call = sane(*given);
    if (call.ended_at <= call.sent_at)
        return;
    if (s->count - s->inherited == STRETCH_CALLS)
        end_stretch(fit, call.sent_at);
    if (!s->count && call.sent_at >= fit->open_unknown_until)
        begin_stretch(fit, call.sent_at);
    if (s->count || call.sent_at >= fit->open_unknown_until)
        s->calls[s->count++] = call;
    remember_open(fit, &call);
}

void engine_fit_end_replica(struct engine_fit *fit, int64_t known_until) {
    if (fit->filling.count)
        end_stretch(fit, known_until);
    fit->open_count = 0;
    fit->open_unknown_until = INT64_MIN;
}
