/* replica_window_pace.h: what the pace of a lane's streams tells about its replica. Private to
 * replica_window.c. Pure: the time is passed in, and the caller does the locking. Borrows the lane
 * and its tickets.
 */
#pragma once
#include "core/policy/scheduler/replica_window.h"

enum {
    PACE_TOKENS = 16,   /* before a stream's pace tells what the engine can do */
    RECORD_MS = 300000, /* the longest that what was seen of the engine is trusted */
};

#define WIDEST_GUARD 0.8

static inline struct ticket *ticket_of(const struct link *link) {
    return CONTAINER_OF(link, struct ticket, link);
}

/* The pace past which a foreground stream keeps background work out. */
int64_t lane_guarded_pace(const struct lane *lane, const struct ticket *ticket);
void lane_note_tpot(struct lane *lane, int64_t pace, int64_t now);
/* Sets `is_slow_for_any` and `is_slow_for_many`. */
void lane_judge_pace(struct lane *lane, int64_t now);
/* `margin` is the lateness that a full batch is blamed for. */
void lane_note_silence(struct lane *lane, int64_t margin, int64_t now);
void lane_note_final_pace(struct lane *lane, const struct ticket *ticket, int64_t now);
