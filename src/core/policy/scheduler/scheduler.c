#include "core/policy/scheduler/scheduler.h"

#include <stdlib.h>

enum {
    STARVATION_MS = 9500, /* those that yield go at least once in 10 s */
    JUDGE_FLOODS_MS = 20,
    SAVING_SHARE = 10,
    FIRST_OUTPUT_GUESS = 256,
    LONG_OUTPUT = 2048,
    DRAIN_SAMPLES = 8, /* before the queue's speed is trusted */
};

#define ANY_REPLICA UINT64_MAX

bool scheduler_init(struct scheduler *scheduler, size_t replica_count) {
    *scheduler =
        (struct scheduler){.concurrency = CONCURRENCY_UNLIMITED,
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
    for (size_t i = 0; i < scheduler->replica_count; i++)
        scheduler->windows[i].is_auto = concurrency == CONCURRENCY_AUTO;
    rate_meter_configure(&scheduler->meter, requests_per_minute, tokens_per_minute);
}

void scheduler_expect(struct scheduler *scheduler, struct targets configured) {
    for (size_t i = 0; i < scheduler->replica_count; i++)
        scheduler->windows[i].foreground.configured = configured;
}

void scheduler_note_engine(struct scheduler *scheduler, size_t replica,
                           const struct engine_facts *facts, int64_t now) {
    replica_window_note_facts(&scheduler->windows[replica], facts, now);
}

void scheduler_free(struct scheduler *scheduler) {
    map_free(&scheduler->floods.callers);
    map_free(&scheduler->queue.flows);
    free(scheduler->windows);
    free(scheduler->peers);
}

bool scheduler_has_limits(const struct scheduler *scheduler) {
    return scheduler->concurrency != CONCURRENCY_UNLIMITED ||
           rate_meter_has_limits(&scheduler->meter);
}

int64_t scheduler_places(const struct scheduler *scheduler, const struct replica_window *window) {
    if (!scheduler->is_shared)
        return scheduler->concurrency;
    return scheduler->nodes_partitioned
               ? MAX(scheduler->concurrency / scheduler->nodes_partitioned, 1)
               : MIN(window->places, scheduler->concurrency);
}

bool scheduler_is_overdue(const struct scheduler *scheduler, enum rank rank, int64_t now) {
    return now >= clock_after_ms(scheduler->went_at[rank], STARVATION_MS);
}

static bool has_room(const struct scheduler *scheduler, struct replica_window *window,
                     const struct queue_entry *entry, bool is_overdue, int64_t now) {
    if (scheduler->concurrency == CONCURRENCY_AUTO)
        return replica_window_admits(window, entry, now) ||
               (is_overdue &&
                replica_window_spares(window, entry, now - scheduler->went_at[entry->rank]));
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
    if (entry->rank == RANK_FLOOD)
        floods_count_waiting(entry, change);
    for (size_t i = 0; i < scheduler->replica_count; i++)
        scheduler->wanting[entry->rank][i] += entry->replicas >> i & 1 ? change : 0;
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
    scheduler->went_at[entry->rank] = now;
    rate_meter_enter(&scheduler->meter, entry, now);
    replica_window_enter(&scheduler->windows[replica], entry, now);
    return true;
}

/* An engine's memory has to hold the answer, so one that yields is taken to be long at first. */
static void expect_output(const struct scheduler *scheduler, struct queue_entry *entry) {
    const struct answers *seen = &scheduler->answers[queue_entry_is_protected(entry)];
    bool is_wary = scheduler->concurrency == CONCURRENCY_AUTO && !queue_entry_is_protected(entry);
    int64_t usual = seen->length ? MAX(seen->length - entry->continues_from, seen->length / 4)
                    : !is_wary   ? FIRST_OUTPUT_GUESS
                    : entry->output_cap == NONE ? LONG_OUTPUT / 2
                                                : LONG_OUTPUT;
    entry->expected_output = is_wary && seen->capped_share > 0.9 && entry->output_cap != NONE
                                 ? entry->output_cap
                                 : tighter_limit(entry->output_cap, usual);
}

static void note_output(struct scheduler *scheduler, const struct queue_entry *entry,
                        int64_t tokens) {
    struct answers *seen = &scheduler->answers[queue_entry_is_protected(entry)];
    double was_capped = entry->output_cap != NONE && tokens >= entry->output_cap;
    if (!seen->length)
        *seen = (struct answers){entry->continues_from + entry->expected_output, was_capped};
    seen->length = MAX(seen->length + (entry->continues_from + tokens - seen->length) / 8, 1);
    seen->capped_share += (was_capped - seen->capped_share) / 8;
}

static bool expects_foreground(const struct scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->replica_count; i++)
        if (scheduler->windows[i].all.ttft_target)
            return true;
    return false;
}

