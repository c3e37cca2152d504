/* A request's life at a replica: sent, first token, end. */
#include "core/policy/scheduler/replica_window.h"

enum {
    BUSY_IN_FLIGHT = 512,
    OVERTAKEN_MS = 400,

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

void replica_window_enter(struct replica_window *w, struct queue_entry *entry, int64_t now) {
    bool is_protected = entry->was_protected = queue_entry_is_protected(entry);
    replica_survey(w, now);
    if (is_protected)
        foreground_note_start(&w->foreground, entry, now);
    if (!w->engine.work_from || !entry->streams || !w->streams)
        engine_estimate_drop_sample(&w->engine, w->progress_at = now);
    w->streams += entry->streams;
    if (is_protected ? !w->risked_at : replica_window_risk(w, entry, now) > 0)
        w->risked_at = now;
    entry->was_weighed = !is_protected && w->all.ttft_target && replica_knows_prompt(w, entry);
    entry->expected_ttft = replica_window_expected_ttft(w, entry);
    entry->tokens_ahead =
        w->all.prompt_tokens[false] + w->all.prompt_tokens[true] + entry->input_tokens;
    entry->taken_in_before = w->all.taken_in[false] + w->all.taken_in[true];
    entry->prompts_ahead = w->all.prompts[false] + w->all.prompts[true];
    entry->awaits_first_token = true;
    entry->start = START_UNKNOWN;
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
    if (!entry->streams)
        replica_whole_enter(w, entry, now);
}

static void take_in(struct replica_window *w, struct queue_entry *entry) {
    if (!entry->awaits_first_token)
        return;
    entry->awaits_first_token = false;
    entry->start = START_SEEN;
    entry->step = w->engine.steps;
    w->engine.work.of[prompt_unit(entry->was_protected)] += (double)entry->input_tokens;
    int64_t *longest = &w->engine.longest_prompt[entry->was_protected];
    *longest = MAX(*longest, entry->input_tokens);
    w->own.taken_in[entry->was_protected] += entry->input_tokens;
}

void replica_note_trouble(struct replica_window *w, bool had_trouble) {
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
        if (earlier->streams && earlier->class <= entry->class)
            take_in(w, earlier);
    }
}

void replica_window_first_token(struct replica_window *w, struct queue_entry *entry, int64_t now) {
    if (!entry->streams)
        return;
    int64_t took = now - entry->granted_at;
    engine_estimate_note_first_token(
        &w->engine, (struct first_token){took, now, entry->input_tokens, entry->was_protected},
        entry->prompts_ahead);
    replica_note_trouble(w, queue_entry_is_protected(entry) && took > targets_of(entry).ttft / 2);

    take_in(w, entry);
    forget_overtaken(w, entry);
    replica_whole_note_start(w, entry);
    w->progress_at = w->first_token_at = now;
    w->first_token_step = w->engine.steps;
    int64_t most = w->engine.most_running;
    survey_now(w, now);
    replica_full_note_first_token(w, most, now);
}

void replica_window_leave(struct replica_window *w, struct queue_entry *entry,
                          const struct queue_entry_end *end, int64_t now) {
    if (end->completed && !entry->streams)
        replica_whole_note_start(w, entry);
    survey_now(w, now);
    link_remove(&entry->link);
    w->in_flight--;
    w->streams -= entry->streams;
    w->foreground_in_flight -= queue_entry_is_foreground(entry);
    if (queue_entry_is_protected(entry))
        foreground_note_end(&w->foreground, end->completed ? end->output_tokens : 0, now);
    replica_note_trouble(w, end->throttled);
    if (!entry->streams)
        replica_whole_leave(w, entry, end, now);
    /* Nothing tells how much of its prompt was taken in, or whether the engine was busy since. */
    if (entry->awaits_first_token || !entry->streams || !w->in_flight)
        engine_estimate_drop_sample(&w->engine, w->in_flight ? now : 0);
    outdate(w);
}

void replica_window_note_facts(struct replica_window *w, const struct engine_facts *facts,
                               int64_t now) {
    if (facts->waiting != NONE)
        replica_whole_note_waiting(w, MIN(facts->waiting, w->in_flight - facts->running), now);
    survey_now(w, now);
    int64_t on_their_way = w->all.prompt_tokens[false] + w->all.prompt_tokens[true];
    engine_estimate_note_facts(
        &w->engine, facts,
        (struct occupancy){w->all.running, w->all.tokens - on_their_way - w->stalled_tokens},
        (struct occupancy){w->all.in_flight, w->all.tokens});
    replica_full_note_facts(w, facts, now);
}
