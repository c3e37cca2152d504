#include "core/policy/scheduler/replica_window.h"

#include <math.h>

enum {
    QUEUEING_MS = 400, /* of prompts in the engine's own queue, with no foreground to protect */
    COLD_LOAD = 32768, /* of prompts, before any first token has come */
    ENOUGH_SAMPLES = 8,
    GIVE_BACK_MS = 50000, /* from the first of foreground's room to the last */
    FOREGROUND_WHOLE_START = 256,
    RISK_SHARE = 100, /* a long prompt may make calls late for one part in so many of the time */
};
#define PROMPT_MARGIN 1.1 /* for the error in a prompt's time */
#define INTAKE_SHARE 0.6  /* of max_ttft_ms, that prompts ahead of a call and its own may take */

void replica_window_init(struct replica_window *w) {
    *w = (struct replica_window){.foreground_whole.limit = FOREGROUND_WHOLE_START};
    list_init(&w->entries);
}

static double prompt_time(const struct replica_window *w, const struct queue_entry *entry) {
    return engine_prompt_time(&w->engine, (double)entry->input_tokens,
                              queue_entry_is_protected(entry));
}

/* One that does not stream will never show it, so foreground's price has to do. */
bool replica_knows_prompt(const struct replica_window *w, const struct queue_entry *entry) {
    return engine_knows_prompt(&w->engine, entry->input_tokens, false) ||
           (!entry->streams && engine_knows_prompt(&w->engine, 0, true));
}

/* Until the first token of the last prompt, with this one sent. */
static double intake_with(const struct replica_window *w, const struct queue_entry *entry) {
    int64_t tokens = w->all.prompt_tokens[false] + w->all.prompt_tokens[true] + entry->input_tokens;
    return replica_intake_time(w) + prompt_time(w, entry) +
           (1 + (double)tokens / USUAL_CHUNK) *
               engine_step_time(&w->engine, (double)w->all.running, (double)w->all.tokens);
}

int64_t replica_window_expected_ttft(const struct replica_window *w,
                                     const struct queue_entry *entry) {
    return (int64_t)fmax(intake_with(w, entry), engine_latency(&w->engine) + prompt_time(w, entry));
}

double replica_window_risk(const struct replica_window *w, const struct queue_entry *entry,
                           int64_t now) {
    const struct foreground *f = &w->foreground;
    double ahead = PROMPT_MARGIN * intake_with(w, entry);
    double lull = foreground_lull(f, now), own = engine_prompt_time(&w->engine, f->input, true);
    /* It waits for the step that is under way, and its own has the others' tokens too. */
    own += 2 * engine_step_time(&w->engine, (double)w->all.in_flight + 1, (double)w->all.tokens);
    double others =
        foreground_prompt_time(f, &w->engine, fmax(ahead - (lull > 0 ? f->gap : 0), 0), 1.5);
    return w->all.ttft_target
               ? PROMPT_MARGIN * (others + own) + ahead - (double)w->all.ttft_target - lull
               : 0;
}

/* A prompt that is too long to fit goes when it is the only one, and seldom. The first of its size
 * has to go, for its time to be known. */
static bool may_risk(const struct replica_window *w, const struct queue_entry *entry, int64_t now) {
    double risk = replica_window_risk(w, entry, now);
    return !replica_knows_prompt(w, entry) || risk <= 0 ||
           (risk * RISK_SHARE <= (double)(now - w->risked_at) &&
            !foreground_is_due(&w->foreground, now));
}

static bool streams_bear(const struct replica_window *w, const struct queue_entry *entry) {
    return !w->all.protected_count ||
           PROMPT_MARGIN * (replica_intake_time(w) + prompt_time(w, entry)) <= (double)w->all.slack;
}

/* While one of its rank is running, an entry is not starved, and another would only be preempted.
 */
bool replica_window_spares(const struct replica_window *w, const struct queue_entry *entry,
                           int64_t waited) {
    LIST_EACH(link, &w->entries)
        if (queue_entry_of(link)->rank == entry->rank)
            return false;
    /* With every place just taken, it would be preempted at once. With too few, it is left alone.
     */
    bool has_place = w->all.in_flight < replica_capacity(w).requests ||
                     w->all.protected_count > replica_capacity(w).requests;
    return has_place &&
           (!replica_knows_prompt(w, entry) ||
            prompt_time(w, entry) * RISK_SHARE <= (double)waited ||
            (streams_bear(w, entry) && replica_window_risk(w, entry, w->surveyed_at) <= 0));
}

