/* A request's life at a replica: sent, first token, end. */
#include "core/policy/scheduler/fair_queue.h"
#include "core/policy/scheduler/replica_window.h"

enum {
    BUSY_IN_FLIGHT = 512,
    OVERTAKEN_MS = 400,
    PLATEAU = 12,
    BACKGROUND_WHOLE_START = 8,
    UNWATCHED_WHOLE_START = 64,
};

/* With very many in flight, one more or fewer can wait for the next regular survey. */
static void outdate(struct replica_window *w) {
    if (w->is_auto && w->in_flight < BUSY_IN_FLIGHT)
        w->surveyed_at = 0;
}

static void survey_now(struct replica_window *w, int64_t now) {
    outdate(w);
    replica_survey(w, now);
}

static struct moving_limit *limit_for(struct replica_window *w, const struct queue_entry *entry) {
    return entry->was_protected ? &w->foreground_whole : &w->background_whole;
}

void replica_window_enter(struct replica_window *w, struct queue_entry *entry, int64_t now) {
    bool is_protected = entry->was_protected = queue_entry_is_protected(entry);
    replica_survey(w, now);
    if (is_protected)
        foreground_note_start(&w->foreground, entry, now);
    if (!w->engine.work_from) {
        w->engine.work_from = w->progress_at = now;
        w->engine.work = (struct work){0};
    }
    if (is_protected ? !w->risked_at : replica_window_risk(w, entry, now) > 0)
        w->risked_at = now;
    entry->was_weighed = !is_protected && w->all.ttft_target &&
                         engine_knows_prompt(&w->engine, entry->input_tokens, false);
    entry->expected_ttft = replica_window_expected_ttft(w, entry);
    entry->tokens_ahead =
        w->all.prompt_tokens[false] + w->all.prompt_tokens[true] + entry->input_tokens;
    entry->taken_in_before = w->all.taken_in[false] + w->all.taken_in[true];
    entry->prompts_ahead = w->all.prompts[false] + w->all.prompts[true];
    entry->awaits_first_token = true;
    entry->step = w->engine.steps;
    entry->seen_tokens = entry->produced = 0;
    list_append(&w->entries, &entry->link);
    w->in_flight++;
    w->foreground_in_flight += queue_entry_is_foreground(entry);
    w->all.in_flight++;
    w->all.prompts[is_protected]++;
    w->all.prompt_tokens[is_protected] += entry->input_tokens;
    kv_forecast_add(&w->kv, entry);
    outdate(w);
    if (entry->streams)
        return;
    if (!is_protected && moving_limit_is_stale(&w->background_whole, now))
        w->background_whole.limit =
            foreground_targets(&w->foreground, now).ttft || w->all.ttft_target
                ? BACKGROUND_WHOLE_START
                : UNWATCHED_WHOLE_START;
    moving_limit_enter(limit_for(w, entry), now);
}

void replica_window_take_in(struct replica_window *w, struct queue_entry *entry) {
    if (!entry->awaits_first_token)
        return;
    entry->awaits_first_token = false;
    entry->step = w->engine.steps;
    w->engine.work.of[prompt_unit(entry->was_protected)] += (double)entry->input_tokens;
    int64_t *longest = &w->engine.longest_prompt[entry->was_protected];
    *longest = MAX(*longest, entry->input_tokens);
    w->own.taken_in[entry->was_protected] += entry->input_tokens;
}

static void note_trouble(struct replica_window *w, bool had_trouble) {
    w->background_whole.had_trouble |= had_trouble;
    w->own.troubles += had_trouble;
}

/* A prompt that a much later one has overtaken is not in the engine's queue, unless the later one
 * was sent with a higher priority. */
static void forget_overtaken(struct replica_window *w, const struct queue_entry *entry) {
    LIST_EACH(link, &w->entries) {
        struct queue_entry *earlier = queue_entry_of(link);
        if (entry->granted_at < clock_after_ms(earlier->granted_at, OVERTAKEN_MS))
            break;
        if (earlier->class <= entry->class)
            replica_window_take_in(w, earlier);
    }
}

void replica_window_first_token(struct replica_window *w, struct queue_entry *entry, int64_t now) {
    if (!entry->streams)
        return;
    int64_t took = now - entry->granted_at;
    engine_estimate_note_first_token(
        &w->engine, (struct first_token){took, now, entry->input_tokens, entry->was_protected},
        entry->prompts_ahead);
    note_trouble(w, queue_entry_is_protected(entry) && took > targets_of(entry).ttft / 2);

    replica_window_take_in(w, entry);
    forget_overtaken(w, entry);
    w->progress_at = w->first_token_at = now;
    w->first_token_step = w->engine.steps;
    int64_t most = w->engine.most_running;
    survey_now(w, now);
    /* Where answers end often, no prompt waits for long, but each starts only as another ends. */
    bool is_level = w->all.running == most && w->all.prompts[false] + w->all.prompts[true] > 0;
    w->plateau = is_level ? w->plateau + 1 : w->all.running == most - 1 ? w->plateau : 0;
    if (w->plateau >= PLATEAU)
        engine_estimate_note_full(&w->engine, (struct occupancy){most, 0}, 0, now);
}

static void leave_whole(struct replica_window *w, const struct queue_entry *entry,
                        const struct queue_entry_end *end, int64_t now) {
    enum { PACE_TOKENS = 16 };
    double took = (double)(now - entry->granted_at);
    if (entry->was_protected) {
        bool was_late = took > 0.8 * (double)(entry->deadline - entry->granted_at);
        note_trouble(w, was_late || (end->output_tokens >= PACE_TOKENS &&
                                     took / (double)end->output_tokens >
                                         0.8 * replica_tpot_target(w, targets_of(entry).tpot)));
        w->foreground_whole.had_trouble |= was_late && w->foreground_whole.round_was_full;
    }
    limit_for(w, entry)->had_trouble |= end->throttled;
    moving_limit_leave(limit_for(w, entry), service_of(end->input_tokens, end->output_tokens),
                       entry->was_protected || !w->all.ttft_target, now);
}

void replica_window_leave(struct replica_window *w, struct queue_entry *entry,
                          const struct queue_entry_end *end, int64_t now) {
    survey_now(w, now);
    link_remove(&entry->link);
    w->in_flight--;
    w->foreground_in_flight -= queue_entry_is_foreground(entry);
    if (queue_entry_is_protected(entry))
        foreground_note_end(&w->foreground, end->completed ? end->output_tokens : 0, now);
    note_trouble(w, end->throttled);
    if (!entry->streams)
        leave_whole(w, entry, end, now);
    /* Nothing tells how much of its prompt was taken in, or whether the engine was busy since. */
    if (entry->awaits_first_token || !entry->streams || !w->in_flight) {
        w->engine.work = (struct work){0};
        w->engine.work_from = w->in_flight ? now : 0;
    }
    outdate(w);
}

void replica_window_note_facts(struct replica_window *w, const struct engine_facts *facts,
                               int64_t now) {
    survey_now(w, now);
    int64_t on_their_way = w->all.prompt_tokens[false] + w->all.prompt_tokens[true];
    engine_estimate_note_facts(
        &w->engine, facts,
        (struct occupancy){w->all.running, w->all.tokens - on_their_way - w->stalled_tokens},
        (struct occupancy){w->all.in_flight, w->all.tokens});
}
