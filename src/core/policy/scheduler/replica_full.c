/* Finds when an engine is full, and so how much it holds, where it does not tell that. There are
 * four signs, as each shows only under some kind of work:
 * - a prompt waits while the streams go on;
 * - a prompt waits behind requests that do not stream, and have all started;
 * - answers end often, and each prompt starts only as one does;
 * - the engine's pages show as many running each time, and more waiting. */
#include <math.h>

#include "core/policy/scheduler/replica_window.h"

enum {
    SPARE_STEPS = 4,   /* that a prompt may take for reasons unknown */
    LEAST_CHUNK = 512, /* of prompt tokens, that an engine takes in with each step */
    PLATEAU = 12,
};

/* A pause in the engine, in the network or in pacer stops the other streams too, and so is not
 * mistaken for a full engine. */
static bool waits_while_others_run(const struct replica_window *w, const struct queue_entry *entry,
                                   const struct replica_pace *pace) {
    double age = (double)(pace->now - entry->granted_at), target = (double)targets_of(entry).ttft;
    double steps = w->engine.steps - fmax(entry->step, w->fullness.freed_step);
    /* Prompts that were sent together may have arrived in another order. */
    int64_t taken_in = w->all.taken_in[false] + w->all.taken_in[true] - entry->taken_in_before;
    int64_t ahead = MAX(entry->tokens_ahead, taken_in + pace->longest_prompt + entry->input_tokens);
    /* However many wait, an engine with room would have finished one of them. */
    double since_any = fmin(steps, w->engine.steps - w->first_token_step);
    double unexplained = fmax(steps - (double)ahead / LEAST_CHUNK,
                              since_any - (double)pace->longest_prompt / LEAST_CHUNK) -
                         SPARE_STEPS;
    double step = pace->step > 0 ? pace->step : age / fmax(steps, 1);
    if (unexplained * step > 1.5 * pace->latency + target / 10)
        return true;
    /* A protected call cannot wait for so much proof, if work that yields is in its way. */
    return queue_entry_is_protected(entry) && entry->prompts_ahead > 1 &&
           w->all.prompts[false] > 1 &&
           age > fmax((double)entry->expected_ttft + pace->latency, target / 3) &&
           steps > 2 * SPARE_STEPS + (double)entry->tokens_ahead / USUAL_CHUNK;
}

/* A stream's first token may be read before the end of the one whose place it took, so a count
 * stands only if it lasts for two steps. */
static void note_running(struct replica_window *w, int64_t tokens) {
    struct fullness *f = &w->fullness;
    f->fewest_running = MIN(f->fewest_running, w->all.running);
    if (w->engine.steps < f->steady_step + 2)
        return;
    engine_estimate_note_running(&w->engine, (struct occupancy){f->fewest_running, tokens});
    f->fewest_running = w->all.running;
    f->steady_step = w->engine.steps;
}

void replica_full_judge(struct replica_window *w, const struct replica_pace *pace) {
    struct fullness *f = &w->fullness;
    bool seems_full = false, is_stuck = false, only_whole_run = w->in_flight > w->streams;
    LIST_EACH(link, &w->entries) {
        const struct queue_entry *entry = queue_entry_of(link);
        if (queue_entry_is_leaving(entry))
            continue;
        only_whole_run &= entry->streams != (entry->start == START_SEEN);
        if (!entry->streams || !entry->awaits_first_token)
            continue;
        seems_full |= waits_while_others_run(w, entry, pace);
        is_stuck |= replica_is_blocked(entry, MAX(entry->granted_at, f->freed_at), pace);
    }
    /* The streams' tokens may be read just before the first token that came with them. */
    if (!seems_full || !f->suspect_step)
        f->suspect_step = seems_full ? w->engine.steps : 0;
    f->is_full = seems_full && w->engine.steps >= f->suspect_step + 2;
    int64_t tokens = w->all.tokens - w->all.prompt_tokens[false] - w->all.prompt_tokens[true] -
                     w->stalled_tokens;
    note_running(w, tokens);
    if (is_stuck && only_whole_run) {
        f->is_full = true;
        engine_estimate_note_running(&w->engine, (struct occupancy){w->all.running, 0});
    }
    /* A KV cache whose size is told may explain it, and then there is nothing to learn. */
    bool lacks_memory = w->engine.kv_tokens && tokens + w->stalled_tokens + pace->longest_prompt >
                                                   engine_capacity(&w->engine).tokens / 25 * 24;
    if (f->is_full && !lacks_memory)
        f->is_full = engine_estimate_note_full(
            &w->engine, (struct occupancy){w->stalled_tokens ? 0 : w->all.running, tokens},
            w->all.tokens - tokens, pace->now);
    w->own.full_at = w->engine.full.requests;
}

void replica_full_note_first_token(struct replica_window *w, int64_t most, int64_t now) {
    int64_t *plateau = &w->fullness.plateau;
    bool is_level = w->all.running == most && w->all.prompts[false] + w->all.prompts[true] > 0;
    *plateau = is_level ? *plateau + 1 : w->all.running == most - 1 ? *plateau : 0;
    if (*plateau >= PLATEAU)
        engine_estimate_note_full(&w->engine, (struct occupancy){most, 0}, 0, now);
}

void replica_full_note_facts(struct replica_window *w, const struct engine_facts *facts,
                             int64_t now) {
    /* Streams show more, and sooner. */
    if (w->in_flight == w->streams)
        return;
    struct occupancy running = {MIN(facts->running, w->all.in_flight), 0};
    int64_t level = facts->waiting > 0 && facts->kv_use < 0.8 ? running.requests : 0;
    engine_estimate_note_running(&w->engine, running);
    if (level > 0 && level == w->fullness.told_level && level == w->engine.most_running)
        engine_estimate_note_full(&w->engine, running, 0, now);
    w->fullness.told_level = level;
}
