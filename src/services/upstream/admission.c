#include "services/upstream/admission.h"

#include <stdlib.h>

#include "core/policy/scheduler/spare_room.h"
#include "lib/base/lock.h"

struct admission {
    pthread_mutex_t lock;
    _Atomic int references;
    _Atomic bool has_limits;
    _Atomic int64_t queued;
    _Atomic int64_t queued_elsewhere, in_flight_elsewhere; /* on other nodes */
    struct permit *timekeeper;
    struct scheduler scheduler;
};

static _Atomic int64_t queued_in_all;

struct admission *admission_new(size_t replica_count) {
    struct admission *a = calloc(1, sizeof *a);
    if (!a || !scheduler_init(&a->scheduler, replica_count)) {
        free(a);
        return NULL;
    }
    pthread_mutex_init(&a->lock, NULL);
    a->references = 1;
    return a;
}

struct admission *admission_hold(struct admission *a) {
    a->references++;
    return a;
}

void admission_release(struct admission *a) {
    if (!a || --a->references)
        return;
    scheduler_free(&a->scheduler);
    pthread_mutex_destroy(&a->lock);
    free(a);
}

static void send_mail(struct permit *permit) {
    if (!permit->is_mailed)
        loop_send(permit->loop, &permit->mail);
    permit->is_mailed = true;
}

static void tell(struct queue_entry *entry) {
    struct permit *permit = CONTAINER_OF(entry, struct permit, entry);
    permit->has_news = true;
    send_mail(permit);
}

static void grant_all(struct admission *a, int64_t now) {
    struct queue_entry *entry;
    while ((entry = scheduler_next(&a->scheduler, now)))
        tell(entry);
    while ((entry = scheduler_next_preempted(&a->scheduler, now)))
        tell(entry);
}

static void unlock(struct admission *a) {
    struct scheduler *scheduler = &a->scheduler;
    struct queue_entry *keeper = scheduler_needs_ticks(scheduler);
    if (!keeper)
        a->timekeeper = NULL;
    else if (!a->timekeeper)
        send_mail(a->timekeeper = CONTAINER_OF(keeper, struct permit, entry));
    if (scheduler->queued != a->queued)
        queued_in_all += scheduler->queued - atomic_exchange(&a->queued, scheduler->queued);
    atomic_store_explicit(&a->has_limits, scheduler_has_limits(scheduler), memory_order_relaxed);
    pthread_mutex_unlock(&a->lock);
}

static void on_mail(struct task *mail) {
    struct permit *permit = CONTAINER_OF(mail, struct permit, mail);
    HOLD_LOCK(&permit->admission->lock);
    if (permit->has_news)
        loop_post(permit->loop, permit->wake);
    if (permit->admission->timekeeper == permit)
        timer_wake_by(permit->loop, &permit->timer, clock_after_ms(clock_now(), SCHEDULER_TICK_MS));
    permit->is_mailed = permit->has_news = false;
}

static void on_tick(struct task *tick) {
    struct permit *permit = CONTAINER_OF(tick, struct permit, tick);
    struct admission *a = permit->admission;
    int64_t now = clock_now();
    pthread_mutex_lock(&a->lock);
    if (a->timekeeper == permit) {
        grant_all(a, now);
        timer_wake_by(permit->loop, &permit->timer, clock_after_ms(now, SCHEDULER_TICK_MS));
    }
    unlock(a);
}

void admission_expect(struct admission *a, const struct config *config,
                      const struct upstream *upstream) {
    struct targets configured = foreground_configured(config, upstream);
    HOLD_LOCK(&a->lock);
    scheduler_expect(&a->scheduler, configured);
}

void admission_configure(struct admission *a, const struct upstream *upstream) {
    pthread_mutex_lock(&a->lock);
    scheduler_configure(&a->scheduler, upstream->concurrency, upstream->requests_per_minute,
                        upstream->tokens_per_minute);
    unlock(a);
}

bool admission_has_limits(const struct admission *a) {
    return atomic_load_explicit(&a->has_limits, memory_order_relaxed);
}

bool admission_has_spare_room(struct admission *a, int64_t now) {
    HOLD_LOCK(&a->lock);
    return scheduler_has_spare_room(&a->scheduler, now);
}

int64_t admission_queued(const struct admission *a) {
    return atomic_load_explicit(a ? &a->queued : &queued_in_all, memory_order_relaxed);
}

static struct minute_bucket refilled(struct minute_bucket bucket, int64_t passed) {
    double minutes = (double)MAX(passed, 0) / (60.0 * NS_PER_S);
    bucket.level = MIN(bucket.level + bucket.per_minute * minutes, bucket.per_minute);
    return bucket;
}

void admission_rates(struct admission *a, struct minute_bucket rates[RATE_UNIT_COUNT],
                     int64_t now) {
    HOLD_LOCK(&a->lock);
    const struct rate_meter *meter = &a->scheduler.meter;
    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++) {
        struct minute_bucket own = refilled(meter->configured[unit], now - meter->updated_at);
        struct minute_bucket learned = refilled(meter->learned[unit], now - meter->updated_at);
        bool is_learned = learned.per_minute && (!own.per_minute || learned.level < own.level);
        rates[unit] = is_learned ? learned : own;
    }
}

