#include "state/bookkeeper.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/log.h"
#include "state/leases.h"
#include "store/schema.h"

#define SAVE_EVERY_NS (400 * NS_PER_MS)
#define LAST_TRIES_NS (3 * NS_PER_S)

struct book {
    struct database db;
    bool (*take_unsaved)(struct ledger *ledger, struct spend_batch *batch);
    struct spend_batch batch; /* kept until it is written */
};

struct bookkeeper {
    struct ledger *ledger;
    pthread_t thread;
    pthread_mutex_t lock; /* guards `stopping` */
    pthread_cond_t woken;
    bool stopping;

    _Atomic int64_t failure_logged_at; /* this and the rest are the thread's */
    struct book own, others;           /* the second is used only in a cluster */
    struct book *latest;               /* that was tried */
};

struct quota_time quota_time_now(void) {
    return (struct quota_time){clock_now(), clock_unix_us() / US_PER_DAY};
}

static bool save_book(struct bookkeeper *keeper, struct book *book) {
    struct spend_batch *batch = &book->batch;
    keeper->latest = book;
    for (bool more = book->take_unsaved != NULL; more; batch->count = 0) {
        more = batch->count || book->take_unsaved(keeper->ledger, batch);
        if (batch->count && !spend_file_add(&book->db, batch->rows, batch->count))
            return false;
    }
    return true;
}

static bool save(struct bookkeeper *keeper) {
    return save_book(keeper, &keeper->own) && save_book(keeper, &keeper->others);
}

static void save_or_complain(struct bookkeeper *keeper) {
    bool saved = save(keeper), was_failing = ledger_note_saving(keeper->ledger, saved);
    if (saved && was_failing)
        log_line(LOG_INFO, "spend is being stored again");
    if (!saved && log_is_due(&keeper->failure_logged_at))
        log_line(LOG_ERROR, "cannot store spend, so it waits in memory: %s",
                 keeper->latest->db.error.message);
}

/* False once it is stopping. */
static bool await_turn(struct bookkeeper *keeper) {
    int64_t until = clock_now() + SAVE_EVERY_NS;
    struct timespec deadline = {until / NS_PER_S, until % NS_PER_S};
    pthread_mutex_lock(&keeper->lock);
    while (!keeper->stopping &&
           pthread_cond_timedwait(&keeper->woken, &keeper->lock, &deadline) == 0) {
    }
    bool stopping = keeper->stopping;
    pthread_mutex_unlock(&keeper->lock);
    return !stopping;
}

static void *run(void *argument) {
    struct bookkeeper *keeper = argument;
    while (await_turn(keeper))
        save_or_complain(keeper);
    for (int64_t give_up_at = clock_now() + LAST_TRIES_NS; !save(keeper); usleep(100 * 1000)) {
        if (keeper->latest->db.damaged || clock_now() > give_up_at) {
            log_line(LOG_ERROR, "the latest spend could not be stored, and is lost: %s",
                     keeper->latest->db.error.message);
            break;
        }
    }
    return NULL;
}

static void release(struct bookkeeper *keeper) {
    database_close(&keeper->own.db);
    database_close(&keeper->others.db);
    pthread_cond_destroy(&keeper->woken);
    pthread_mutex_destroy(&keeper->lock);
    free(keeper);
}

static bool restore_others(struct bookkeeper *keeper, const char *data_dir, int64_t limit) {
    struct buf folder = buf_with_limit(PATH_MAX);
    buf_printf(&folder, "%s/others", data_dir);
    mkdir(buf_text(&folder), 0700); /* if that fails, so does opening the file */
    keeper->latest = &keeper->others;
    keeper->others.take_unsaved = leases_take_unsaved;
    bool restored =
        spend_file_open(&keeper->others.db, buf_text(&folder)) &&
        ledger_restore_others(keeper->ledger, &keeper->others.db, limit, quota_time_now());
    buf_free(&folder);
    return restored;
}

static bool start(struct bookkeeper *keeper, const char *data_dir, int64_t accounts_limit,
                  struct error *error) {
    keeper->latest = &keeper->own;
    keeper->own.take_unsaved = ledger_take_unsaved;
    if (!spend_file_open(&keeper->own.db, data_dir) ||
        !ledger_restore(keeper->ledger, &keeper->own.db, accounts_limit, quota_time_now()) ||
        (leases_are_on(keeper->ledger) && !restore_others(keeper, data_dir, accounts_limit))) {
        *error = keeper->latest->db.error;
        return false;
    }
    int problem = pthread_create(&keeper->thread, NULL, run, keeper);
    if (problem)
        return FAIL(error, "cannot start the spend writer: %s", strerror(problem));
    pthread_setname_np(keeper->thread, "pacer-spend");
    return true;
}

struct bookkeeper *bookkeeper_start(struct ledger *ledger, const char *data_dir,
                                    int64_t accounts_limit, struct error *error) {
    struct bookkeeper *keeper = calloc(1, sizeof *keeper);
    if (!keeper) {
        error_format(error, "out of memory");
        return NULL;
    }
    keeper->ledger = ledger;
    pthread_mutex_init(&keeper->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&keeper->woken, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if (start(keeper, data_dir, accounts_limit, error))
        return keeper;
    release(keeper);
    return NULL;
}

void bookkeeper_stop(struct bookkeeper *keeper) {
    if (!keeper)
        return;
    pthread_mutex_lock(&keeper->lock);
    keeper->stopping = true;
    pthread_cond_signal(&keeper->woken);
    pthread_mutex_unlock(&keeper->lock);
    pthread_join(keeper->thread, NULL);
    release(keeper);
}
