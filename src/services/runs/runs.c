#include "services/runs/runs.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base/lock.h"
#include "lib/base/log.h"
#include "services/runs/run_rows.h"
#include "services/runs/run_turns.h"

enum { USUAL_ENTRIES = 1 << 17, RANKS = 64 };
#define BYTES_PER_RUN (2 * KIB)
#define BYTES_LEAST (64 * MIB)
/* Longer than Valkey keeps a quiet run. */
#define ERASURE_KEPT_NS (2 * 86400 * NS_PER_S)
#define RESTORE_AT_MOST_NS (2 * NS_PER_S)

/* What a tenant has in the table, so that none pays for another's flood. */
struct run_tenant {
    struct map_node node;
    struct link closed, open; /* its runs that nobody holds, least recently used first */
    size_t bytes;             /* of those */
    int64_t paced_until;
    int64_t erased_us, remembered_until; /* Unix time; and monotonic */
    struct link ranked, in_turn;
    size_t holders;
};

struct runs {
    pthread_mutex_t lock;
    size_t count, bytes, most;
    struct map by_key, tenants;
    struct link in_turn;      /* the tenants, in the order of sweeping */
    struct link ranks[RANKS]; /* and by the highest bit of their bytes */
};

struct runs *runs_new(void) {
    struct runs *runs = calloc(1, sizeof *runs);
    if (!runs)
        return NULL;
    pthread_mutex_init(&runs->lock, NULL);
    map_reserve(&runs->by_key, USUAL_ENTRIES);
    map_reserve(&runs->tenants, USUAL_ENTRIES / 2);
    list_init(&runs->in_turn);
    for (size_t i = 0; i < RANKS; i++)
        list_init(&runs->ranks[i]);
    return runs;
}

/* Finds or adds one. NULL without memory. */
static struct run_tenant *hold_tenant(struct runs *runs, struct span name) {
    struct run_tenant *tenant = MAP_FIND(&runs->tenants, name, struct run_tenant, node);
    if (!tenant) {
        if (!(tenant = calloc(1, sizeof *tenant + name.len)))
            return NULL;
        map_add(&runs->tenants, &tenant->node,
                (struct span){memcpy(tenant + 1, name.at, name.len), name.len});
        list_init(&tenant->closed);
        list_init(&tenant->open);
        list_append(&runs->in_turn, &tenant->in_turn);
    }
    tenant->holders++;
    return tenant;
}

/* It goes with its last holder, unless it is still paced or remembered at `now`. */
static void release_tenant(struct runs *runs, struct run_tenant *tenant, int64_t now) {
    if (--tenant->holders || MAX(tenant->paced_until, tenant->remembered_until) > now)
        return;
    INVARIANT(tenant->bytes == 0);
    map_remove(&runs->tenants, &tenant->node);
    link_remove(&tenant->in_turn);
    free(tenant);
}

static void resize_tenant(struct runs *runs, struct run_tenant *tenant, size_t bytes) {
    runs->bytes += bytes - tenant->bytes;
    link_remove(&tenant->ranked);
    if ((tenant->bytes = bytes))
        list_append(&runs->ranks[RANKS - 1 - __builtin_clzll(bytes)], &tenant->ranked);
}

/* One with over half the bytes of the largest. Some tenant must have bytes. */
static struct run_tenant *large_tenant(const struct runs *runs) {
    size_t rank = RANKS - 1;
    while (list_is_empty(&runs->ranks[rank]))
        rank--;
    return CONTAINER_OF(runs->ranks[rank].next, struct run_tenant, ranked);
}

static void unlist(struct runs *runs, struct run *run) {
    if (!link_is_listed(&run->aged))
        return;
    link_remove(&run->aged);
    resize_tenant(runs, run->share, run->share->bytes - run->bytes);
}

/* The keys of run_turns.h count by their bytes alone. */
static bool is_counted(const struct run *run) {
    return !run->id.len || run->id.at[0];
}

static void forget(struct runs *runs, struct run *run) {
    unlist(runs, run);
    map_remove(&runs->by_key, &run->node);
    runs->count -= is_counted(run);
    release_tenant(runs, run->share, clock_now());
    run_destroy(run);
}

static struct run *first_of(const struct link *list) {
    return list_is_empty(list) ? NULL : CONTAINER_OF(list->next, struct run, aged);
}

