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

void lane_init(struct lane *lane) {
    *lane = (struct lane){.unloaded_tpot = NONE,
                          .foreground_window = OPEN_WINDOW,
                          .batch_size = NONE,
                          .guard_share = WIDEST_GUARD,
                          .foreground_whole.limit = FOREGROUND_WHOLE_START};
    list_init(&lane->awaiting);
    list_init(&lane->running);
}

static bool has_own_foreground(const struct lane *lane, int64_t now) {
    return lane->running_count || lane->foreground_whole.in_flight ||
           (lane->foreground_seen_at &&
            now < clock_after_ms(lane->foreground_seen_at, FOREGROUND_MEMORY_MS));
}

static bool has_foreground(const struct lane *lane, int64_t now) {
    return lane->others.ttft_target || has_own_foreground(lane, now);
}

/* With other nodes' requests. */
static int64_t all_in_flight(const struct lane *lane) {
    return lane->in_flight + lane->others.in_flight;
}

static int64_t ttft_target_of(const struct ticket *ticket) {
    return ticket->ttft_target == NONE ? USUAL_TTFT_TARGET_MS * NS_PER_MS : ticket->ttft_target;
}

/* How much later than unloaded a first token may come before each window closes. */
static int64_t foreground_allowance(const struct lane *lane) {
    int64_t target = least_known(lane->foreground_ttft_target, lane->others.ttft_target);
    return (target ? target : USUAL_TTFT_TARGET_MS * NS_PER_MS) / 5 * 2;
}

static int64_t background_allowance(const struct lane *lane, int64_t unloaded, int64_t now) {
    if (has_foreground(lane, now))
        return MIN(foreground_allowance(lane) / 3, UNWATCHED_ALLOWANCE_MS * NS_PER_MS);
    return MAX(UNWATCHED_ALLOWANCE_MS * NS_PER_MS, unloaded / 2);
}

/* The lateness that a first token needs before a full batch is blamed for it. */
static int64_t full_batch_margin(const struct lane *lane) {
    return foreground_allowance(lane) / 2;
}

/* How much later than unloaded the oldest waiting prompt is already. */
static int64_t present_delay(const struct lane *lane, int64_t now) {
    if (list_is_empty(&lane->awaiting))
        return 0;
    const struct ticket *oldest = ticket_of(lane->awaiting.next);
    int64_t unloaded = unloaded_ttft(&lane->unloaded, prompt_load(oldest->input_tokens));
    return unloaded == NONE ? 0 : now - oldest->granted_at - unloaded;
}

static bool admits_foreground(struct lane *lane, const struct ticket *ticket, int64_t now) {
    /* Slowing the intake costs throughput, so calls that wait for ever would only pile up. */
    if (lane->is_slow_for_many && ticket->fails_late)
        return false;
    if (!ticket->streams)
        return moving_limit_has_room(&lane->foreground_whole);
    if (now > clock_after_ms(lane->foreground_cut_at, RELAX_MS))
        lane->foreground_window = MAX(lane->foreground_window, OPEN_WINDOW);
    /* Two may always wait, so that one silent request cannot shut the others out. */
    return lane->awaiting_count < 2 ||
           lane->awaiting_load + prompt_load(ticket->input_tokens) <= lane->foreground_window;
}

static bool batch_has_room(struct lane *lane, int64_t now) {
    if (lane->batch_size == NONE || !has_foreground(lane, now))
        return true;
    /* The batch may not have been the cause, so the limit rises: slowly at first, then quickly. */
    double age = (double)(now - lane->batch_seen_at) / (double)(lane->batch_trust_ms * NS_PER_MS);
    double size = (double)lane->batch_size;
    double running = (double)(lane->running_count + lane->others.running_count);
    return (double)all_in_flight(lane) <
           size + MIN(MAX(size / 8, 2 * sqrt(running)), size / 2) * (age * age * age - 1);
}

/* Past what the engine is known to hold, the load doubles about once in an answer's lifetime.
 * Answers then end one by one, so that a full batch soon has a place again. */
static bool may_grow(const struct lane *lane, const struct ticket *ticket, int64_t now) {
    if (all_in_flight(lane) < lane->high_water || !has_foreground(lane, now))
        return true;
    int64_t lifetime = 2 * ticket->expected_output *
                       least_known(MAX(lane->unloaded_tpot, 0), lane->others.unloaded_tpot);
    return now - lane->high_water_at >= MIN(lifetime / all_in_flight(lane), GROWTH_MS * NS_PER_MS);
}

