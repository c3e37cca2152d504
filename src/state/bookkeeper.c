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

    _Atomic int64_t failure_logged_at;    /* this and the rest are the thread's */
    struct book own, totals, unconfirmed; /* the last two are used only in a cluster */
    struct book *latest;                  /* that was tried */
};

struct quota_time quota_time_now(void) {
    return (struct quota_time){clock_now(), clock_unix_us() / US_PER_DAY};
}

static bool save_book(struct bookkeeper *keeper, struct book *book,
                      bool (*write)(struct database *db, const struct spend_row *rows,
                                    size_t count)) {
    struct spend_batch *batch = &book->batch;
    keeper->latest = book;
    for (bool more = book->take_unsaved != NULL; more; batch->count = 0) {
        more = batch->count || book->take_unsaved(keeper->ledger, batch);
        if (batch->count && !write(&book->db, batch->rows, batch->count))
            return false;
    }
    return true;
}

static bool save(struct bookkeeper *keeper) {
    return save_book(keeper, &keeper->own, spend_file_add) &&
           save_book(keeper, &keeper->unconfirmed, spend_file_replace) &&
           save_book(keeper, &keeper->totals, spend_file_replace);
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
    database_close(&keeper->totals.db);
    database_close(&keeper->unconfirmed.db);
    pthread_cond_destroy(&keeper->woken);
    pthread_mutex_destroy(&keeper->lock);
    free(keeper);
}

static bool open_shared(struct bookkeeper *keeper, struct book *book, const char *data_dir,
                        const char *name) {
    struct buf folder = buf_with_limit(PATH_MAX);
    buf_printf(&folder, "%s/%s", data_dir, name);
    mkdir(buf_text(&folder), 0700); /* if that fails, so does opening the file */
    keeper->latest = book;
    bool is_open = spend_file_open(&book->db, buf_text(&folder));
    buf_free(&folder);
    return is_open;
}

static bool restore(struct bookkeeper *keeper, const char *data_dir, int64_t limit) {
    struct ledger *ledger = keeper->ledger;
    struct quota_time time = quota_time_now();
    keeper->latest = &keeper->own;
    keeper->own.take_unsaved = ledger_take_unsaved;
    if (!spend_file_open(&keeper->own.db, data_dir) ||
        !ledger_restore(ledger, &keeper->own.db, limit, time))
        return false;
    if (!leases_are_on(ledger))
        return true;
    keeper->totals.take_unsaved = ledger_take_totals;
    keeper->unconfirmed.take_unsaved = ledger_take_unconfirmed;
    return open_shared(keeper, &keeper->totals, data_dir, "totals") &&
           ledger_restore_totals(ledger, &keeper->totals.db, limit, time) &&
           open_shared(keeper, &keeper->unconfirmed, data_dir, "unconfirmed") &&
           ledger_restore_unconfirmed(ledger, &keeper->unconfirmed.db, time);
}

static bool start(struct bookkeeper *keeper, const char *data_dir, int64_t accounts_limit,
                  struct error *error) {
    if (!restore(keeper, data_dir, accounts_limit)) {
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
