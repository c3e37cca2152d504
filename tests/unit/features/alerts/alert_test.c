#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "configs.h"
#include "core/trace/request_id.h"
#include "features/alerts/alert_metric.h"
#include "features/alerts/alert_outbox.h"
#include "features/alerts/alert_rows.h"
#include "features/alerts/alert_states.h"
#include "stored.h"

#define WITH_ALERT(keys) WORKFLOW("") "alerts: [{name: a, " keys "}]\n"

static const struct alert usual = {.above = 10,
                                   .below = NAN,
                                   .above_baseline = NAN,
                                   .window_ms = 100000,
                                   .for_ms = 30000,
                                   .min_calls = 20};

/* One sign every 10 s: x crossed, - calm, . no evidence, _ the gateway was down. The result has the
 * phase's first letter after each, in capitals where there was news. */
static void test_the_phases_in_virtual_time(void **state) {
    (void)state;
    static const struct {
        const char *signs, *want;
    } rows[] = {
        {"-xxxxx---", "opppFfffR"},
        {"xxx-xxx.xxxx", "pppopppopppF"},
        {"xxxx--x--x---x", "pppFffffffffRp"},
        {"xxxx...........-", "pppFffffffffffRr"},
        {"xx___x", "pp___F"},
        {"xx___________xxxx", "pp___________pppF"},
        {"xxxx.___________.x", "pppFf___________ff"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct alert_state one = {0};
        char got[32] = {0};
        int64_t last_us = 0, now_us = US_PER_DAY;
        for (size_t j = 0; rows[i].signs[j]; j++, now_us += 10 * US_PER_S) {
            char sign = got[j] = rows[i].signs[j];
            if (sign == '_')
                continue;
            enum alert_news news = alert_step(&one, &usual,
                                              sign == 'x'   ? ALERT_ABOVE
                                              : sign == '-' ? ALERT_CALM
                                                            : ALERT_NO_EVIDENCE,
                                              last_us, now_us);
            got[j] = (news == ALERT_NO_NEWS ? "opfr" : "OPFR")[one.phase];
            last_us = now_us;
        }
        assert_string_equal(got, rows[i].want);
    }
}

static void test_news_alternates_whatever_the_clock_does(void **state) {
    (void)state;
    struct random random = {7};
    struct alert_state one = {0};
    enum alert_news before = ALERT_ENDED;
    int fired = 0;
    for (int64_t i = 0, last_us = 0, now_us = 10000 * US_PER_DAY; i < 100000;
         i++, last_us = now_us) {
        now_us += ((int64_t)random_below(&random, 125) - 10) * US_PER_S;
        enum alert_news news =
            alert_step(&one, &usual, (enum alert_sign)random_below(&random, ALERT_SIGN_COUNT),
                       last_us, now_us);
        assert_true(news != before);
        assert_true(news != ALERT_FIRED || now_us - one.began_us >= usual.for_ms * 1000);
        before = news == ALERT_NO_NEWS ? before : news;
        fired += news == ALERT_FIRED;
    }
    assert_true(fired > 1000);
}

static void test_thresholds(void **state) {
    (void)state;
    struct alert band = usual, relative = usual;
    band.below = 5;
    relative.above = NAN;
    relative.above_baseline = 0.3;
    const struct {
        const struct alert *alert;
        struct alert_sample sample;
        enum alert_sign want;
    } rows[] = {
        {&usual, {10, 20, NAN}, ALERT_CALM},          {&usual, {10.01, 20, NAN}, ALERT_ABOVE},
        {&usual, {99, 19, NAN}, ALERT_NO_EVIDENCE},   {&usual, {NAN, 99, NAN}, ALERT_NO_EVIDENCE},
        {&band, {4, 20, NAN}, ALERT_BELOW},           {&band, {5, 20, NAN}, ALERT_CALM},
        {&relative, {0.13, 20, 0.1}, ALERT_CALM},     {&relative, {0.131, 20, 0.1}, ALERT_ABOVE},
        {&relative, {9, 20, NAN}, ALERT_NO_EVIDENCE},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_int_equal(alert_weigh(rows[i].alert, &rows[i].sample).sign, rows[i].want);
}

static void test_a_group_in_trouble_takes_a_calm_ones_place(void **state) {
    (void)state;
    static struct alert_cases cases, again;
    struct alert alert = usual;
    alert.for_ms = 0;
    struct alert_figures figures = {json_object(), NULL, NAN};
    for (int i = 0; i < 1000; i++) {
        char labels[64];
        snprintf(labels, sizeof labels, "{\"tenant\":\"t%d\"}", i);
        json_object_set_new(figures.window, labels,
                            json_pack("[f f]", i == 999 ? 11.0 : 1.0, 50.0));
    }
    assert_true(alert_cases_step(&cases, &alert, &figures, 0, US_PER_DAY));
    char *stored = alert_cases_encode(&cases);
    assert_true(alert_cases_decode(&again, span_of(stored)));
    assert_int_equal(again.count, ALERT_CASES_MAX);
    assert_string_equal(again.all[0].labels, "{\"tenant\":\"t999\"}");
    assert_int_equal(again.all[0].state.phase, ALERT_FIRING);
    assert_int_equal(again.all[0].state.since_us, US_PER_DAY);
    alert_cases_free(&cases);
    alert_cases_free(&again);
    assert_false(alert_cases_decode(&again, SPAN("[{\"labels\":1}]")));
    json_decref(figures.window);
    free(stored);
}

static double figure(const char *text, bool of_baseline, const char *labels) {
    struct config *config = config_from(text);
    struct alert_metric metric;
    struct error error;
    assert_true(alert_metric_find(&metric, config, &config->alerts[0], &error));
    struct database db = open_reader();
    json_t *figures = (of_baseline ? alert_measure_baseline
                                   : alert_measure_window)(&metric, &db, start_us + US_PER_DAY);
    assert_false(db.failed);
    double value = json_number_value(json_array_get(json_object_get(figures, labels), 0));
    json_decref(figures);
    database_close(&db);
    config_release(config);
    return value;
}

/* One call a minute for a day, which costs twice as much in the last hour. */
static void test_a_window_and_a_baseline_that_reaches_past_the_data(void **state) {
    (void)state;
    static struct trace calls[24 * 60];
    for (size_t i = 0; i < COUNT(calls); i++) {
        calls[i] = call_at((int64_t)i * US_PER_MINUTE);
        calls[i].cost_usd = i < COUNT(calls) - 60 ? 1 : 2;
        calls[i].tier = span_of((const char *[]){"free", "pro", "team"}[i % 3]);
    }
    store_calls(calls, COUNT(calls));
#define HOURLY(keys) WITH_ALERT("window: 1h, above_baseline: 30%, " keys)
    assert_float_equal(figure(HOURLY("metric: cost_usd"), false, "{}"), 120, 1e-4);
    assert_float_equal(figure(HOURLY("metric: cost_usd"), true, "{}"), 60, 1e-4);
    assert_float_equal(figure(HOURLY("metric: cost_per_success"), true, "{}"), 1, 1e-6);
    assert_float_equal(figure(HOURLY("metric: arrival_rate"), true, "{}"), 1.0 / 60, 1e-6);
    assert_float_equal(figure(HOURLY("metric: calls, tier: [pro, team]"), false, "{}"), 40, 0);
    assert_float_equal(figure(HOURLY("metric: calls, tier: [pro, team], by: tenant"), false,
                              "{\"tenant\":\"acme\"}"),
                       40, 0);
}

#define HOOK(name) name ": {url: 'http://127.0.0.1:9', format: slack}"

/* It never sends, as its claims are committed behind its back. */
static void open_outbox(struct outbox *outbox, struct database *db) {
    struct config *config =
        config_from(WORKFLOW("") "webhooks: {" HOOK("w") ", " HOOK("ahead") "}\n");
    assert_true(database_open(db, LOCATED(scratch), &alerts_layout, DATABASE_WRITE));
    *outbox = (struct outbox){&alert_outbox_rules, .db = db};
    assert_true(outbox_start(outbox, NULL, NULL));
    outbox_configure(outbox, config);
    config_release(config);
}

static void close_outbox(struct outbox *outbox) {
    assert_false(outbox->db->failed);
    outbox_free(outbox);
    database_close(outbox->db);
}

static int64_t add(struct database *db, const char *webhook, const char *payload) {
    return outbox_add(
        &alert_outbox_rules, db,
        &(struct outbox_message){.webhook = span_of(webhook), .payload = span_of(payload)});
}

/* The number of the message that it claims for that webhook, or NONE. */
static int64_t claim(struct outbox *outbox, int64_t now_us, const char *webhook,
                     const char *payload) {
    int64_t number = NONE;
    outbox_claim(outbox, now_us);
    LIST_EACH(link, &outbox->deliveries) {
        const struct outbox_message *message =
            &CONTAINER_OF(link, struct outbox_delivery, link)->message;
        if (span_is(message->webhook, webhook)) {
            assert_int_equal(number, NONE);
            assert_span_equal(message->payload, payload);
            number = message->number;
        }
    }
    outbox_conclude(outbox, false);
    return number;
}

static void test_one_of_two_nodes_wins_each_change(void **state) {
    (void)state;
    struct database a, b;
    struct outbox first, second;
    open_outbox(&first, &a);
    open_outbox(&second, &b);
    assert_true(alert_row_replace(&a, SPAN("x"), 0, 5, SPAN("[]")));
    assert_false(alert_row_replace(&b, SPAN("x"), 0, 6, SPAN("[]")));
    assert_true(alert_row_replace(&b, SPAN("x"), 5, 7, SPAN("[]")));

    database_begin(&a);
    int64_t pushed_out = add(&a, "w", "first"), lease_us = alert_outbox_rules.lease_ms * 1000;
    pushed_out += add(&a, "w", "second");
    for (int i = 1; i < 1000; i++)
        pushed_out += add(&a, "w", "later");
    assert_true(database_commit(&a));
    assert_int_equal(pushed_out, 1);
    for (int64_t now_us = 0; now_us <= lease_us; now_us += lease_us) { /* the first runs out */
        assert_int_not_equal(claim(&first, now_us, "w", "second"), NONE);
        assert_int_equal(claim(&second, now_us + lease_us - 1, "w", ""), NONE);
        assert_int_equal(outbox_due_us(&second, now_us), now_us + lease_us);
    }
    assert_int_equal(alert_rows_tidy(&a, 0, clock_unix_us() + US_PER_MINUTE), 1000);
    close_outbox(&first);
    close_outbox(&second);
}

/* A receiver takes a second message with one id for a repeat. */
static void test_a_clock_that_is_ahead_makes_no_id_come_twice(void **state) {
    (void)state;
    struct database db;
    struct outbox outbox;
    int64_t ids[2], ahead = request_id_floor(clock_unix_us() + US_PER_MINUTE);
    open_outbox(&outbox, &db);
    for (int i = 0; i < 2; i++)
        database_change(&db, "INSERT INTO alert_messages VALUES (?1, ?2, 0, 0, ?3, ?3)",
                        SQL_VALUES(SQL_INT(ahead + i), SQL_TEXT(span_of(i ? "dead" : "ahead")),
                                   SQL_BLOB(SPAN(""))));
    for (size_t i = 0; i < COUNT(ids); i++) {
        add(&db, "w", "m");
        assert_int_not_equal(ids[i] = claim(&outbox, 1, "w", "m"), NONE);
        database_run(&db, "DELETE FROM alert_messages WHERE webhook = 'w'");
    }
    assert_true(ids[0] != ids[1]);
    add(&db, "ahead", "later");
    assert_int_equal(claim(&outbox, US_PER_MINUTE, "ahead", ""), ahead);
    assert_int_equal(claim(&outbox, US_PER_HOUR, "dead", ""), NONE); /* it is not configured */
    close_outbox(&outbox);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_phases_in_virtual_time),
        cmocka_unit_test(test_news_alternates_whatever_the_clock_does),
        cmocka_unit_test(test_thresholds),
        cmocka_unit_test(test_a_group_in_trouble_takes_a_calm_ones_place),
        scratch_test(test_a_window_and_a_baseline_that_reaches_past_the_data),
        scratch_test(test_one_of_two_nodes_wins_each_change),
        scratch_test(test_a_clock_that_is_ahead_makes_no_id_come_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
