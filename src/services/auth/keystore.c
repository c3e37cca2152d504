#include "services/auth/keystore.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "lib/base/lock.h"
#include "lib/base/log.h"
#include "lib/base/memory.h"
#include "lib/base/thread.h"
#include "lib/db/directory.h"
#include "services/auth/deletions.h"
#include "services/auth/key_copy.h"
#include "services/store/store.h"

#define POLL_EVERY_NS (500 * NS_PER_MS)
#define COPY_RETRY_NS (5 * NS_PER_S)
#define SWEEP_EVERY_NS (600 * NS_PER_S)
enum { COMMANDS_MAX = 4096 };

struct keystore {
    struct key_index *index;
    const struct config *first_config;
    struct deletion_listener listener;
    struct thread thread;
    atomic_bool is_failing;
    _Atomic int64_t give_up_at;

    pthread_mutex_t lock; /* guards the next two */
    struct link commands;
    size_t command_count;

    struct database file, shared; /* these and the rest are the thread's */
    bool is_shared, must_merge, is_copying;
    struct audit_mark loaded, copied; /* how far the index goes, and the file */
    int64_t copy_at, sweep_at;
    _Atomic int64_t logged_at, copy_logged_at;
};

static void remember_keys(struct keystore *k) {
    const char *data_dir = k->first_config->data_dir;
    if (key_index_is_closed(k->index))
        return;
    key_index_close(k->index);
    if (!directory_write(data_dir, HAD_KEYS_FILE,
                         SPAN("While this file is here, pacer lets nobody in without a key.\n")))
        log_line(LOG_WARNING, "cannot write %s/" HAD_KEYS_FILE ": %s", data_dir, strerror(errno));
}

/* After a failure it starts afresh, which also makes the tables again if they have gone. */
static struct database *connect_to(struct keystore *k, struct database *db) {
    if (db->connection && !db->failed)
        return db;
    struct location location = location_of(k->first_config);
    location.postgres = db == &k->shared ? location.postgres : NULL;
    database_close(db);
    if (database_open(db, &location, &keys_layout, DATABASE_WRITE) && location.postgres)
        postgres_give_up_at(db, &k->give_up_at);
    return db;
}

/* A transaction lets PostgreSQL give its rows a few at a time. */
static void load(struct keystore *k, struct database *db, int64_t after) {
    if (!k->is_copying)
        database_run(db, "BEGIN");
    key_index_load(k->index, db, after);
    struct statement *deletions = deletions_query_new(db, after);
    while (statement_step(deletions))
        k->listener.hear(k->listener.context, statement_bytes(deletions, 0),
                         after != NONE || statement_int(deletions, 1) == 0);
    statement_free(deletions);
    if (!k->is_copying)
        (void)!database_commit(db);
}

/* Rows that change meanwhile are read again the next time, which does no harm. */
static void catch_up(struct keystore *k, struct database *db) {
    struct audit_mark end = audit_end(db);
    if (db->failed || audit_marks_equal(end, k->loaded))
        return;
    if (end.number)
        remember_keys(k);
    load(k, db, audit_resume_after(db, k->loaded));
    if (db->failed)
        return;
    if (end.number < k->loaded.number)
        log_line(LOG_WARNING, "%s has lost changes to keys and tenants; this node now goes by it",
                 db->name);
    k->loaded = end;
}

/* So that no revocation waits for a new node's first copy. */
static void catch_up_meanwhile(void *keystore) {
    struct keystore *k = keystore;
    catch_up(k, &k->shared);
}

static void update_copy(struct keystore *k) {
    if (!k->is_shared || audit_marks_equal(k->copied, k->loaded) || clock_now() < k->copy_at)
        return;
    k->is_copying = true;
    key_copy_update(&k->shared, connect_to(k, &k->file), &k->copied, k->loaded,
                    &(struct copy_pause){catch_up_meanwhile, k});
    k->is_copying = false;
    if (!k->file.failed || k->shared.failed)
        return;
    k->copy_at = clock_now() + COPY_RETRY_NS;
    if (log_is_due(&k->copy_logged_at))
        log_line(LOG_WARNING, "this node's copy of the keys is out of date: %s",
                 k->file.error.message);
}

static struct database *open_tables(struct keystore *k) {
    struct database *db = connect_to(k, k->is_shared ? &k->shared : &k->file);
    if (k->must_merge && !db->failed) {
        key_copy_merge(connect_to(k, &k->file), db);
        if (k->file.failed)
            db->error = k->file.error;
        k->must_merge = db->failed |= k->file.failed;
    }
    return db;
}

static void note_outcome(struct keystore *k, const struct database *db) {

    if (atomic_exchange(&k->is_failing, db->failed) && !db->failed)
        log_line(LOG_INFO, "keys and tenants can be changed again");
    if (db->failed && key_index_is_closed(k->index) && k->give_up_at == NEVER &&
        log_is_due(&k->logged_at))
        log_line(LOG_ERROR, "keys and tenants stay as this node knows them: %s", db->error.message);
}

