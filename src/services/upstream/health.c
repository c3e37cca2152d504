#include "services/upstream/health.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "lib/base/clock.h"
#include "lib/base/lock.h"

enum { WORKLOADS = 16, NAMES = 8, REFUSAL_KEPT_MS = 600000 };

struct workload {
    uint64_t key;
    int64_t heard_at; /* the last sample or probe */
    int64_t asked_at; /* the latest start of a wait that has been sampled */
    struct series series[MEASURE_COUNT];
};

struct health {
    pthread_mutex_t lock;
    _Atomic int references;
    struct workload all, workloads[WORKLOADS];
    struct calibration calibration;
    struct remembered {
        uint64_t name;
        struct edit_record edits;
        int64_t used_at, refused_until;
    } names[NAMES];
    _Atomic bool has_refusals;
    struct breaker subrequests[SUBREQUEST_KINDS];
    size_t replica_count;
    struct breaker breakers[];
};

struct health *health_new(size_t replica_count) {
    struct health *health = calloc(1, sizeof *health + replica_count * sizeof health->breakers[0]);
    if (health) {
        pthread_mutex_init(&health->lock, NULL);
        health->references = 1;
        health->replica_count = replica_count;
    }
    return health;
}

struct health *health_hold(struct health *health) {
    health->references++;
    return health;
}

void health_release(struct health *health) {
    if (health && --health->references == 0) {
        pthread_mutex_destroy(&health->lock);
        free(health);
    }
}

static struct workload *find(struct health *health, uint64_t key) {
    for (size_t i = 0; i < WORKLOADS && health->workloads[i].heard_at; i++)
        if (health->workloads[i].key == key)
            return &health->workloads[i];
    return NULL;
}

static struct workload *replace_oldest(struct health *health, uint64_t key) {
    struct workload *oldest = &health->workloads[0];
    for (size_t i = 1; i < WORKLOADS; i++)
        if (health->workloads[i].heard_at < oldest->heard_at)
            oldest = &health->workloads[i];
    *oldest = (struct workload){.key = key};
    return oldest;
}

struct health_view health_look(struct health *health, uint64_t workload, bool streams,
                               int64_t now) {
    struct health_view view = {.speed = {NONE, NONE, NONE}};
    enum measure wait = streams ? MEASURE_FIRST_CONTENT : MEASURE_WHOLE_REPLY;
    HOLD_LOCK(&health->lock);
    for (size_t i = 0; i < health->replica_count; i++) {
        view.down |= (uint64_t)health->breakers[i].open << i;
        view.busy |= (uint64_t)(now < health->breakers[i].busy_until) << i;
    }
    const struct workload *own = find(health, workload);
    if (own)
        view.speed = (struct speed){.wait = series_median(&own->series[wait]),
                                    .least_wait = series_least(&own->series[wait]),
                                    .tpot = series_median(&own->series[MEASURE_TPOT])};
    view.usual_wait = view.speed.wait != NONE ? series_usual(&own->series[wait])
                                              : series_median(&health->all.series[wait]);
    return view;
}

int health_claim_replica_probe(struct health *health, const struct breaker_settings *settings,
                               int64_t now) {
    HOLD_LOCK(&health->lock);
    for (size_t i = 0; i < health->replica_count; i++)
        if (breaker_claim_probe(&health->breakers[i], settings, now))
            return (int)i;
    return NONE;
}

bool health_claim_speed_probe(struct health *health, uint64_t workload, int64_t interval_ms,
                              int64_t now) {
    HOLD_LOCK(&health->lock);
    struct workload *own = find(health, workload);
    bool due = own && now >= clock_after_ms(own->heard_at, interval_ms);
    if (due)
        own->heard_at = now;
    return due;
}

static int note(struct health *health, struct breaker *breaker,
                const struct breaker_settings *settings, enum sign sign, int64_t attempt_started_at,
                int64_t now) {
    HOLD_LOCK(&health->lock);
    bool was_open = breaker->open;
    breaker_note(breaker, settings, sign, attempt_started_at, now);
    return breaker->open - was_open;
}

