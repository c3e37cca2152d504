#include "core/policy/scheduler/scheduler.h"

#include <stdlib.h>

enum {
    STARVATION_MS = 9500, /* background goes at least once in 10 s */

    SAVING_SHARE = 10,
    FIRST_OUTPUT_GUESS = 256,
    DRAIN_SAMPLES = 8, /* before the queue's speed is trusted */
};

#define ANY_REPLICA UINT64_MAX

bool scheduler_init(struct scheduler *scheduler, size_t replica_count) {
    *scheduler =
        (struct scheduler){.concurrency = CONCURRENCY_UNLIMITED,
                           .typical_output = FIRST_OUTPUT_GUESS,
                           .replica_count = replica_count,
                           .windows = calloc(replica_count, sizeof(struct replica_window))};
    list_init(&scheduler->arrivals);
    for (size_t i = 0; scheduler->windows && i < replica_count; i++)
        replica_window_init(&scheduler->windows[i]);
    return scheduler->windows != NULL;
}

void scheduler_configure(struct scheduler *scheduler, int64_t concurrency,
                         int64_t requests_per_minute, int64_t tokens_per_minute) {
    scheduler->concurrency = concurrency;
    rate_meter_configure(&scheduler->meter, requests_per_minute, tokens_per_minute);
}

void scheduler_free(struct scheduler *scheduler) {
    map_free(&scheduler->queue.flows);
    free(scheduler->windows);
    free(scheduler->peers);
}

int64_t scheduler_places(const struct scheduler *scheduler, const struct replica_window *window) {
    if (!scheduler->is_shared)
        return scheduler->concurrency;
    return scheduler->nodes_partitioned
               ? MAX(scheduler->concurrency / scheduler->nodes_partitioned, 1)
               : MIN(window->places, scheduler->concurrency);
}

bool scheduler_background_is_overdue(const struct scheduler *scheduler, int64_t now) {
    return now >= clock_after_ms(scheduler->background_went_at, STARVATION_MS);
}

static bool has_room(const struct scheduler *scheduler, struct replica_window *window,
                     const struct queue_entry *entry, bool is_overdue, int64_t now) {
    if (scheduler->concurrency == CONCURRENCY_AUTO)
        return replica_window_admits(window, entry, now) || is_overdue;
    return scheduler->concurrency == CONCURRENCY_UNLIMITED ||
           window->in_flight < scheduler_places(scheduler, window);
}

/* The replica with room that has the fewest requests, unless the entry has an affinity. */
static int find_room(struct scheduler *scheduler, const struct queue_entry *entry, uint64_t among,
                     bool is_overdue, int64_t now) {
    int best = NONE;
    if (rate_meter_wait(&scheduler->meter, entry, is_overdue, now) > 0)
        return NONE;
    for (size_t step = 0; step < scheduler->replica_count; step++) {
        size_t replica = (entry->preferred_replica + step) % scheduler->replica_count;
        struct replica_window *window = &scheduler->windows[replica];
        if (!((entry->replicas & among) >> replica & 1) ||
            (best != NONE && window->in_flight >= scheduler->windows[best].in_flight) ||
            !has_room(scheduler, window, entry, is_overdue, now))
            continue;
        best = (int)replica;
        if (step == 0 && entry->has_affinity)
            break;
    }
    return best;
}

static void count_queued(struct scheduler *scheduler, const struct queue_entry *entry, int change) {
    scheduler->queued += change;
    for (size_t i = 0; i < scheduler->replica_count; i++)
        scheduler->wanting[entry->class][i] += entry->replicas >> i & 1 ? change : 0;
}

static bool grant(struct scheduler *scheduler, struct queue_entry *entry, int replica,
                  int64_t now) {
    if (replica == NONE)
        return false;
    if (entry->state == QUEUE_ENTRY_QUEUED) {
        fair_queue_take(entry, MAX(service_of(entry->input_tokens, entry->expected_output), 1));
        link_remove(&entry->link);
        count_queued(scheduler, entry, -1);
    }
    entry->state = QUEUE_ENTRY_GRANTED;
    entry->replica = (size_t)replica;
    entry->granted_at = now;
    scheduler->in_flight++;

    if (!queue_entry_is_foreground(entry))
        scheduler->background_went_at = now;
    rate_meter_enter(&scheduler->meter, entry, now);
    replica_window_enter(&scheduler->windows[replica], entry, now);
    return true;
}

static void expect_output(const struct scheduler *scheduler, struct queue_entry *entry) {
    entry->expected_output = tighter_limit(entry->output_cap, scheduler->typical_output);
}

bool scheduler_try(struct scheduler *scheduler, struct queue_entry *entry, int64_t now) {
    for (int class = 0; class <= (int)entry->class; class ++)
        if (scheduler->queue.classes[class].waiting)
            return false;
    expect_output(scheduler, entry);
    return grant(scheduler, entry, find_room(scheduler, entry, ANY_REPLICA, false, now), now);
}

static int64_t waiting_like(const struct scheduler *scheduler, const struct queue_entry *entry) {
    int64_t background = scheduler->queue.classes[CLASS_BACKGROUND].waiting;
    return queue_entry_is_foreground(entry) ? scheduler->queued - background : background;
}

