#include "services/quota/spend_flusher.h"

#include <stdlib.h>
#include <unistd.h>

#include "lib/base/log.h"
#include "services/quota/ledger_disk.h"
#include "services/store/schema.h"

#define SAVE_EVERY_NS (400 * NS_PER_MS)
#define LAST_TRIES_NS (3 * NS_PER_S)

struct spend_flusher {
    struct ledger *ledger;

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
static bool collect(struct spend_flusher *flusher, bool *has_more) {
    struct ledger *ledger = flusher->ledger;
    struct quota_time time = quota_time_now();
    *has_more = false;
    if (!flusher->lost_day && (flusher->lost_day = atomic_exchange(&ledger->lost_day, 0)))
        log_line(LOG_ERROR, "the ledger had no memory for some calls, so today is incomplete");
    bool any = flusher->lost_day;
    for (size_t shard = 0; shard < LEDGER_SHARDS; shard++) {
        *has_more |= ledger_batch_size(&flusher->entries[shard]) > 0;
        ledger_take_shard(ledger, shard, &flusher->entries[shard], time);
        any |= ledger_batch_size(&flusher->entries[shard]) > 0;
    }
    for (int kind = 0; kind < CLUSTER_SPEND_KINDS; kind++) {
        *has_more |= ledger_take_cluster_spend(ledger, kind, &flusher->cluster[kind]);
        any |= flusher->cluster[kind].count > 0;
    }
    flusher->writer.rows_limit = ledger->accounts_limit;
    return any;
}

static bool write_all(struct spend_flusher *flusher) {
    struct database *db = &flusher->db;
    struct ledger_writer writer = flusher->writer;
    int64_t today = (clock_unix_us() - clock_doubt_us()) / US_PER_DAY;
    database_begin(db);
    ledger_next_version(db, &writer);
    for (size_t shard = 0; shard < LEDGER_SHARDS; shard++)
        if (ledger_batch_size(&flusher->entries[shard]))
            ledger_write(db, &writer, &flusher->entries[shard]);
    for (int kind = 0; kind < CLUSTER_SPEND_KINDS; kind++)
        ledger_keep_cluster_spend(db, kind, flusher->cluster[kind].totals,
                                  flusher->cluster[kind].count);
    if (flusher->lost_day)
        ledger_mark_incomplete(db, writer.source, flusher->lost_day, flusher->lost_day);
    if (today != flusher->expired_on)
        ledger_remove_expired(db, today);
    if (!database_commit(db))
        return false;
    flusher->writer = writer;
    flusher->ledger->stored_version = writer.version;
    flusher->expired_on = today;
    flusher->lost_day = 0;
    for (size_t shard = 0; shard < LEDGER_SHARDS; shard++)
        ledger_batch_clear(&flusher->entries[shard]);
    for (int kind = 0; kind < CLUSTER_SPEND_KINDS; kind++)
        flusher->cluster[kind].count = 0;
    return true;
}

static bool save(struct spend_flusher *flusher) {
    for (bool more = true; more;)
        if (collect(flusher, &more) && !write_all(flusher))
            return false;
    return true;
}

static void save_or_complain(struct spend_flusher *flusher) {
    bool saved = save(flusher), was_failing = atomic_exchange(&flusher->ledger->failing, !saved);
    if (saved && was_failing)
        log_line(LOG_INFO, "spend is being stored again");
    if (!saved && log_is_due(&flusher->failure_logged_at))
        log_line(LOG_ERROR, "cannot store spend, so it waits in memory: %s",
                 flusher->db.error.message);
}

static void *run(void *argument) {
    struct spend_flusher *flusher = argument;
    while (thread_sleep(&flusher->ledger->flusher, clock_now() + SAVE_EVERY_NS)) {
        save_or_complain(flusher);
        ledger_serve_waiters(flusher->ledger, &flusher->db, quota_time_now());
    }
    for (int64_t give_up_at = clock_now() + LAST_TRIES_NS; !save(flusher); usleep(100 * 1000)) {
        if (flusher->db.damaged || clock_now() > give_up_at) {
            log_line(LOG_ERROR, "the latest spend could not be stored, and is lost: %s",
                     flusher->db.error.message);
            break;
        }
    }
    return NULL;
}

static bool start(struct spend_flusher *flusher, const char *data_dir, struct error *error) {
    if ((flusher->ledger->source = flusher->writer.source = ledger_new_source()) == NONE)
        return FAIL(error, "cannot get random bytes");
    if (!database_open(&flusher->db, &(struct location){.data_dir = data_dir}, &ledger_layout,
                       DATABASE_WRITE) ||
        !ledger_restore(flusher->ledger, &flusher->db, quota_time_now()))
        return FAIL(error, "%s", flusher->db.error.message);
    return thread_start(&flusher->ledger->flusher, "pacer-spend", run, flusher, error);
}

struct spend_flusher *spend_flusher_start(struct ledger *ledger, const char *data_dir,
                                          struct error *error) {
    struct spend_flusher *flusher = calloc(1, sizeof *flusher);
    if (!flusher)
        return FAIL_NULL(error, "out of memory");
    flusher->ledger = ledger;
    if (start(flusher, data_dir, error))
        return flusher;
    spend_flusher_stop(flusher);
    return NULL;
}

void spend_flusher_stop(struct spend_flusher *flusher) {
    if (!flusher)
        return;
    thread_stop(&flusher->ledger->flusher);
    database_close(&flusher->db);
    for (size_t shard = 0; shard < LEDGER_SHARDS; shard++)
        ledger_batch_free(&flusher->entries[shard]);
    free(flusher);
}
