#include "services/runtime/pressure.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/policy/budget/rules.h"
#include "core/policy/budget/signals.h"
#include "lib/base/list.h"
#include "lib/base/lock.h"

enum condition { ON_TTFT, ON_FAILURES, ON_ERROR_BUDGET, ON_QUEUE, ON_IN_FLIGHT, CONDITION_COUNT };

/* What a workflow's pressures share across reloads. The last to leave frees it. */
struct history {
    pthread_mutex_t lock; /* also guards each pressure's link and watches */
    struct link pressures;
    struct signals signals;
    int64_t queued, in_flight; /* as last seen */
};

/* One pressure rule. */
struct watch {
    size_t rule;
    double thresholds[CONDITION_COUNT]; /* NAN where the rule has no such condition */
    struct hysteresis hystereses[CONDITION_COUNT];
};

struct pressure {
    struct link link;
    struct history *history;
    const struct workflow *workflow;
    _Atomic uint64_t pressed;
    _Atomic int64_t valid_until; /* unless a call ends first */
    bool watches_demand;
    size_t watch_count;
    struct watch watches[];
};

static size_t count_pressure_rules(const struct workflow *workflow) {
    size_t count = 0;
    for (size_t i = 0; i < workflow->rule_count; i++)
        count += rule_is_pressure(&workflow->rules[i]);
    return count;
}

bool pressure_is_needed(const struct workflow *workflow) {
    return count_pressure_rules(workflow) > 0;
}

/* Returns whether all of its conditions hold. */
static bool step_watch(struct watch *watch, const struct reading *readings, int64_t now,
                       int64_t *valid_until) {
    bool holds = true;
    for (size_t i = 0; i < CONDITION_COUNT; i++) {
        if (isnan(watch->thresholds[i]))
            continue;
        watch->hystereses[i] =
            hysteresis_step(watch->hystereses[i], readings[i], watch->thresholds[i], now);
        holds &= watch->hystereses[i].on;
        *valid_until = MIN(*valid_until, hysteresis_release_at(watch->hystereses[i]));
    }
    return holds;
}

static void judge(struct pressure *pressure) {
    const struct signals *signals = &pressure->history->signals;
    const struct reading readings[CONDITION_COUNT] = {
        [ON_TTFT] = signals_ttft_p95_ms(signals),
        [ON_QUEUE] = {(double)pressure->history->queued, true},
        [ON_IN_FLIGHT] = {(double)pressure->history->in_flight, true},
        [ON_FAILURES] = signals_failure_rate(signals),
        [ON_ERROR_BUDGET] =
            signals_error_budget_spent(signals, pressure->workflow->budget.error_budget)};
    int64_t valid_until = signals_next_change(signals);
    uint64_t pressed = 0;
    for (size_t i = 0; i < pressure->watch_count; i++)
        if (step_watch(&pressure->watches[i], readings, signals->now, &valid_until))
            pressed |= UINT64_C(1) << pressure->watches[i].rule;
    atomic_store_explicit(&pressure->pressed, pressed, memory_order_relaxed);
    atomic_store_explicit(&pressure->valid_until, valid_until, memory_order_release);
}

static void judge_all(struct history *history) {
    LIST_EACH(member, &history->pressures)
        judge(CONTAINER_OF(member, struct pressure, link));
}

/* Replays each change that fell due with nobody looking, so that a quiet spell counts as calm from
 * its true start. There are at most as many as the windows have slots. */
static void catch_up(struct history *history, int64_t now) {
    struct signals *signals = &history->signals;
    for (int64_t due; (due = signals_next_change(signals)) <= now;) {
        signals_advance(signals, due);
        judge_all(history);
    }
    signals_advance(signals, MAX(now, signals->now)); /* another thread's time may be later */
}

static struct history *history_new(void) {
    struct history *history = calloc(1, sizeof *history);
    if (!history)
        return NULL;
    pthread_mutex_init(&history->lock, NULL);
    list_init(&history->pressures);
    return history;
}

