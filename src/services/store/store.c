#include "services/store/store.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/lock.h"
#include "lib/base/log.h"
#include "lib/base/thread.h"
#include "lib/db/directory.h"
#include "services/store/retention.h"
#include "services/store/rollups.h"
#include "services/store/shipper.h"

#define COMMIT_EVERY_NS (500 * NS_PER_MS)
#define TIDY_EVERY_NS (5 * NS_PER_S)
#define LAST_TRIES_NS (3 * NS_PER_S)

struct store {
    int lock_fd;
    struct thread writer;
    struct batch batch;
    struct shipper *shipper; /* with PostgreSQL, in place of `db` */
    _Atomic int64_t written, dropped;
    atomic_bool failing;

    pthread_mutex_t lock; /* guards `retention` */
    struct retention retention;

    struct database db; /* this and the rest are the writer's */
    int64_t tidy_at, drops_logged;
    _Atomic int64_t failure_logged_at, drops_logged_at;
};

static bool took(struct store *store, enum batch_room room) {
    if (room == BATCH_FULL)
        store->dropped++;
    else if (room == BATCH_FILLING)
        thread_wake(&store->writer);
    return room != BATCH_FULL;
}

void store_add(struct store *store, size_t shard, const struct trace *trace) {
    took(store, batch_add(&store->batch, shard, trace));
}

bool store_add_note(struct store *store, size_t shard, enum note_kind kind, struct span note) {
    return took(store, batch_add_note(&store->batch, shard, (char)kind, note));
}

static bool write_batch(struct store *store, const struct batch *batch, struct error *error) {
    database_begin(&store->db);
    const struct batch_item *traces = batch->items + batch->note_count;
    size_t count = batch->count - batch->note_count;
    size_t inserted = traces_insert(&store->db, traces, count);
    rollups_add(&store->db, traces, count);
    notes_see_traces(&store->db, traces, count);
    notes_apply(&store->db, batch->items, batch->note_count);
    if (!database_commit(&store->db)) {
        *error = store->db.error;
        return false;
    }
    store->dropped += (int64_t)(count - inserted);
    store->written += (int64_t)inserted;
    return true;
}

/* False if there was nothing to write, or it has to be tried again. */
static bool commit_batch(struct store *store, const struct retention *retention) {
    struct batch *batch = &store->batch;
    struct error error;
    batch_take(batch);
    if (batch->count == 0)
        return false;
    if (!(store->shipper ? shipper_add(store->shipper, batch, retention->max_bytes, &error)
                         : write_batch(store, batch, &error))) {
        store->failing = true;
        if (log_is_due(&store->failure_logged_at))
            log_line(LOG_ERROR, "cannot store traces, so they wait in memory while they fit: %s",
                     error.message);
        return false;
    }
    if (atomic_exchange(&store->failing, false))
        log_line(LOG_INFO, "traces are being stored again");
    batch_release(batch);
    return true;
}

static void log_drops(struct store *store, bool last_chance) {
    int64_t dropped = store->dropped;
    if (dropped == store->drops_logged || !(last_chance || log_is_due(&store->drops_logged_at)))
        return;
    log_line(LOG_WARNING,
             "%" PRId64 " traces could not be stored and were dropped (%" PRId64 " in all)",
             dropped - store->drops_logged, dropped);
    store->drops_logged = dropped;
}

static void tidy(struct store *store, const struct retention *retention) {
    if (store->shipper)
        return;
    store->tidy_at = retention_work(&store->db, retention) ? 0 : clock_now() + TIDY_EVERY_NS;
    if (store->db.failed && log_is_due(&store->failure_logged_at))
        log_line(LOG_ERROR, "cannot remove old data: %s", store->db.error.message);
}

static void read_retention(struct store *store, struct retention *retention) {
    HOLD_LOCK(&store->lock);
    if (memcmp(retention, &store->retention, sizeof *retention) != 0)
        store->tidy_at = 0;
    *retention = store->retention;
}

static void write_the_rest(struct store *store, const struct retention *retention) {
    int64_t give_up_at = clock_now() + LAST_TRIES_NS;
    while (batch_backlog(&store->batch)) {
        if (commit_batch(store, retention))
            continue;
        if (store->db.damaged || clock_now() > give_up_at)
            break;
        usleep(100 * 1000);
    }
    store->dropped += (int64_t)batch_backlog(&store->batch);
    log_drops(store, true);
}

static void *run_writer(void *argument) {
    struct store *store = argument;
    struct retention retention = {0};
    for (int64_t next = 0; thread_sleep(&store->writer, next);) {
        read_retention(store, &retention);
        next = clock_now() + COMMIT_EVERY_NS;
        if (commit_batch(store, &retention) || clock_now() >= store->tidy_at)
            tidy(store, &retention);
        log_drops(store, false);
    }
    read_retention(store, &retention);
    write_the_rest(store, &retention);
    if (!store->failing)
        tidy(store, &retention);
    return NULL;
}

static void store_free(struct store *store) {
    shipper_free(store->shipper);
    database_close(&store->db);
    batch_free(&store->batch);
    if (store->lock_fd >= 0)
        close(store->lock_fd);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

static bool start(struct store *store, const struct location *location, size_t shards,
                  store_preparer *prepare, struct error *error) {
    store->lock_fd = directory_claim(location->data_dir, error);
    if (store->lock_fd < 0 || !prepare(location->data_dir, error))
        return false;
    if (location->postgres) {
        directory_mark_shared(store->lock_fd);
        if (!(store->shipper = shipper_start(location, &store->retention, error)))
            return false;
    } else if (database_open(&store->db, location, &traces_layout, DATABASE_WRITE)) {
        /* This may fail, as a full disk is no reason not to serve. */
        database_run(&store->db, "UPDATE origin SET edition = edition + 1");
    } else {
        return FAIL(error, "%s", store->db.error.message);
    }
    return (batch_init(&store->batch, shards) || FAIL(error, "out of memory")) &&
           thread_start(&store->writer, "pacer-store", run_writer, store, error);
}

struct store *store_open(const struct location *location, const struct retention *retention,
                         size_t shards, store_preparer *prepare, struct error *error) {
    INVARIANT(shards > 0);
    struct store *store = calloc(1, sizeof *store);
    if (!store) {
        error_format(error, "out of memory");
        return NULL;
    }
    store->retention = *retention;
    pthread_mutex_init(&store->lock, NULL);
    if (start(store, location, shards, prepare, error))
        return store;
    store_free(store);
    return NULL;
}

void store_set_retention(struct store *store, const struct retention *retention) {
    pthread_mutex_lock(&store->lock);
    store->retention = *retention;
    pthread_mutex_unlock(&store->lock);
    if (store->shipper)
        shipper_set_retention(store->shipper, retention);
}

void store_share_secret(struct store *store, const struct digest *_Atomic *agreed) {
    if (store->shipper)
        shipper_share_secret(store->shipper, agreed);
}

struct store_counts store_counts(struct store *store) {
    struct store_counts counts = {
        .written = store->written, .dropped = store->dropped, .failing = store->failing};
    if (store->shipper)
        shipper_add_counts(store->shipper, &counts);
    return counts;
}

struct store_counts store_close(struct store *store) {
    thread_stop(&store->writer);
    if (store->shipper)
        shipper_stop(store->shipper);
    struct store_counts counts = store_counts(store);
    store_free(store);
    return counts;
}
