#include "features/alerts/alert_evaluator.h"

#include <inttypes.h>
#include <stdlib.h>

#include "features/alerts/alert_judge.h"
#include "features/alerts/alert_sender.h"
#include "features/alerts/alert_states.h"
#include "lib/base/log.h"
#include "lib/db/postgres.h"
#include "services/store/store.h"

#define DRAIN_NS (3 * NS_PER_S)
#define LAST_WRITE_NS NS_PER_S
#define RETRY_NS NS_PER_S
#define TIDY_EVERY_NS (600 * NS_PER_S)
#define STATES_KEPT_US (30 * US_PER_DAY)
#define MESSAGES_KEPT_US US_PER_DAY

struct alarm {
    struct sideline sideline;
    const struct config *first, *_Atomic offered;
    struct alert_board *board;
    _Atomic int64_t give_up_at; /* on a silent PostgreSQL; NEVER until it is asked to stop */

    struct task task; /* this and the rest are the thread's */
    struct timer timer;
    const struct config *config;
    struct alert_judge *judges;   /* by alert */
    struct alert_sender *senders; /* by webhook, as any may have messages waiting */
    struct database db;
    bool is_open, is_failing;
    int64_t open_at, tidy_at;
    _Atomic int64_t failure_logged_at;
};

static void publish(struct alarm *alarm) {
    json_t *list = json_array();
    for (size_t i = 0; i < alarm->config->alert_count; i++) {
        const struct alert_judge *judge = &alarm->judges[i];
        if (judge->shown)
            json_array_extend(list, judge->shown);
        else
            json_array_append_new(list, alert_case_json(judge->metric.alert, NULL, "unknown"));
    }
    alert_board_set(alarm->board, list);
}

static void note_health(struct alarm *alarm, const char *failure) {
    if (failure && log_is_due(&alarm->failure_logged_at)) {
        log_line(LOG_ERROR, "cannot judge the alerts: %s", failure);
        alarm->is_failing = true;
    } else if (!failure && alarm->is_failing) {
        log_line(LOG_INFO, "the alerts are being judged again");
        alarm->is_failing = false;
    }
    alarm->board->failing = failure != NULL;
}

static void drop_config(struct alarm *alarm) {
    for (size_t i = 0; alarm->config && i < alarm->config->alert_count; i++)
        alert_judge_free(&alarm->judges[i]);
    for (size_t i = 0; alarm->config && i < alarm->config->webhook_count; i++)
        alert_sender_free(&alarm->senders[i], &alarm->db);
    free(alarm->judges);
    free(alarm->senders);
    config_release(alarm->config);
    alarm->config = NULL;
}

/* So that a reload does not blank the page until each alert's next turn. */
static json_t *shown_before(const struct alarm *alarm, const char *name) {
    for (size_t i = 0; alarm->config && i < alarm->config->alert_count; i++)
        if (strcmp(alarm->config->alerts[i].name, name) == 0)
            return json_incref(alarm->judges[i].shown);
    return NULL;
}

static void take_offer(struct alarm *alarm) {
    const struct config *config = atomic_exchange(&alarm->offered, NULL);
    if (!config)
        return;
    struct alert_judge *judges = calloc(config->alert_count + 1, sizeof *judges);
    struct alert_sender *senders = calloc(config->webhook_count + 1, sizeof *senders);
    bool is_whole = judges && senders;
    struct error unused; /* they were checked, so only memory can lack */
    for (size_t i = 0; is_whole && i < config->alert_count; i++)
        is_whole = alert_metric_find(&judges[i].metric, config, &config->alerts[i], &unused);
    if (!is_whole) {
        log_line(LOG_ERROR, "out of memory, so the alerts stay as they were");
        free(judges);
        free(senders);
        config_release(config);
        return;
    }
    for (size_t i = 0; i < config->alert_count; i++) {
        judges[i].give_up_at = &alarm->give_up_at;
        judges[i].shown = shown_before(alarm, config->alerts[i].name);
    }
    for (size_t i = 0; i < config->webhook_count; i++)
        senders[i].webhook = &config->webhooks[i];
    drop_config(alarm);
    alarm->config = config;
    alarm->judges = judges;
    alarm->senders = senders;
    publish(alarm);
}

static bool open_database(struct alarm *alarm) {
    if (alarm->is_open || clock_now() < alarm->open_at)
        return alarm->is_open;
    struct location location = location_of(alarm->first);
    if (database_open(&alarm->db, &location, &alerts_layout, DATABASE_WRITE) && location.postgres) {
        postgres_give_up_at(&alarm->db, &alarm->give_up_at);
        alert_rows_adopt(&alarm->db, location.data_dir);
    }
    alarm->is_open = !alarm->db.failed;
    if (!alarm->is_open) {
        note_health(alarm, alarm->db.error.message);
        database_close(&alarm->db);
        alarm->open_at = clock_now() + RETRY_NS;
    }
    return alarm->is_open;
}