static void rank_entry(struct scheduler *scheduler, struct queue_entry *entry, int64_t now) {
    static const enum rank ranks[] = {[CLASS_REALTIME] = RANK_REALTIME,
                                      [CLASS_INTERACTIVE] = RANK_INTERACTIVE,
                                      [CLASS_BACKGROUND] = RANK_BACKGROUND};
    entry->rank = ranks[entry->class];
    entry->ranked_at = now;
    if (queue_entry_is_foreground(entry) && scheduler->concurrency == CONCURRENCY_AUTO)
        floods_enter(&scheduler->floods, entry, expects_foreground(scheduler), now);
    expect_output(scheduler, entry);
}

bool scheduler_try(struct scheduler *scheduler, struct queue_entry *entry, int64_t now) {
    bool is_next = true;
    rank_entry(scheduler, entry, now);
    for (int rank = 0; rank <= (int)entry->rank; rank++)
        is_next &= !scheduler->queue.ranks[rank].waiting;
    if (is_next &&
        grant(scheduler, entry, find_room(scheduler, entry, ANY_REPLICA, false, now), now))
        return true;
    floods_leave(&scheduler->floods, entry);
    return false;
}

static int64_t protected_waiting(const struct scheduler *scheduler) {
    return scheduler->queue.ranks[RANK_REALTIME].waiting +
           scheduler->queue.ranks[RANK_INTERACTIVE].waiting;
}

static bool join_queue(struct scheduler *scheduler, struct queue_entry *entry, int64_t now) {
    bool is_protected = queue_entry_is_protected(entry);
    if (protected_waiting(scheduler) == (is_protected ? 0 : scheduler->queued))
        scheduler->drains[!is_protected].last_at = now;
    if (!scheduler->queue.ranks[entry->rank].waiting)
        scheduler->went_at[entry->rank] = now;
    if (!fair_queue_add(&scheduler->queue, entry))
        return false;
    count_queued(scheduler, entry, 1);
    return true;
}

bool scheduler_enqueue(struct scheduler *scheduler, struct queue_entry *entry, int64_t now) {
    rank_entry(scheduler, entry, now);
    if (!join_queue(scheduler, entry, now))
        return false;
    entry->state = QUEUE_ENTRY_QUEUED;
    list_append(&scheduler->arrivals, &entry->link);
    return true;
}

/* A queue full of bulk work or a flood must not shut out the calls that would go ahead. */
bool scheduler_enqueue_within(struct scheduler *scheduler, struct queue_entry *entry,
                              int64_t waiting, int64_t limit, int64_t now) {
    if (waiting >= limit || !scheduler_enqueue(scheduler, entry, now))
        return false;
    bool fits = queue_entry_is_protected(entry) || waiting < limit - limit / 10;
    if (!fits)
        scheduler_leave(scheduler, entry, NULL, now);
    return fits;
}

/* False if no caller floods the upstream. Else its calls now yield, queued or running. */
static bool demote_flood(struct scheduler *scheduler, int64_t now) {
    bool is_overloaded = protected_waiting(scheduler) > 0;
    for (size_t i = 0; i < scheduler->replica_count; i++)
        is_overloaded = is_overloaded || replica_window_is_overloaded(&scheduler->windows[i], now);
    if (!is_overloaded || !floods_mark_largest(&scheduler->floods, now))
        return false;
    for (size_t i = 0; i < scheduler->replica_count; i++) {
        struct replica_window *window = &scheduler->windows[i];
        LIST_EACH(link, &window->entries)
            if (floods_demote(&scheduler->floods, queue_entry_of(link), now))
                foreground_forget(&window->foreground, queue_entry_of(link), now);
        window->weighs_room = true;
        window->surveyed_at = 0;
    }
    return true;
}

static struct queue_entry *grant_queued(struct scheduler *scheduler, struct queue_entry *entry,
                                        uint64_t among, bool is_overdue, int64_t now) {
    expect_output(scheduler, entry); /* answers may have ended while it waited */
    if (!grant(scheduler, entry, find_room(scheduler, entry, among, is_overdue, now), now))
        return NULL;
    struct drain *drain = &scheduler->drains[!queue_entry_is_protected(entry)];
    drain->samples = MIN(drain->samples + 1, 4 * DRAIN_SAMPLES);
    drain->interval += (now - drain->last_at - drain->interval) / drain->samples;
    drain->last_at = now;
    return entry;
}

