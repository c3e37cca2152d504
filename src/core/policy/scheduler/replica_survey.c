/* Owners publish their streams' progress without a lock. A survey reads it all, feeds the cost
 * model, and sums up the load that decisions are then made on. */
#include <math.h>

#include "core/policy/scheduler/replica_window.h"

enum {
    SURVEY_EVERY_MS = 2,
    UNUSED_SURVEY_MS = 1000,
    SAMPLE_MS = 20,
    BURST_STEPS = 4,
    STALLED_STEPS = 16, /* that a stream has missed while others went on */
    LONGEST_PROMPT_STEPS = 16,
};

void replica_load_add(struct replica_load *sum, const struct replica_load *load) {
    sum->in_flight += load->in_flight;
    sum->running += load->running;
    sum->tokens += load->tokens;
    sum->peak_tokens += load->peak_tokens;
    sum->protected_count += load->protected_count;
    sum->protected_tokens += load->protected_tokens;
    sum->preemptible += load->preemptible;
    for (int kind = 0; kind < 2; kind++) {
        sum->prompts[kind] += load->prompts[kind];
        sum->prompt_tokens[kind] += load->prompt_tokens[kind];
        sum->taken_in[kind] += load->taken_in[kind];
    }
    sum->late += load->late;
    sum->overdue += load->overdue;
    sum->troubles += load->troubles;
    sum->full_at = least_known(sum->full_at, load->full_at);
    sum->ttft_target = least_known(sum->ttft_target, load->ttft_target);
    sum->step_limit = least_known(sum->step_limit, load->step_limit);
    sum->step_ceiling = least_known(sum->step_ceiling, load->step_ceiling);
    sum->room += load->room;
    sum->room_tokens += load->room_tokens;
    sum->slack = least_known(sum->slack, load->slack);
    sum->blocked += load->blocked;
}

double replica_intake_time(const struct replica_window *w) {
    return engine_prompt_time(&w->engine, (double)w->all.prompt_tokens[false], false) +
           engine_prompt_time(&w->engine, (double)w->all.prompt_tokens[true], true);
}

double replica_step_time(const struct replica_window *w, int64_t streams, int64_t tokens) {
    return engine_step_time(&w->engine, (double)(w->all.protected_count + streams),
                            (double)(w->all.protected_tokens + tokens));
}

struct occupancy replica_capacity(const struct replica_window *w) {
    struct occupancy capacity = engine_capacity(&w->engine);
    capacity.requests = least_known(capacity.requests, w->others.full_at);
    return capacity;
}

bool replica_has_set_aside(const struct replica_window *w, const struct queue_entry *entry) {
    return !entry->awaits_first_token && w->engine.steps - entry->step > STALLED_STEPS;
}

/* Tokens that come in a burst after a pause were made earlier, so they say nothing of how long a
 * prompt has been kept waiting. */
static void advance_steps(struct replica_window *w, double steps, int64_t passed) {
    struct engine_estimate *e = &w->engine;
    double step = engine_step_time(e, (double)w->all.running, (double)w->all.tokens);
    double most = BURST_STEPS + 2.0 * SAMPLE_MS * NS_PER_MS / fmax(step, NS_PER_MS);
    e->step_credit = fmin(e->step_credit + 2 * (double)passed / fmax(step, 1), most);
    steps = fmin(steps, e->step_credit);
    e->step_credit -= steps;
    e->steps += steps;
}

/* Adds the tokens since the last survey to the engine's work. */
static void count_progress(struct replica_window *w, int64_t passed) {
    double decoded = 0, context = 0, streams = 0;
    double unseen = (double)w->others.running, unseen_context = (double)w->others.tokens;
    LIST_EACH(link, &w->entries) {
        struct queue_entry *entry = queue_entry_of(link);
        if (entry->awaits_first_token)
            continue;
        if (!entry->streams || !queue_entry_published(&entry->paced_from)) {
            unseen++;
            unseen_context += (double)queue_entry_context(entry);
            entry->step = w->engine.steps;
            continue;
        }
        int64_t tokens = queue_entry_published(&entry->tokens);
        int64_t more = MAX(tokens - entry->seen_tokens, 0);
        streams += more || !replica_has_set_aside(w, entry);
        entry->seen_tokens = tokens;
        entry->produced += more;
        decoded += (double)more;
        context += (double)more * (double)queue_entry_context(entry);
        if (more) {
            entry->step = NAN;
            w->progress_at = MAX(w->progress_at, queue_entry_published(&entry->last_token_at));
        }
    }
    double steps = decoded / fmax(streams, 1), *work = w->engine.work.of;
    advance_steps(w, steps, passed);
    work[WORK_STEPS] += steps;
    work[WORK_DECODED_TOKENS] += decoded + steps * unseen;
    work[WORK_CONTEXT_TOKENS] += context + steps * unseen_context;
}