int health_note_sign(struct health *health, size_t replica, const struct breaker_settings *settings,
                     enum sign sign, int64_t attempt_started_at, int64_t now) {
    return note(health, &health->breakers[replica], settings, sign, attempt_started_at, now);
}

int health_note_subrequest(struct health *health, size_t kind,
                           const struct breaker_settings *settings, enum sign sign,
                           int64_t started_at, int64_t now) {
    return note(health, &health->subrequests[kind], settings, sign, started_at, now);
}

bool health_admits_subrequest(struct health *health, size_t kind,
                              const struct breaker_settings *settings, int64_t now) {
    struct breaker *breaker = &health->subrequests[kind];
    HOLD_LOCK(&health->lock);
    return !breaker->open || breaker_claim_probe(breaker, settings, now);
}

void health_note_busy(struct health *health, size_t replica, int64_t until) {
    HOLD_LOCK(&health->lock);
    health->breakers[replica].busy_until = MAX(health->breakers[replica].busy_until, until);
}

void health_note_speed(struct health *health, uint64_t workload, enum measure measure,
                       int64_t sample, bool from_probe, int64_t now) {
    HOLD_LOCK(&health->lock);
    struct workload *own = find(health, workload);
    if (!own)
        own = replace_oldest(health, workload);
    series_add(&health->all.series[measure], sample);
    bool is_wait = measure != MEASURE_TPOT;
    int64_t asked_at = is_wait ? now - sample : 0;
    if (!from_probe) {
        series_add(&own->series[measure], sample);
        own->heard_at = now;
    } else if (!is_wait || asked_at >= own->asked_at) { /* else a later call has brought news */
        series_restart(&own->series[measure], sample);
        /* Dated to the probe's start, so that a slow one does not put off the next. */
        own->heard_at = MAX(own->heard_at, MAX(asked_at, 1));
    }
    own->asked_at = MAX(own->asked_at, asked_at);
}

void health_note_usage(struct health *health, const struct lesson *lesson) {
    HOLD_LOCK(&health->lock);
    calibration_learn(&health->calibration, lesson);
}

int64_t health_per_mille(struct health *health, const struct script_mix *mix) {
    HOLD_LOCK(&health->lock);
    return calibration_per_mille(&health->calibration, mix);
}

/* The one of that name, or else the one that was used longest ago. Forgets what has expired. */
static struct remembered *remembered(struct health *health, uint64_t name, int64_t now) {
    struct remembered *found = NULL, *oldest = health->names;
    bool any = false;
    for (struct remembered *r = health->names; r < health->names + NAMES; r++) {
        if (now >= r->refused_until)
            r->edits.refused = 0;
        any |= r->edits.refused != 0;
        found = r->used_at && r->name == name ? r : found;
        oldest = r->used_at < oldest->used_at ? r : oldest;
    }
    atomic_store_explicit(&health->has_refusals, any, memory_order_relaxed);
    return found ? found : oldest;
}

struct edit_record health_edits(struct health *health, uint64_t name, int64_t now) {
    HOLD_LOCK(&health->lock);
    const struct remembered *r = remembered(health, name, now);
    return r->name == name ? r->edits : (struct edit_record){0};
}

void health_note_edits(struct health *health, uint64_t name, struct edit_record news, int64_t now) {
    HOLD_LOCK(&health->lock);
    struct remembered *r = remembered(health, name, now);
    if (r->name != name)
        *r = (struct remembered){.name = name};
    r->used_at = now;
    r->edits.accepted = (r->edits.accepted | news.accepted) & ~news.refused;
    r->edits.refused |= news.refused;
    if (news.refused) {
        r->refused_until = clock_after_ms(now, REFUSAL_KEPT_MS);
        health->has_refusals = true;
    }
}

bool health_has_refusals(const struct health *health) {
    return atomic_load_explicit(&health->has_refusals, memory_order_relaxed);
}
