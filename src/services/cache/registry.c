#include "services/cache/registry.h"

#include <stdlib.h>

#include "lib/base/buf.h"
#include "lib/base/lock.h"
#include "lib/base/log.h"
#include "lib/base/memory.h"
#include "lib/base/thread.h"
#include "lib/db/postgres.h"

#define RECENT_BYTES (16 * MIB)
#define QUEUE_BYTES (4 * MIB)
#define ROWS_MAX INT64_C(5000000) /* of each kind */
enum {
    RECENT_MS = 24 * 3600000,
    REPEAT_MS = 60000,    /* the same value is not written again so soon */
    GRACE_MS = 500,       /* for what another node has yet to commit */
    REST_MS = 20,         /* between turns that nobody waits for, and between a query's tries */
    REST_FAILED_MS = 500, /* the same after a failure */
    SILENT_MS = 2000,     /* after a failure that took so long, nobody waits for the next */
    LAST_TRIES_MS = 2000,
    TRIM_EVERY_MS = 60000,
    QUERIES_PER_TURN = 64,
    PUTS_PER_TURN = 512,
};

/* It lives no longer than its call, which bounds their number. */
struct registry_query {
    struct registry *registry;
    struct loop *loop;
    struct task report, *wake;
    bool is_reported; /* the loop's */

    enum { QUERY_QUEUED, QUERY_RUNNING, QUERY_ABANDONED, QUERY_OVER } stage; /* under the lock */
    struct link link;
    int64_t due, tries_until;

    enum registry_goal goal;
    bool failed, may_hold_claim;
    size_t count;
    struct registry_entry entries[];
};

/* Entries on their way to the table. */
struct writes {
    struct buf arrived; /* under the lock */
    struct buf taken;   /* the thread's, until they are committed */
};

struct registry {
    struct location location;
    struct cache *recent;
    struct thread thread;
    _Atomic int64_t give_up_at, drop_logged_at;
    _Atomic int64_t busy_since; /* NEVER between turns, unless the last has failed */

    pthread_mutex_t lock;
    struct link queries;
    struct writes puts, removals;
    bool is_silent;

    struct registry_rows rows; /* this and the rest are the thread's */
    bool is_open, is_failing;
    int64_t rests_until, trim_at, untrimmed;
    _Atomic int64_t full_logged_at;
};

/* Called with the lock held. */
static void add_write(struct registry *r, struct writes *writes,
                      const struct registry_entry *entry) {
    if (writes->arrived.len == 0)
        thread_wake(&r->thread);
    buf_add(&writes->arrived, (struct span){(const char *)entry, sizeof *entry});
    if (writes->arrived.failed && log_is_due(&r->drop_logged_at))
        log_line(LOG_WARNING, "too many ids and idempotency keys wait to be stored, so changes to "
                              "them are being dropped");
    writes->arrived.failed = false;
}

static void take_writes(struct writes *writes) {
    buf_add(&writes->taken, buf_span(&writes->arrived));
    if (!writes->taken.failed)
        buf_clear(&writes->arrived);
    writes->taken.failed = false;
}

static size_t count_taken(const struct writes *writes) {
    return writes->taken.len / sizeof(struct registry_entry);
}

static const struct registry_entry *first_taken(const struct writes *writes) {
    return (const void *)buf_span(&writes->taken).at;
}

static bool has_writes(const struct registry *r) {
    return r->puts.arrived.len || r->puts.taken.len || r->removals.arrived.len ||
           r->removals.taken.len;
}

static bool open_table(struct registry *r) {
    struct database *db = &r->rows.db;
    if (r->is_open)
        return true;
    database_close(db);
    r->is_open = database_open(db, &r->location, &registry_layout, DATABASE_WRITE);
    if (r->is_open && database_is_shared(db))
        postgres_give_up_at(db, &r->give_up_at);
    return r->is_open;
}

