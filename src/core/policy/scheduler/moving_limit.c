#include "core/policy/scheduler/moving_limit.h"

enum { MOVE_MS = 500, STALE_MS = 60000 };
#define FALL 0.9
#define WORTHWHILE_GAIN 1.05

void moving_limit_tick(struct moving_limit *m, int64_t now) {
    if (now < clock_after_ms(m->moved_at, MOVE_MS))
        return;
    /* Trouble while few of these are in flight says little about their limit. */
    if (m->had_trouble && m->in_flight)
        m->limit = MAX(MIN(m->limit, 2 * (double)m->in_flight) * FALL, 1);
    else if (m->was_reached)
        m->limit += 1;
    m->moved_at = now;
    m->was_reached = m->had_trouble = false;
}

bool moving_limit_has_room(struct moving_limit *m) {
    bool is_full = m->in_flight >= (int64_t)m->limit;
    m->was_reached |= is_full;
    m->round_was_full |= is_full;
    return !is_full;
}

static void begin_round(struct moving_limit *m, int64_t now) {
    m->round_began_at = now;
    m->round_ends = m->round_service = 0;
    m->round_was_full = false;
}

bool moving_limit_is_stale(const struct moving_limit *m, int64_t now) {
    return m->in_flight == 0 && (!m->used_at || now > clock_after_ms(m->used_at, STALE_MS));
}

void moving_limit_enter(struct moving_limit *m, int64_t now) {
    if (moving_limit_is_stale(m, now)) {
        m->best_rate = 0;
        begin_round(m, now);
    }
    m->in_flight++;
}

void moving_limit_leave(struct moving_limit *m, int64_t service, bool may_double, int64_t now) {
    m->in_flight--;
    m->used_at = now;
    m->round_service += service;
    if (++m->round_ends < (int64_t)m->limit)
        return;
    double rate = (double)m->round_service * NS_PER_S / (double)MAX(now - m->round_began_at, 1);
    if (m->round_was_full) {
        if (may_double && !m->had_trouble && rate > m->best_rate * WORTHWHILE_GAIN)
            m->limit *= 2;
        m->best_rate = MAX(m->best_rate, rate);
    }
    begin_round(m, now);
}
