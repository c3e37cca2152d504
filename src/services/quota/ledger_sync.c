#include "services/quota/ledger_sync.h"

#include <stdlib.h>

#include "lib/base/log.h"
#include "lib/base/thread.h"
#include "lib/db/postgres.h"
#include "services/quota/ledger_copy.h"
#include "services/quota/ledger_parts.h"
#include "services/quota/spend_flusher.h"
#include "services/store/schema.h"
#include "services/store/store.h"

#define SEND_EVERY_NS (250 * NS_PER_MS)
#define CLAIM_EVERY_NS NS_PER_S
#define LAST_TRY_NS (3 * NS_PER_S)

struct ledger_sync {
    struct ledger *ledger;
    struct thread thread;
    _Atomic int64_t give_up_at; /* NEVER until it is stopping */

    struct database local, shared; /* this and the rest are the thread's */
    bool is_in_touch;              /* all has been sent and read, with no failure since */
    bool has_rival, has_read;
    int64_t sent_version, claim_at, expired_on;
    _Atomic int64_t failure_logged_at;
};

static void raise_account(void *ledger, const struct spend_total *total) {
    ledger_raise(ledger, total, quota_time_now());
}

static void read_totals(struct ledger_sync *sync) {
    int64_t today = quota_time_now().day;
    postgres_begin(&sync->shared);
    ledger_read_totals(&sync->shared, first_day_of_month(today), today, raise_account,
                       sync->ledger);
    sync->has_read = database_commit(&sync->shared);
}

/* The server frees the lock when its holder's connection ends. */
static void claim_limits(struct ledger_sync *sync) {
    if (leases_are_on(sync->ledger) || !sync->ledger->has_limits || clock_now() < sync->claim_at)
        return;
    int64_t is_held =
        database_number(&sync->shared, "SELECT CAST(pg_try_advisory_lock(%d, 1) AS int)",
                        ledger_layout.application_id);
    if (sync->shared.failed)
        return;
    sync->has_read &= sync->claim_at && !(sync->has_rival && is_held);
    sync->has_rival = !is_held;
    sync->claim_at = clock_now() + CLAIM_EVERY_NS;
}

static void remove_expired(struct ledger_sync *sync) {
    int64_t today = (clock_unix_us() - clock_doubt_us()) / US_PER_DAY;
    if (today == sync->expired_on)
        return;
    database_begin(&sync->shared);
    ledger_remove_expired(&sync->shared, today);
    if (database_commit(&sync->shared))
        sync->expired_on = today;
}

static void take_turn(struct ledger_sync *sync) {
    struct database *shared = &sync->shared;
    int64_t version = sync->ledger->stored_version;
    shared->damaged = false; /* one unreadable row is no reason to give up a whole server */
    database_recover(shared);
    if (!sync->is_in_touch || version != sync->sent_version)
        ledger_copy(&sync->local, shared, sync->is_in_touch ? sync->ledger->source : 0);
    claim_limits(sync);
    if (!shared->failed && !sync->has_read)
        read_totals(sync);
    if (!shared->failed)
        remove_expired(sync);
    sync->sent_version = version;
    if ((sync->is_in_touch = !shared->failed))
        sync->ledger->has_rival = sync->has_rival;
    else if (log_is_due(&sync->failure_logged_at))
        log_line(LOG_ERROR, "the ledger waits on local disk: %s", shared->error.message);
}

static void *run(void *argument) {
    struct ledger_sync *sync = argument;
    for (bool is_last = false; !is_last; take_turn(sync)) {
        is_last = !thread_sleep(&sync->thread, clock_now() + SEND_EVERY_NS);
        if (clock_now() >= sync->give_up_at)
            break;
    }
    return NULL;
}

static bool start(struct ledger_sync *sync, const struct config *config, struct error *error) {
    struct location location = location_of(config);
    if (!database_open(&sync->local, &(struct location){.data_dir = config->data_dir},
                       &ledger_layout, DATABASE_WRITE))
        return FAIL(error, "%s", sync->local.error.message);
    if (database_open(&sync->shared, &location, &ledger_layout, DATABASE_WRITE))
        take_turn(sync);
    if (!sync->shared.connection)
        return FAIL(error, "%s", sync->shared.error.message);
    if (sync->has_rival)
        return FAIL(error, RIVAL_MESSAGE);
    postgres_give_up_at(&sync->shared, &sync->give_up_at);
    return thread_start(&sync->thread, "pacer-ledger", run, sync, error);
}

bool ledger_sync_start(struct ledger_sync **out, struct ledger *ledger, const struct config *config,
                       struct error *error) {
    if (!config->cluster.postgres)
        return true;
    struct ledger_sync *sync = calloc(1, sizeof *sync);
    if (!sync)
        return FAIL(error, "out of memory");
    sync->ledger = ledger;
    sync->give_up_at = NEVER;
    if (start(sync, config, error))
        *out = sync;
    else
        ledger_sync_stop(sync);
    return *out != NULL;
}

void ledger_sync_stop(struct ledger_sync *sync) {
    if (!sync)
        return;
    sync->give_up_at = clock_now() + LAST_TRY_NS;
    thread_stop(&sync->thread);
    database_close(&sync->local);
    database_close(&sync->shared);
    free(sync);
}