/* Whatever the model says, the prompts that wait grow only as first tokens come. */
static bool intake_is_tried(const struct replica_window *w, bool is_protected) {
    double load =
        (double)prompt_load(w->all.prompt_tokens[is_protected], w->all.prompts[is_protected]);
    return load < (is_protected ? COLD_LOAD : COLD_LOAD / 4) +
                      2 * engine_recent_intake(&w->engine, w->surveyed_at);
}

/* Keeps the engine fed, however far away it is, and the rest of the queue in pacer, where it is
 * fair. Two may always wait, so that one silent request cannot shut the others out. */
static bool engine_wants_more(const struct replica_window *w, const struct queue_entry *entry,
                              double queueing) {
    bool kind = queue_entry_is_protected(entry);
    double waiting = engine_prompt_time(&w->engine, (double)w->all.prompt_tokens[kind], kind);
    return w->all.prompts[kind] < 2 ||
           (intake_is_tried(w, kind) && (w->engine.samples < ENOUGH_SAMPLES ||
                                         waiting < queueing + 2.5 * engine_lone_ttft(&w->engine)));
}

/* Whether a call would miss a target, or make many others miss theirs. */
static bool would_be_late(const struct replica_window *w, const struct queue_entry *entry,
                          int64_t now) {
    int64_t left = entry->ranked_at + targets_of(entry).ttft - now;
    if (w->all.protected_count >= replica_capacity(w).requests &&
        !engine_capacity_is_in_doubt(&w->engine, now))
        return true;
    return w->slow >= MAX(4, w->own.protected_count / 10) ||
           (w->all.prompts[true] >= 2 &&
            (w->all.late || 1.5 * intake_with(w, entry) > (double)left));
}

static bool admits_protected(struct replica_window *w, const struct queue_entry *entry,
                             int64_t now) {
    /* Slowing the intake costs throughput, so calls that wait for ever would only pile up. */
    if (entry->fails_late && would_be_late(w, entry, now))
        return false;
    if (!entry->streams) /* a flood keeps the places that it took before it was found */
        return w->own.protected_count < (int64_t)w->foreground_whole.limit - 1 ||
               moving_limit_has_room(&w->foreground_whole);
    int64_t slots = replica_capacity(w).requests;
    bool has_no_place = !w->all.preemptible &&
                        ((w->fullness.is_full && w->all.running >= slots) ||
                         (w->engine.kv_tokens && w->all.tokens > replica_capacity(w).tokens));
    if (w->all.prompts[true] >= 2 &&
        (has_no_place || (w->engine.told_slots && w->all.protected_count >= slots + 2)))
        return false;
    double target = (double)least_known(w->all.ttft_target, targets_of(entry).ttft);
    return engine_wants_more(w, entry, 0.4 * target);
}

/* The share of foreground's room that is kept. After a quiet spell it is lent, bit by bit, but only
 * to requests that can be cancelled when foreground comes back. */
static double share_kept(const struct replica_window *w, int64_t now) {
    int64_t quiet = now - MAX(w->foreground.seen_at, w->used_from);
    if (w->all.ttft_target || w->all.preemptible * 10 < w->all.in_flight * 9)
        return 1;
    double lent = ((double)quiet / NS_PER_MS - FOREGROUND_MEMORY_MS) / GIVE_BACK_MS;
    return 1 - fmin(fmax(lent, 0), 1);
}

