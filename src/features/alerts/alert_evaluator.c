#include "features/alerts/alert_evaluator.h"

#include <inttypes.h>
#include <stdlib.h>

#include "features/alerts/alert_judge.h"
#include "features/alerts/alert_outbox.h"
#include "features/alerts/alert_rows.h"
#include "features/alerts/alert_states.h"
#include "lib/base/log.h"
#include "lib/db/postgres.h"
#include "lib/net/http/background_loop.h"
#include "services/store/store.h"

#define DRAIN_NS (3 * NS_PER_S)
#define LAST_WRITE_NS NS_PER_S
#define RETRY_NS NS_PER_S
#define TIDY_EVERY_NS (600 * NS_PER_S)
#define STATES_KEPT_US (30 * US_PER_DAY)
#define MESSAGES_KEPT_US US_PER_DAY

struct alert_evaluator {
    struct background_loop background;
    const struct config *first, *_Atomic offered;
    struct alert_board *board;
    _Atomic int64_t give_up_at; /* on a silent PostgreSQL; NEVER until it is asked to stop */

    struct task task; /* this and the rest are the thread's */
    struct timer timer;
    const struct config *config;
    struct alert_judge *judges; /* by alert */
    struct outbox outbox;
    struct database db;
    bool is_open, is_failing;
    int64_t open_at, tidy_at;
    _Atomic int64_t failure_logged_at;
};

static void publish(struct alert_evaluator *evaluator) {
    json_t *list = json_array();
    for (size_t i = 0; i < evaluator->config->alert_count; i++) {
        const struct alert_judge *judge = &evaluator->judges[i];
        if (judge->shown)
            json_array_extend(list, judge->shown);
        else
            json_array_append_new(list, alert_case_json(judge->metric.alert, NULL, "unknown"));
    }
    alert_board_set(evaluator->board, list);
}

static void note_health(struct alert_evaluator *evaluator, const char *failure) {
    if (failure && log_is_due(&evaluator->failure_logged_at)) {
        log_line(LOG_ERROR, "cannot judge the alerts: %s", failure);
        evaluator->is_failing = true;
    } else if (!failure && evaluator->is_failing) {
        log_line(LOG_INFO, "the alerts are being judged again");
        evaluator->is_failing = false;
    }
    evaluator->board->failing = failure != NULL;
}

static void drop_config(struct alert_evaluator *evaluator) {
    for (size_t i = 0; evaluator->config && i < evaluator->config->alert_count; i++)
        alert_judge_free(&evaluator->judges[i]);
    free(evaluator->judges);
    config_release(evaluator->config);
    evaluator->config = NULL;
}

/* So that a reload does not blank the page until each alert's next turn. */
static json_t *shown_before(const struct alert_evaluator *evaluator, const char *name) {
    for (size_t i = 0; evaluator->config && i < evaluator->config->alert_count; i++)
        if (strcmp(evaluator->config->alerts[i].name, name) == 0)
            return json_incref(evaluator->judges[i].shown);
    return NULL;
}

static void take_config(struct alert_evaluator *evaluator) {
    const struct config *config = atomic_exchange(&evaluator->offered, NULL);
    if (!config)
        return;
    struct alert_judge *judges = calloc(config->alert_count + 1, sizeof *judges);
    struct outbox *outbox = &evaluator->outbox;
    bool is_whole = judges && (outbox->notifier || outbox_start(outbox, evaluator->background.loop,
                                                                evaluator->background.pool));
    struct error unused; /* they were checked, so only memory can lack */
    for (size_t i = 0; is_whole && i < config->alert_count; i++)
        is_whole = alert_metric_find(&judges[i].metric, config, &config->alerts[i], &unused);
    if (!is_whole) {
        log_line(LOG_ERROR, "out of memory, so the alerts stay as they were");
        free(judges);
        config_release(config);
        return;
    }
    for (size_t i = 0; i < config->alert_count; i++) {
        judges[i].give_up_at = &evaluator->give_up_at;
        judges[i].shown = shown_before(evaluator, config->alerts[i].name);
    }
    outbox_cancel(outbox); /* the reload may mend an address */
    outbox_configure(outbox, config);
    drop_config(evaluator);
    evaluator->config = config;
    evaluator->judges = judges;
    outbox->look_at = 0;
    publish(evaluator);
}

static bool open_database(struct alert_evaluator *evaluator) {
    if (evaluator->is_open || clock_now() < evaluator->open_at)
        return evaluator->is_open;
    struct location location = location_of(evaluator->first);
    if (database_open(&evaluator->db, &location, &alerts_layout, DATABASE_WRITE) &&
        location.postgres) {
        postgres_give_up_at(&evaluator->db, &evaluator->give_up_at);
        alert_rows_adopt(&evaluator->db, location.data_dir);
    }
    evaluator->is_open = !evaluator->db.failed;
    if (!evaluator->is_open) {
        note_health(evaluator, evaluator->db.error.message);
        database_close(&evaluator->db);
        evaluator->open_at = clock_now() + RETRY_NS;
    }
    return evaluator->is_open;
}

