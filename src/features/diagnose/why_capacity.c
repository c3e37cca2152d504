/* over_capacity: a time in which more calls arrive at an upstream than it finishes. */
#include <math.h>

#include "features/diagnose/why_study.h"

enum { STEPS = 256, DAYS_MAX = 32, DAY_CALLS_MIN = 5 };
/* Less than this is a burst, or a queue that is finding its level. */
enum { GROWTH_CALLS_MIN = 15, GROWTH_MS_MIN = 5000, GROWTH_CALL_TIMES = 4 };
#define SHORTFALL 1.15

/* Running totals at even steps of time. A call that the queue refused never finishes. */
struct totals {
    int64_t from_us, step_us;
    double arrived[STEPS + 1], finished[STEPS + 1];
};

static void count_at(const struct totals *totals, double *counts, double at_us, double weight) {
    double step = floor((at_us - (double)totals->from_us) / (double)totals->step_us);
    if (step >= 0 && step < STEPS)
        counts[(size_t)step + 1] += weight;
}

static void add_up(const struct study *study, struct totals *totals) {
    const struct why_calls *all = &study->sample->calls;
    /* The backlog starts to grow before the calls look suspect. */
    int64_t length_us = study->period.to_us - study->period.from_us;
    totals->from_us = study->period.from_us - length_us;
    totals->step_us = 2 * length_us / STEPS + 1;
    for (const struct why_call *call = all->items; call < all->items + all->count; call++) {
        const float *m = call->measures;
        if (!study_shares_upstream(study, call) || call->background)
            continue;
        count_at(totals, totals->arrived, (double)call->at_us, call->weight);
        if (m[M_REFUSED] == 0)
            count_at(totals, totals->finished,
                     (double)call->at_us + 1000 * (m[M_TOTAL] - m[PART_APP]), call->weight);
    }
    for (size_t step = 1; step <= STEPS; step++) {
        totals->arrived[step] += totals->arrived[step - 1];
        totals->finished[step] += totals->finished[step - 1];
    }
}

static double rise(const struct totals *totals, size_t from, size_t to) {
    return totals->arrived[to] - totals->arrived[from] -
           (totals->finished[to] - totals->finished[from]);
}

struct flow {
    struct period period;
    double arrived, finished; /* a second */
};

/* The time in which the backlog rose most. All is 0 unless it rose for long, and all along. */
static struct flow find_growth(const struct study *study) {
    struct totals totals = {0};
    size_t from = 0, to = 0;
    add_up(study, &totals);
    for (size_t step = 1, lowest = 0; step <= STEPS; step++) {
        lowest = rise(&totals, lowest, step) <= 0 ? step : lowest;
        if (rise(&totals, lowest, step) > rise(&totals, from, to)) {
            from = lowest;
            to = step;
        }
    }
    /* Leaves out the level ground on both sides. */
    double most = rise(&totals, from, to);
    size_t start = from;
    for (size_t step = start; step < to; step++)
        from = rise(&totals, start, step) <= 0.1 * most ? step : from;
    while (to > from + 1 && rise(&totals, start, to - 1) >= 0.97 * most)
        to--;
    size_t steps = to - from;
    double ms = (double)totals.step_us * (double)steps / 1000;
    if (most < GROWTH_CALLS_MIN || steps < STEPS / 10 ||
        ms < fmax(GROWTH_MS_MIN, GROWTH_CALL_TIMES * study->scale_ms) ||
        rise(&totals, from + steps / 3, to) < 0.35 * most)
        return (struct flow){0};
    return (struct flow){{totals.from_us + (int64_t)from * totals.step_us,
                          totals.from_us + (int64_t)to * totals.step_us},
                         1000 * (totals.arrived[to] - totals.arrived[from]) / ms,
                         1000 * (totals.finished[to] - totals.finished[from]) / ms};
}

/* Whether calls also wait at that time of day on most other days that have any. */
static bool recurs_daily(const struct study *study, struct period period) {
    double waits[2 * DAYS_MAX] = {0}, counts[2 * DAYS_MAX] = {0};
    int64_t origin_us = period.from_us - DAYS_MAX * US_PER_DAY;
    for (size_t i = 0; i < study->cohort.count; i++) {
        const struct why_call *call = study->cohort.calls[i];
        int64_t since_us = call->at_us - origin_us, day = since_us / US_PER_DAY;
        if (since_us < 0 || day >= (int64_t)COUNT(waits) ||
            since_us % US_PER_DAY >= period.to_us - period.from_us)
            continue;
        waits[day] += call->measures[M_WAIT];
        counts[day]++;
    }
    double usual_ms = fmax(cohort_quantile(&study->cohort, M_WAIT, USUAL, 0.5), 0);
    double busy_ms = usual_ms + (waits[DAYS_MAX] / counts[DAYS_MAX] - usual_ms) / 3;
    size_t days = 0, busy_days = 0;
    for (size_t day = 0; day < COUNT(waits); day++) {
        days += counts[day] >= DAY_CALLS_MIN;
        busy_days += counts[day] >= DAY_CALLS_MIN && waits[day] / counts[day] >= busy_ms;
    }
    return period.to_us - period.from_us < US_PER_DAY / 2 && busy_days >= 3 &&
           3 * busy_days >= 2 * days;
}

void why_find_over_capacity(struct study *study, const struct why_finding *queue) {
    struct flow flow = find_growth(study);
    struct period period = flow.period;
    if (flow.finished == 0 || flow.arrived < SHORTFALL * flow.finished)
        return;
    struct why_finding *f = study_find_behind(study, CAUSE_OVER_CAPACITY, queue);
    double lacking = flow.arrived / flow.finished - 1;
    double replicas = fmax((double)cohort_leader(&study->cohort, L_REPLICA, NONE, 0).names, 1);
    double more = fmax(ceil(lacking * replicas - 0.1), 1);
    f->evidence = study_say(
        study, "From %s%s, %s calls arrive a second at %s and %s finish: about %s.",
        study_times(study, period), recurs_daily(study, period) ? ", as at that time each day" : "",
        RATE(flow.arrived), f->upstream ? f->upstream : "the upstream", RATE(flow.finished),
        more == 1 ? "one more replica" : study_say(study, "%.0f more replicas", more));
    f->check = study_say(study, "The upstream lacks %.0f%% of capacity at that time.",
                         ceil(100 * lacking));
}
