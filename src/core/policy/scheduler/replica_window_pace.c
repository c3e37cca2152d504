#include "core/policy/scheduler/replica_window_pace.h"

#include <math.h>

#include "core/policy/scheduler/fair_queue.h"

enum {
    USUAL_TPOT_MS = 50,
    STALLED_PACES = 40, /* a stream this silent has a fault of its own */
};

#define NARROWEST_GUARD 0.5

int64_t lane_guarded_pace(const struct lane *lane, const struct ticket *ticket) {
    if (ticket->tpot_target == NONE)
        return MAX(USUAL_TPOT_MS * NS_PER_MS, 2 * lane->unloaded_tpot);
    return MAX((int64_t)((double)ticket->tpot_target * lane->guard_share),
               lane->unloaded_tpot / 10 * 11);
}

void lane_note_tpot(struct lane *lane, int64_t pace, int64_t now) {
    bool is_old = now > clock_after_ms(lane->unloaded_tpot_at, RECORD_MS) && lane->in_flight <= 2;
    if (lane->unloaded_tpot == NONE || pace < lane->unloaded_tpot || is_old) {
        lane->unloaded_tpot = pace;
        lane->unloaded_tpot_at = now;
    }
}

static int64_t published(const _Atomic int64_t *value) {
    return atomic_load_explicit(value, memory_order_relaxed);
}

/* Its time for each token so far, or NONE while it is paused. A token that is overdue counts. */
static int64_t pace_of(const struct ticket *ticket, int64_t now) {
    int64_t from = published(&ticket->paced_from), tokens = published(&ticket->tokens);
    if (!from)
        return NONE;
    int64_t so_far = tokens ? (published(&ticket->last_token_at) - from) / tokens : 0;
    return MAX(so_far, (now - from) / (tokens + 1));
}

void lane_judge_pace(struct lane *lane, int64_t now) {
    int64_t slow = 0, nearly_missing = 0;

    LIST_EACH(link, &lane->running) {
        const struct ticket *ticket = ticket_of(link);
        int64_t pace = pace_of(ticket, now), guarded = lane_guarded_pace(lane, ticket);
        if (pace > 0 && published(&ticket->tokens) >= PACE_TOKENS)
            lane_note_tpot(lane, pace, now);
        if (pace <= guarded || now - published(&ticket->last_token_at) > STALLED_PACES * guarded)
            continue;
        slow++;
        /* Holding foreground back helps only if the engine can be that quick at all. */
        nearly_missing += ticket->tpot_target != NONE &&
                          published(&ticket->tokens) >= PACE_TOKENS / 2 &&
                          lane->unloaded_tpot != NONE &&
                          pace > MAX(ticket->tpot_target / 10 * 9, lane->unloaded_tpot / 2 * 3);
    }
    lane->paced_at = now;
    lane->is_slow_for_any = slow > 0;
    lane->is_slow_for_many = nearly_missing >= MAX(4, lane->running_count / 10);
}

/* A full batch goes on giving tokens. A hiccup in the engine, the network or pacer does not. */
void lane_note_silence(struct lane *lane, int64_t margin, int64_t now) {
    int64_t longest_step = MAX(margin / 4, 4 * lane->unloaded_tpot);
    if (lane->heard_at && now - lane->heard_at > longest_step) {
        lane->silence += MAX(now - MAX(lane->heard_at, lane->silence_counted_at), 0);
        lane->silence_counted_at = now;
    }
    lane->heard_at = 0;
    LIST_EACH(link, &lane->running) {
        const struct ticket *ticket = ticket_of(link);
        if (published(&ticket->paced_from))
            lane->heard_at = MAX(lane->heard_at, published(&ticket->last_token_at));
    }
}

/* Where foreground's own bursts use up the guard's margin, the margin has to grow. */
void lane_note_final_pace(struct lane *lane, const struct ticket *ticket, int64_t now) {
    int64_t pace = pace_of(ticket, now);
    if (pace > 0 && published(&ticket->tokens) >= PACE_TOKENS)
        lane_note_tpot(lane, pace, now);
    if (!ticket_is_foreground(ticket) || ticket->tpot_target == NONE)
        return;
    double share =
        pace > ticket->tpot_target / 10 * 9 ? lane->guard_share * 0.9 : lane->guard_share + 0.001;
    lane->guard_share = fmin(fmax(share, NARROWEST_GUARD), WIDEST_GUARD);
}