static double threshold_of(int64_t count) {
    return count == NONE ? NAN : (double)count;
}

static void add_watch(struct pressure *pressure, size_t index, const struct pressure *previous) {
    const struct rule *rule = &pressure->workflow->rules[index];
    pressure->watches_demand |= rule_watches_demand(rule);
    struct watch *watch = &pressure->watches[pressure->watch_count++];
    *watch = (struct watch){.rule = index,
                            .thresholds = {[ON_TTFT] = threshold_of(rule->when.ttft_p95_ms_over),
                                           [ON_QUEUE] = threshold_of(rule->when.queue_depth_over),
                                           [ON_IN_FLIGHT] = threshold_of(rule->when.in_flight_over),
                                           [ON_FAILURES] = rule->when.failure_rate_over,
                                           [ON_ERROR_BUDGET] = rule->when.error_budget_spent_over}};
    for (size_t i = 0; previous && i < previous->watch_count; i++) {
        const struct watch *old = &previous->watches[i];
        if (strcmp(previous->workflow->rules[old->rule].name, rule->name) != 0)
            continue;
        for (size_t j = 0; j < CONDITION_COUNT; j++)
            if (!isnan(watch->thresholds[j]))
                watch->hystereses[j] = old->hystereses[j];
    }
}

struct pressure *pressure_new(const struct workflow *workflow, struct pressure *previous) {
    size_t count = count_pressure_rules(workflow);
    struct pressure *pressure =
        count ? calloc(1, sizeof *pressure + count * sizeof(struct watch)) : NULL;
    struct history *history = !pressure ? NULL : previous ? previous->history : history_new();
    if (!history) {
        free(pressure);
        return NULL;
    }
    pressure->history = history;
    pressure->workflow = workflow;
    HOLD_LOCK(&history->lock);
    for (size_t i = 0; i < workflow->rule_count; i++)
        if (rule_is_pressure(&workflow->rules[i]))
            add_watch(pressure, i, previous);
    list_append(&history->pressures, &pressure->link);
    judge(pressure);
    return pressure;
}

void pressure_free(struct pressure *pressure) {
    if (!pressure)
        return;
    struct history *history = pressure->history;
    pthread_mutex_lock(&history->lock);
    link_remove(&pressure->link);
    bool was_last = list_is_empty(&history->pressures);
    pthread_mutex_unlock(&history->lock);
    free(pressure);
    if (was_last) {
        pthread_mutex_destroy(&history->lock);
        free(history);
    }
}

/* `trace` may be NULL. */
static void update(struct history *history, const struct trace *trace, int64_t now) {
    HOLD_LOCK(&history->lock);
    catch_up(history, now);
    if (trace)
        signals_add(&history->signals, trace);
    judge_all(history);
}

void pressure_add(struct pressure *pressure, const struct trace *trace, int64_t now) {
    if (pressure)
        update(pressure->history, trace, now);
}

bool pressure_watches_demand(const struct pressure *pressure) {
    return pressure && pressure->watches_demand;
}

/* Other workflows move these figures unseen. The lower of two looks stands for the time between
 * them, so that a backlog which went away in a quiet spell does not press the next call. */
void pressure_note_demand(struct pressure *pressure, int64_t queued, int64_t in_flight,
                          int64_t now) {
    if (!pressure)
        return;
    struct history *history = pressure->history;
    HOLD_LOCK(&history->lock);
    history->queued = MIN(history->queued, queued);
    history->in_flight = MIN(history->in_flight, in_flight);
    judge_all(history);
    catch_up(history, now);
    history->queued = queued;
    history->in_flight = in_flight;
    judge_all(history);
}

uint64_t pressure_read(struct pressure *pressure, int64_t now) {
    if (!pressure)
        return 0;
    if (now >= atomic_load_explicit(&pressure->valid_until, memory_order_acquire))
        update(pressure->history, NULL, now);
    return atomic_load_explicit(&pressure->pressed, memory_order_relaxed);
}
