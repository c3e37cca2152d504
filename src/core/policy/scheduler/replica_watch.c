/* Judges each request in flight against the cost model: whether a prompt is late, whether that
 * shows the engine to be full, and how much slack the protected streams have. */
#include <math.h>

#include "core/policy/scheduler/replica_window.h"

enum {
    SPARE_STEPS = 4,   /* that a prompt may take for reasons unknown */
    LEAST_CHUNK = 512, /* of prompt tokens, that an engine takes in with each step */
    PACE_TOKENS = 8,   /* before a stream's pace means anything */
};

struct watch {
    int64_t now;
    double step, latency;
    int64_t longest_prompt;
    double next_end; /* the time until an answer reaches its cap */
    double slack;
    bool seems_full;
};

/* A full engine goes on giving tokens to the others. A pause in it, in the network or in pacer does
 * not, and so is not mistaken for one. */
static void watch_prompt(struct replica_window *w, const struct queue_entry *entry,
                         struct watch *watch) {
    double age = (double)(watch->now - entry->granted_at);
    double target = (double)targets_of(entry).ttft;
    double steps = w->engine.steps - fmax(entry->step, w->freed_step);
    /* Prompts that were sent together may have arrived in another order. */
    int64_t taken_in = w->all.taken_in[false] + w->all.taken_in[true] - entry->taken_in_before;
    int64_t ahead =
        MAX(entry->tokens_ahead, taken_in + watch->longest_prompt + entry->input_tokens);
    /* However many wait, an engine with room would have finished one of them. */
    double since_any = fmin(steps, w->engine.steps - w->first_token_step);
    double unexplained = fmax(steps - (double)ahead / LEAST_CHUNK,
                              since_any - (double)watch->longest_prompt / LEAST_CHUNK) -
                         SPARE_STEPS;
    double step = watch->step > 0 ? watch->step : age / fmax(steps, 1);
    watch->seems_full |= unexplained * step > 1.5 * watch->latency + target / 10;
    /* A protected call cannot wait for so much proof, if work that yields is in its way. */
    watch->seems_full |= queue_entry_is_protected(entry) && entry->prompts_ahead > 1 &&
                         w->all.prompts[false] > 1 &&
                         age > fmax((double)entry->expected_ttft + watch->latency, target / 3) &&
                         steps > 2 * SPARE_STEPS + (double)entry->tokens_ahead / USUAL_CHUNK;
    w->own.late += age > watch->latency + 1.5 * (double)entry->expected_ttft + target / 4;
    /* For a while, a place may come free by itself. It is worth longer if one is sure to. */
    double own = engine_prompt_time(&w->engine, (double)entry->input_tokens, true);
    bool is_next = w->all.in_flight - 1 == replica_capacity(w).requests &&
                   age + watch->next_end + watch->step + own < 0.8 * target;
    w->own.overdue += queue_entry_is_protected(entry) && !is_next &&
                      age + fmax(replica_intake_time(w) - target / 4, 0) > target / 4;
}

static void watch_stream(struct replica_window *w, const struct queue_entry *entry,
                         struct watch *watch) {
    int64_t from = queue_entry_published(&entry->paced_from);
    /* It is paused for its client, or has a fault of its own. */
    if (!entry->awaits_first_token && (!from || replica_has_set_aside(w, entry)))
        return;
    watch->slack = fmin(watch->slack, replica_stream_slack(w, entry, watch->step, watch->now));
    if (from && entry->tpot_target != NONE && entry->seen_tokens >= PACE_TOKENS)
        w->slow += (double)(watch->now - from) / (double)entry->seen_tokens >
                   0.9 * replica_tpot_target(w, entry->tpot_target);
}

/* The streams' tokens may be read just before the first token that came with them. */
static void judge_full(struct replica_window *w, bool seems_full, int64_t now) {
    if (!seems_full || !w->suspect_step)
        w->suspect_step = seems_full ? w->engine.steps : 0;
    w->is_full = seems_full && w->engine.steps >= w->suspect_step + 2;
    int64_t tokens = w->all.tokens - w->all.prompt_tokens[false] - w->all.prompt_tokens[true] -
                     w->stalled_tokens;
    /* A stream's first token may be read before the end of the one whose place it took. */
    w->fewest_running = MIN(w->fewest_running, w->all.running);
    if (w->engine.steps >= w->steady_step + 2) {
        engine_estimate_note_running(&w->engine, (struct occupancy){w->fewest_running, tokens});
        w->fewest_running = w->all.running;
        w->steady_step = w->engine.steps;
    }
    if (w->is_full &&
        !(w->engine.kv_tokens && w->all.tokens > engine_capacity(&w->engine).tokens / 10 * 9))
        w->is_full = engine_estimate_note_full(
            &w->engine, (struct occupancy){w->stalled_tokens ? 0 : w->all.running, tokens},
            w->all.tokens - tokens, now);
    w->own.full_at = w->engine.full.requests;
}

static struct watch begin_watch(const struct replica_window *w, int64_t now) {
    const struct engine_estimate *e = &w->engine;
    int64_t longest_prompt = 0, fewest_left = INT32_MAX;
    LIST_EACH(link, &w->entries) {
        const struct queue_entry *entry = queue_entry_of(link);
        if (entry->awaits_first_token)
            longest_prompt = MAX(longest_prompt, entry->input_tokens);
        else if (entry->streams && entry->output_cap != NONE)
            fewest_left = MIN(fewest_left, MAX(entry->output_cap - entry->produced, 1));
    }
    double tokens = (double)w->all.tokens;
    return (struct watch){
        .now = now,
        .step = engine_step_time(e, (double)w->all.in_flight, tokens),
        .latency = engine_latency(e),
        .longest_prompt = longest_prompt,
        .next_end = (double)fewest_left * engine_step_time(e, (double)w->all.running, tokens) +
                    engine_prompt_time(e, (double)w->all.prompt_tokens[false], false),
        .slack = (double)NEVER / 2};
}

double replica_watch(struct replica_window *w, int64_t now) {
    struct watch watch = begin_watch(w, now);
    w->slow = 0;
    LIST_EACH(link, &w->entries) {
        const struct queue_entry *entry = queue_entry_of(link);
        /* Nothing shows whether one that does not stream has started. */
        w->own.overdue += !entry->streams && queue_entry_is_protected(entry) &&
                          w->all.in_flight > replica_capacity(w).requests &&
                          now - entry->granted_at > targets_of(entry).ttft / 4;
        if (!entry->streams || queue_entry_is_leaving(entry))
            continue;
        if (entry->awaits_first_token)
            watch_prompt(w, entry, &watch);
        if (queue_entry_is_protected(entry))
            watch_stream(w, entry, &watch);
    }
    judge_full(w, watch.seems_full, now);
    return watch.slack;
}
