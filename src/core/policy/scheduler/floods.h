/* floods.h: finds the tenant or user who floods a foreground workflow, so that its calls can yield
 * as bulk work does. Pure: the time is passed in, and the caller does the locking. Owns a record of
 * each tenant and user while it has entries, so the bounds on calls cover them. */
#pragma once
#include "core/policy/scheduler/queue_entry.h"
#include "lib/base/map.h"

enum { LEAST_FLOOD = 4 }; /* calls at once */

struct caller_load {
    struct map_node node;
    uint64_t key[3];
    struct caller_load *tenant; /* NULL for a tenant */
    double weight;
    int64_t entries, most_entries;      /* queued or in flight: now, and ever */
    int64_t protected_entries, waiting; /* of those; the second are queued as a flood */
    int64_t floods_until;
};

/* Zeroed, it is empty. Its owner frees the map, once every entry has left. */
struct floods {
    struct map callers;
    int64_t protected_entries;
};

/* Counts a foreground entry, and ranks it. Without memory it is not counted, and stays protected.
 * `is_contested`: others' foreground is about, so a flood that goes on stays one. */
void floods_enter(struct floods *floods, struct queue_entry *entry, bool is_contested, int64_t now);
void floods_leave(struct floods *floods, struct queue_entry *entry);
/* Follows an entry of RANK_FLOOD into the queue, with 1, or out of it, with -1. */
void floods_count_waiting(const struct queue_entry *entry, int change);
/* A quick test for floods_mark_largest. One tenant with one user makes two records. */
static inline bool floods_are_possible(const struct floods *floods) {
    return floods->callers.count > 2 && floods->protected_entries > LEAST_FLOOD;
}
/* For an overloaded upstream: marks the caller with the most calls, if another has far fewer. One
 * that was marked before, and has never had half as many, is then cleared. */
bool floods_mark_largest(struct floods *floods, int64_t now);
/* Whether the entry is still protected, though its caller is marked. */
bool floods_covers(const struct queue_entry *entry, int64_t now);
/* Gives RANK_FLOOD to such an entry. False for any other. */
bool floods_demote(struct floods *floods, struct queue_entry *entry, int64_t now);