void runs_free(struct runs *runs) {
    if (!runs)
        return;
    MAP_EACH(node, &runs->by_key) {
        INVARIANT(!CONTAINER_OF(node, struct run, node)->holders);
        run_destroy(CONTAINER_OF(node, struct run, node));
    }
    LIST_EACH(link, &runs->in_turn)
        free(CONTAINER_OF(link, struct run_tenant, in_turn));
    map_free(&runs->by_key);
    map_free(&runs->tenants);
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
        const struct run_tenant *share = large_tenant(runs);
        struct run *run = first_of(list_is_empty(&share->closed) ? &share->open : &share->closed);
        if (run->closes_us > clock_unix_us() && log_is_due(&logged_at))
            log_line(LOG_WARNING, "more runs are open than limits.runs allows, so the budgets of "
                                  "the quietest start again; finish runs, or raise the limit");
        forget(runs, run);
    }
}

static struct run *run_new(struct runs *runs, struct span tenant, struct span id,
                           const struct digest *key) {
    struct run *run = calloc(1, sizeof *run + tenant.len + id.len);
    if (!run || !(run->share = hold_tenant(runs, tenant))) {
        free(run);
        return NULL;
    }
    char *names = (char *)(run + 1);
    run->tenant = (struct span){memcpy(names, tenant.at, tenant.len), tenant.len};
    run->id = (struct span){memcpy(names + tenant.len, id.at, id.len), id.len};
    run->key = *key;
    run->log.since_us = run->share->erased_us;
    pthread_mutex_init(&run->lock, NULL);
    list_init(&run->watches);
    map_add(&runs->by_key, &run->node, MAP_KEY(run->key));
    runs->count += is_counted(run);
    return run;
}

int64_t runs_pace(struct runs *runs, struct span tenant, size_t parts, int64_t now) {
    const int64_t each = NS_PER_S / RUN_PARTS_PER_S;
    HOLD_LOCK(&runs->lock);
    struct run_tenant *share = hold_tenant(runs, tenant);
    if (!share)
        return 0;
    int64_t until = MAX(share->paced_until, now) + (int64_t)parts * each;
    int64_t wait = MAX(until - now - RUN_PARTS_AT_ONCE * each, 0);
    share->paced_until = wait ? share->paced_until : until;
    release_tenant(runs, share, now);
    return wait;
}

struct run *runs_hold(struct runs *runs, struct span tenant, struct span id, int64_t most) {
    struct digest key;
    if (!digest_fields((struct span[]){tenant, id}, 2, &key))
        return NULL;
    HOLD_LOCK(&runs->lock);
    runs->most = (size_t)most;
    struct run *run = MAP_FIND(&runs->by_key, MAP_KEY(key), struct run, node);
    if (run || (run = run_new(runs, tenant, id, &key))) {
        run->holders++;
        unlist(runs, run);
    }
    return run;
}

void runs_release(struct runs *runs, struct run *run) {
    if (!run)
        return;
    int64_t now_us = clock_unix_us();
    struct run_tenant *share = run->share;
    HOLD_LOCK(&runs->lock);
    sweep(runs, share, now_us); /* while this run still holds its tenant */
    if (--run->holders == 0 && run->kept_until_us <= now_us) {
        forget(runs, run);
    } else if (run->holders == 0) { /* so nobody else can have its lock */
        run->bytes = run_size(run);
        resize_tenant(runs, share, share->bytes + run->bytes);
        list_append(run->closes_us <= now_us ? &share->closed : &share->open, &run->aged);
        make_room(runs);
    }
    struct link *next = list_shift(&runs->in_turn);
    if (next) {
        list_append(&runs->in_turn, next);
        share = CONTAINER_OF(next, struct run_tenant, in_turn);
        share->holders++;
        sweep(runs, share, now_us);
        release_tenant(runs, share, clock_now());
    }
}

static void empty(struct run *run, int64_t now_us) {
    run_lock(run);
    run_log_free(&run->log);
    run->log.since_us = now_us;
    run->first_status = run->status_count;
    run->closes_us = run->kept_until_us = 0;
    run_unlock(run);
}

void runs_forget(struct runs *runs, struct span tenant) {
    HOLD_LOCK(&runs->lock);
    struct run_tenant *share = hold_tenant(runs, tenant);
    if (!share)
        return;
    share->erased_us = clock_unix_us();
    share->remembered_until = clock_now() + ERASURE_KEPT_NS;
    for (struct run *run; (run = first_of(&share->closed)) || (run = first_of(&share->open));)
        forget(runs, run);
    if (share->holders > 1) /* some are held */
        MAP_EACH(node, &runs->by_key)
            if (CONTAINER_OF(node, struct run, node)->share == share)
                empty(CONTAINER_OF(node, struct run, node), share->erased_us);
    release_tenant(runs, share, clock_now());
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
        run_turns_restore(&(struct run_host){r->runs, .most = r->most}, stored->tenant, &log,
                          closes_us);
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
