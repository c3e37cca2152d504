#include "services/runs/runs.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base/log.h"
#include "lib/base/random.h"
#include "services/runs/run_rows.h"
#include "services/runs/run_tenants.h"
#include "services/runs/run_turns.h"

enum { SLOT_BITS = 16 };
#define BYTES_PER_RUN (2 * KIB)
#define BYTES_LEAST (64 * MIB)
#define RESTORE_AT_MOST_NS (2 * NS_PER_S)

struct runs {
    pthread_mutex_t lock;
    uint64_t scatter; /* odd and unknown to callers, so that they cannot aim at one slot */
    size_t count, bytes, most;
    struct run_tenants tenants;
    struct run *slots[1 << SLOT_BITS];
};

struct runs *runs_new(void) {
    struct runs *runs = calloc(1, sizeof *runs);
    if (!runs)
        return NULL;
    pthread_mutex_init(&runs->lock, NULL);
    runs->scatter = random_next(&(struct random){(uint64_t)clock_now() ^ (uintptr_t)runs}) | 1;
    run_tenants_init(&runs->tenants, runs->scatter);
    return runs;
}

static struct run **slot_of(struct runs *runs, const struct digest *key) {
    struct run **slot = &runs->slots[digest_hash(key) * runs->scatter >> (64 - SLOT_BITS)];
    while (*slot && !digest_equal(&(*slot)->key, key))
        slot = &(*slot)->next;
    return slot;
}

static void unlist(struct runs *runs, struct run *run) {
    if (!link_is_listed(&run->aged))
        return;
    link_remove(&run->aged);
    run_tenants_resize(&runs->tenants, run->share, run->share->bytes - run->bytes);
    runs->bytes -= run->bytes;
}

/* The keys of run_turns.h count by their bytes alone. */
static bool is_counted(const struct run *run) {
    return !run->id.len || run->id.at[0];
}

static void forget(struct runs *runs, struct run *run) {
    unlist(runs, run);
    *slot_of(runs, &run->key) = run->next;
    runs->count -= is_counted(run);
    run_tenants_release(&runs->tenants, run->share, clock_now());
    run_destroy(run);
}

static struct run *first_of(const struct link *list) {
    return list_is_empty(list) ? NULL : CONTAINER_OF(list->next, struct run, aged);
}

static struct run *least_needed(const struct run_tenant *share) {
    return first_of(list_is_empty(&share->closed) ? &share->open : &share->closed);
}

void runs_free(struct runs *runs) {
    if (!runs)
        return;
    for (struct run_tenant *share; (share = run_tenants_hold_next(&runs->tenants));) {
        for (struct run *run; (run = least_needed(share));)
            forget(runs, run);
        INVARIANT(share->holders == 1);
        run_tenants_release(&runs->tenants, share, NEVER);
    }
    INVARIANT(runs->count == 0);
    pthread_mutex_destroy(&runs->lock);
    free(runs);
}

static void sweep(struct runs *runs, const struct run_tenant *share, int64_t now_us) {
    for (int i = 0; i < 8; i++) {
        struct run *run = first_of(i % 2 ? &share->open : &share->closed);
        if (run && run->kept_until_us <= now_us)
            forget(runs, run);
    }
}

static void make_room(struct runs *runs) {
    static _Atomic int64_t logged_at;
    while (runs->bytes && (runs->count > runs->most ||
                           runs->bytes > MAX(runs->most * BYTES_PER_RUN, BYTES_LEAST))) {
        struct run *run = least_needed(run_tenants_large(&runs->tenants));
        if (run->closes_us > clock_unix_us() && log_is_due(&logged_at))
            log_line(LOG_WARNING, "more runs are open than limits.runs allows, so the budgets of "
                                  "the quietest start again; finish runs, or raise the limit");
        forget(runs, run);
    }
}

static struct run *run_new(struct runs *runs, struct span tenant, struct span id,
                           const struct digest *key) {
    struct run *run = calloc(1, sizeof *run + tenant.len + id.len);
    if (!run || !(run->share = run_tenants_hold(&runs->tenants, tenant))) {
        free(run);
        return NULL;
    }
    char *names = (char *)(run + 1);
    run->tenant = (struct span){memcpy(names, tenant.at, tenant.len), tenant.len};
    run->id = (struct span){memcpy(names + tenant.len, id.at, id.len), id.len};
    run->key = *key;
    pthread_mutex_init(&run->lock, NULL);
    list_init(&run->watches);
    return run;
}

