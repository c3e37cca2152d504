/* replica_window.h: when one replica can take another request, under `concurrency: auto`.
 * Pure: the time is passed in, and the caller does the locking. Borrows its entries.
 * docs/guides/scheduling.md explains the rules. */
#pragma once
#include "core/policy/scheduler/engine_facts.h"
#include "core/policy/scheduler/moving_limit.h"
#include "core/policy/scheduler/queue_entry.h"
#include "core/policy/scheduler/token_clock.h"

/* What one node has at a replica, or several together. Zeroed, it is nothing. */
struct replica_window_load {
    int64_t in_flight, awaiting_count, running_count;
    int64_t ttft_target;    /* of its foreground; 0 if it has had none of late */
    int64_t unloaded_tpot;  /* or 0 */
    int64_t delay;          /* of its oldest prompt that awaits a first token */
    int64_t slow, troubles; /* whether a foreground stream is; how often a call was late */
};

struct replica_window {
    struct engine_facts told;
    int64_t in_flight, foreground_in_flight;
    struct link awaiting; /* streams without a first token, oldest first */
    struct link running;  /* foreground streams that have one */
    int64_t awaiting_load, awaiting_count, running_count;

    int64_t taken_in; /* the load of all prompts that have had their first token */
    struct unloaded unloaded;
    int64_t unloaded_tpot, unloaded_tpot_at;
    int64_t foreground_window, background_window;
    int64_t foreground_cut_at;
    int64_t recent_delay; /* how much later than unloaded first tokens come */
    /* Background work leaves room in a batch that was seen to be full. NONE until then. */
    int64_t batch_size, batch_seen_at, batch_trust_ms;
    int64_t high_water, high_water_at; /* the most that were ever in flight */
    int64_t most_running;              /* since no prompt was last waiting */
    /* The sum of the long spells in which no foreground stream was seen to get a token. */
    int64_t silence, silence_counted_at, heard_at;

    int64_t foreground_seen_at, foreground_ttft_target;
    int64_t paced_at;   /* when the verdicts below were reached */
    double guard_share; /* of a stream's max_tpot_ms, past which background waits */
    bool is_slow_for_any, is_slow_for_many;

    struct moving_limit foreground_whole, background_whole;

    /* In a cluster. */
    int64_t places, wanted_places; /* its share of a fixed concurrency */
    int64_t troubles;
    struct replica_window_load others;
    int64_t blind_limit; /* on requests, while others' foreground cannot be seen; else 0 */
};

void replica_window_init(struct replica_window *window);
bool replica_window_admits(struct replica_window *window, const struct queue_entry *entry,
                           int64_t now);
void replica_window_enter(struct replica_window *window, struct queue_entry *entry, int64_t now);
void replica_window_first_token(struct replica_window *window, struct queue_entry *entry,
                                int64_t now);
void replica_window_leave(struct replica_window *window, struct queue_entry *entry,
                          const struct queue_entry_end *end, int64_t now);
/* How long the entry's first token would take, if it were sent now. 0 if unknown. */
int64_t replica_window_expected_ttft(const struct replica_window *window,
                                     const struct queue_entry *entry);

/* The smaller of two figures, either of which may be 0 for unknown. */
static inline int64_t least_known(int64_t a, int64_t b) {
    return a && b ? MIN(a, b) : MAX(a, b);
}

/* For sharing.c. */
struct replica_window_load replica_window_report_load(struct replica_window *window, int64_t now);
