#include "features/experiments/evaluator.h"

#include <stdlib.h>
#include <unistd.h>

#include "features/experiments/entries.h"
#include "features/experiments/intake.h"
#include "lib/base/log.h"
#include "lib/db/directory.h"
#include "lib/db/postgres.h"
#include "lib/net/http/background_loop.h"
#include "services/store/store.h"

#define TURN_NS (200 * NS_PER_MS)
#define RETRY_NS NS_PER_S
#define WAIT_NS (5 * NS_PER_S) /* for the thread, at a start, a reload or a stop */
#define TIDY_EVERY_NS (60 * NS_PER_S)
enum { POINTS_PER_STEP = 1000, UNMATCHED_MAX = 2000 };

struct experiment_evaluator {
    struct background_loop background;
    struct experiments *board;
    const struct config *first, *_Atomic offered;
    const struct valkey_server *valkey_server; /* if the nodes share nothing else */
    _Atomic int64_t offers, offers_taken;
    _Atomic int64_t give_up_at; /* on a silent PostgreSQL */

    struct task task; /* this and the rest are the thread's */
    struct timer timer;
    const struct config *config;
    bool is_open, has_recorded_config;
    struct database db;
    struct steering steering;
    struct outbox outbox;
    struct link unmatched; /* reports */
    int64_t heard_at, tidy_at;
    _Atomic int64_t failure_logged_at;
};

static bool open_database(struct experiment_evaluator *e) {
    struct location location = location_of(e->first);
    if (e->is_open)
        return true;
    if (database_open(&e->db, &location, &experiments_layout, DATABASE_WRITE) &&
        location.postgres) {
        postgres_give_up_at(&e->db, &e->give_up_at);
        experiment_rows_adopt(&e->db, location.data_dir);
    }
    if (!(e->is_open = !e->db.failed))
        database_close(&e->db);
    return e->is_open;
}

static bool record_config(struct experiment_evaluator *e) {
    if (e->has_recorded_config)
        return true;
    database_begin(&e->db);
    if (!entries_configure(&e->steering, e->config) ||
        !(e->outbox.notifier || outbox_start(&e->outbox, e->background.loop, e->background.pool)))
        database_fail(&e->db, DATABASE_NO_MEMORY);
    if (e->valkey_server && !e->steering.valkey &&
        !(e->steering.valkey =
              valkey_new(e->background.loop, e->background.pool, e->valkey_server)))
        database_fail(&e->db, DATABASE_NO_MEMORY);
    experiment_rows_configure(&e->db, e->config);
    if ((e->has_recorded_config = database_commit(&e->db)))
        outbox_configure(&e->outbox, e->config);
    return e->has_recorded_config;
}

/* Points wait while the database is down. A step that fails later is not taken again, as it may
 * have counted. True if more points are waiting. */
static bool store_points(struct experiment_evaluator *e) {
    struct link points;
    size_t kept = 0;
    list_init(&points);
    for (struct link *link; (link = list_shift(&e->unmatched));) {
        struct data_point *report = CONTAINER_OF(link, struct data_point, link);
        if (clock_now() < report->expires_at && kept++ < UNMATCHED_MAX)
            list_append(&points, link);
        else
            free(report);
    }
    if (list_is_empty(&points) && !experiments_take(e->board, &points, 0))
        return false;
    database_begin(&e->db);
    bool has_more = experiments_take(e->board, &points, e->db.failed ? 0 : POINTS_PER_STEP);
    intake_add(&e->db, &points, &e->unmatched, entries_note_change, &e->steering);
    data_points_free(&points);
    return database_commit(&e->db) && has_more;
}