static void count_lost(struct alarm *alarm, int64_t count, const char *why) {
    alarm->board->lost += count;
    if (count)
        log_line(LOG_WARNING, "%" PRId64 " messages about alerts were lost: %s", count, why);
}

/* One alert at most, so that messages go out in between. Returns when the next is due. */
static int64_t judge_one(struct alarm *alarm) {
    struct alert_judge *first = NULL;
    for (size_t i = 0; i < alarm->config->alert_count; i++)
        if (!first || alarm->judges[i].due < first->due)
            first = &alarm->judges[i];
    if (!first || first->due > clock_now())
        return first ? first->due : NEVER;
    struct location location = location_of(alarm->first);
    struct alert_turn turn;
    struct error error;
    note_health(alarm, alert_judge_turn(first, &alarm->db, &location, &turn, &error)
                           ? NULL
                           : error.message);
    publish(alarm);
    if (turn.queued)
        alarm->senders[first->metric.alert->notify->index].due = 0;
    count_lost(alarm, turn.pushed_out, "too many were waiting for one webhook");
    return 0;
}

static void tidy(struct alarm *alarm) {
    if (clock_now() < alarm->tidy_at)
        return;
    int64_t now_us = clock_unix_us();
    count_lost(alarm,
               alert_rows_tidy(&alarm->db, now_us - STATES_KEPT_US, now_us - MESSAGES_KEPT_US),
               "no webhook took them within a day");
    alarm->tidy_at = clock_now() + TIDY_EVERY_NS;
}

/* Returns when a sender next wants a turn. A database that does not answer is waited for once, not
 * once for each webhook, and not again during a stop. */
static int64_t send_messages(struct alarm *alarm, bool *is_busy) {
    int64_t next = NEVER;
    if (!alarm->sideline.stop_asked_at)
        database_recover(&alarm->db);
    for (size_t i = 0; i < alarm->config->webhook_count; i++) {
        struct alert_sender *sender = &alarm->senders[i];
        enum sender_news news = alert_sender_advance(sender, &alarm->db, &alarm->sideline);
        alarm->board->delivered += news == SENDER_DELIVERED;
        alarm->board->failed_tries += news == SENDER_FAILED || news == SENDER_GAVE_UP;
        alarm->board->lost += news == SENDER_GAVE_UP;
        *is_busy |= sender->post.is_open || news == SENDER_DELIVERED;
        next = MIN(next, sender->due);
    }
    return next;
}

static void run(struct task *task) {
    struct alarm *alarm = CONTAINER_OF(task, struct alarm, task);
    struct loop *loop = alarm->sideline.loop;
    int64_t asked_at = alarm->sideline.stop_asked_at, next = NEVER;
    int64_t end = asked_at ? asked_at + DRAIN_NS : NEVER;
    bool is_busy = false;
    take_offer(alarm);
    if (alarm->config && !asked_at && open_database(alarm)) {
        tidy(alarm);
        next = judge_one(alarm);
    }
    if (alarm->config) {
        int64_t wanted = alarm->is_open ? send_messages(alarm, &is_busy) : alarm->open_at;
        next = MIN(next, wanted);
    }
    if (!asked_at || (is_busy && clock_now() < end)) {
        timer_wake_by(loop, &alarm->timer, MIN(next, end));
        return;
    }
    drop_config(alarm);
    if (alarm->is_open)
        database_close(&alarm->db);
    timer_stop(loop, &alarm->timer);
    sideline_finish(&alarm->sideline);
}

struct alarm *alarm_start(const struct config *first, struct alert_board *board,
                          struct error *error) {
    struct alarm *alarm = malloc(sizeof *alarm);
    if (!alarm) {
        error_format(error, "out of memory");
        return NULL;
    }
    *alarm = (struct alarm){.first = config_hold(first),
                            .board = board,
                            .give_up_at = NEVER,
                            .task.run = run,
                            .timer.wake = &alarm->task};
    if (sideline_start(&alarm->sideline, "pacer-alarm", &alarm->task, error))
        return alarm;
    alarm_free(alarm);
    return NULL;
}

void alarm_configure(struct alarm *alarm, const struct config *config) {
    config_release(atomic_exchange(&alarm->offered, config_hold(config)));
    sideline_call(&alarm->sideline);
}

void alarm_ask_to_stop(struct alarm *alarm) {
    if (!alarm)
        return;
    alarm->give_up_at = clock_now() + DRAIN_NS + LAST_WRITE_NS;
    sideline_ask_to_stop(&alarm->sideline);
}

void alarm_free(struct alarm *alarm) {
    if (!alarm)
        return;
    sideline_free(&alarm->sideline);
    config_release(alarm->offered);
    config_release(alarm->first);
    free(alarm);
}
