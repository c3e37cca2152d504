#include "features/alerts/alert_judge.h"

#include <math.h>
#include <stdlib.h>

#include "features/alerts/alert_outbox.h"
#include "features/alerts/alert_rows.h"
#include "features/alerts/alert_words.h"
#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/db/postgres.h"

#define STATES_LIMIT (16 * MIB)
#define MESSAGE_LIMIT (256 * KIB)
#define BASELINE_KEPT_NS (600 * NS_PER_S)
#define REST_MAX_NS (30 * NS_PER_S)
/* A time further ahead is not from another node's clock: this one has been set back. */
#define SKEW_MAX_US US_PER_MINUTE
/* After work, a rest that many times as long keeps busy gateways from spending a core on alerts. */
enum { WINDOW_REST = 20, BASELINE_REST = 200 };

struct evaluation {
    struct alert_judge *judge;
    const struct alert *alert;
    struct database *states;
    int64_t last_us, now_us;
    struct alert_cases cases;
    struct why why;
};

static void show(struct evaluation *e) {
    json_decref(e->judge->shown);
    e->judge->shown = json_array();
    for (size_t i = 0; i < e->cases.count; i++)
        json_array_append_new(e->judge->shown, alert_case_json(e->alert, &e->cases.all[i], NULL));
    if (e->cases.count == 0)
        json_array_append_new(e->judge->shown, alert_case_json(e->alert, NULL, NULL));
}

static void load(struct evaluation *e) {
    struct buf stored = buf_with_limit(STATES_LIMIT);
    database_recover(e->states);
    e->last_us = alert_row_read(e->states, span_of(e->alert->name), &stored);
    if (!alert_cases_decode(&e->cases, buf_span(&stored)))
        database_fail(e->states, DATABASE_BAD_ROW);
    buf_free(&stored);
    e->now_us = clock_unix_us();
}

static void refresh_baseline(struct evaluation *e, struct database *traces) {
    struct alert_judge *judge = e->judge;
    int64_t start = clock_now();
    if (isnan(e->alert->above_baseline) || start < judge->baseline_until)
        return;
    json_decref(judge->baseline);
    judge->baseline = alert_measure_baseline(&judge->metric, traces, e->now_us);
    int64_t longest = MIN(BASELINE_KEPT_NS, e->alert->baseline_ms * NS_PER_MS / 20);
    judge->baseline_until =
        traces->failed ? 0 : start + MIN((clock_now() - start) * BASELINE_REST, longest);
}

/* Over the whole time in which the trouble showed. An alert goes out even if this fails. */
static void ask_why(struct evaluation *e, struct database *traces) {
    const struct alert *alert = e->alert;
    int64_t began_us = NEVER;
    for (const struct alert_case *one = e->cases.all; one < e->cases.all + e->cases.count; one++)
        if (one->news == ALERT_FIRED)
            began_us = MIN(began_us, one->state.began_us);
    if (began_us == NEVER || !alert->notify)
        return;
    struct why_query query = {
        .period = {MAX(began_us - alert->window_ms * 1000, 0), e->now_us},
        .baseline_us = alert->baseline_ms * 1000,
        .workflow = alert->workflows.count == 1 ? span_of(alert->workflows.names[0]) : SPAN_NONE};
    why_build(&e->why, traces, &query);
}

static bool measure(struct evaluation *e, const struct location *location, struct error *error) {
    struct database traces;
    struct alert_figures figures = {.of_nothing = alert_metric_of_nothing(&e->judge->metric)};
    if (database_open(&traces, location, &traces_layout, DATABASE_READ)) {
        if (location->postgres)
            postgres_give_up_at(&traces, e->judge->give_up_at);
        int64_t start = clock_now();
        figures.window = alert_measure_window(&e->judge->metric, &traces, e->now_us);
        e->judge->due =
            MAX(e->judge->due, start + MIN((clock_now() - start) * WINDOW_REST, REST_MAX_NS));
        refresh_baseline(e, &traces);
        figures.baseline = e->judge->baseline;
    }
    if (!traces.failed && !alert_cases_step(&e->cases, e->alert, &figures, e->last_us, e->now_us))
        database_fail(&traces, DATABASE_NO_MEMORY);
    bool measured = !traces.failed;
    if (measured)
        ask_why(e, &traces);
    else
        *error = traces.error;
    json_decref(figures.window);
    database_close(&traces);
    return measured;
}

