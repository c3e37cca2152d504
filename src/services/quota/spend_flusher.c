#include "services/quota/spend_flusher.h"

#include <stdlib.h>
#include <unistd.h>

#include "lib/base/log.h"
#include "lib/db/condition.h"
#include "services/quota/ledger_disk.h"
#include "services/store/schema.h"

#define SAVE_EVERY_NS (400 * NS_PER_MS)
#define LAST_TRIES_NS (3 * NS_PER_S)

struct spend_flusher {
    struct ledger *ledger;
    pthread_t thread;

    struct database db; /* this and the rest are the thread's */
    struct ledger_writer writer;
    int64_t expired_on; /* the day on which old rows were last removed */
    _Atomic int64_t failure_logged_at;
    /* These are kept until they are written. */
    int64_t lost_day;
    struct ledger_batch entries[LEDGER_SHARDS];
    struct spend_batch cluster[CLUSTER_SPEND_KINDS];
};

struct quota_time quota_time_now(void) {
    return (struct quota_time){clock_now(), clock_unix_us() / US_PER_DAY};
}

/* Whether there is anything to write. */
static bool collect(struct spend_flusher *keeper, bool *has_more) {
    struct ledger *ledger = keeper->ledger;
    struct quota_time time = quota_time_now();
    *has_more = false;
    if (!keeper->lost_day && (keeper->lost_day = atomic_exchange(&ledger->lost_day, 0)))
        log_line(LOG_ERROR, "the ledger had no memory for some calls, so today is incomplete");
    bool any = keeper->lost_day;
    for (size_t shard = 0; shard < LEDGER_SHARDS; shard++) {
        *has_more |= ledger_batch_size(&keeper->entries[shard]) > 0;
        ledger_take_shard(ledger, shard, &keeper->entries[shard], time);
        any |= ledger_batch_size(&keeper->entries[shard]) > 0;
    }
    for (int kind = 0; kind < CLUSTER_SPEND_KINDS; kind++) {
        *has_more |= ledger_take_cluster_spend(ledger, kind, &keeper->cluster[kind]);
        any |= keeper->cluster[kind].count > 0;
    }
    pthread_mutex_lock(&ledger->lock);
    keeper->writer.rows_limit = ledger->accounts_limit;
    pthread_mutex_unlock(&ledger->lock);
    return any;
}

static bool write_all(struct spend_flusher *keeper) {
    struct database *db = &keeper->db;
    struct ledger_writer writer = keeper->writer;
    int64_t today = (clock_unix_us() - clock_doubt_us()) / US_PER_DAY;
    database_begin(db);
    ledger_next_version(db, &writer);
    for (size_t shard = 0; shard < LEDGER_SHARDS; shard++)
        if (ledger_batch_size(&keeper->entries[shard]))
            ledger_write(db, &writer, &keeper->entries[shard]);
    for (int kind = 0; kind < CLUSTER_SPEND_KINDS; kind++)
        ledger_keep_cluster_spend(db, kind, keeper->cluster[kind].totals,
                                  keeper->cluster[kind].count);
    if (keeper->lost_day)
        ledger_mark_incomplete(db, writer.source, keeper->lost_day, keeper->lost_day);
    if (today != keeper->expired_on)
        ledger_remove_expired(db, today);
    if (!database_commit(db))
        return false;
    keeper->writer = writer;
    keeper->ledger->stored_version = writer.version;
    keeper->expired_on = today;
    keeper->lost_day = 0;
    for (size_t shard = 0; shard < LEDGER_SHARDS; shard++)
        ledger_batch_clear(&keeper->entries[shard]);
    for (int kind = 0; kind < CLUSTER_SPEND_KINDS; kind++)
        keeper->cluster[kind].count = 0;
    return true;
}

static bool save(struct spend_flusher *keeper) {
    for (bool more = true; more;)
        if (collect(keeper, &more) && !write_all(keeper))
            return false;
    return true;
}

static void save_or_complain(struct spend_flusher *keeper) {
    bool saved = save(keeper), was_failing = atomic_exchange(&keeper->ledger->failing, !saved);
    if (saved && was_failing)
        log_line(LOG_INFO, "spend is being stored again");
    if (!saved && log_is_due(&keeper->failure_logged_at))
        log_line(LOG_ERROR, "cannot store spend, so it waits in memory: %s",
                 keeper->db.error.message);
}

/* False once it is stopping. */
static bool await_turn(struct ledger *ledger) {
    int64_t until = clock_now() + SAVE_EVERY_NS;
    pthread_mutex_lock(&ledger->lock);
    while (!ledger->is_stopping && !ledger->has_unread &&
           condition_wait(&ledger->woken, &ledger->lock, until)) {
    }
    ledger->has_unread = false;
    bool is_stopping = ledger->is_stopping;
    pthread_mutex_unlock(&ledger->lock);
    return !is_stopping;
}

static void *run(void *argument) {
    struct spend_flusher *keeper = argument;
    while (await_turn(keeper->ledger)) {
        save_or_complain(keeper);
        ledger_serve_waiters(keeper->ledger, &keeper->db, quota_time_now());
    }
    for (int64_t give_up_at = clock_now() + LAST_TRIES_NS; !save(keeper); usleep(100 * 1000)) {
        if (keeper->db.damaged || clock_now() > give_up_at) {
            log_line(LOG_ERROR, "the latest spend could not be stored, and is lost: %s",
                     keeper->db.error.message);
            break;
        }
    }
    return NULL;
}

static void release(struct spend_flusher *keeper) {
    database_close(&keeper->db);
    for (size_t shard = 0; shard < LEDGER_SHARDS; shard++)
        ledger_batch_free(&keeper->entries[shard]);
    free(keeper);
}

static bool start(struct spend_flusher *keeper, const char *data_dir, struct error *error) {
    if ((keeper->ledger->source = keeper->writer.source = ledger_new_source()) == NONE)
        return FAIL(error, "cannot get random bytes");
    if (!database_open(&keeper->db, &(struct location){.data_dir = data_dir}, &ledger_layout,
                       DATABASE_WRITE) ||
        !ledger_restore(keeper->ledger, &keeper->db, quota_time_now()))
        return FAIL(error, "%s", keeper->db.error.message);
    int problem = pthread_create(&keeper->thread, NULL, run, keeper);
    if (problem)
        return FAIL(error, "cannot start the spend writer: %s", strerror(problem));
    pthread_setname_np(keeper->thread, "pacer-spend");
    return true;
}

#undef spend_flusher_start
struct spend_flusher *spend_flusher_start(struct ledger *ledger, const char *data_dir,
                                          struct error *error) {
    struct spend_flusher *keeper = calloc(1, sizeof *keeper);
    if (!keeper) {
        error_format(error, "out of memory");
        return NULL;
    }
    keeper->ledger = ledger;
    if (start(keeper, data_dir, error))
        return keeper;
    release(keeper);
    return NULL;
}

void spend_flusher_stop(struct spend_flusher *keeper) {
    if (!keeper)
        return;
    pthread_mutex_lock(&keeper->ledger->lock);
    keeper->ledger->is_stopping = true;
    pthread_cond_signal(&keeper->ledger->woken);
    pthread_mutex_unlock(&keeper->ledger->lock);
    pthread_join(keeper->thread, NULL);
    release(keeper);
}
