/* replica_window_pace.h: what the pace of its streams tells about a replica. Private to
 * replica_window.c, and pure as that is. */
#pragma once
#include "core/policy/scheduler/replica_window.h"

enum {
    PACE_TOKENS = 16,   /* before a stream's pace tells what the engine can do */
    RECORD_MS = 300000, /* the longest that what was seen of the engine is trusted */
};

#define WIDEST_GUARD 0.8

static inline struct queue_entry *queue_entry_of(const struct link *link) {
    return CONTAINER_OF(link, struct queue_entry, link);
}

/* The pace past which a foreground stream keeps background work out. */
int64_t replica_window_guarded_pace(const struct replica_window *window,
                                    const struct queue_entry *entry);
void replica_window_note_tpot(struct replica_window *window, int64_t pace, int64_t now);
/* Sets `is_slow_for_any` and `is_slow_for_many`. */
void replica_window_judge_pace(struct replica_window *window, int64_t now);
/* `margin` is the lateness that a full batch is blamed for. */
void replica_window_note_silence(struct replica_window *window, int64_t margin, int64_t now);
void replica_window_note_final_pace(struct replica_window *window, const struct queue_entry *entry,
                                    int64_t now);
