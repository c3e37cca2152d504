/* Drives a scheduler as an admission does. A live attempt publishes its pace with each token; here
 * that is worked out only when the scheduler is about to look. */
#include <stdlib.h>

#include "core/policy/routing/queueing.h"
#include "features/whatif/call.h"

/* While nothing changes, ticks grow to this share of the time since something did. */
enum { TICK_DIVISOR = 4, CALM_TICK_MS = 250, POLL_MS = 1000 };

static void publish_pace(struct replayed_attempt *attempt) {
    struct queue_entry *entry = &attempt->target.permit->entry;
    atomic_store_explicit(&entry->preemption, replayed_attempt_preemption(attempt),
                          memory_order_relaxed);
    if (!attempt->watched_from)
        return;
    int64_t later = MAX(replayed_attempt_tokens(attempt) - 1, 0);
    queue_entry_publish(&entry->paced_from, attempt->watched_from);
    queue_entry_publish(&entry->tokens, later);
    queue_entry_publish(
        &entry->last_token_at,
        attempt->engine
            ? MAX(engine_clock_reaches(attempt->engine->clock, attempt->sequence.last_token_at),
                  attempt->watched_from)
            : attempt->watched_from + (int64_t)(attempt->fate.pace * (double)later));
}

/* As much as its engine told in the traces. */
static void tell_facts(struct queue *queue, size_t replica, const struct engine *engine) {
    const struct site *site = queue->site;
    struct engine_facts facts = {site->slots, site->kv_tokens, NONE, NONE, NONE};
    bool runs_engine = replay_runs_engine(queue->replay, site);
    if (site->tells_load && runs_engine) {
        facts.running = engine ? engine->metrics.running : 0;
        facts.waiting = engine ? engine->metrics.waiting : 0;
    }
    if (site->tells_kv_use && site->engine.fitted.options.kv_tokens > 0 && runs_engine)
        facts.kv_use = engine ? engine->metrics.kv_usage : 0;
    scheduler_note_engine(&queue->scheduler, replica, &facts, queue->published_at);
}

static void refresh(struct queue *queue) {
    struct replay *replay = queue->replay;
    if (queue->scheduler.concurrency != CONCURRENCY_AUTO || queue->published_at == replay->now)
        return;
    queue->published_at = replay->now;
    bool polls = replay->now >= clock_after_ms(queue->polled_at, POLL_MS);
    queue->polled_at = polls ? replay->now : queue->polled_at;
    for (size_t i = 0; queue->site && i < queue->upstream->replica_count; i++) {
        const struct engine *engine = engines_look(replay, queue->site, i);
        if (polls)
            tell_facts(queue, i, engine);
    }
    LIST_EACH(link, &queue->running)
        publish_pace(CONTAINER_OF(link, struct replayed_attempt, link));
}

static void wake_owner(struct queue *queue, struct queue_entry *entry) {
    struct place *place = CONTAINER_OF(entry, struct place, permit.entry);
    struct replay *replay = queue->replay;
    replay_wake_at(replay, place->attempt ? &place->attempt->wakeup : &place->call->wakeup,
                   replay->now);
    queue->changed_at = replay->now;
}

/* Under a fixed concurrency alone, only a call that leaves makes room. */
static bool needs_ticks(const struct scheduler *scheduler) {
    return scheduler_needs_ticks(scheduler) &&
           (scheduler->concurrency == CONCURRENCY_AUTO ||
            rate_meter_has_limits(&scheduler->meter) || scheduler->meter.background_paused_until);
}

/* None waits, and none could be asked to make room for another. */
static bool is_calm(const struct queue *queue) {
    bool has[2] = {false, false};
    for (const struct link *link = queue->running.next;
         !queue->scheduler.queued && link != &queue->running; link = link->next)
        has[queue_entry_is_protected(
            &CONTAINER_OF(link, struct replayed_attempt, link)->target.permit->entry)] = true;
    return !queue->scheduler.queued && !(has[false] && has[true]);
}

static int64_t next_tick(const struct queue *queue) {
    int64_t now = queue->replay->now, quiet = now - queue->changed_at;
    if (!needs_ticks(&queue->scheduler))
        return NEVER;
    return now + (is_calm(queue) ? MAX(CALM_TICK_MS * NS_PER_MS, quiet)
                                 : MAX(SCHEDULER_TICK_MS * NS_PER_MS, quiet / TICK_DIVISOR));
}

static void grant_all(struct queue *queue) {
    struct replay *replay = queue->replay;
    struct scheduler *scheduler = &queue->scheduler;
    struct queue_entry *entry;
    while ((entry = scheduler_next(scheduler, replay->now))) {
        queue->replay->queued--;
        wake_owner(queue, entry);
    }
    while ((entry = scheduler_next_preempted(scheduler, replay->now)))
        wake_owner(queue, entry);
    replay_wake_at(replay, &queue->tick, next_tick(queue));
}

static void on_tick(struct replay *replay, struct wakeup *tick) {
    (void)replay;
    refresh(CONTAINER_OF(tick, struct queue, tick));
    grant_all(CONTAINER_OF(tick, struct queue, tick));
}