int64_t runs_pace(struct runs *runs, struct span tenant, size_t parts, int64_t now) {
    const int64_t each = NS_PER_S / RUN_PARTS_PER_S;
    int64_t wait = 0;
    pthread_mutex_lock(&runs->lock);
    struct run_tenant *share = run_tenants_hold(&runs->tenants, tenant);
    if (share) {
        int64_t until = MAX(share->paced_until, now) + (int64_t)parts * each;
        wait = MAX(until - now - RUN_PARTS_AT_ONCE * each, 0);
        share->paced_until = wait ? share->paced_until : until;
        run_tenants_release(&runs->tenants, share, now);
    }
    pthread_mutex_unlock(&runs->lock);
    return wait;
}

struct run *runs_hold(struct runs *runs, struct span tenant, struct span id, int64_t most) {
    struct digest key;
    if (!digest_fields((struct span[]){tenant, id}, 2, &key))
        return NULL;
    pthread_mutex_lock(&runs->lock);
    runs->most = (size_t)most;
    struct run **slot = slot_of(runs, &key);
    if (!*slot && (*slot = run_new(runs, tenant, id, &key)))
        runs->count += is_counted(*slot);
    struct run *run = *slot;
    if (run) {
        run->holders++;
        unlist(runs, run);
    }
    pthread_mutex_unlock(&runs->lock);
    return run;
}

void runs_release(struct runs *runs, struct run *run) {
    if (!run)
        return;
    int64_t now_us = clock_unix_us();
    struct run_tenant *share = run->share;
    pthread_mutex_lock(&runs->lock);
    sweep(runs, share, now_us); /* while this run still holds its tenant */
    if (--run->holders == 0 && run->kept_until_us <= now_us) {
        forget(runs, run);
    } else if (run->holders == 0) { /* so nobody else can have its lock */
        run->bytes = run_size(run);
        run_tenants_resize(&runs->tenants, share, share->bytes + run->bytes);
        runs->bytes += run->bytes;
        list_append(run->closes_us <= now_us ? &share->closed : &share->open, &run->aged);
        make_room(runs);
    }
    if ((share = run_tenants_hold_next(&runs->tenants))) {
        sweep(runs, share, now_us);
        run_tenants_release(&runs->tenants, share, clock_now());
    }
    pthread_mutex_unlock(&runs->lock);
}

struct restoring {
    struct runs *runs;
    struct database db;
    int64_t most, give_up_at;
};

/* A call that was under way has died with the process, and holds no money any more. */
static bool restore(void *context, int64_t row, const struct run_summary *stored) {
    struct restoring *r = context;
    struct run_log log = {0};
    runs_load(&r->db, row, &log);
    for (size_t i = 0; i < log.count; i++)
        if (run_part_is(&log.entries[i].part, PART_OPEN))
            log.entries[i].part.cost_usd = NAN;
    int64_t closes_us = run_log_closes_us(&log);
    struct run *run = runs_hold(r->runs, stored->tenant, stored->id, r->most);
    if (run && !r->db.failed) {
        run_turns_restore(&(struct run_turns){r->runs, stored->tenant, r->most}, &log, closes_us);
        run_adopt(run, &log);
        run->kept_until_us = run->closes_us = closes_us;
    }
    runs_release(r->runs, run);
    run_log_free(&log);
    return clock_now() < r->give_up_at && r->runs->count < (size_t)r->most;
}

void runs_restore(struct runs *runs, const struct location *location, int64_t most) {
    struct restoring r = {
        .runs = runs, .most = most, .give_up_at = clock_now() + RESTORE_AT_MOST_NS};
    if (database_open(&r.db, location, &traces_layout, DATABASE_READ))
        runs_scan_open(&r.db, clock_unix_us(), restore, &r);
    if (r.db.failed)
        log_line(LOG_WARNING, "the budgets of open runs start again: %s", r.db.error.message);
    database_close(&r.db);
}
