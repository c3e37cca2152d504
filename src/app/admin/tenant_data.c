#include "app/admin/tenant_data.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "features/experiments/strata.h"
#include "features/jobs/jobs.h"
#include "lib/base/log.h"
#include "lib/base/memory.h"
#include "lib/base/thread.h"
#include "lib/db/directory.h"
#include "services/auth/deletions.h"
#include "services/runs/run_rows.h"
#include "services/runtime/worker.h"
#include "services/store/summaries.h"

#define BETWEEN_STEPS_NS (5 * NS_PER_MS) /* which gives the usual writer its turn */
#define BETWEEN_TRIES_NS (250 * NS_PER_MS)
#define AFTER_FAILURE_NS (5 * NS_PER_S)
enum { TRIES = 8 };

/* Whatever stores a tenant's data has a row here. What makes more of it goes first. */
static const struct kept {
    const struct layout *layout;
    eraser *erase;
} kept[] = {
    {&jobs_layout, jobs_erase},        {&experiments_layout, experiments_erase_tenant},
    {&traces_layout, runs_erase},      {&traces_layout, traces_erase},
    {&traces_layout, summaries_erase},
};

struct tenant_data {
    const struct config *config;
    struct tenant_memories memories;
    struct thread thread;
    _Atomic int64_t give_up_at;

    struct database requests; /* this and the rest are the thread's */
    struct deletion deletion;
    int64_t renew_at;
    _Atomic int64_t logged_at;
};

/* And whatever keeps some in memory has a line here. */
static void forget(const struct tenant_memories *memories, struct span tenant) {
    cache_invalidate(memories->cache, tenant, SPAN_NONE);
    cache_invalidate(memories->idempotent_answers, tenant, SPAN_NONE);
    runs_forget(memories->commons->runs, tenant);
}

static bool open_tables(struct tenant_data *d, struct database *db, const struct layout *layout) {
    struct location location = location_of(d->config);
    if (database_open(db, &location, layout, DATABASE_WRITE) && location.postgres)
        postgres_give_up_at(db, &d->give_up_at);
    return !db->failed;
}

static void close_tables(struct tenant_data *d, struct database *db) {
    if (db->failed && d->give_up_at == NEVER && log_is_due(&d->logged_at))
        log_line(LOG_ERROR, "the deletion of a tenant's data is put off: %s", db->error.message);
    database_close(db);
}

/* False if it has failed, or pacer is stopping. */
static bool erase_all(struct tenant_data *d, struct database *db, eraser *erase) {
    struct erasure done = {db, span_of(d->deletion.tenant), d->deletion.asked_us,
                           .is_repeat = d->deletion.passes > 0};
    for (int failures = 0; failures < TRIES;) {
        struct erasure step = done;
        database_recover(db);
        memory_forget();
        if (!erase(&step) && !db->failed)
            return true;
        failures = db->failed ? failures + 1 : 0;
        done = db->failed ? done : step;
        if (!thread_sleep(&d->thread,
                          clock_now() + (failures ? BETWEEN_TRIES_NS : BETWEEN_STEPS_NS)))
            break;
        if (clock_now() >= d->renew_at) {
            deletion_renew(&d->requests, &d->deletion);
            d->renew_at = clock_now() + DELETION_HELD_S / 3 * NS_PER_S;
        }
    }
    return false;
}

static bool make_pass(struct tenant_data *d) {
    bool is_well = true;
    d->renew_at = clock_now() + DELETION_HELD_S / 3 * NS_PER_S;
    for (const struct kept *row = kept; is_well && row < kept + COUNT(kept); row++) {
        if (!d->config->cluster.postgres && !directory_has(d->config->data_dir, row->layout->file))
            continue;
        struct database db;
        is_well = open_tables(d, &db, row->layout) && erase_all(d, &db, row->erase);
        if (is_well && row->layout->is_private && !database_is_shared(&db))
            database_run(&db, "PRAGMA wal_checkpoint(TRUNCATE)"); /* the log has old pages */
        close_tables(d, &db);
    }
    return is_well;
}

/* Returns when to go on. */
static int64_t work(struct tenant_data *d) {
    struct database *db = &d->requests;
    memory_forget();
    bool is_due = open_tables(d, db, &keys_layout) && deletion_take(db, &d->deletion);
    bool is_done = is_due && make_pass(d);
    if (is_done)
        deletion_finish_pass(db, &d->deletion);
    int64_t due_us = deletions_due_us(db), now = clock_now();
    close_tables(d, db);
    if (db->failed || is_done != is_due)
        return now + AFTER_FAILURE_NS;
    return due_us == NEVER ? NEVER : now + (due_us - clock_unix_us()) * NS_PER_US;
}

static void *run(void *argument) {
    struct tenant_data *d = argument;
    for (int64_t next = 0; thread_sleep(&d->thread, next);)
        next = work(d);
    return NULL;
}

struct tenant_data *tenant_data_new(const struct config *config, struct tenant_memories memories) {
    struct tenant_data *d = calloc(1, sizeof *d);
    if (d)
        *d = (struct tenant_data){config_hold(config), memories, .give_up_at = NEVER};
    return d;
}

void tenant_data_hear(void *tenant_data, struct span tenant, bool is_new) {
    struct tenant_data *d = tenant_data;
    struct error error;
    if (is_new)
        forget(&d->memories, tenant);
    if (d->thread.is_running)
        thread_wake(&d->thread);
    else if (!thread_start(&d->thread, "pacer-eraser", run, d, &error))
        log_line(LOG_ERROR, "the deletion of a tenant's data is put off: %s", error.message);
}

void tenant_data_free(struct tenant_data *d) {
    if (!d)
        return;
    d->give_up_at = 0;
    thread_stop(&d->thread);
    config_release(d->config);
    free(d);
}
