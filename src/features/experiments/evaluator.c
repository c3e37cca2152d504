#include "features/experiments/evaluator.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/trace/request_id.h"
#include "features/alerts/alert_outbox.h"
#include "features/experiments/intake.h"
#include "features/experiments/peers.h"
#include "lib/base/lock.h"
#include "lib/base/log.h"
#include "lib/db/directory.h"
#include "lib/db/postgres.h"
#include "lib/net/http/background_loop.h"
#include "services/store/store.h"

#define TURN_NS (200 * NS_PER_MS)
#define RETRY_NS NS_PER_S
#define WAIT_NS (5 * NS_PER_S) /* for the thread, at a start, a reload or a stop */
#define TIDY_EVERY_NS (60 * NS_PER_S)
enum { POINTS_PER_STEP = 1000, UNMATCHED_MAX = 2000, REST_PER_LOOK = 10 };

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
    struct outbox_rules message_rules;
    struct outbox outbox;
    struct link unmatched; /* reports */
    int64_t heard_at, tidy_at;
    _Atomic int64_t failure_logged_at;
};

#define EACH_ENTRY(entry, e)                                                                       \
    MAP_EACH(node, &(e)->board->entries)                                                           \
        for (struct board_entry * (entry) = MAP_ITEM(node, struct board_entry, node); (entry);     \
             (entry) = NULL)

static struct board_entry *entry_of(const struct experiment_evaluator *e, int64_t id) {
    return MAP_FIND(&e->board->entries, MAP_KEY(id), struct board_entry, node);
}

/* False without memory. */
static bool list_entries(struct experiment_evaluator *e) {
    HOLD_LOCK(&e->board->lock);
    bool has_canaries = false;
    EACH_ENTRY(entry, e) {
        entry->is_configured = false;
    }
    for (size_t i = 0; i < e->config->workflow_count; i++) {
        const struct experiment *experiment = e->config->workflows[i].experiment;
        struct board_entry *entry = experiment ? entry_of(e, experiment->id) : NULL;
        if (!experiment)
            continue;
        struct steered_entry *made = entry ? NULL : calloc(1, sizeof *made);
        if (made) {
            entry = &made->entry;
            entry->id = experiment->id;
            entry->holder = request_id_next();
            map_add(&e->board->entries, &entry->node, MAP_KEY(entry->id));
        }
        if (!entry)
            return false;
        entry->is_configured = entry->needs_look = true;
        entry->look_at = 0;
        peer_link_of(entry)->heard_hash = 0;
        has_canaries |= experiment->mode == EXPERIMENT_CANARY;
    }
    e->board->has_canaries = has_canaries;
    return true;
}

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
    if (!list_entries(e) ||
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

static void note_change(void *context, int64_t id) {
    struct board_entry *entry = entry_of(context, id);
    if (entry)
        entry->needs_look = true;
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
    intake_add(&e->db, &points, &e->unmatched, note_change, e);
    data_points_free(&points);
    return database_commit(&e->db) && has_more;
}

static void look_if_due(struct experiment_evaluator *e, struct board_entry *entry, bool is_last) {
    int64_t began_at = clock_now();
    if (!entry->needs_look || (began_at < entry->look_at && !is_last) || e->db.failed)
        return;
    steering_look(&e->steering, entry->id);
    entry->needs_look = e->db.failed;
    entry->look_at = began_at + MIN(REST_PER_LOOK * (clock_now() - began_at), WAIT_NS);
}

/* One that has left the configuration stays until the cost of its last call is on record. */
static void withdraw_entries(struct experiment_evaluator *e) {
    HOLD_LOCK(&e->board->lock);
    bool is_blind = clock_now() - e->heard_at > BLIND_NS;
    EACH_ENTRY(entry, e) {
        if (is_blind || !entry->is_configured)
            entry->exposure = (struct exposure){0};
        if (!entry->is_configured && !entry->spending.open &&
            entry->spending.spent == entry->recorded_spent &&
            entry->recorded_lease == entry->recorded_spent) {
            map_remove(&e->board->entries, &entry->node);
            valkey_request_end(&peer_link_of(entry)->request);
            free(entry);
        }
    }
}

static void send_messages(struct experiment_evaluator *e, bool is_last) {
    struct outbox *outbox = &e->outbox;
    int64_t now_us = clock_unix_us();
    if (is_last)
        outbox_cancel(outbox);
    if (e->db.failed || (!outbox->ended && (is_last || outbox_due_us(outbox, now_us) > now_us)))
        return;
    database_begin(&e->db);
    outbox_record(outbox, now_us);
    if (!is_last)
        outbox_claim(outbox, now_us);
    outbox_conclude(outbox, database_commit(&e->db));
}

static void steer(struct experiment_evaluator *e, struct board_entry *entry, bool is_last) {
    if (e->steering.valkey && !e->db.failed)
        peers_hear(&e->steering, entry);
    if (!e->db.failed)
        steering_renew_lease(&e->steering, entry, is_last);
    if (entry->is_configured) {
        look_if_due(e, entry, is_last);
        steering_publish(&e->steering, entry);
    }
    if (e->steering.valkey)
        peers_tell(&e->steering, entry, is_last || !entry->is_configured ? NULL : &e->task);
}

static bool awaits_first_news(const struct experiment_evaluator *e) {
    EACH_ENTRY(entry, e) {
        if (peer_link_of(entry)->request.waits && !peer_link_of(entry)->trusted_until)
            return true;
    }
    return false;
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
    EACH_ENTRY(entry, e) {
        steer(e, entry, is_last);
    }
    e->heard_at = e->db.failed ? e->heard_at : clock_now();
    send_messages(e, is_last);
    if (!is_last && !e->db.failed && clock_now() >= e->tidy_at &&
        !experiment_rows_tidy(&e->db, &e->config->retention, clock_unix_us()))
        e->tidy_at = clock_now() + TIDY_EVERY_NS;
    return e->db.failed ? RETRY_NS : has_more ? 0 : e->config->experiment_count ? TURN_NS : WAIT_NS;
}

static void finish(struct experiment_evaluator *e) {
    if (e->steering.valkey)
        valkey_flush(e->steering.valkey);
    EACH_ENTRY(entry, e) {
        valkey_request_end(&peer_link_of(entry)->request);
    }
    valkey_free(e->steering.valkey);
    outbox_free(&e->outbox);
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
    withdraw_entries(e);
    if (!awaits_first_news(e))
        e->offers_taken = offers;
    if (is_last)
        finish(e);
    else
        timer_wake_by(e->background.loop, &e->timer, clock_now() + rest);
}

static void report(struct outbox *outbox, const struct outbox_message *message,
                   enum outbox_outcome outcome, const char *why) {
    static _Atomic int64_t logged_at;
    (void)outbox;
    if (outcome == OUTBOX_GIVEN_UP)
        notifier_note_loss();
    if (outcome == OUTBOX_GIVEN_UP || (outcome == OUTBOX_FAILED && log_is_due(&logged_at)))
        log_line(LOG_WARNING, "webhook \"%s\": an experiment's message %s: %s", message->webhook.at,
                 outcome == OUTBOX_GIVEN_UP ? "was lost" : "will be sent again", why);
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
    e->message_rules = alert_outbox_rules;
    e->message_rules.table = "experiment_messages";
    e->message_rules.id_prefix = "experiment_";
    e->message_rules.report = report;
    e->outbox = (struct outbox){&e->message_rules, &e->db, .wake = &e->task};
    e->valkey_server = e->first->cluster.postgres ? NULL : state->commons->valkey;
    e->steering = (struct steering){&e->db, e->board, &e->message_rules,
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
