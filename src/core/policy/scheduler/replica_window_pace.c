#include "core/policy/scheduler/replica_window_pace.h"

#include <math.h>

#include "core/policy/scheduler/fair_queue.h"

enum {
    USUAL_TPOT_MS = 50,
    STALLED_PACES = 40, /* a stream this silent has a fault of its own */
};

#define NARROWEST_GUARD 0.5

int64_t replica_window_guarded_pace(const struct replica_window *window,
                                    const struct queue_entry *entry) {
    if (entry->tpot_target == NONE)
        return MAX(USUAL_TPOT_MS * NS_PER_MS, 2 * window->unloaded_tpot);
    return MAX((int64_t)((double)entry->tpot_target * window->guard_share),
               window->unloaded_tpot / 10 * 11);
}

void replica_window_note_tpot(struct replica_window *window, int64_t pace, int64_t now) {
    bool is_old =
        now > clock_after_ms(window->unloaded_tpot_at, RECORD_MS) && window->in_flight <= 2;
    if (window->unloaded_tpot == NONE || pace < window->unloaded_tpot || is_old) {
        window->unloaded_tpot = pace;
        window->unloaded_tpot_at = now;
    }
}

static int64_t published(const _Atomic int64_t *value) {
    return atomic_load_explicit(value, memory_order_relaxed);
}

/* Its time for each token so far, or NONE while it is paused. A token that is overdue counts. */
static int64_t pace_of(const struct queue_entry *entry, int64_t now) {
    int64_t from = published(&entry->paced_from), tokens = published(&entry->tokens);
    if (!from)
        return NONE;
    int64_t so_far = tokens ? (published(&entry->last_token_at) - from) / tokens : 0;
    return MAX(so_far, (now - from) / (tokens + 1));
}

void replica_window_judge_pace(struct replica_window *window, int64_t now) {
    int64_t slow = 0, nearly_missing = 0;

    LIST_EACH(link, &window->running) {
        const struct queue_entry *entry = queue_entry_of(link);
        int64_t pace = pace_of(entry, now), guarded = replica_window_guarded_pace(window, entry);
        if (pace > 0 && published(&entry->tokens) >= PACE_TOKENS)
            replica_window_note_tpot(window, pace, now);
        if (pace <= guarded || now - published(&entry->last_token_at) > STALLED_PACES * guarded)
            continue;
        slow++;
        /* Holding foreground back helps only if the engine can be that quick at all. */
        nearly_missing += entry->tpot_target != NONE &&
                          published(&entry->tokens) >= PACE_TOKENS / 2 &&
                          window->unloaded_tpot != NONE &&
                          pace > MAX(entry->tpot_target / 10 * 9, window->unloaded_tpot / 2 * 3);
    }
    window->paced_at = now;
    window->is_slow_for_any = slow > 0;
    window->is_slow_for_many = nearly_missing >= MAX(4, window->running_count / 10);
}

/* A full batch goes on giving tokens. A hiccup in the engine, the network or pacer does not. */
void replica_window_note_silence(struct replica_window *window, int64_t margin, int64_t now) {
    int64_t longest_step = MAX(margin / 4, 4 * window->unloaded_tpot);
    if (window->heard_at && now - window->heard_at > longest_step) {
        window->silence += MAX(now - MAX(window->heard_at, window->silence_counted_at), 0);
        window->silence_counted_at = now;
    }
    window->heard_at = 0;
    LIST_EACH(link, &window->running) {
        const struct queue_entry *entry = queue_entry_of(link);
        if (published(&entry->paced_from))
            window->heard_at = MAX(window->heard_at, published(&entry->last_token_at));
    }
}

/* Where foreground's own bursts use up the guard's margin, the margin has to grow. */
void replica_window_note_final_pace(struct replica_window *window, const struct queue_entry *entry,
                                    int64_t now) {
    int64_t pace = pace_of(entry, now);
    if (pace > 0 && published(&entry->tokens) >= PACE_TOKENS)
        replica_window_note_tpot(window, pace, now);
    if (!queue_entry_is_foreground(entry) || entry->tpot_target == NONE)
        return;
    double share = pace > entry->tpot_target / 10 * 9 ? window->guard_share * 0.9
                                                      : window->guard_share + 0.001;
    window->guard_share = fmin(fmax(share, NARROWEST_GUARD), WIDEST_GUARD);
}
