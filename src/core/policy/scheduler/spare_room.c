#include "core/policy/scheduler/spare_room.h"

#include <math.h>

enum { LULL_MS = 1000, LULL_GAPS = 5, RATE_KNOWN_MS = 2000, PEAK_DEVIATIONS = 4 };
/* Of the time that a step may take. Beyond it, added work brings an overload on sooner. */
#define STEP_SHARE 0.5

static bool is_in_lull(const struct replica_window *w, int64_t now) {
    const struct foreground *f = &w->foreground;
    return !w->foreground_in_flight && !w->others.protected_count &&
           (double)(now - f->seen_at) > fmax(LULL_MS * NS_PER_MS, LULL_GAPS * f->gap);
}

static bool leaves_peak(const struct replica_window *w, int64_t places) {
    int64_t yielding =
        w->in_flight - w->foreground_in_flight + w->others.in_flight - w->others.protected_count;
    int64_t peak = foreground_peak(&w->foreground, PEAK_DEVIATIONS) + w->others.room;
    return w->foreground.span >= RATE_KNOWN_MS * NS_PER_MS &&
           yielding + MAX(peak, w->all.protected_count) + 1 < places;
}

static bool engine_has_spare(const struct replica_window *w, int64_t now) {
    double step = engine_step_time(&w->engine, (double)w->all.in_flight, (double)w->all.tokens);
    return is_in_lull(w, now) ||
           (leaves_peak(w, replica_capacity(w).requests) &&
            (!w->all.protected_count || step <= STEP_SHARE * (double)w->all.step_limit));
}

/* Under a fixed concurrency nothing is preempted, so half of the places stay free. */
static bool places_are_spare(const struct replica_window *w, int64_t places, int64_t now) {
    int64_t taken = w->in_flight + w->others.in_flight;
    return (!taken || 2 * (taken + 1) <= places) && (is_in_lull(w, now) || leaves_peak(w, places));
}

bool scheduler_has_spare_room(struct scheduler *scheduler, int64_t now) {
    if (scheduler->queued > scheduler->queue.ranks[RANK_BACKGROUND].waiting)
        return false;
    if (scheduler->concurrency == CONCURRENCY_UNLIMITED)
        return true;
    for (size_t i = 0; i < scheduler->replica_count; i++) {
        struct replica_window *w = &scheduler->windows[i];
        replica_survey_room(w, now);
        if (w->is_auto ? !engine_has_spare(w, now)
                       : !places_are_spare(w, scheduler->concurrency, now))
            return false;
    }
    return true;
}
