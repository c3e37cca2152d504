#include "services/upstream/admission.h"

#include <stdlib.h>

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

static void on_mail(struct task *mail) {
    struct permit *permit = CONTAINER_OF(mail, struct permit, mail);
    pthread_mutex_lock(&permit->admission->lock);
    permit->is_mailed = false;
    pthread_mutex_unlock(&permit->admission->lock);
    loop_post(permit->loop, permit->wake);
}

static void grant_all(struct admission *a, int64_t now) {
    for (struct queue_entry *entry;
         a->scheduler.queued && (entry = scheduler_next(&a->scheduler, now));)
        send_mail(CONTAINER_OF(entry, struct permit, entry));
}

/* The newest entry keeps the time, as it is likely to wait longest. */
static void unlock(struct admission *a) {
    struct scheduler *scheduler = &a->scheduler;
    if (a->timekeeper && a->timekeeper->entry.state != QUEUE_ENTRY_QUEUED)
        a->timekeeper = NULL;
    if (!a->timekeeper && scheduler->queued)
        send_mail(a->timekeeper =
                      CONTAINER_OF(scheduler->arrivals.previous, struct permit, entry.link));
    if (scheduler->queued != a->queued)
        queued_in_all += scheduler->queued - atomic_exchange(&a->queued, scheduler->queued);
    bool has_limits =
        scheduler->concurrency != CONCURRENCY_UNLIMITED || rate_meter_has_limits(&scheduler->meter);
    atomic_store_explicit(&a->has_limits, has_limits, memory_order_relaxed);
    pthread_mutex_unlock(&a->lock);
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

int64_t admission_queued(const struct admission *a) {
    return atomic_load_explicit(a ? &a->queued : &queued_in_all, memory_order_relaxed);
}

struct permit *permit_new(struct admission *a, struct loop *loop, struct task *wake) {
    struct permit *permit = malloc(sizeof *permit);
    if (permit)
        *permit = (struct permit){.admission = a, .loop = loop, .wake = wake, .mail.run = on_mail};
    return permit;
}

bool permit_try(struct permit *permit, int64_t now) {
    struct admission *a = permit->admission;
    pthread_mutex_lock(&a->lock);
    bool granted = scheduler_try(&a->scheduler, &permit->entry, now);
    unlock(a);
    return granted;
}

bool permit_enqueue(struct permit *permit, int64_t limit, int64_t now) {
    struct admission *a = permit->admission;
    /* A full queue of bulk work must not shut out the calls that would go ahead of it. */
    if (!queue_entry_is_foreground(&permit->entry))
        limit -= limit / 10;
    bool queued = queued_in_all++ < limit; /* holds the place until unlock counts it */
    pthread_mutex_lock(&a->lock);
    queued = queued && scheduler_enqueue(&a->scheduler, &permit->entry, now);
    grant_all(a, now);
    unlock(a);
    queued_in_all--;
    return queued;
}

struct permit_news permit_poll(struct permit *permit, int64_t now) {
    struct admission *a = permit->admission;
    struct permit_news news = {.ask_again_at = NEVER};
    pthread_mutex_lock(&a->lock);
    if (a->timekeeper == permit) {
        grant_all(a, now);
        news.ask_again_at = clock_after_ms(now, SCHEDULER_TICK_MS);
    }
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
    const struct queue_entry_end unsent = {.unsent = true, .retry_after_ms = NONE};
    scheduler_leave(&a->scheduler, &permit->entry, end ? end : &unsent, now);
    grant_all(a, now);
    bool is_mailed = permit->is_mailed;
    unlock(a);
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
    a->scheduler.windows[replica].told = *facts;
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