static void count_lost(struct alert_evaluator *evaluator, int64_t count, const char *why) {
    evaluator->board->lost += count;
    if (count)
        log_line(LOG_WARNING, "%" PRId64 " messages about alerts were lost: %s", count, why);
}

/* One alert at most, so that messages go out in between. Returns when the next is due. */
static int64_t judge_one(struct alert_evaluator *evaluator) {
    struct alert_judge *first = NULL;
    for (size_t i = 0; i < evaluator->config->alert_count; i++)
        if (!first || evaluator->judges[i].due < first->due)
            first = &evaluator->judges[i];
    if (!first || first->due > clock_now())
        return first ? first->due : NEVER;
    struct location location = location_of(evaluator->first);
    struct alert_turn turn;
    struct error error;
    note_health(evaluator, alert_judge_turn(first, &evaluator->db, &location, &turn, &error)
                               ? NULL
                               : error.message);
    publish(evaluator);
    if (turn.queued)
        evaluator->outbox.look_at = 0;
    count_lost(evaluator, turn.pushed_out, "too many were waiting for one webhook");
    return 0;
}

static void tidy(struct alert_evaluator *evaluator) {
    if (clock_now() < evaluator->tidy_at)
        return;
    int64_t now_us = clock_unix_us();
    count_lost(evaluator,
               alert_rows_tidy(&evaluator->db, now_us - STATES_KEPT_US, now_us - MESSAGES_KEPT_US),
               "no webhook took them within a day");
    evaluator->tidy_at = clock_now() + TIDY_EVERY_NS;
}

/* Returns when to do so again. During a stop, a database that has failed is not asked for more. */
static int64_t send_messages(struct alert_evaluator *evaluator) {
    struct outbox *outbox = &evaluator->outbox;
    if (!evaluator->background.stop_asked_at && (outbox->ended || clock_now() >= outbox->look_at))
        database_recover(&evaluator->db);
    return outbox_advance(outbox);
}

static void run(struct task *task) {
    struct alert_evaluator *evaluator = CONTAINER_OF(task, struct alert_evaluator, task);
    struct loop *loop = evaluator->background.loop;
    int64_t asked_at = evaluator->background.stop_asked_at, next = NEVER;
    int64_t end = asked_at ? asked_at + DRAIN_NS : NEVER;
    struct outbox *outbox = &evaluator->outbox;
    take_config(evaluator);
    if (evaluator->config && !asked_at && open_database(evaluator)) {
        tidy(evaluator);
        next = judge_one(evaluator);
    }
    if (evaluator->config) {
        int64_t wanted = evaluator->is_open ? send_messages(evaluator) : evaluator->open_at;
        next = MIN(next, wanted);
    }
    if (!asked_at || (outbox->sending && clock_now() < end)) {
        timer_wake_by(loop, &evaluator->timer, MIN(next, end));
        return;
    }
    outbox_finish(outbox);
    drop_config(evaluator);
    if (evaluator->is_open)
        database_close(&evaluator->db);
    timer_stop(loop, &evaluator->timer);
    background_loop_finish(&evaluator->background);
}

struct alert_evaluator *alert_evaluator_start(const struct config *first, struct alert_board *board,
                                              struct error *error) {
    struct alert_evaluator *evaluator = malloc(sizeof *evaluator);
    if (!evaluator) {
        error_format(error, "out of memory");
        return NULL;
    }
    *evaluator = (struct alert_evaluator){
        .first = config_hold(first),
        .board = board,
        .outbox = {&alert_outbox_rules, &evaluator->db, &evaluator->task, .context = board},
        .give_up_at = NEVER,
        .task.run = run,
        .timer.wake = &evaluator->task};
    if (background_loop_start(&evaluator->background, "pacer-alarm", &evaluator->task, error))
        return evaluator;
    alert_evaluator_free(evaluator);
    return NULL;
}

void alert_evaluator_configure(struct alert_evaluator *evaluator, const struct config *config) {
    config_release(atomic_exchange(&evaluator->offered, config_hold(config)));
    background_loop_call(&evaluator->background);
}

void alert_evaluator_ask_to_stop(struct alert_evaluator *evaluator) {
    if (!evaluator)
        return;
    evaluator->give_up_at = clock_now() + DRAIN_NS + LAST_WRITE_NS;
    background_loop_ask_to_stop(&evaluator->background);
}

void alert_evaluator_free(struct alert_evaluator *evaluator) {
    if (!evaluator)
        return;
    background_loop_free(&evaluator->background);
    config_release(evaluator->offered);
    config_release(evaluator->first);
    free(evaluator);
}