static bool admits_background(struct lane *lane, const struct ticket *ticket, int64_t now) {
    if (lane->is_slow_for_any || lane->others.slow || !batch_has_room(lane, now) ||
        !may_grow(lane, ticket, now) || (lane->blind_limit && lane->in_flight >= lane->blind_limit))
        return false;
    if (has_foreground(lane, now) &&
        MAX(present_delay(lane, now), lane->others.delay) > background_allowance(lane, 0, now))
        return false;
    if (!ticket->streams)
        return lane->background_whole.in_flight == 0 ||
               moving_limit_has_room(&lane->background_whole);
    return lane->awaiting_count == 0 ||
           lane->awaiting_load + prompt_load(ticket->input_tokens) <= lane->background_window;
}

bool lane_admits(struct lane *lane, const struct ticket *ticket, int64_t now) {
    if (lane->in_flight == 0 && (ticket_is_foreground(ticket) || !lane->others.in_flight))
        return true;
    if (now >= clock_after_ms(lane->paced_at, PACE_EVERY_MS)) {
        lane_judge_pace(lane, now);
        lane_note_silence(lane, full_batch_margin(lane), now);
    }
    lane->background_whole.had_trouble |= lane->is_slow_for_any || lane->others.slow;
    moving_limit_tick(&lane->foreground_whole, now);
    moving_limit_tick(&lane->background_whole, now);
    return ticket_is_foreground(ticket) ? admits_foreground(lane, ticket, now)
                                        : admits_background(lane, ticket, now);
}

static struct moving_limit *limit_for(struct lane *lane, const struct ticket *ticket) {
    return ticket_is_foreground(ticket) ? &lane->foreground_whole : &lane->background_whole;
}

void lane_enter(struct lane *lane, struct ticket *ticket, int64_t now) {
    if (ticket_is_foreground(ticket)) {
        /* The tightest target of late: a looser one takes over gradually. */
        int64_t target = ttft_target_of(ticket), kept = lane->foreground_ttft_target;
        lane->foreground_ttft_target =
            kept && has_own_foreground(lane, now) ? MIN(target, kept + kept / 64) : target;
        lane->foreground_seen_at = now;
        lane->foreground_in_flight++;
    }
    lane->in_flight++;
    if (all_in_flight(lane) > lane->high_water) {
        lane->high_water = all_in_flight(lane);
        lane->high_water_at = now;
    }
    if (!ticket->streams) {
        if (!ticket_is_foreground(ticket) && moving_limit_is_stale(&lane->background_whole, now))
            lane->background_whole.limit =
                has_foreground(lane, now) ? BACKGROUND_WHOLE_START : UNWATCHED_WHOLE_START;
        moving_limit_enter(limit_for(lane, ticket), now);
        return;
    }
    ticket->awaits_first_token = true;
    ticket->taken_in_before = lane->taken_in;
    ticket->silence_before = lane->silence;
    ticket->was_alone = lane->awaiting_count++ == 0;
    if (ticket->was_alone)
        lane->most_running = all_in_flight(lane) - lane->others.awaiting_count - 1;
    lane->awaiting_load += prompt_load(ticket->input_tokens);
    list_append(&lane->awaiting, &ticket->link);
}

static void stop_awaiting(struct lane *lane, struct ticket *ticket) {
    if (!ticket->awaits_first_token)
        return;
    ticket->awaits_first_token = false;
    lane->awaiting_load -= prompt_load(ticket->input_tokens);
    lane->awaiting_count--;
    link_remove(&ticket->link);
}

/* A prompt that a much later one has overtaken is not in the engine's queue. */
static void forget_overtaken(struct lane *lane, const struct ticket *ticket) {
    LIST_EACH(link, &lane->awaiting) {
        if (ticket->granted_at - ticket_of(link)->granted_at < foreground_allowance(lane))
            break;
        stop_awaiting(lane, ticket_of(link));
    }
}

static void note_trouble(struct lane *lane, bool had_trouble) {
    lane->background_whole.had_trouble |= had_trouble;
    lane->troubles += had_trouble;
}

static void adjust_windows(struct lane *lane, const struct first_token *seen, int64_t now) {
    int64_t delay = seen->ttft - seen->unloaded_ttft, before = lane->foreground_window;
    lane->background_window = window_adjust(lane->background_window, seen,
                                            background_allowance(lane, seen->unloaded_ttft, now));
    lane->foreground_window =
        window_adjust(before, seen, MAX(foreground_allowance(lane), seen->unloaded_ttft / 2));
    if (delay > foreground_allowance(lane)) {
        lane->foreground_cut_at = now;
        note_trouble(lane, true);
    }
    lane->recent_delay += (delay - lane->recent_delay) / 8;
}

