#include "services/store/shipper.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/trace/request_id.h"
#include "lib/base/lock.h"
#include "lib/base/log.h"
#include "lib/base/thread.h"
#include "lib/db/postgres.h"
#include "services/store/delivery.h"
#include "services/store/membership.h"
#include "services/store/retention.h"
#include "services/store/secret.h"

#define RETRY_EVERY_NS (500 * NS_PER_MS)
#define TIDY_EVERY_NS (2 * NS_PER_S) /* which also notices a server that went away */
#define RENEW_EVERY_NS (60 * NS_PER_S)
#define SILENCE_NOTICED_NS (3 * NS_PER_S)
#define LAST_TRY_NS (5 * NS_PER_S)
#define LAST_TRIES_NS (20 * NS_PER_S) /* while each succeeds */

struct shipper {
    struct spool spool;
    struct thread thread;
    _Atomic int64_t written, dropped;
    _Atomic int64_t busy_since, give_up_at; /* each NEVER until then */
    atomic_bool failing;

    pthread_mutex_t lock; /* guards the next three */
    struct retention retention;
    const struct digest *shared; /* one of the two secrets, or NULL if it has never been a member */
    const struct digest *_Atomic *agreed;

    struct digest kept, given; /* by the directory and by the server. Each is set once */

    struct database db; /* this and the rest are the thread's */
    char *data_dir;
    int64_t series, renew_at, tidy_at;
    _Atomic int64_t failure_logged_at, tidy_logged_at;
};

static void adopt_secret(struct shipper *shipper, const struct digest *secret) {
    struct error error;
    if (!digest_equal(secret, &shipper->kept) && !secret_save(shipper->data_dir, secret, &error))
        log_line(LOG_WARNING, "the cluster's secret is not kept for the next start: %s",
                 error.message);
    HOLD_LOCK(&shipper->lock);
    shipper->given = *secret;
    shipper->shared = &shipper->given;
    if (shipper->agreed)
        *shipper->agreed = shipper->shared;
}

static bool renew(struct shipper *shipper, struct error *error) {
    struct digest secret = shipper->shared ? *shipper->shared : shipper->kept;
    int64_t series = membership_renew(&shipper->db, shipper->spool.sender, &secret);
    if (series == NONE) {
        *error = shipper->db.error;
        return false;
    }
    if (shipper->shared != &shipper->given)
        adopt_secret(shipper, &secret);
    if (series != shipper->series)
        spool_keep_series(&shipper->spool, shipper->series = series);
    request_id_use_series(series);
    shipper->renew_at = clock_now() + RENEW_EVERY_NS;
    return true;
}

/* False if the server is gone. Other failures only put the upkeep off. */
static bool tidy(struct shipper *shipper, const struct retention *retention, struct error *error) {
    struct database *db = &shipper->db;
    shipper->tidy_at = retention_work(db, retention) ? 0 : clock_now() + TIDY_EVERY_NS;
    if (!db->failed || postgres_fault(db) == POSTGRES_LOCKED)
        return true;
    *error = db->error;
    if (postgres_fault(db) == POSTGRES_ABSENT)
        return false;
    if (log_is_due(&shipper->tidy_logged_at))
        log_line(LOG_ERROR, "cannot remove old data: %s", error->message);
    return true;
}

static bool note_outcome(struct shipper *shipper, bool succeeded, const struct error *error) {
    shipper->busy_since = NEVER;
    if (atomic_exchange(&shipper->failing, !succeeded) && succeeded)
        log_line(LOG_INFO, "%s is in use again", shipper->db.name);
    if (!succeeded) {
        shipper->renew_at = 0; /* it may come back as another, or after a long time */
        if (log_is_due(&shipper->failure_logged_at))
            log_line(LOG_ERROR, "traces wait on local disk: %s", error->message);
    }
    return succeeded;
}

/* Returns when to go on. */
static int64_t work(struct shipper *shipper) {
    pthread_mutex_lock(&shipper->lock);
    struct retention retention = shipper->retention;
    pthread_mutex_unlock(&shipper->lock);
    struct error error;
    struct delivery done = {0};
    int64_t now = clock_now();
    shipper->busy_since = now;
    shipper->db.damaged = false;
    bool succeeded =
        (now < shipper->renew_at || renew(shipper, &error)) &&
        delivery_step(&shipper->spool, &shipper->db, &done, &error) &&
        ((now < shipper->tidy_at && !done.had_notes) || tidy(shipper, &retention, &error));
    shipper->written += done.written;
    shipper->dropped += done.dropped;
    if (!note_outcome(shipper, succeeded, &error))
        return clock_now() + RETRY_EVERY_NS;
    return done.was_due ? 0 : shipper->tidy_at;
}