/* Returns how long to rest. */
static int64_t take_turn(struct experiment_evaluator *e, bool is_last) {
    if (!open_database(e))
        return RETRY_NS;
    database_recover(&e->db);
    if (!record_config(e))
        return RETRY_NS;
    bool has_more = store_points(e);
    while (is_last && has_more && clock_now() < e->give_up_at)
        has_more = store_points(e);
    entries_steer(&e->steering, is_last ? NULL : &e->task);
    e->heard_at = e->db.failed ? e->heard_at : clock_now();
    if (!is_last)
        outbox_advance(&e->outbox);
    if (!is_last && !e->db.failed && clock_now() >= e->tidy_at &&
        !experiment_rows_tidy(&e->db, &e->config->retention, clock_unix_us()))
        e->tidy_at = clock_now() + TIDY_EVERY_NS;
    return e->db.failed ? RETRY_NS : has_more ? 0 : e->config->experiment_count ? TURN_NS : WAIT_NS;
}

static void finish(struct experiment_evaluator *e) {
    if (e->steering.valkey)
        valkey_flush(e->steering.valkey);
    entries_end_requests(&e->steering);
    valkey_free(e->steering.valkey);
    outbox_finish(&e->outbox);
    data_points_free(&e->unmatched);
    config_release(e->config);
    if (e->is_open)
        database_close(&e->db);
    timer_stop(e->background.loop, &e->timer);
    background_loop_finish(&e->background);
}

static void run(struct task *task) {
    struct experiment_evaluator *e = CONTAINER_OF(task, struct experiment_evaluator, task);
    int64_t offers = e->offers, rest = RETRY_NS;
    bool is_last = e->background.stop_asked_at;
    const struct config *offered = atomic_exchange(&e->offered, NULL);
    if (offered) {
        config_release(e->config);
        e->config = offered;
        e->has_recorded_config = false;
    }
    if (e->config && (e->is_open || !is_last))
        rest = take_turn(e, is_last);
    if (e->db.failed && log_is_due(&e->failure_logged_at))
        log_line(LOG_ERROR, "cannot judge the experiments: %s", e->db.error.message);
    entries_withdraw(&e->steering, clock_now() - e->heard_at > BLIND_NS);
    if (!entries_await_news(&e->steering))
        e->offers_taken = offers;
    if (is_last)
        finish(e);
    else
        timer_wake_by(e->background.loop, &e->timer, clock_now() + rest);
}

struct experiment_evaluator *experiment_evaluator_new(struct state *state, size_t loop_count) {
    struct experiment_evaluator *e = calloc(1, sizeof *e);
    if (!e || !(e->board = experiments_new(loop_count))) {
        free(e);
        return NULL;
    }
    state->commons->experiments = e->board;
    e->first = config_hold(state->config);
    e->give_up_at = NEVER;
    e->task.run = run;
    e->timer.wake = &e->task;
    e->outbox = (struct outbox){&experiment_outbox_rules, &e->db, .wake = &e->task};
    e->valkey_server = e->first->cluster.postgres ? NULL : state->commons->valkey;
    e->steering = (struct steering){&e->db, e->board, &e->outbox,
                                    .is_shared = e->first->cluster.postgres || e->valkey_server};
    list_init(&e->unmatched);
    return e;
}

void experiment_evaluator_add_loop(struct experiment_evaluator *e, size_t shard,
                                   struct http_server *http) {
    e->board->loops[shard].http = http;
}

bool experiment_evaluator_prepare(struct experiment_evaluator *e, const struct config *config,
                                  struct error *error) {
    if (e->background.thread.is_running ||
        (!config->experiment_count && !directory_has(e->first->data_dir, experiments_layout.file)))
        return true;
    if (background_loop_start(&e->background, "pacer-trials", &e->task, error))
        return true;
    background_loop_free(&e->background);
    return false;
}

void experiment_evaluator_configure(struct experiment_evaluator *e, const struct config *config) {
    if (!e->background.thread.is_running)
        return;
    config_release(atomic_exchange(&e->offered, config_hold(config)));
    int64_t offer = ++e->offers, until = clock_now() + WAIT_NS;
    background_loop_call(&e->background);
    while (config->experiment_count && e->offers_taken < offer && clock_now() < until)
        usleep(1000);
}

void experiment_evaluator_free(struct experiment_evaluator *e) {
    if (!e)
        return;
    e->give_up_at = clock_now() + WAIT_NS;
    background_loop_free(&e->background);
    config_release(e->offered);
    config_release(e->first);
    experiments_free(e->board);
    free(e);
}
