#include "core/policy/scheduler/replica_window.h"

#include <math.h>
#include <stdlib.h>

#include "core/policy/scheduler/fair_queue.h"
#include "core/policy/scheduler/replica_window_pace.h"

enum {
    FOREGROUND_MEMORY_MS = 10000, /* for so long after its last call, foreground is protected */
    USUAL_TTFT_TARGET_MS = 1000,  /* for foreground that sets none */
    UNWATCHED_ALLOWANCE_MS = 400, /* of queueing in the engine, with no foreground about */
    OPEN_WINDOW = 32768,          /* foreground's, until first tokens come late */
    RELAX_MS = 5000,
    PACE_EVERY_MS = 2,
    BATCH_TRUST_MS = 15000, /* at first; longer each time that it is confirmed */
    GROWTH_MS = 250,
    FOREGROUND_WHOLE_START = 256,
    BACKGROUND_WHOLE_START = 8,
    UNWATCHED_WHOLE_START = 64,
};

void replica_window_init(struct replica_window *window) {
    *window = (struct replica_window){.unloaded_tpot = NONE,
                                      .foreground_window = OPEN_WINDOW,
                                      .batch_size = NONE,
                                      .guard_share = WIDEST_GUARD,
                                      .foreground_whole.limit = FOREGROUND_WHOLE_START};
    list_init(&window->awaiting);
    list_init(&window->running);
}

static bool has_own_foreground(const struct replica_window *window, int64_t now) {
    return window->running_count || window->foreground_whole.in_flight ||
           (window->foreground_seen_at &&
            now < clock_after_ms(window->foreground_seen_at, FOREGROUND_MEMORY_MS));
}

static bool has_foreground(const struct replica_window *window, int64_t now) {
    return window->others.ttft_target || has_own_foreground(window, now);
}

/* With other nodes' requests. */
static int64_t all_in_flight(const struct replica_window *window) {
    return window->in_flight + window->others.in_flight;
}

static int64_t ttft_target_of(const struct queue_entry *entry) {
    return entry->ttft_target == NONE ? USUAL_TTFT_TARGET_MS * NS_PER_MS : entry->ttft_target;
}

/* How much later than unloaded a first token may come before each window closes. */
static int64_t foreground_allowance(const struct replica_window *window) {
    int64_t target = least_known(window->foreground_ttft_target, window->others.ttft_target);
    return (target ? target : USUAL_TTFT_TARGET_MS * NS_PER_MS) / 5 * 2;
}

static int64_t background_allowance(const struct replica_window *window, int64_t unloaded,
                                    int64_t now) {
    if (has_foreground(window, now))
        return MIN(foreground_allowance(window) / 3, UNWATCHED_ALLOWANCE_MS * NS_PER_MS);
    return MAX(UNWATCHED_ALLOWANCE_MS * NS_PER_MS, unloaded / 2);
}

/* The lateness that a first token needs before a full batch is blamed for it. */
static int64_t full_batch_margin(const struct replica_window *window) {
    return foreground_allowance(window) / 2;
}

/* How much later than unloaded the oldest waiting prompt is already. */
static int64_t present_delay(const struct replica_window *window, int64_t now) {
    if (list_is_empty(&window->awaiting))
        return 0;
    const struct queue_entry *oldest = queue_entry_of(window->awaiting.next);
    int64_t unloaded = unloaded_ttft(&window->unloaded, prompt_load(oldest->input_tokens));
    return unloaded == NONE ? 0 : now - oldest->granted_at - unloaded;
}

static bool admits_foreground(struct replica_window *window, const struct queue_entry *entry,
                              int64_t now) {
    /* Slowing the intake costs throughput, so calls that wait for ever would only pile up. */
    if (window->is_slow_for_many && entry->fails_late)
        return false;
    if (!entry->streams)
        return moving_limit_has_room(&window->foreground_whole);
    if (now > clock_after_ms(window->foreground_cut_at, RELAX_MS))
        window->foreground_window = MAX(window->foreground_window, OPEN_WINDOW);
    /* Two may always wait, so that one silent request cannot shut the others out. */
    return window->awaiting_count < 2 ||
           window->awaiting_load + prompt_load(entry->input_tokens) <= window->foreground_window;
}

static bool batch_has_room(struct replica_window *window, int64_t now) {
    if (window->batch_size == NONE || !has_foreground(window, now))
        return true;
    /* The batch may not have been the cause, so the limit rises: slowly at first, then quickly. */
    double age =
        (double)(now - window->batch_seen_at) / (double)(window->batch_trust_ms * NS_PER_MS);
    double size = (double)window->batch_size;
    double running = (double)(window->running_count + window->others.running_count);
    return (double)all_in_flight(window) <
           size + MIN(MAX(size / 8, 2 * sqrt(running)), size / 2) * (age * age * age - 1);
}

/* Past what the engine is known to hold, the load doubles about once in an answer's lifetime.
 * Answers then end one by one, so that a full batch soon has a place again. */