static void answer(struct registry *r, struct registry_query *query) {
    if (query->goal == REGISTRY_FLUSH)
        return;
    if (query->goal != REGISTRY_CLAIM) {
        registry_rows_find(&r->rows, query->entries, query->count, clock_unix_us());
        return;
    }
    struct registry_entry *own = &query->entries[1];
    query->entries[0] = *own;
    registry_rows_find(&r->rows, query->entries, 1, clock_unix_us());
    if ((query->may_hold_claim = !query->entries[0].is_found && !r->rows.db.failed))
        registry_rows_put(&r->rows, own, 1);
    r->untrimmed++;
}

/* Removals go first, so that a key which was given up is free for the claims that follow. */
static bool do_turn(struct registry *r, struct link *turn) {
    struct database *db = &r->rows.db;
    size_t puts = MIN(count_taken(&r->puts), (size_t)PUTS_PER_TURN);
    bool writes = puts || count_taken(&r->removals);
    LIST_EACH(link, turn)
        writes |= CONTAINER_OF(link, struct registry_query, link)->goal == REGISTRY_CLAIM;
    if (!open_table(r))
        return false;
    (writes ? database_begin : database_recover)(db);
    registry_rows_prepare(&r->rows, writes);
    for (size_t i = 0; i < count_taken(&r->removals); i++)
        registry_rows_remove(&r->rows, first_taken(&r->removals) + i);
    registry_rows_put(&r->rows, first_taken(&r->puts), db->failed ? 0 : puts);
    LIST_EACH(link, turn)
        answer(r, CONTAINER_OF(link, struct registry_query, link));
    if (writes ? !database_commit(db) : db->failed)
        return false;
    buf_clear(&r->removals.taken);
    if (puts)
        buf_drop(&r->puts.taken, puts * sizeof(struct registry_entry));
    r->untrimmed += (int64_t)puts;
    return true;
}

static void trim(struct registry *r) {
    bool has_more = false, was_full;
    database_begin(&r->rows.db);
    for (enum registry_kind kind = 0; kind < REGISTRY_KIND_COUNT; kind++) {
        has_more |= registry_rows_trim(&r->rows, kind, clock_unix_us() - clock_doubt_us(), ROWS_MAX,
                                       &was_full) == REGISTRY_TRIMMED_MAX;
        if (was_full && log_is_due(&r->full_logged_at))
            log_line(LOG_WARNING, "there are over %lld %s, so the oldest are forgotten early",
                     (long long)ROWS_MAX, kind == REGISTRY_ISSUER ? "ids" : "idempotency keys");
    }
    has_more &= database_commit(&r->rows.db);
    r->trim_at = clock_after_ms(clock_now(), has_more ? REST_FAILED_MS : TRIM_EVERY_MS);
    r->untrimmed = 0;
}

static void log_change(struct registry *r, bool failed) {
    if (failed && !r->is_failing)
        log_line(LOG_ERROR, "cannot store or look up ids and idempotency keys: %s",
                 r->rows.db.error.message);
    else if (!failed && r->is_failing)
        log_line(LOG_INFO, "ids and idempotency keys are being stored again");
    r->is_failing = failed;
}

static bool has_reached_goal(const struct registry_query *query) {
    size_t found = 0;
    for (size_t i = 0; i < query->count; i++)
        found += query->entries[i].is_found;
    return query->goal == REGISTRY_CLAIM      ? !found
           : query->goal == REGISTRY_FIND_ALL ? found == query->count
                                              : query->goal == REGISTRY_FLUSH || found > 0;
}

/* These two are called with the lock held. */
static void withdraw_claim(struct registry *r, struct registry_query *query) {
    if (query->may_hold_claim)
        add_write(r, &r->removals, &query->entries[1]);
    query->may_hold_claim = false;
}

static void conclude(struct registry *r, struct registry_query *query, bool failed, int64_t now) {
    if (failed || query->stage == QUERY_ABANDONED) /* a commit may hold though it seemed to fail */
        withdraw_claim(r, query);
    if (query->stage == QUERY_ABANDONED) {
        free(query);
    } else if (!failed && now < query->tries_until && !has_reached_goal(query)) {
        query->stage = QUERY_QUEUED;
        query->due = clock_after_ms(now, REST_MS);
        list_append(&r->queries, &query->link);
    } else {
        query->stage = QUERY_OVER;
        query->failed = failed;
        loop_send(query->loop, &query->report);
    }
}