/* A prompt that waits far longer than those ahead of it can explain has found the batch full. */
static void note_full_batch(struct lane *lane, const struct ticket *ticket,
                            const struct first_token *seen, int64_t now) {
    lane_note_silence(lane, full_batch_margin(lane), now);
    int64_t wait = seen->ttft - (lane->silence - ticket->silence_before);
    lane->most_running = MAX(lane->most_running, all_in_flight(lane) - lane->awaiting_count -
                                                     lane->others.awaiting_count);
    if (wait > 2 * unloaded_ttft(&lane->unloaded, seen->taken_in) + full_batch_margin(lane)) {
        bool is_same = llabs(lane->most_running - lane->batch_size) <= lane->batch_size / 8;
        if (!is_same)
            lane->batch_trust_ms = BATCH_TRUST_MS;
        else if (now > clock_after_ms(lane->batch_seen_at, BATCH_TRUST_MS / 2))
            lane->batch_trust_ms = MIN(4 * lane->batch_trust_ms, RECORD_MS);
        lane->batch_size = lane->most_running;
        lane->batch_seen_at = now;
    } else if (lane->batch_size != NONE &&
               lane->most_running > lane->batch_size + lane->batch_size / 4) {
        lane->batch_size = NONE;
    }
}

static struct first_token observe(const struct lane *lane, const struct ticket *ticket,
                                  int64_t now) {
    int64_t load = prompt_load(ticket->input_tokens);
    return (struct first_token){.taken_in = lane->taken_in - ticket->taken_in_before + load,
                                .ttft = now - ticket->granted_at,
                                .unloaded_ttft = unloaded_ttft(&lane->unloaded, load)};
}

void lane_first_token(struct lane *lane, struct ticket *ticket, int64_t now) {
    int64_t load = prompt_load(ticket->input_tokens);
    if (ticket->awaits_first_token) {
        stop_awaiting(lane, ticket);
        forget_overtaken(lane, ticket);
        unloaded_note(&lane->unloaded, load, now - ticket->granted_at, ticket->was_alone, now);
        struct first_token seen = observe(lane, ticket, now);
        note_full_batch(lane, ticket, &seen, now);
        adjust_windows(lane, &seen, now);
    }
    lane->taken_in += load;
    if (ticket_is_foreground(ticket) && !link_is_listed(&ticket->link)) {
        list_append(&lane->running, &ticket->link);
        lane->running_count++;
    }
}

static void leave_whole(struct lane *lane, const struct ticket *ticket,
                        const struct ticket_end *end, int64_t now) {
    bool foreground = ticket_is_foreground(ticket);
    int64_t took = now - ticket->granted_at;
    if (foreground) {
        int64_t pace = end->output_tokens >= PACE_TOKENS ? took / end->output_tokens : NONE;
        if (end->completed && pace != NONE)
            lane_note_tpot(lane, pace, now);
        bool was_late = took > (ticket->deadline - ticket->granted_at) / 10 * 8;
        note_trouble(lane, was_late || pace > lane_guarded_pace(lane, ticket));
        lane->foreground_whole.had_trouble |= was_late && lane->foreground_whole.round_was_full;
    }
    moving_limit_leave(limit_for(lane, ticket), service_of(end->input_tokens, end->output_tokens),
                       foreground || !has_foreground(lane, now), now);
}

void lane_leave(struct lane *lane, struct ticket *ticket, const struct ticket_end *end,
                int64_t now) {
    if (ticket->awaits_first_token) {
        /* Its wait is only a lower bound, which can close the windows but not open them. */
        struct first_token seen = observe(lane, ticket, now);
        stop_awaiting(lane, ticket);
        if (seen.unloaded_ttft != NONE &&
            seen.ttft > 2 * seen.unloaded_ttft + UNWATCHED_ALLOWANCE_MS * NS_PER_MS)
            adjust_windows(lane, &seen, now);
    } else if (link_is_listed(&ticket->link)) {
        link_remove(&ticket->link);
        lane->running_count--;
    }
    if (ticket->streams && end->completed)
        lane_note_final_pace(lane, ticket, now);
    if (end->throttled) {
        lane->background_window = 0;
        note_trouble(lane, true);
        lane->foreground_whole.had_trouble |= ticket_is_foreground(ticket);
    }
    if (!ticket->streams)
        leave_whole(lane, ticket, end, now);
    if (ticket_is_foreground(ticket))
        lane->foreground_seen_at = now;
    lane->foreground_in_flight -= ticket_is_foreground(ticket);
    lane->in_flight--;
}

int64_t lane_expected_ttft(const struct lane *lane, const struct ticket *ticket) {
    int64_t unloaded = unloaded_ttft(&lane->unloaded, prompt_load(ticket->input_tokens));
    return ticket->streams && unloaded != NONE ? unloaded + lane->recent_delay : 0;
}

struct lane_load lane_report_load(struct lane *lane, int64_t now) {
    lane_judge_pace(lane, now);
    int64_t target = has_own_foreground(lane, now) ? MAX(lane->foreground_ttft_target, 1) : 0;
    return (struct lane_load){lane->in_flight,
                              lane->awaiting_count,
                              lane->running_count,
                              target,
                              .unloaded_tpot = MAX(lane->unloaded_tpot, 0),
                              .delay = present_delay(lane, now),
                              .slow = lane->is_slow_for_any,
                              .troubles = lane->troubles};
}
