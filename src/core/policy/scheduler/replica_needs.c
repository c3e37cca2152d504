/* What foreground needs of an engine, by the cost model: how short a step, how much room, and how
 * little pause. Other foreground calls arrive at random, so each figure has a margin in standard
 * deviations of that. */
#include <math.h>

#include "core/policy/scheduler/replica_window.h"

enum { USUAL_TPOT_MS = 50, SHORT_ANSWER = 16, UNSEEN_CALLS = 32, UNSEEN_CALL_TOKENS = 1024 };
enum { RATE_SHOWS_S = 3 };
#define TARGET_SHARE 0.9 /* the rest is for the model's error */

double replica_tpot_target(const struct replica_window *w, int64_t tpot) {
    double unloaded = engine_step_time(&w->engine, 1, w->foreground.input);
    return tpot == NEVER ? MAX((double)USUAL_TPOT_MS * NS_PER_MS, 2.5 * unloaded)
                         : MAX((double)tpot, 1.25 * unloaded);
}

/* A pause weighs most on a short answer. */
static double short_answer(const struct foreground *f) {
    return f->short_output > 0 ? fmax(f->short_output - 1, 1) : SHORT_ANSWER;
}

/* What is left for each token of a short answer, after the prompts that arrive meanwhile. */
static double step_allowed(const struct replica_window *w, double tpot, double deviations) {
    double tokens = short_answer(&w->foreground);
    return tpot -
           foreground_prompt_time(&w->foreground, &w->engine, tokens * tpot, deviations) / tokens;
}

void replica_needs(const struct replica_window *w, struct targets targets,
                   struct replica_load *load) {
    const struct foreground *f = &w->foreground;
    double tpot = replica_tpot_target(w, targets.tpot), alone = replica_step_time(w, 0, 0);
    load->ttft_target = targets.ttft;
    /* Where foreground alone is near its target, only work that adds little may run beside it. */
    load->step_limit = (int64_t)fmax(step_allowed(w, tpot * TARGET_SHARE, 2.5), 1.1 * alone) + 1;
    load->step_ceiling = (int64_t)fmax(step_allowed(w, tpot, 2), 1.3 * alone) + 1;
    int64_t yielding = w->all.in_flight - w->all.protected_count;
    bool can_take_back = w->all.preemptible * 2 >= yielding;
    double deviations = can_take_back ? 2.5 : 4;
    load->room = MAX(foreground_peak(f, deviations) - load->protected_count,
                     MAX((int64_t)sqrt((double)load->protected_count), 1));
    /* After a quiet spell, nothing tells how many will come, until their rate has shown. */
    int64_t slots = replica_capacity(w).requests;
    if (!can_take_back &&
        (!foreground_is_recent(f, w->surveyed_at) || f->span < RATE_SHOWS_S * NS_PER_S))
        load->room =
            MAX(load->room, slots < INT32_MAX ? MIN(slots / 4, UNSEEN_CALLS) : UNSEEN_CALLS / 4);
    load->room_tokens =
        load->room * (f->input > 0 ? (int64_t)(f->input + f->output) : UNSEEN_CALL_TOKENS);
}

double replica_stream_slack(const struct replica_window *w, const struct queue_entry *entry,
                            double step, int64_t now) {
    double tpot = replica_tpot_target(w, targets_of(entry).tpot) * TARGET_SHARE;
    int64_t from = queue_entry_published(&entry->paced_from);
    double done = from ? (double)entry->seen_tokens : 0, spent = from ? (double)(now - from) : 0;
    double least = short_answer(&w->foreground);
    if (entry->output_cap > 0)
        least = fmin(least, (double)entry->output_cap - 1);
    double left = fmax(least - done, 1);
    return (done + left) * tpot - spent - left * step -
           foreground_prompt_time(&w->foreground, &w->engine, left * tpot, 2.5);
}