/* Waits for work, and takes it. False once it is time to end. */
static bool take_turn(struct registry *r, struct link *turn) {
    for (;;) {
        int64_t now = clock_now(), due = has_writes(r) || r->is_silent ? r->rests_until : NEVER;
        if (r->give_up_at != NEVER && (!has_writes(r) || now >= r->give_up_at))
            return false;
        size_t count = 0;
        LIST_EACH(link, &r->queries) {
            struct registry_query *query = CONTAINER_OF(link, struct registry_query, link);
            due = MIN(due, query->due);
            if (query->due > now)
                continue;
            query->stage = QUERY_RUNNING;
            link_remove(link);
            list_append(turn, link);
            if (++count == QUERIES_PER_TURN)
                break;
        }
        due = MIN(due, r->is_open && !r->is_failing ? r->trim_at : NEVER);
        if (due <= now)
            break;
        pthread_mutex_unlock(&r->lock);
        thread_sleep(&r->thread, MIN(due, clock_after_ms(now, TRIM_EVERY_MS)));
        pthread_mutex_lock(&r->lock);
    }
    take_writes(&r->puts);
    take_writes(&r->removals);
    return true;
}

static void *run(void *context) {
    struct registry *r = context;
    struct link turn, *link;
    list_init(&turn);
    pthread_mutex_lock(&r->lock);
    while (take_turn(r, &turn)) {
        pthread_mutex_unlock(&r->lock);
        memory_forget();
        int64_t began = clock_now();
        r->busy_since = MIN(r->busy_since, began);
        bool failed = !do_turn(r, &turn);
        r->busy_since = failed ? 0 : NEVER;
        int64_t now = clock_now();
        log_change(r, failed);
        r->rests_until = clock_after_ms(now, failed              ? REST_FAILED_MS
                                             : r->puts.taken.len ? 0
                                                                 : REST_MS);
        pthread_mutex_lock(&r->lock);
        r->is_silent = failed && now >= clock_after_ms(began, SILENT_MS);
        while ((link = list_shift(&turn)))
            conclude(r, CONTAINER_OF(link, struct registry_query, link), failed, now);
        pthread_mutex_unlock(&r->lock);
        if (!failed && (now >= r->trim_at || r->untrimmed >= REGISTRY_TRIMMED_MAX / 2))
            trim(r);
        pthread_mutex_lock(&r->lock);
    }
    if (has_writes(r))
        log_line(LOG_WARNING, "the last changes to ids and idempotency keys could not be stored");
    pthread_mutex_unlock(&r->lock);
    return NULL;
}

struct registry *registry_start(const struct location *location, struct error *error) {
    struct registry *r = malloc(sizeof *r);
    if (!r) {
        error_format(error, "out of memory");
        return NULL;
    }
    struct writes none = {buf_with_limit(QUEUE_BYTES), buf_with_limit(2 * QUEUE_BYTES)};
    *r = (struct registry){.location = *location,
                           .recent = cache_new(RECENT_BYTES),
                           .give_up_at = NEVER,
                           .busy_since = NEVER,
                           .puts = none,
                           .removals = none};
    pthread_mutex_init(&r->lock, NULL);
    list_init(&r->queries);
    if ((r->recent || FAIL(error, "out of memory")) &&
        thread_start(&r->thread, "pacer-registry", run, r, error))
        return r;
    registry_stop(r);
    return NULL;
}