static bool may_grow(const struct replica_window *window, const struct queue_entry *entry,
                     int64_t now) {
    if (all_in_flight(window) < window->high_water || !has_foreground(window, now))
        return true;
    int64_t lifetime = 2 * entry->expected_output *
                       least_known(MAX(window->unloaded_tpot, 0), window->others.unloaded_tpot);
    return now - window->high_water_at >=
           MIN(lifetime / all_in_flight(window), GROWTH_MS * NS_PER_MS);
}

static bool admits_background(struct replica_window *window, const struct queue_entry *entry,
                              int64_t now) {
    if (window->is_slow_for_any || window->others.slow || !batch_has_room(window, now) ||
        !may_grow(window, entry, now) ||
        (window->blind_limit && window->in_flight >= window->blind_limit))
        return false;
    if (has_foreground(window, now) && MAX(present_delay(window, now), window->others.delay) >
                                           background_allowance(window, 0, now))
        return false;
    if (!entry->streams)
        return window->background_whole.in_flight == 0 ||
               moving_limit_has_room(&window->background_whole);
    return window->awaiting_count == 0 ||
           window->awaiting_load + prompt_load(entry->input_tokens) <= window->background_window;
}

bool replica_window_admits(struct replica_window *window, const struct queue_entry *entry,
                           int64_t now) {
    if (window->in_flight == 0 && (queue_entry_is_foreground(entry) || !window->others.in_flight))
        return true;
    if (now >= clock_after_ms(window->paced_at, PACE_EVERY_MS)) {
        replica_window_judge_pace(window, now);
        replica_window_note_silence(window, full_batch_margin(window), now);
    }
    window->background_whole.had_trouble |= window->is_slow_for_any || window->others.slow;
    moving_limit_tick(&window->foreground_whole, now);
    moving_limit_tick(&window->background_whole, now);
    return queue_entry_is_foreground(entry) ? admits_foreground(window, entry, now)
                                            : admits_background(window, entry, now);
}

static struct moving_limit *limit_for(struct replica_window *window,
                                      const struct queue_entry *entry) {
    return queue_entry_is_foreground(entry) ? &window->foreground_whole : &window->background_whole;
}

void replica_window_enter(struct replica_window *window, struct queue_entry *entry, int64_t now) {
    if (queue_entry_is_foreground(entry)) {
        /* The tightest target of late: a looser one takes over gradually. */
        int64_t target = ttft_target_of(entry), kept = window->foreground_ttft_target;
        window->foreground_ttft_target =
            kept && has_own_foreground(window, now) ? MIN(target, kept + kept / 64) : target;
        window->foreground_seen_at = now;
        window->foreground_in_flight++;
    }
    window->in_flight++;
    if (all_in_flight(window) > window->high_water) {
        window->high_water = all_in_flight(window);
        window->high_water_at = now;
    }
    if (!entry->streams) {
        if (!queue_entry_is_foreground(entry) &&
            moving_limit_is_stale(&window->background_whole, now))
            window->background_whole.limit =
                has_foreground(window, now) ? BACKGROUND_WHOLE_START : UNWATCHED_WHOLE_START;
        moving_limit_enter(limit_for(window, entry), now);
        return;
    }
    entry->awaits_first_token = true;
    entry->taken_in_before = window->taken_in;
    entry->silence_before = window->silence;
    entry->was_alone = window->awaiting_count++ == 0;
    if (entry->was_alone)
        window->most_running = all_in_flight(window) - window->others.awaiting_count - 1;
    window->awaiting_load += prompt_load(entry->input_tokens);
    list_append(&window->awaiting, &entry->link);
}

static void stop_awaiting(struct replica_window *window, struct queue_entry *entry) {
    if (!entry->awaits_first_token)
        return;
    entry->awaits_first_token = false;
    window->awaiting_load -= prompt_load(entry->input_tokens);
    window->awaiting_count--;
    link_remove(&entry->link);
}

/* A prompt that a much later one has overtaken is not in the engine's queue. */
static void forget_overtaken(struct replica_window *window, const struct queue_entry *entry) {
    LIST_EACH(link, &window->awaiting) {
        if (entry->granted_at - queue_entry_of(link)->granted_at < foreground_allowance(window))
            break;
        stop_awaiting(window, queue_entry_of(link));
    }
}

static void note_trouble(struct replica_window *window, bool had_trouble) {
    window->background_whole.had_trouble |= had_trouble;
    window->troubles += had_trouble;
}

static void adjust_windows(struct replica_window *window, const struct first_token *seen,
                           int64_t now) {
    int64_t delay = seen->ttft - seen->unloaded_ttft, before = window->foreground_window;
    window->background_window = window_adjust(
        window->background_window, seen, background_allowance(window, seen->unloaded_ttft, now));
    window->foreground_window =
        window_adjust(before, seen, MAX(foreground_allowance(window), seen->unloaded_ttft / 2));
    if (delay > foreground_allowance(window)) {
        window->foreground_cut_at = now;
        note_trouble(window, true);
    }
    window->recent_delay += (delay - window->recent_delay) / 8;
}

