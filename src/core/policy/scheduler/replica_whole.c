/* Requests that do not stream show nothing until they end. An engine starts requests in the order
 * that they came, so whether one has started is told from the others. */
#include <math.h>

#include "core/policy/scheduler/fair_queue.h"
#include "core/policy/scheduler/replica_window.h"

enum {
    BACKGROUND_START = 8,
    UNWATCHED_START = 64,
    PACE_TOKENS = 16,
    IN_TRANSIT_MS = 50, /* for so long, a request may be overtaken or be missing from a page */
};

static struct moving_limit *limit_for(struct replica_window *w, const struct queue_entry *entry) {
    return entry->was_protected ? &w->foreground_whole : &w->background_whole;
}

void replica_whole_enter(struct replica_window *w, struct queue_entry *entry, int64_t now) {
    entry->output_from = now + entry->expected_ttft;
    if (!entry->was_protected && moving_limit_is_stale(&w->background_whole, now))
        w->background_whole.limit =
            foreground_targets(&w->foreground, now).ttft || w->all.ttft_target ? BACKGROUND_START
                                                                               : UNWATCHED_START;
    moving_limit_enter(limit_for(w, entry), now);
}

void replica_whole_leave(struct replica_window *w, const struct queue_entry *entry,
                         const struct queue_entry_end *end, int64_t now) {
    double took = (double)(now - entry->granted_at);
    if (entry->was_protected) {
        bool was_late = took > 0.8 * (double)(entry->deadline - entry->granted_at);
        bool was_slow = end->output_tokens >= PACE_TOKENS &&
                        took / (double)end->output_tokens >
                            0.8 * replica_tpot_target(w, targets_of(entry).tpot);
        replica_note_trouble(w, was_late || was_slow);
        w->foreground_whole.had_trouble |= was_late && w->foreground_whole.round_was_full;
    }
    limit_for(w, entry)->had_trouble |= end->throttled;
    moving_limit_leave(limit_for(w, entry), service_of(end->input_tokens, end->output_tokens),
                       entry->was_protected || !w->all.ttft_target, now);
}

void replica_whole_guess(struct replica_window *w, struct queue_entry *entry, double step,
                         int64_t now) {
    entry->awaits_first_token = now < entry->output_from;
    if (entry->awaits_first_token) {
        engine_estimate_drop_sample(&w->engine, now);
        return;
    }
    if (step > 0)
        entry->produced = (int64_t)fmin((double)(now - entry->output_from) / step,
                                        (double)entry->expected_output);
}

void replica_whole_note_start(struct replica_window *w, const struct queue_entry *entry) {
    for (struct link *link = entry->link.previous; link != &w->entries; link = link->previous) {
        struct queue_entry *earlier = queue_entry_of(link);
        /* An engine with priorities lets a higher class go ahead. */
        if (!earlier->streams &&
            entry->granted_at >= clock_after_ms(earlier->granted_at, IN_TRANSIT_MS) &&
            (earlier->class <= entry->class || earlier->start != START_DENIED))
            earlier->start = START_SEEN;
    }
}

void replica_whole_note_waiting(struct replica_window *w, int64_t waiting, int64_t now) {
    for (struct link *link = w->entries.previous; link != &w->entries; link = link->previous) {
        struct queue_entry *entry = queue_entry_of(link);
        if ((entry->streams && entry->start == START_SEEN) ||
            now < clock_after_ms(entry->granted_at, IN_TRANSIT_MS))
            continue;
        bool waits = waiting-- > 0;
        if (entry->streams)
            continue;
        entry->start = waits ? START_DENIED : START_SEEN;
        entry->output_from = waits ? MAX(entry->output_from, now) : entry->output_from;
    }
}