void registry_stop(struct registry *r) {
    if (!r)
        return;
    r->give_up_at = clock_after_ms(clock_now(), LAST_TRIES_MS);
    thread_stop(&r->thread);
    database_close(&r->rows.db);
    cache_free(r->recent);
    buf_free(&r->puts.arrived);
    buf_free(&r->puts.taken);
    buf_free(&r->removals.arrived);
    buf_free(&r->removals.taken);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

static bool recall_since(struct registry *r, struct registry_entry *entry, int64_t since) {
    struct cache_entry *known = cache_get(r->recent, &entry->key, since, clock_now());
    if (known)
        entry->value = known->request;
    entry->is_found = known != NULL;
    cache_entry_release(known);
    return entry->is_found;
}

bool registry_recall(struct registry *r, struct registry_entry *entry) {
    return recall_since(r, entry, INT64_MIN);
}

static void keep_recent(struct registry *r, const struct registry_entry *entry, int64_t made_at) {
    struct cache_entry *known =
        cache_entry_new(&(struct cache_entry){.made_at = made_at,
                                              .kept_until = clock_after_ms(made_at, RECENT_MS),
                                              .request = entry->value});
    if (known)
        cache_put(r->recent, &(struct cache_key){entry->key, SPAN(""), SPAN("")}, known, NULL,
                  RECENT_BYTES);
    cache_entry_release(known);
}

/* Dated back, so that it does not pass for one that was just stored. */
void registry_remember(struct registry *r, const struct registry_entry *entry) {
    keep_recent(r, entry, clock_now() - REPEAT_MS * NS_PER_MS);
}

bool registry_put(struct registry *r, const struct registry_entry *entry) {
    struct registry_entry known = *entry;
    int64_t now = clock_now();
    if (recall_since(r, &known, now - REPEAT_MS * NS_PER_MS) &&
        digest_equal(&known.value, &entry->value))
        return false;
    keep_recent(r, entry, now);
    HOLD_LOCK(&r->lock);
    add_write(r, &r->puts, entry);
    return true;
}

bool registry_is_behind(const struct registry *r, int64_t ms) {
    return r->busy_since <= MAX(clock_now() - ms * NS_PER_MS, 0);
}

static void report(struct task *task) {
    struct registry_query *query = CONTAINER_OF(task, struct registry_query, report);
    query->is_reported = true;
    loop_post(query->loop, query->wake);
}

struct registry_query *registry_ask(struct registry *r, enum registry_goal goal,
                                    const struct registry_entry *entries, size_t count,
                                    struct loop *loop, struct task *wake) {
    /* A claim keeps its own entry after the one that shows what was found. */
    struct registry_query *query =
        memory_noted(malloc(sizeof *query + (count + 1) * sizeof *entries));
    if (!query)
        return NULL;
    *query = (struct registry_query){
        .registry = r,
        .loop = loop,
        .report.run = report,
        .wake = wake,
        .tries_until = r->location.postgres ? clock_after_ms(clock_now(), GRACE_MS) : 0,
        .goal = goal,
        .count = count};
    memcpy(query->entries, entries, count * sizeof *entries);
    query->entries[count] = entries[0];
    pthread_mutex_lock(&r->lock);
    bool is_silent = r->is_silent;
    if (!is_silent)
        list_append(&r->queries, &query->link);
    pthread_mutex_unlock(&r->lock);
    thread_wake(&r->thread);
    if (!is_silent)
        return query;
    free(query);
    return NULL;
}

enum registry_result registry_result(const struct registry_query *query,
                                     const struct registry_entry **entries) {
    if (query && !query->is_reported)
        return REGISTRY_WAITING;
    if (!query || query->failed)
        return REGISTRY_FAILED;
    *entries = query->entries;
    return REGISTRY_ANSWERED;
}

void registry_release(struct registry_query *query, bool keeps_claim) {
    if (!query)
        return;
    struct registry *r = query->registry;
    pthread_mutex_lock(&r->lock);
    bool is_running = query->stage == QUERY_RUNNING;
    if (is_running)
        query->stage = QUERY_ABANDONED;
    else if (query->stage == QUERY_QUEUED)
        link_remove(&query->link);
    else if (!keeps_claim)
        withdraw_claim(r, query);
    pthread_mutex_unlock(&r->lock);
    if (is_running)
        return;
    loop_recall(query->loop, &query->report);
    free(query);
}