/* A prompt that waits far longer than those ahead of it can explain has found the batch full. */
static void note_full_batch(struct replica_window *window, const struct queue_entry *entry,
                            const struct first_token *seen, int64_t now) {
    replica_window_note_silence(window, full_batch_margin(window), now);
    int64_t wait = seen->ttft - (window->silence - entry->silence_before);
    window->most_running =
        MAX(window->most_running,
            all_in_flight(window) - window->awaiting_count - window->others.awaiting_count);
    if (wait > 2 * unloaded_ttft(&window->unloaded, seen->taken_in) + full_batch_margin(window)) {
        bool is_same = llabs(window->most_running - window->batch_size) <= window->batch_size / 8;
        if (!is_same)
            window->batch_trust_ms = BATCH_TRUST_MS;
        else if (now > clock_after_ms(window->batch_seen_at, BATCH_TRUST_MS / 2))
            window->batch_trust_ms = MIN(4 * window->batch_trust_ms, RECORD_MS);
        window->batch_size = window->most_running;
        window->batch_seen_at = now;
    } else if (window->batch_size != NONE &&
               window->most_running > window->batch_size + window->batch_size / 4) {
        window->batch_size = NONE;
    }
}

static struct first_token observe(const struct replica_window *window,
                                  const struct queue_entry *entry, int64_t now) {
    int64_t load = prompt_load(entry->input_tokens);
    return (struct first_token){.taken_in = window->taken_in - entry->taken_in_before + load,
                                .ttft = now - entry->granted_at,
                                .unloaded_ttft = unloaded_ttft(&window->unloaded, load)};
}

void replica_window_first_token(struct replica_window *window, struct queue_entry *entry,
                                int64_t now) {
    int64_t load = prompt_load(entry->input_tokens);
    if (entry->awaits_first_token) {
        stop_awaiting(window, entry);
        forget_overtaken(window, entry);
        unloaded_note(&window->unloaded, load, now - entry->granted_at, entry->was_alone, now);
        struct first_token seen = observe(window, entry, now);
        note_full_batch(window, entry, &seen, now);
        adjust_windows(window, &seen, now);
    }
    window->taken_in += load;
    if (queue_entry_is_foreground(entry) && !link_is_listed(&entry->link)) {
        list_append(&window->running, &entry->link);
        window->running_count++;
    }
}

static void leave_whole(struct replica_window *window, const struct queue_entry *entry,
                        const struct queue_entry_end *end, int64_t now) {
    bool foreground = queue_entry_is_foreground(entry);
    int64_t took = now - entry->granted_at;
    if (foreground) {
        int64_t pace = end->output_tokens >= PACE_TOKENS ? took / end->output_tokens : NONE;
        if (end->completed && pace != NONE)
            replica_window_note_tpot(window, pace, now);
        bool was_late = took > (entry->deadline - entry->granted_at) / 10 * 8;
        note_trouble(window, was_late || pace > replica_window_guarded_pace(window, entry));
        window->foreground_whole.had_trouble |= was_late && window->foreground_whole.round_was_full;
    }
    moving_limit_leave(limit_for(window, entry), service_of(end->input_tokens, end->output_tokens),
                       foreground || !has_foreground(window, now), now);
}

void replica_window_leave(struct replica_window *window, struct queue_entry *entry,
                          const struct queue_entry_end *end, int64_t now) {
    if (entry->awaits_first_token) {
        /* Its wait is only a lower bound, which can close the windows but not open them. */
        struct first_token seen = observe(window, entry, now);
        stop_awaiting(window, entry);
        if (seen.unloaded_ttft != NONE &&
            seen.ttft > 2 * seen.unloaded_ttft + UNWATCHED_ALLOWANCE_MS * NS_PER_MS)
            adjust_windows(window, &seen, now);
    } else if (link_is_listed(&entry->link)) {
        link_remove(&entry->link);
        window->running_count--;
    }
    if (entry->streams && end->completed)
        replica_window_note_final_pace(window, entry, now);
    if (end->throttled) {
        window->background_window = 0;
        note_trouble(window, true);
        window->foreground_whole.had_trouble |= queue_entry_is_foreground(entry);
    }
    if (!entry->streams)
        leave_whole(window, entry, end, now);
    if (queue_entry_is_foreground(entry))
        window->foreground_seen_at = now;
    window->foreground_in_flight -= queue_entry_is_foreground(entry);
    window->in_flight--;
}

int64_t replica_window_expected_ttft(const struct replica_window *window,
                                     const struct queue_entry *entry) {
    int64_t unloaded = unloaded_ttft(&window->unloaded, prompt_load(entry->input_tokens));
    return entry->streams && unloaded != NONE ? unloaded + window->recent_delay : 0;
}

struct replica_window_load replica_window_report_load(struct replica_window *window, int64_t now) {
    replica_window_judge_pace(window, now);
    int64_t target = has_own_foreground(window, now) ? MAX(window->foreground_ttft_target, 1) : 0;
    return (struct replica_window_load){window->in_flight,
                                        window->awaiting_count,
                                        window->running_count,
                                        target,
                                        .unloaded_tpot = MAX(window->unloaded_tpot, 0),
                                        .delay = present_delay(window, now),
                                        .slow = window->is_slow_for_any,
                                        .troubles = window->troubles};
}