/* All that wait share one transaction, as a commit waits for the disk. */
static void run_commands(struct database *db, struct link *commands) {
    bool writes = false;
    LIST_EACH(link, commands)
        writes |= CONTAINER_OF(link, struct key_command, link)->writes;
    if (db->failed)
        return;
    if (writes)
        database_begin(db);
    LIST_EACH(link, commands) {
        struct key_command *command = CONTAINER_OF(link, struct key_command, link);
        if (!db->failed)
            command->work(command, db);
    }
    if (writes)
        (void)!database_commit(db);
    else if (memory_lacked())
        database_fail(db, DATABASE_NO_MEMORY);
}

static void finish(struct key_command *command, const char *failure) {
    command->failed = failure != NULL;
    command->why = failure;
    loop_send(command->loop, &command->done);
}

static void serve(struct keystore *k, struct link *commands) {
    memory_forget();
    struct database *db = open_tables(k);
    run_commands(db, commands);
    catch_up(k, db);
    bool failed = db->failed;
    if (!failed)
        update_copy(k);
    note_outcome(k, db);
    for (struct link *link; (link = list_shift(commands));)
        finish(CONTAINER_OF(link, struct key_command, link),
               failed ? "the database has failed, and pacer's log says why" : NULL);
}

static void take_work(struct keystore *k, struct link *commands) {
    list_init(commands);
    HOLD_LOCK(&k->lock);
    for (struct link *link; (link = list_shift(&k->commands));)
        list_append(commands, link);
    k->command_count = 0;
}

static void *run(void *argument) {
    struct keystore *k = argument;
    for (int64_t next = 0; thread_sleep(&k->thread, next);) {
        struct link commands;
        take_work(k, &commands);
        if (k->is_shared || k->is_failing || !list_is_empty(&commands))
            serve(k, &commands);
        if (clock_now() >= k->sweep_at) {
            key_index_drop_expired(k->index);
            k->sweep_at = clock_now() + SWEEP_EVERY_NS;
        }
        next = k->is_shared || k->is_failing ? clock_now() + POLL_EVERY_NS : NEVER;
    }
    return NULL;
}

static bool enqueue(struct keystore *k, struct key_command *command) {
    HOLD_LOCK(&k->lock);
    if (k->command_count == COMMANDS_MAX)
        return false;
    k->command_count++;
    list_append(&k->commands, &command->link);
    return true;
}

void keystore_ask(struct keystore *k, struct loop *loop, struct key_command *command) {
    command->loop = loop;
    if (k->is_shared && k->is_failing) /* each try could wait for seconds */
        finish(command, "PostgreSQL, which keeps them, cannot be used");
    else if (enqueue(k, command))
        thread_wake(&k->thread);
    else
        finish(command, "too many requests about them are waiting");
}

static bool load_file(struct keystore *k, struct error *error) {
    struct database *file = connect_to(k, &k->file);
    bool is_copy = key_copy_read_mark(file, &k->copied);
    if (is_copy && !k->is_shared)
        key_copy_promote(file);
    k->must_merge = k->is_shared && !is_copy;
    k->loaded = k->is_shared ? k->copied : audit_end(file);
    if (k->loaded.number > 0 || audit_end(file).number)
        remember_keys(k);
    if (k->must_merge) /* so that both are read afresh */
        k->loaded = k->copied = (struct audit_mark){NONE, NONE};
    load(k, file, NONE);
    return !file->failed || FAIL(error, "%s", file->error.message);
}

static bool start(struct keystore *k, bool is_cut_off, struct error *error) {
    const struct config *config = k->first_config;
    if (directory_has(config->data_dir, HAD_KEYS_FILE))
        key_index_close(k->index);
    if (directory_has(config->data_dir, keys_layout.file) && !load_file(k, error))
        return false;
    k->is_failing = is_cut_off;

    if (k->is_shared && !is_cut_off) {
        catch_up(k, open_tables(k));
        note_outcome(k, &k->shared);
    }
    keystore_configure(k, config);
    return thread_start(&k->thread, "pacer-keys", run, k, error);
}

struct keystore *keystore_start(struct key_index *index, const struct config *config,
                                bool is_cut_off, struct deletion_listener listener,
                                struct error *error) {
    struct keystore *k = calloc(1, sizeof *k);
    if (!k)
        return FAIL_NULL(error, "out of memory");
    k->index = index;
    k->first_config = config_hold(config);
    k->listener = listener;
    k->is_shared = config->cluster.postgres != NULL;
    k->give_up_at = NEVER;
    pthread_mutex_init(&k->lock, NULL);
    list_init(&k->commands);
    if (start(k, is_cut_off, error))
        return k;
    keystore_stop(k);
    return NULL;
}

void keystore_configure(struct keystore *k, const struct config *config) {
    if (!config->open_access)
        remember_keys(k);
}

void keystore_stop(struct keystore *k) {
    if (!k)
        return;
    k->give_up_at = 0;
    thread_stop(&k->thread);
    database_close(&k->file);
    database_close(&k->shared);
    config_release(k->first_config);
    pthread_mutex_destroy(&k->lock);
    free(k);
}