static void count_entry(struct replica_window *w, struct queue_entry *entry) {
    struct replica_load *own = &w->own;
    bool is_protected = queue_entry_is_protected(entry);
    int64_t context = queue_entry_context(entry);
    if (isnan(entry->step))
        entry->step = w->engine.steps;
    if (queue_entry_is_leaving(entry))
        return;
    own->in_flight++;
    own->running += entry->start == START_SEEN && !replica_has_set_aside(w, entry);
    own->tokens += context;
    w->stalled_tokens += replica_has_set_aside(w, entry) ? context : 0;
    if (w->weighs_room)
        kv_forecast_add(&w->kv, entry);
    own->protected_count += is_protected;
    own->protected_tokens += is_protected ? context : 0;
    w->unseen += queue_entry_is_preemptible(entry) && queue_entry_is_unseen(entry);
    own->preemptible += queue_entry_is_preemptible(entry);
    own->prompts[is_protected] += entry->awaits_first_token;
    own->prompt_tokens[is_protected] += entry->awaits_first_token ? entry->input_tokens : 0;
}

/* A sample must end where no prompt is half taken in: when none waits, or just after one is done.
 * Those that end in the same step are told one by one, hence the short wait. */
static void end_sample(struct replica_window *w, int64_t now) {
    struct engine_estimate *e = &w->engine;
    const double *work = e->work.of;
    bool has_prompts = work[prompt_unit(false)] + work[prompt_unit(true)] > 0;
    bool is_between =
        w->all.prompts[false] + w->all.prompts[true] == 0 || w->fullness.is_full ||
        (!has_prompts && work[WORK_STEPS] > LONGEST_PROMPT_STEPS) ||
        (w->progress_at > w->first_token_at && work[WORK_STEPS] > 2 * LONGEST_PROMPT_STEPS) ||
        (has_prompts && w->first_token_at == w->progress_at &&
         now >= clock_after_ms(w->first_token_at, SURVEY_EVERY_MS));
    bool is_enough = work[WORK_STEPS] >= 2 || has_prompts;
    if (e->work_from && is_between && is_enough &&
        w->progress_at >= clock_after_ms(e->work_from, SAMPLE_MS))
        engine_estimate_sample(e, w->all.in_flight, w->progress_at);
}

static void add_up(struct replica_window *w) {
    w->all = w->own;
    replica_load_add(&w->all, &w->others);
}

void replica_survey(struct replica_window *w, int64_t now) {
    /* Each takes time in proportion to the load, under the lock. */
    if (w->surveyed_at &&
        now < clock_after_ms(w->surveyed_at, w->is_auto ? SURVEY_EVERY_MS : UNUSED_SURVEY_MS))
        return;
    /* An event's time was read before the lock was taken, so it may be behind the last one's. */
    w->surveyed_at = now = MAX(now, w->foreground.faded_at);
    count_progress(w, now - w->foreground.faded_at);
    foreground_pass_time(&w->foreground, w->own.protected_count, now);
    w->own = (struct replica_load){.taken_in = {w->own.taken_in[false], w->own.taken_in[true]},
                                   .troubles = w->own.troubles};
    w->kv = (struct kv_forecast){0};
    double step = engine_step_time(&w->engine, (double)w->all.running, (double)w->all.tokens);
    w->stalled_tokens = w->unseen = 0;
    LIST_EACH(link, &w->entries) {
        struct queue_entry *entry = queue_entry_of(link);
        if (!entry->streams)
            replica_whole_guess(w, entry, step, now);
        count_entry(w, entry);
    }
    w->own.peak_tokens = kv_forecast_peak(&w->kv);
    add_up(w);
    end_sample(w, now);

    double slack = replica_watch(w, now);
    if (w->own.protected_count || foreground_is_recent(&w->foreground, now)) {
        w->foreground.seen_at = w->own.protected_count ? now : w->foreground.seen_at;
        struct targets targets = foreground_targets(&w->foreground, now);
        w->own.ttft_target = targets.ttft;
        if (w->weighs_room) {
            replica_needs(w, targets, &w->own);
            w->own.slack = (int64_t)fmax(slack, 1);
        }
    }
    add_up(w);
}

void replica_survey_room(struct replica_window *w, int64_t now) {
    w->surveyed_at = w->weighs_room ? w->surveyed_at : 0;
    w->weighs_room = true;
    replica_survey(w, now);
}