/* The oldest entry of the most urgent rank that may go to one of these replicas, or NULL. */
static struct queue_entry *oldest_for(struct scheduler *scheduler, uint64_t among) {
    for (int rank = 0; rank < RANK_COUNT; rank++) {
        bool any = false;
        for (size_t i = 0; i < scheduler->replica_count; i++)
            any |= (among >> i & 1) && scheduler->wanting[rank][i];
        if (!any)
            continue;
        LIST_EACH(link, &scheduler->arrivals) {
            struct queue_entry *entry = CONTAINER_OF(link, struct queue_entry, link);
            if ((int)entry->rank == rank && (entry->replicas & among))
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
    return wait > 0 && wait * SAVING_SHARE <= now - scheduler->went_at[background->rank];
}

/* The next of a rank. An entry whose caller has been found to flood moves down first. */
static struct queue_entry *peek(struct scheduler *scheduler, enum rank rank, int64_t now) {
    struct queue_entry *entry;
    while ((entry = fair_queue_peek(&scheduler->queue, rank)) && floods_covers(entry, now)) {
        struct flow *held = fair_queue_reserve(&scheduler->queue, entry, RANK_FLOOD);
        if (!held)
            break;
        count_queued(scheduler, entry, -1);
        if (!scheduler->queue.ranks[RANK_FLOOD].waiting)
            scheduler->went_at[RANK_FLOOD] = now;
        floods_demote(&scheduler->floods, entry, now);
        fair_queue_move(&scheduler->queue, entry, held);
        count_queued(scheduler, entry, 1);
    }
    return entry;
}

static struct queue_entry *grant_next(struct scheduler *scheduler, int64_t now) {
    struct queue_entry *next = NULL;
    for (enum rank rank = RANK_FLOOD; rank < RANK_COUNT; rank++) {
        struct queue_entry *starved = fair_queue_peek(&scheduler->queue, rank);
        if (!starved || !scheduler_is_overdue(scheduler, rank, now))
            continue;
        if (grant_queued(scheduler, starved, ANY_REPLICA, true, now))
            return starved;
        if (saves_up_for(scheduler, starved, now))
            return NULL;
    }
    for (enum rank rank = 0; rank < RANK_COUNT && !next; rank++)
        next = peek(scheduler, rank, now);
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

struct queue_entry *scheduler_next(struct scheduler *scheduler, int64_t now) {
    struct queue_entry *next = scheduler->queued ? grant_next(scheduler, now) : NULL;
    if (next || scheduler->concurrency != CONCURRENCY_AUTO ||
        !floods_are_possible(&scheduler->floods) ||
        now < clock_after_ms(scheduler->floods_judged_at, JUDGE_FLOODS_MS))
        return next;
    scheduler->floods_judged_at = now;
    return demote_flood(scheduler, now) ? grant_next(scheduler, now) : NULL;
}

struct queue_entry *scheduler_next_preempted(struct scheduler *scheduler, int64_t now) {
    struct queue_entry *next = NULL;
    for (size_t i = 0;
         scheduler->concurrency == CONCURRENCY_AUTO && !next && i < scheduler->replica_count; i++)
        next = replica_window_preempt(&scheduler->windows[i], now);
    return next;
}

/* The newest is likely to stay longest. */
struct queue_entry *scheduler_needs_ticks(const struct scheduler *scheduler) {
    if (scheduler->queued)
        return queue_entry_of(scheduler->arrivals.previous);
    for (size_t i = 0; scheduler->concurrency == CONCURRENCY_AUTO && i < scheduler->replica_count;
         i++) {
        const struct replica_window *window = &scheduler->windows[i];
        if (window->in_flight && (floods_are_possible(&scheduler->floods) ||
                                  window->own.in_flight > window->own.protected_count))
            return queue_entry_of(window->entries.previous);
    }
    return NULL;
}

void scheduler_first_token(struct scheduler *scheduler, struct queue_entry *entry, int64_t now) {
    replica_window_first_token(&scheduler->windows[entry->replica], entry, now);
}

void scheduler_leave(struct scheduler *scheduler, struct queue_entry *entry,
                     const struct queue_entry_end *end, int64_t now) {
    static const struct queue_entry_end unsent = {.unsent = true, .retry_after_ms = NONE};
    int64_t correction = 0;
    end = end ? end : &unsent;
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
            note_output(scheduler, entry, end->output_tokens);
    }
    if (entry->flow)
        fair_queue_settle(&scheduler->queue, entry, correction);
    floods_leave(&scheduler->floods, entry);
    entry->state = QUEUE_ENTRY_OUT;
}

/* A call may be refused on it, so it errs on the quick side. */
static int64_t forecast_ttft(const struct replica_window *window, const struct queue_entry *entry) {
    const struct engine_estimate *engine = &window->engine;
    bool is_protected = queue_entry_is_protected(entry);
    if (!entry->streams)
        return 0;
    return window->is_auto && entry->input_tokens <= engine->longest_prompt[is_protected]
               ? replica_window_expected_ttft(window, entry)
               : engine->quickest.took;
}

struct forecast scheduler_forecast(struct scheduler *scheduler, const struct queue_entry *entry,
                                   int64_t now) {
    const struct drain *drain = &scheduler->drains[!queue_entry_is_protected(entry)];
    struct forecast forecast = {.position = fair_queue_ahead(&scheduler->queue, entry) + 1,
                                .wait = rate_meter_wait(&scheduler->meter, entry, false, now),
                                .ttft = NONE};
    if (drain->samples >= DRAIN_SAMPLES)
        forecast.wait = MAX(forecast.wait, (forecast.position - 1) * drain->interval);
    for (size_t i = 0; i < scheduler->replica_count; i++)
        if (entry->replicas >> i & 1)
            forecast.ttft =
                tighter_limit(forecast.ttft, forecast_ttft(&scheduler->windows[i], entry));
    forecast.ttft = MAX(forecast.ttft, 0);
    return forecast;
}