static bool leaves_room(const struct replica_window *w, const struct queue_entry *entry,
                        const struct replica_load *needs, int64_t now) {
    const struct replica_load *all = &w->all;
    if (now < w->kept_until && w->own.in_flight - w->own.protected_count >= w->kept_to)
        return false;
    double kept = share_kept(w, now);
    struct occupancy capacity = replica_capacity(w);
    int64_t requests = all->in_flight + 1 + (int64_t)ceil(kept * (double)needs->room);
    struct kv_forecast kv = w->kv;
    kv_forecast_add(&kv, entry);
    int64_t tokens = kv_forecast_peak(&kv) + w->others.peak_tokens +
                     (int64_t)(kept * (double)needs->room_tokens);
    bool is_test = engine_capacity_is_in_doubt(&w->engine, now) && !w->unseen &&
                   all->preemptible >= MIN(needs->room, all->in_flight - all->protected_count);
    if ((requests > capacity.requests && !is_test) ||
        (tokens > capacity.tokens && (!is_test || w->engine.kv_tokens)))
        return false;
    /* The model holds only near the loads that it was fitted to. */
    if (entry->streams && w->own.in_flight > w->own.protected_count &&
        (double)all->in_flight >= 2 * w->engine.tried_load + 2)
        return false;
    double step = engine_step_time(&w->engine, (double)all->in_flight + 1, (double)tokens);
    return kept * step <= (double)needs->step_limit;
}

/* Whether the calls in flight, and one that arrived now, would still meet their targets. */
static bool keeps_budgets(const struct replica_window *w, const struct queue_entry *entry,
                          const struct replica_load *needs, int64_t now) {
    const struct replica_load *all = &w->all;
    if (all->late || (all->blocked && !entry->streams) || w->fullness.suspect_step > 0 ||
        !leaves_room(w, entry, needs, now))
        return false;
    if (!streams_bear(w, entry))
        return false;

    if (all->prompts[false] + all->prompts[true] == 0)
        return may_risk(w, entry, now);
    double own = engine_prompt_time(&w->engine, w->foreground.input, true);
    return (!all->prompts[false] || replica_knows_prompt(w, entry)) && intake_is_tried(w, false) &&
           intake_with(w, entry) + own <= INTAKE_SHARE * (double)needs->ttft_target &&
           replica_window_risk(w, entry, now) <= 0;
}

static bool admits_yielding(struct replica_window *w, const struct queue_entry *entry,
                            int64_t now) {
    struct replica_load needs = w->all;
    if (!needs.ttft_target && w->foreground.configured.ttft)
        replica_needs(w, w->foreground.configured, &needs);
    /* With no room beside a protected call, it runs only if the next is far enough off. */
    if (w->all.in_flight == 0)
        return !w->all.ttft_target || (may_risk(w, entry, now) &&
                                       (leaves_room(w, entry, &needs, now) ||
                                        prompt_time(w, entry) < WASTE_SHARE * w->foreground.gap));
    if (w->blind_limit && w->in_flight >= w->blind_limit)
        return false;
    if (needs.ttft_target
            ? !keeps_budgets(w, entry, &needs, now)
            : entry->streams &&
                  (w->all.late >= 2 || !engine_wants_more(w, entry, QUEUEING_MS * NS_PER_MS)))
        return false;
    return entry->streams || w->background_whole.in_flight == 0 ||
           moving_limit_has_room(&w->background_whole);
}

bool replica_window_admits(struct replica_window *w, const struct queue_entry *entry, int64_t now) {
    w->used_from = w->used_from ? w->used_from : now;
    (queue_entry_is_protected(entry) ? replica_survey : replica_survey_room)(w, now);
    w->background_whole.had_trouble |= w->slow > 0;
    moving_limit_tick(&w->foreground_whole, now);
    moving_limit_tick(&w->background_whole, now);
    if (queue_entry_is_protected(entry))
        return w->in_flight == 0 || admits_protected(w, entry, now);
    return admits_yielding(w, entry, now);
}

bool replica_window_is_overloaded(struct replica_window *w, int64_t now) {
    replica_survey(w, now);
    struct occupancy capacity = replica_capacity(w);
    double tpot = replica_tpot_target(w, foreground_targets(&w->foreground, now).tpot);
    return w->own.protected_count &&
           (w->all.protected_count > capacity.requests ||
            (w->all.blocked && w->foreground_whole.in_flight) ||
            w->all.protected_tokens > capacity.tokens ||
            w->slow >= MAX(4, w->own.protected_count / 10) ||
            replica_step_time(w, 0, 0) > 0.8 * tpot ||
            engine_prompt_time(&w->engine, (double)w->all.prompt_tokens[true], true) >
                INTAKE_SHARE * (double)w->all.ttft_target);
}