static void queue_message(struct evaluation *e, const struct alert_case *one,
                          struct alert_turn *turn) {
    const struct why_finding *finding =
        one->news == ALERT_FIRED ? alert_pick_finding(&e->why, e->alert, one) : NULL;
    struct buf payload = buf_with_limit(MESSAGE_LIMIT), text = buf_with_limit(MESSAGE_LIMIT);
    alert_add_payload(&payload, e->alert, one, finding);
    alert_add_text(&text, e->alert, one, finding);
    if (payload.failed || text.failed)
        database_fail(e->states, DATABASE_NO_MEMORY);
    turn->pushed_out +=
        outbox_add(&alert_outbox_rules, e->states,
                   &(struct outbox_message){.webhook = span_of(e->alert->notify->name),
                                            .payload = buf_span(&payload),
                                            .text = buf_span(&text)});
    turn->queued++;
    buf_free(&payload);
    buf_free(&text);
}

/* False if another node took the turn, or after a failure. */
static bool commit(struct evaluation *e, struct alert_turn *turn) {
    struct alert_turn done = {0};
    char *encoded = alert_cases_encode(&e->cases);
    database_begin(e->states);
    if (!encoded)
        database_fail(e->states, DATABASE_NO_MEMORY);
    bool won = alert_row_replace(e->states, span_of(e->alert->name), e->last_us, e->now_us,
                                 span_of(encoded));
    for (size_t i = 0; won && e->alert->notify && i < e->cases.count; i++)
        if (e->cases.all[i].news != ALERT_NO_NEWS)
            queue_message(e, &e->cases.all[i], &done);
    won &= database_commit(e->states);
    free(encoded);
    if (won)
        *turn = done;
    return won;
}

static void log_news(const struct evaluation *e) {
    static _Atomic int64_t crowded_at;
    struct buf line = buf_with_limit(MESSAGE_LIMIT);
    for (const struct alert_case *one = e->cases.all; one < e->cases.all + e->cases.count; one++) {
        if (one->news == ALERT_NO_NEWS)
            continue;
        buf_clear(&line);
        alert_add_headline(&line, e->alert, one);
        log_line(one->news == ALERT_FIRED ? LOG_WARNING : LOG_INFO, "%s", buf_text(&line));
    }
    buf_free(&line);
    if (e->cases.left_out && log_is_due(&crowded_at))
        log_line(LOG_WARNING,
                 "alert \"%s\" follows %d groups at most, and %zu more are past its threshold",
                 e->alert->name, ALERT_CASES_MAX, e->cases.left_out);
}

bool alert_judge_turn(struct alert_judge *judge, struct database *states,
                      const struct location *traces, struct alert_turn *turn, struct error *error) {
    struct evaluation e = {.judge = judge, .alert = judge->metric.alert, .states = states};
    int64_t interval_us = alert_interval_us(e.alert);
    bool measured = true;
    *turn = (struct alert_turn){0};
    load(&e);
    judge->due = clock_now() + interval_us * NS_PER_US;
    if (!states->failed)
        show(&e);
    bool is_taken =
        e.now_us - e.last_us < interval_us * 3 / 4 && e.last_us - e.now_us < SKEW_MAX_US;
    if (!states->failed && !is_taken && (measured = measure(&e, traces, error)) &&
        commit(&e, turn)) {
        show(&e);
        log_news(&e);
    }
    if (states->failed)
        *error = states->error;
    why_free(&e.why);
    alert_cases_free(&e.cases);
    return measured && !states->failed;
}

void alert_judge_free(struct alert_judge *judge) {
    json_decref(judge->shown);
    json_decref(judge->baseline);
}
