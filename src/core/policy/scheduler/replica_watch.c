/* Judges each request in flight against the cost model: whether a prompt is late, and how much
 * slack the protected streams have. */
#include <math.h>

#include "core/policy/scheduler/replica_window.h"

enum { PACE_TOKENS = 8 }; /* before a stream's pace means anything */

bool replica_is_blocked(const struct queue_entry *entry, int64_t since,
                        const struct replica_pace *pace) {
    double target = (double)targets_of(entry).ttft;
    return queue_entry_is_protected(entry) &&
           (double)(pace->now - since) >
               fmax((double)entry->expected_ttft + pace->latency + target / 8, target / 4);
}

static void watch_prompt(struct replica_window *w, const struct queue_entry *entry,
                         const struct replica_pace *pace) {
    double age = (double)(pace->now - entry->granted_at), target = (double)targets_of(entry).ttft;
    w->own.late += age > pace->latency + 1.5 * (double)entry->expected_ttft + target / 4;
    w->own.blocked += replica_is_blocked(entry, entry->granted_at, pace);
    /* For a while, a place may come free by itself. It is worth longer if one is sure to. */
    double own = engine_prompt_time(&w->engine, (double)entry->input_tokens, true);
    bool is_next = w->all.in_flight - 1 == replica_capacity(w).requests &&
                   age + pace->next_end + pace->step + own < 0.8 * target;
    w->own.overdue += queue_entry_is_protected(entry) && !is_next &&
                      age + fmax(replica_intake_time(w) - target / 4, 0) > target / 4;
}

static void watch_whole(struct replica_window *w, const struct queue_entry *entry, int64_t now) {
    if (!queue_entry_is_protected(entry) || entry->start == START_SEEN ||
        now - entry->granted_at <= targets_of(entry).ttft / 4)
        return;
    w->own.overdue += w->all.in_flight > replica_capacity(w).requests;
    w->own.blocked += entry->start == START_DENIED;
}

/* Gives its slack. */
static double watch_stream(struct replica_window *w, const struct queue_entry *entry,
                           const struct replica_pace *pace) {
    int64_t from = queue_entry_published(&entry->paced_from);
    /* It is paused for its client, or has a fault of its own. */
    if (!entry->awaits_first_token && (!from || replica_has_set_aside(w, entry)))
        return INFINITY;
    if (from && entry->tpot_target != NONE && entry->seen_tokens >= PACE_TOKENS)
        w->slow += (double)(pace->now - from) / (double)entry->seen_tokens >
                   0.9 * replica_tpot_target(w, entry->tpot_target);
    return w->weighs_room ? replica_stream_slack(w, entry, pace->step, pace->now) : INFINITY;
}

static struct replica_pace pace_of(const struct replica_window *w, int64_t now) {
    const struct engine_estimate *e = &w->engine;
    int64_t longest_prompt = 0, fewest_left = INT32_MAX;
    LIST_EACH(link, &w->entries) {
        const struct queue_entry *entry = queue_entry_of(link);
        if (entry->awaits_first_token)
            longest_prompt = MAX(longest_prompt, entry->input_tokens);
        else if (entry->streams && entry->output_cap != NONE)
            fewest_left = MIN(fewest_left, MAX(entry->output_cap - entry->produced, 1));
    }
    double tokens = (double)w->all.tokens;
    return (struct replica_pace){
        .now = now,
        .step = engine_step_time(e, (double)w->all.in_flight, tokens),
        .latency = engine_latency(e),
        .longest_prompt = longest_prompt,
        .next_end = (double)fewest_left * engine_step_time(e, (double)w->all.running, tokens) +
                    engine_prompt_time(e, (double)w->all.prompt_tokens[false], false)};
}

double replica_watch(struct replica_window *w, int64_t now) {
    struct replica_pace pace = pace_of(w, now);
    double slack = (double)NEVER / 2;
    w->slow = 0;
    LIST_EACH(link, &w->entries) {
        const struct queue_entry *entry = queue_entry_of(link);
        if (!entry->streams)
            watch_whole(w, entry, now);
        if (!entry->streams || queue_entry_is_leaving(entry))
            continue;
        if (entry->awaits_first_token)
            watch_prompt(w, entry, &pace);
        double own = queue_entry_is_protected(entry) ? watch_stream(w, entry, &pace) : INFINITY;
        slack = MIN(own, slack);
    }
    replica_full_judge(w, &pace);
    return slack;
}
