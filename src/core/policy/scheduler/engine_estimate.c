#include "core/policy/scheduler/engine_estimate.h"

#include <math.h>

enum {
    RECORD_MS = 300000, /* for so long, the quickest first token stands */
    /* For so long, inferred slots stand: when seen once, and when seen again. */
    FIRST_TRUST_MS = 30000,
    TRUST_MS = 600000,
    TESTS_APART = 200,
    LONG_PROMPT = 1024,
};
#define KEPT 0.98 /* of the load that has been tried, at each new sample */

void engine_estimate_sample(struct engine_estimate *e, int64_t in_flight, int64_t until) {
    cost_history_add(&e->history, (struct cost_sample){e->work, until - e->work_from, until},
                     &e->costs);
    const double *work = e->work.of;
    if (work[WORK_STEPS] == 0 || work[prompt_unit(false)] + work[prompt_unit(true)] == 0)
        e->tried_load = fmax(e->tried_load * KEPT, (double)in_flight);
    e->samples++;
    engine_estimate_drop_sample(e, until);
}

void engine_estimate_drop_sample(struct engine_estimate *e, int64_t now) {
    e->work = (struct work){0};
    e->work_from = now;
}

/* Any one figure may be a moment old, or have met a pause. */
static int64_t median(const int64_t of[TOLD_KEPT]) {
    return MAX(MIN(of[0], of[1]), MIN(MAX(of[0], of[1]), of[2]));
}

double engine_lone_ttft(const struct engine_estimate *e) {
    return (double)MAX(median(e->lone_ttfts), e->quickest.took);
}

double engine_recent_intake(const struct engine_estimate *e, int64_t now) {
    return e->intake *
           exp((double)MIN(e->intake_at - now, 0) / fmax(engine_lone_ttft(e), NS_PER_S));
}

void engine_estimate_note_first_token(struct engine_estimate *e, struct first_token seen,
                                      int64_t ahead) {
    if (!e->quickest.at || seen.took < e->quickest.took ||
        (!ahead && seen.at > clock_after_ms(e->quickest.at, RECORD_MS)))
        e->quickest = seen;
    if (ahead < 2)
        e->lone_ttfts[e->lone_count++ % TOLD_KEPT] = seen.took / (ahead + 1);
    e->intake = engine_recent_intake(e, seen.at) + (double)prompt_load(seen.input_tokens, 1);
    e->intake_at = seen.at;
}

static int64_t outside(int64_t value, int64_t least, int64_t most) {
    return value - MIN(MAX(value, least), most);
}

void engine_estimate_note_facts(struct engine_estimate *e, const struct engine_facts *facts,
                                struct occupancy least, struct occupancy most) {
    int64_t at = e->told_count++ % TOLD_KEPT;
    e->told_slots = MIN(MAX(facts->slots, 0), INT32_MAX);
    e->kv_tokens = MIN(MAX(facts->kv_tokens, 0), INT32_MAX);
    int64_t requests = facts->running + MAX(facts->waiting, 0);
    e->more_requests[at] = facts->running < 0 ? 0 : MAX(requests - most.requests, 0);
    /* Fewer than pacer counts if prompts share a prefix. */
    double used = fmin(facts->kv_use, 1) * (double)e->kv_tokens;
    e->more_tokens[at] = facts->kv_use >= 0 ? outside((int64_t)used, least.tokens, most.tokens) : 0;
}

void engine_estimate_note_running(struct engine_estimate *e, struct occupancy running) {
    e->most_running = MAX(e->most_running, running.requests);
    e->most_tokens = MAX(e->most_tokens, running.tokens);
    if (running.requests > e->full.requests + e->full.requests / 8)
        e->full.requests = 0;
    if (running.tokens > e->full.tokens + e->full.tokens / 8)
        e->full.tokens = 0;
}

bool engine_estimate_note_full(struct engine_estimate *e, struct occupancy running,
                               int64_t waiting_tokens, int64_t now) {
    /* Slots do not go away, so if more once ran, it is the KV cache that is full. */
    bool is_slots = running.requests >= e->most_running - e->most_running / 32;
    bool is_memory = running.tokens + waiting_tokens >= e->most_tokens - e->most_tokens / 8;
    if (e->told_slots || (!is_slots && (e->kv_tokens || !is_memory)))
        return is_slots || is_memory;
    bool is_again = is_slots ? e->full.requests : e->full.tokens;
    e->was_full_again = is_again && (e->was_full_again || engine_capacity_is_in_doubt(e, now));
    e->full_time = now;
    if (is_slots)
        e->full.requests = e->most_running;
    else
        e->full.tokens = e->most_tokens;
    return true;
}

static bool has_price(const struct engine_estimate *e, bool is_protected) {
    return e->costs.sums[prompt_unit(is_protected)] > 0;
}

bool engine_knows_prompt(const struct engine_estimate *e, int64_t tokens, bool is_protected) {
    int64_t longest = e->longest_prompt[is_protected];
    return has_price(e, is_protected) && (tokens <= 6 * longest || longest >= LONG_PROMPT);
}

double engine_prompt_time(const struct engine_estimate *e, double tokens, bool is_protected) {
    bool kind = has_price(e, is_protected) ? is_protected : !is_protected;
    return tokens * e->costs.time_of[prompt_unit(kind)];
}

double engine_step_time(const struct engine_estimate *e, double streams, double context) {
    const double *time_of = e->costs.time_of;
    return time_of[WORK_STEPS] + time_of[WORK_DECODED_TOKENS] * streams +
           time_of[WORK_CONTEXT_TOKENS] * context;
}

double engine_latency(const struct engine_estimate *e) {
    double work = engine_prompt_time(e, (double)e->quickest.input_tokens, e->quickest.is_protected);
    return fmax((double)e->quickest.took - work, 0);
}

struct occupancy engine_capacity(const struct engine_estimate *e) {
    int64_t slots =
        e->told_slots ? MAX(e->told_slots - median(e->more_requests), 1) : e->full.requests;
    int64_t tokens = e->kv_tokens ? MAX(e->kv_tokens - median(e->more_tokens), 1) : e->full.tokens;
    return (struct occupancy){slots ? slots : INT32_MAX, tokens ? tokens : INT32_MAX};
}

bool engine_capacity_is_in_doubt(const struct engine_estimate *e, int64_t now) {
    /* A test may cost a preemption, and so a prompt's time. */
    double test_ms = engine_prompt_time(e, (double)e->longest_prompt[false], false) / NS_PER_MS;
    double trust_ms =
        e->was_full_again ? TRUST_MS : fmin(FIRST_TRUST_MS + TESTS_APART * test_ms, TRUST_MS);
    return !e->told_slots && e->full_time && now > clock_after_ms(e->full_time, (int64_t)trust_ms);
}