struct permit *permit_new(struct admission *a, struct loop *loop, struct task *wake) {
    struct permit *permit = malloc(sizeof *permit);
    if (permit)
        *permit = (struct permit){.admission = a,
                                  .loop = loop,
                                  .wake = wake,
                                  .mail.run = on_mail,
                                  .timer.wake = &permit->tick,
                                  .tick.run = on_tick};
    return permit;
}

bool permit_try(struct permit *permit, int64_t now) {
    struct admission *a = permit->admission;
    pthread_mutex_lock(&a->lock);
    bool granted = scheduler_try(&a->scheduler, &permit->entry, now);
    if (granted)
        grant_all(a, now);
    unlock(a);
    return granted;
}

bool permit_enqueue(struct permit *permit, int64_t limit, int64_t now) {
    struct admission *a = permit->admission;
    int64_t ahead = queued_in_all++; /* holds the place until unlock counts it */
    pthread_mutex_lock(&a->lock);
    bool queued = scheduler_enqueue_within(&a->scheduler, &permit->entry, ahead, limit, now);
    grant_all(a, now);
    unlock(a);
    queued_in_all--;
    return queued;
}

struct permit_news permit_poll(struct permit *permit, int64_t now) {
    struct admission *a = permit->admission;
    struct permit_news news = {0};
    pthread_mutex_lock(&a->lock);
    news.granted = permit->entry.state == QUEUE_ENTRY_GRANTED;
    if (!news.granted)
        news.forecast = scheduler_forecast(&a->scheduler, &permit->entry, now);
    unlock(a);
    return news;
}

void permit_first_token(struct permit *permit, int64_t now) {
    struct admission *a = permit->admission;
    pthread_mutex_lock(&a->lock);
    scheduler_first_token(&a->scheduler, &permit->entry, now);
    grant_all(a, now);
    unlock(a);
}

void permit_free(struct permit *permit, const struct queue_entry_end *end) {
    if (!permit)
        return;
    struct admission *a = permit->admission;
    int64_t now = clock_now();
    pthread_mutex_lock(&a->lock);
    scheduler_leave(&a->scheduler, &permit->entry, end, now);
    grant_all(a, now);
    bool is_mailed = permit->is_mailed;
    if (a->timekeeper == permit)
        a->timekeeper = NULL;
    unlock(a);
    timer_stop(permit->loop, &permit->timer);
    task_cancel(&permit->tick);
    if (is_mailed)
        loop_recall(permit->loop, &permit->mail);
    free(permit);
}

void admission_learn(struct admission *a, struct permit *permit, const struct reported_rates *rates,
                     int64_t sent_at) {
    int64_t now = clock_now();
    pthread_mutex_lock(&a->lock);
    struct rate_meter *meter = &a->scheduler.meter;
    struct queue_entry unmetered = {.granted_at = sent_at};
    memcpy(unmetered.charged, meter->charged, sizeof unmetered.charged);
    rate_meter_learn(meter, permit ? &permit->entry : &unmetered, rates, now);
    grant_all(a, now);
    unlock(a);
}

void admission_note_engine(struct admission *a, size_t replica, const struct engine_facts *facts) {
    pthread_mutex_lock(&a->lock);
    scheduler_note_engine(&a->scheduler, replica, facts, clock_now());
    unlock(a);
}

void admission_note_cache(struct admission *a, const struct cached_prefix *news) {
    int64_t now = clock_now();
    pthread_mutex_lock(&a->lock);
    rate_meter_note_cache(&a->scheduler.meter, news, now);
    grant_all(a, now);
    unlock(a);
}

void admission_partition(struct admission *a, int64_t nodes, bool only_new) {
    pthread_mutex_lock(&a->lock);
    if (!only_new || !a->scheduler.is_shared)
        scheduler_partition(&a->scheduler, nodes);
    a->queued_elsewhere = a->in_flight_elsewhere = 0;
    unlock(a);
}

bool admission_report(struct admission *a, struct scheduler_report *report, int64_t now) {
    HOLD_LOCK(&a->lock);
    bool matters =
        a->has_limits || a->scheduler.in_flight || a->scheduler.queued || a->queued_elsewhere;
    scheduler_report(&a->scheduler, report, now);
    report->demand = (struct node_demand){.queued = a->scheduler.queued};
    return matters;
}

bool admission_hear(struct admission *a, const struct scheduler_report *reports, size_t count,
                    int64_t now) {
    int64_t turn = clock_unix_us() / 1000000;
    struct node_demand others = {0};
    for (size_t i = 1; i < count; i++) {
        others.queued += reports[i].demand.queued;
        others.in_flight += reports[i].demand.in_flight;
    }
    a->queued_elsewhere = others.queued;
    a->in_flight_elsewhere = others.in_flight;
    pthread_mutex_lock(&a->lock);
    bool wants_more = scheduler_hear(&a->scheduler, reports, count, turn, now);
    grant_all(a, now);
    unlock(a);
    return wants_more;
}

struct node_demand admission_elsewhere(const struct admission *a) {
    return (struct node_demand){a->queued_elsewhere, a->in_flight_elsewhere};
}