static void send_the_rest(struct shipper *shipper) {
    struct error error;
    struct delivery done = {.was_due = true};
    int64_t end_at = clock_now() + LAST_TRIES_NS;
    while (done.was_due && clock_now() < shipper->give_up_at &&
           delivery_step(&shipper->spool, &shipper->db, &done, &error)) {
        shipper->written += done.written;
        shipper->dropped += done.dropped;
        shipper->give_up_at = MIN(clock_now() + LAST_TRY_NS, end_at);
    }
    if (shipper->spool.traces)
        log_line(LOG_WARNING, "%" PRId64 " traces stay in %s/" SPOOL_FILE " until the next start",
                 shipper->spool.traces, shipper->data_dir);
}

static void *run(void *argument) {
    struct shipper *shipper = argument;
    for (int64_t next = 0; thread_sleep(&shipper->thread, next);)
        next = work(shipper);
    send_the_rest(shipper);
    return NULL;
}

static bool start(struct shipper *shipper, const struct location *location, struct error *error) {
    if (!spool_open(&shipper->spool, location->data_dir, error) ||
        !secret_load(location->data_dir, &shipper->kept, error))
        return false;
    if (!(shipper->data_dir = strdup(location->data_dir)))
        return FAIL(error, "out of memory");
    shipper->series = spool_series(&shipper->spool);
    shipper->shared = shipper->series == NONE ? NULL : &shipper->kept;
    request_id_use_series((shipper->series < 0 ? shipper->spool.sender : shipper->series) %
                          REQUEST_ID_SERIES);
    bool is_open = database_open(&shipper->db, location, &traces_layout, DATABASE_WRITE);
    *error = shipper->db.error;
    if (shipper->db.damaged || !shipper->db.connection)
        return false;
    postgres_give_up_at(&shipper->db, &shipper->give_up_at);
    note_outcome(shipper, is_open && renew(shipper, error), error);
    return thread_start(&shipper->thread, "pacer-shipper", run, shipper, error);
}

struct shipper *shipper_start(const struct location *location, const struct retention *retention,
                              struct error *error) {
    struct shipper *shipper = calloc(1, sizeof *shipper);
    if (!shipper) {
        error_format(error, "out of memory");
        return NULL;
    }
    shipper->retention = *retention;
    shipper->busy_since = shipper->give_up_at = NEVER;
    pthread_mutex_init(&shipper->lock, NULL);
    if (start(shipper, location, error))
        return shipper;
    shipper_free(shipper);
    return NULL;
}

bool shipper_add(struct shipper *shipper, const struct batch *batch, int64_t max_bytes,
                 struct error *error) {
    bool added = spool_add(&shipper->spool, batch, max_bytes, error);
    thread_wake(&shipper->thread);
    return added;
}

void shipper_set_retention(struct shipper *shipper, const struct retention *retention) {
    HOLD_LOCK(&shipper->lock);
    shipper->retention = *retention;
}

void shipper_share_secret(struct shipper *shipper, const struct digest *_Atomic *agreed) {
    HOLD_LOCK(&shipper->lock);
    shipper->agreed = agreed;
    *agreed = shipper->shared;
}

void shipper_add_counts(struct shipper *shipper, struct store_counts *counts) {
    counts->is_shared = true;
    counts->is_cut_off = shipper->failing || clock_now() - SILENCE_NOTICED_NS > shipper->busy_since;
    counts->failing |= counts->is_cut_off;
    counts->waiting = shipper->spool.traces;
    counts->written += shipper->written;
    counts->dropped += shipper->dropped;
}

void shipper_stop(struct shipper *shipper) {
    shipper->give_up_at = clock_now() + LAST_TRY_NS;
    thread_stop(&shipper->thread);
}

void shipper_free(struct shipper *shipper) {
    if (!shipper)
        return;
    shipper_stop(shipper);
    database_close(&shipper->db);
    spool_close(&shipper->spool);
    pthread_mutex_destroy(&shipper->lock);
    free(shipper->data_dir);
    free(shipper);
}