bool queue_init(struct queue *queue, struct replay *replay, const struct upstream *upstream) {
    const struct map *sites = &replay->plan.history->sites_by_name;
    *queue = (struct queue){.replay = replay,
                            .site = MAP_FIND(sites, span_of(upstream->name), struct site, node),
                            .tick.run = on_tick};
    list_init(&queue->running);
    return scheduler_init(&queue->scheduler, upstream->replica_count);
}

void queue_configure(struct queue *queue, const struct config *config,
                     const struct upstream *upstream) {
    queue->upstream = upstream;
    scheduler_configure(&queue->scheduler, upstream->concurrency, upstream->requests_per_minute,
                        upstream->tokens_per_minute);
    scheduler_expect(&queue->scheduler, foreground_configured(config, upstream));
    replay_wake_at(queue->replay, &queue->tick,
                   queue->scheduler.queued ? queue->replay->now : NEVER);
}

static struct place *new_place(struct replayed_call *call, struct target *target) {
    struct place *place = replay_alloc(call->replay, sizeof *place);
    if (!place)
        return NULL;
    place->queue = state_of(call, target->model)->queue;
    place->call = call;
    target->permit = &place->permit;
    struct queue_entry *entry = &place->permit.entry;
    terms_describe_entry(&call->terms, call->start_time, entry);
    entry->tenant = span_hash(call->recorded->tenant);
    entry->user = span_hash(call->recorded->user);
    entry->weight = call->limits.weight;
    entry->streams = replayed_attempt_is_watched(call, target->model);
    queueing_describe_target(target, entry);
    entry->preemptions = call->dispatch.preemptions;
    entry->preemption = replayed_attempt_first_preemption(call, target->model);
    if (target->continues)
        queue_entry_continue_from(entry, replayed_attempt_all_tokens(call->attempt));
    refresh(place->queue);
    place->queue->changed_at = call->replay->now;
    return place;
}

static bool drop_place(struct target *target) {
    queue_leave(target->permit, NULL);
    target->permit = NULL;
    return false;
}

bool queue_try(struct replayed_call *call, struct target *target) {
    struct scheduler *scheduler = &state_of(call, target->model)->queue->scheduler;
    if (!queueing_needs_permit(&call->budget, scheduler_has_limits(scheduler)))
        return true;
    struct place *place = new_place(call, target);
    if (!place || !scheduler_try(scheduler, &place->permit.entry, call->replay->now))
        return drop_place(target);
    target->replica = place->permit.entry.replica;
    grant_all(place->queue);
    return true;
}

bool queue_enqueue(struct replayed_call *call, struct target *target) {
    struct replay *replay = call->replay;
    struct place *place = new_place(call, target);
    if (!place || !scheduler_enqueue_within(
                      &place->queue->scheduler, &place->permit.entry, replay->queued,
                      queueing_limit(&call->dispatch, call->gateway->config), replay->now))
        return drop_place(target);
    replay->queued++;
    grant_all(place->queue);
    return true;
}

/* The reply's head is taken to come at once. */
static void learn_rates(struct replayed_attempt *attempt, const struct reported_rates *rates) {
    struct queue *queue = state_of(attempt->call, attempt->target.model)->queue;
    struct queue_entry *entry = attempt->target.permit ? &attempt->target.permit->entry : NULL;
    struct queue_entry unmetered = {.granted_at = attempt->started_at};
    memcpy(unmetered.charged, queue->scheduler.meter.charged, sizeof unmetered.charged);
    rate_meter_learn(&queue->scheduler.meter, entry ? entry : &unmetered, rates,
                     attempt->started_at);
}

void queue_note_sent(struct replayed_attempt *attempt, const struct reported_rates *rates) {
    if ((attempt->source && attempt->source->allowance.has_limits) ||
        attempt->call->budget.class == CLASS_BACKGROUND)
        learn_rates(attempt, rates);
    if (!attempt->target.permit)
        return;
    struct place *place = place_of(attempt->target.permit);
    struct queue_entry *entry = &place->permit.entry;
    place->attempt = attempt;
    list_append(&place->queue->running, &attempt->link);
    if (entry->is_preempted)
        wake_owner(place->queue, entry);
    replay_wake_at(place->queue->replay, &place->queue->tick, next_tick(place->queue));
}

void queue_note_first_token(struct replayed_attempt *attempt) {
    if (!attempt->target.permit)
        return;
    struct queue *queue = place_of(attempt->target.permit)->queue;
    refresh(queue);
    scheduler_first_token(&queue->scheduler, &attempt->target.permit->entry, attempt->watched_from);
    publish_pace(attempt);
    queue->changed_at = attempt->watched_from;
    grant_all(queue);
}

void queue_leave(struct permit *permit, const struct queue_entry_end *end) {
    if (!permit)
        return;
    struct place *place = place_of(permit);
    struct queue *queue = place->queue;
    if (permit->entry.state != QUEUE_ENTRY_OUT) {
        refresh(queue);
        if (place->attempt)
            link_remove(&place->attempt->link);
        queue->replay->queued -= permit->entry.state == QUEUE_ENTRY_QUEUED;
        queue->changed_at = queue->replay->now;
        scheduler_leave(&queue->scheduler, &permit->entry, end, queue->changed_at);
        grant_all(queue);
    }
    free(place);
}