bool scheduler_enqueue(struct scheduler *scheduler, struct queue_entry *entry, int64_t now) {
    if (waiting_like(scheduler, entry) == 0) {
        scheduler->drains[!queue_entry_is_foreground(entry)].last_at = now;
        if (!queue_entry_is_foreground(entry))
            scheduler->background_went_at = now;
    }
    expect_output(scheduler, entry);
    if (!fair_queue_add(&scheduler->queue, entry))
        return false;
    entry->state = QUEUE_ENTRY_QUEUED;
    list_append(&scheduler->arrivals, &entry->link);
    count_queued(scheduler, entry, 1);
    return true;
}

static struct queue_entry *grant_queued(struct scheduler *scheduler, struct queue_entry *entry,
                                        uint64_t among, bool is_overdue, int64_t now) {
    if (!grant(scheduler, entry, find_room(scheduler, entry, among, is_overdue, now), now))
        return NULL;
    struct drain *drain = &scheduler->drains[!queue_entry_is_foreground(entry)];
    drain->samples = MIN(drain->samples + 1, 4 * DRAIN_SAMPLES);
    drain->interval += (now - drain->last_at - drain->interval) / drain->samples;
    drain->last_at = now;
    return entry;
}

/* The oldest entry of the most urgent class that may go to one of these replicas, or NULL. */
static struct queue_entry *oldest_for(struct scheduler *scheduler, uint64_t among) {
    for (int class = 0; class < CLASS_COUNT; class ++) {
        bool any = false;
        for (size_t i = 0; i < scheduler->replica_count; i++)
            any |= (among >> i & 1) && scheduler->wanting[class][i];
        if (!any)
            continue;
        LIST_EACH(link, &scheduler->arrivals) {
            struct queue_entry *entry = CONTAINER_OF(link, struct queue_entry, link);
            if ((int)entry->class == class && (entry->replicas & among))
                return entry;
        }
    }
    return NULL;
}

/* Foreground that takes each token as it comes would keep a large call out for ever. So tokens are
 * saved up for it, once that takes only a small share of the time that it has waited. */
static bool saves_up_for(struct scheduler *scheduler, const struct queue_entry *background,
                         int64_t now) {
    int64_t wait = rate_meter_wait(&scheduler->meter, background, true, now);
    return wait > 0 && wait * SAVING_SHARE <= now - scheduler->background_went_at;
}

struct queue_entry *scheduler_next(struct scheduler *scheduler, int64_t now) {
    struct queue_entry *background = fair_queue_peek(&scheduler->queue, CLASS_BACKGROUND),
                       *next = NULL;
    if (background && scheduler_background_is_overdue(scheduler, now)) {
        if (grant_queued(scheduler, background, ANY_REPLICA, true, now))
            return background;
        if (saves_up_for(scheduler, background, now))
            return NULL;
    }
    for (int class = 0; class < CLASS_COUNT && !next; class ++)
        next = fair_queue_peek(&scheduler->queue, (enum call_class) class);
    /* One that must wait keeps the rate limit and its own replicas from the rest, but no others. */
    for (uint64_t among = ANY_REPLICA; next; next = oldest_for(scheduler, among)) {
        if (grant_queued(scheduler, next, among, false, now))
            return next;
        if (rate_meter_wait(&scheduler->meter, next, false, now) > 0)
            break;
        among &= ~next->replicas;
    }
    return NULL;
}

void scheduler_first_token(struct scheduler *scheduler, struct queue_entry *entry, int64_t now) {
    replica_window_first_token(&scheduler->windows[entry->replica], entry, now);
}

void scheduler_leave(struct scheduler *scheduler, struct queue_entry *entry,
                     const struct queue_entry_end *end, int64_t now) {
    int64_t correction = 0;
    if (entry->state == QUEUE_ENTRY_QUEUED) {
        fair_queue_take(entry, 0);
        link_remove(&entry->link);
        count_queued(scheduler, entry, -1);
    } else if (entry->state == QUEUE_ENTRY_GRANTED) {
        correction = service_of(end->input_tokens - entry->input_tokens,
                                end->output_tokens - entry->expected_output);
        replica_window_leave(&scheduler->windows[entry->replica], entry, end, now);
        rate_meter_leave(&scheduler->meter, entry, end, now);
        scheduler->in_flight--;
        if (end->completed && end->output_tokens)
            scheduler->typical_output += (end->output_tokens - scheduler->typical_output) / 8;
    }
    if (entry->flow)
        fair_queue_settle(&scheduler->queue, entry, correction);
    entry->state = QUEUE_ENTRY_OUT;
}

struct forecast scheduler_forecast(struct scheduler *scheduler, const struct queue_entry *entry,
                                   int64_t now) {
    const struct drain *drain = &scheduler->drains[!queue_entry_is_foreground(entry)];
    struct forecast forecast = {.position = fair_queue_ahead(&scheduler->queue, entry) + 1,
                                .wait = rate_meter_wait(&scheduler->meter, entry, false, now),
                                .ttft = NONE};
    if (drain->samples >= DRAIN_SAMPLES)
        forecast.wait = MAX(forecast.wait, (forecast.position - 1) * drain->interval);
    for (size_t i = 0; i < scheduler->replica_count; i++)
        if (entry->replicas >> i & 1)
            forecast.ttft = tighter_limit(
                forecast.ttft, replica_window_expected_ttft(&scheduler->windows[i], entry));
    forecast.ttft = MAX(forecast.ttft, 0);
    return forecast;
}
