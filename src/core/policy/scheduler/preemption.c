/* Takes back what protected calls need: from the request that loses least by being cancelled. */
#include <math.h>

#include "core/policy/scheduler/replica_window.h"

enum {
    GROWTH_TOKENS = 16, /* for each stream, before a cancelled one has surely left */
    LONGEST_HOLD_MS = 30000,
    UNSTOPPABLE = 4096, /* an engine finishes the step that it is in, with up to such a prompt */
};

enum want { WANT_NOTHING, WANT_ANY, WANT_PROMPT, WANT_UNSEEN };

static enum want wanted(const struct replica_window *w) {
    const struct replica_load *all = &w->all;
    struct occupancy capacity = replica_capacity(w);
    if (!all->protected_count || !all->ttft_target)
        return WANT_NOTHING;
    if (all->blocked && w->unseen) /* nothing shows how many of them are in its way */
        return WANT_UNSEEN;
    if ((all->overdue && (w->fullness.is_full || all->in_flight > capacity.requests)) ||
        all->tokens + all->in_flight * GROWTH_TOKENS > capacity.tokens ||
        engine_step_time(&w->engine, (double)all->in_flight, (double)all->tokens) >
            (double)all->step_ceiling)
        return WANT_ANY;
    bool can_stop = all->prompts[false] > 1 || all->prompt_tokens[false] > UNSTOPPABLE;
    double bearable = all->prompts[true] ? 0.7 * (double)all->ttft_target : (double)NEVER;
    if (all->protected_count > all->prompts[true])
        bearable = fmin(bearable, (double)all->slack);
    return can_stop && replica_intake_time(w) > bearable ? WANT_PROMPT : WANT_NOTHING;
}

static bool is_unstarted(const struct replica_window *w, const struct queue_entry *entry) {
    return entry->start == START_DENIED ||
           (entry->start == START_UNKNOWN && w->all.running >= replica_capacity(w).requests);
}

/* The engine's time that would have to be spent again. */
static double loss_of(const struct replica_window *w, const struct queue_entry *entry) {
    if (entry->awaits_first_token || is_unstarted(w, entry) || replica_has_set_aside(w, entry))
        return 0;
    double context = (double)queue_entry_context(entry);
    double loss = engine_prompt_time(&w->engine, context, false);
    if (atomic_load(&entry->preemption) == PREEMPTION_RESTART)
        loss += (double)entry->produced *
                engine_step_time(&w->engine, (double)w->all.in_flight, (double)w->all.tokens) /
                (double)w->all.in_flight;
    return loss * (double)(1 + entry->preemptions);
}

/* With too many protected calls, one request keeps the rest from starving. It stays until it has
 * done enough work that it keeps. */
static bool must_stay(const struct replica_window *w, const struct queue_entry *entry, double loss,
                      int64_t now) {
    return w->all.in_flight == w->all.protected_count + 1 &&
           w->all.protected_count > replica_capacity(w).requests &&
           (entry->awaits_first_token || atomic_load(&entry->preemption) != PREEMPTION_CONTINUE ||
            (double)(now - entry->granted_at) < loss / WASTE_SHARE);
}

struct queue_entry *replica_window_preempt(struct replica_window *w, int64_t now) {
    replica_survey(w, now);
    enum want want = w->own.preemptible ? wanted(w) : WANT_NOTHING;
    struct queue_entry *chosen = NULL;
    double least = 0;
    if (want == WANT_NOTHING)
        return NULL;
    LIST_EACH(link, &w->entries) {
        struct queue_entry *entry = queue_entry_of(link);
        if (!queue_entry_is_preemptible(entry) || queue_entry_is_leaving(entry) ||
            (want == WANT_UNSEEN && !queue_entry_is_unseen(entry)) ||
            (want == WANT_PROMPT && (!entry->awaits_first_token || entry->was_weighed)))
            continue;
        double loss = loss_of(w, entry);
        /* Among equals, the newest. */
        if ((!chosen || loss <= least) && !must_stay(w, entry, loss, now)) {
            chosen = entry;
            least = loss;
        }
    }
    if (chosen) {
        chosen->is_unstarted = is_unstarted(w, chosen);
        chosen->guessed_output = chosen->streams || chosen->is_unstarted ? 0 : chosen->produced;
        chosen->is_preempted = true;
        w->fullness.freed_step = w->engine.steps;
        w->fullness.freed_at = now;
        /* Their number stays down for long enough that the work which is lost is a small share. */
        w->kept_to = w->own.in_flight - w->own.protected_count - 1;
        int64_t until = MAX(w->kept_until, now) + (int64_t)(least / WASTE_SHARE);
        w->kept_until =
            MIN(MAX(until, now + w->all.ttft_target), clock_after_ms(now, LONGEST_HOLD_MS));
    }
    w->surveyed_at = 0;
    return chosen;
}
