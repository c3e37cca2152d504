/* Calls from upstreams whose behaviour is known, so that each prediction has a right answer. */
#include "configs.h"
#include "core/engine/engine.h"
#include "features/whatif/solve.h"
#include "stored.h"

enum { CALLS = 2000, GAP_US = 100000, INPUT = 500, OUTPUT = 101, PACE_US = 10000 };

#define CONFIG(upstream, chat)                                                                     \
    "upstreams: {u: {url: http://127.0.0.1:1, " upstream "}}\n"                                    \
    "models: {a: {price: {input: 1, output: 10}}, b: {price: {input: 2, output: 20}}, c: }\n"      \
    "retry_budget: {share: 1000%}\n"                                                               \
    "workflows: {other: {models: b}, chat: {models: a, backup_after_ms: off, " chat "}}\n"
#define HOSTED "provider: groq, breaker: {failures: 1000}"

static struct trace calls[CALLS];
static struct trace_attempt attempts[CALLS];
static struct random dice;
static struct database db;
static struct config *was;
static struct whatif *whatif;
static struct whatif_result result;
static atomic_bool cancel;
static int64_t skipped_us; /* at the start of the calls, which the period leaves out */

static void end_attempt(size_t i, const char *outcome, int64_t after_us) {
    attempts[i].outcome = span_of(outcome);
    attempts[i].duration_us = calls[i].total_us = after_us;
}

/* Every fourth call is of the workflow "other". */
static struct trace *answered(size_t i, int64_t wait_us) {
    struct trace *call = &calls[i];
    bool is_other = i % 4 == 3;
    *call = call_at((int64_t)i * GAP_US);
    call->workflow = is_other ? SPAN("other") : SPAN("chat");
    call->model = is_other ? SPAN("b") : SPAN("a");
    call->upstream = SPAN("u");
    call->tier = SPAN("default");
    call->stream = call->upstream_stream = true;
    call->usage.input = call->estimated_input_tokens = INPUT;
    call->usage.output = call->chunks = OUTPUT;
    call->ttft_us = wait_us;
    call->generation_us = (OUTPUT - 1) * PACE_US;
    call->tpot_ns = PACE_US * NS_PER_US;
    call->cost_usd = (is_other ? 2 : 1) * (INPUT + 10 * OUTPUT) / 1e6;
    call->attempts = &attempts[i];
    attempts[i] = (struct trace_attempt){call->model,
                                         SPAN("first"),
                                         .http_status = 200,
                                         .cost_usd = call->cost_usd,
                                         .first_token_us = wait_us,
                                         .retry_after_ms = NONE};
    end_attempt(i, "ok", wait_us + call->generation_us);
    return call;
}

static void unanswered(size_t i, enum call_status status, const char *outcome, int64_t after_us) {
    calls[i].status = status;
    calls[i].within_budget = false;
    calls[i].ttft_us = calls[i].tpot_ns = calls[i].generation_us = attempts[i].first_token_us =
        NONE;
    calls[i].usage.output = 0;
    calls[i].cost_usd = attempts[i].cost_usd = status == CALL_TIMEOUT ? INPUT / 1e6 : 0;
    end_attempt(i, outcome, after_us);
}

static void learn(const char *config, size_t count) {
    struct error error;
    store_calls(calls, count);
    db = open_reader();
    was = config_from(config);
    struct period period = ALL_TIME;
    period.from_us = start_us + skipped_us;
    whatif = whatif_open(&db,
                         &(struct whatif_query){period, NONE, .was = was,
                                                .most_replays = count < CALLS ? 3 : 1,
                                                .cancel = &cancel},
                         &error);
    if (!whatif)
        fail_msg("%s", error.message);
}

static const struct whatif_row *predict(struct whatif_change change) {
    struct error error;
    whatif_result_free(&result);
    if (!whatif_predict(whatif, &change, &result, &error))
        fail_msg("%s", error.message);
    return whatif_row(&result, SPAN("chat"));
}

#define PATCHED(yaml) predict((struct whatif_change){.patch = SPAN(yaml)})
#define CHAT_WITH(keys) PATCHED("workflows: {chat: {" keys "}}")

static double figure(const struct whatif_row *row, const char *name) {
    if (!row->predicted)
        fail_msg("%s", row->reason);
    struct interval found = whatif_figure(row->predicted, name);
    assert_true(found.low <= found.value && found.value <= found.high);
    return found.value;
}

static int clean_up(void **state) {
    whatif_result_free(&result);
    whatif_close(whatif);
    config_release(was);
    database_close(&db);
    dice.state = 0;
    cancel = false;
    skipped_us = 0;
    return remove_scratch(state);
}

static void test_retries_mend_failures_that_come_by_chance(void **state) {
    (void)state;
    for (size_t i = 0; i < CALLS; i++) {
        answered(i, 200000);
        if (random_unit(&dice) < 0.3)
            unanswered(i, CALL_ERROR, "server_error", 10000);
    }
    learn(CONFIG(HOSTED, "max_retries: 0"), CALLS);
    const struct whatif_row *same = predict((struct whatif_change){0});
    double failed = whatif_figure(same->actual, "error_rate").value;
    assert_float_equal(figure(same, "error_rate"), failed, 1e-6);
    assert_float_equal(figure(CHAT_WITH("max_retries: 2"), "error_rate"), pow(failed, 3), 0.008);
}

static void test_a_kept_connection_that_closed_is_retried_with_no_pause(void **state) {
    (void)state;
    for (size_t i = 0; i < CALLS; i++) {
        answered(i, 200000);
        if (random_unit(&dice) < 0.3) {
            unanswered(i, CALL_ERROR, "broken", 1000);
            attempts[i].http_status = 0;
        }
    }
    learn(CONFIG(HOSTED, "max_retries: 0"), CALLS);
    assert_float_equal(figure(CHAT_WITH("max_retries: 2"), "ttft_ms.p95"), 200, 10);
}

static void test_a_replica_that_writes_slowly_is_kept_apart(void **state) {
    (void)state;
    for (size_t i = 0; i < CALLS; i++) {
        struct trace *call = answered(i, 200000);
        bool is_slow = random_unit(&dice) < 0.25;
        attempts[i].replica = is_slow ? 2 : 1;
        call->generation_us *= is_slow ? 3 : 1;
        call->tpot_ns *= is_slow ? 3 : 1;
        end_attempt(i, "ok", call->ttft_us + call->generation_us);
    }
    learn("upstreams: {u: {url: [http://127.0.0.1:1, http://127.0.0.1:2], kind: vllm,"
          " concurrency: unlimited}}\n"
          "models: {a: , b: }\nworkflows: {other: {models: b}, chat: {models: a}}\n",
          CALLS);
    struct whatif_replicas more = {SPAN("u"), 8};
    assert_true(figure(predict((struct whatif_change){0}), "total_ms.mean") > 1600);
    assert_in_range(figure(predict((struct whatif_change){.replicas = &more, .replica_count = 1}),
                           "total_ms.mean"),
                    1200, 1450);
}

static void test_only_another_model_mends_an_outage(void **state) {
    (void)state;
    for (size_t i = 0; i < CALLS; i++)
        if (span_is(answered(i, 200000)->model, "a") && i >= 700 && i < 1300)
            unanswered(i, CALL_ERROR, "server_error", 10000);
    learn(CONFIG(HOSTED, "max_retries: 0"), CALLS);
    assert_float_equal(figure(CHAT_WITH("max_retries: 2"), "error_rate"), 0.3, 0.01);
    const struct whatif_row *row = CHAT_WITH("models: [a, b]");
    assert_float_equal(figure(row, "error_rate"), 0, 1e-9);
    assert_float_equal(figure(row, "cost_usd"), 1500 * 0.00151 * (0.7 + 2 * 0.3), 0.02);
    row = predict((struct whatif_change){.outages = &SPAN("a"), .outage_count = 1});
    assert_float_equal(figure(row, "error_rate"), 1, 1e-9);
}

/* Waits are exponential with a mean of 1 s. `patient` calls in a hundred had no deadline. */
static void learn_cut_waits(uint64_t patient) {
    for (size_t i = 0; i < CALLS; i++) {
        struct trace *call = answered(i, llround(-1e6 * log(1 - random_unit(&dice))));
        call->risk = random_below(&dice, 100) < patient ? SPAN("high") : SPAN_NONE;
        if (!call->risk.at && span_is(call->model, "a") && call->ttft_us > 1000000)
            unanswered(i, CALL_TIMEOUT, "timeout", 1000000);
    }
    learn(CONFIG(HOSTED, "max_attempt_ms: 1000, max_retries: 0, "
                         "rules: [{when: {risk: high}, set: {max_attempt_ms: 100000}}]"),
          CALLS);
}

static void test_a_cancelled_attempt_is_a_lower_bound(void **state) {
    (void)state;
    learn_cut_waits(40);
    const struct whatif_row *row = CHAT_WITH("max_attempt_ms: null");
    /* Taken as samples, they would give 2,080 and 780. */
    assert_float_equal(figure(row, "ttft_ms.p95"), -1000 * log(0.05), 450);
    assert_float_equal(figure(row, "ttft_ms.mean"), 1000, 80);
}

static void test_no_figure_past_all_that_was_seen(void **state) {
    (void)state;
    learn_cut_waits(0);
    assert_contains(CHAT_WITH("max_attempt_ms: null")->reason, "cut short");
    assert_float_equal(figure(CHAT_WITH("max_attempt_ms: 500"), "timeout_rate"), exp(-0.5), 0.03);
}

static void test_caps_rules_limits_and_traffic(void **state) {
    (void)state;
    for (size_t i = 0; i < CALLS; i++)
        answered(i, 200000)->tenant = i % 4 ? SPAN("acme") : SPAN("free");
    learn(CONFIG(HOSTED, ""), CALLS);
    const struct whatif_row *row = CHAT_WITH("max_output_tokens: 51");
    assert_float_equal(figure(row, "total_ms.mean"), 700, 1);
    assert_float_equal(figure(row, "cut_rate"), 1, 1e-9);
    assert_float_equal(figure(row, "cost_usd"), 1500 * 0.00101, 1e-4);
    row = CHAT_WITH("max_total_ms: 705, on_deadline: truncate");
    assert_float_equal(figure(row, "output_tokens.mean"), 51, 1e-6);
    row = CHAT_WITH("rules: [{when: {tenant: free}, set: {models: b}}]");
    assert_float_equal(figure(row, "cost_usd"), 2000 * 0.00151, 1e-4);
    /* Of its 500 calls in 200 s, a minute's worth pass at once, and then one a second. */
    row = PATCHED("{tiers: {small: {requests_per_minute: 60}}, tenants: {free: {tier: small}}}");
    assert_float_equal(figure(row, "refused"), 500 - 60 - 200, 2);
    assert_float_equal(figure(predict((struct whatif_change){.traffic = 2.5}), "calls"), 3750, 40);
    /* Ten calls a second need 12 places. With 8, the calls of 200 s take 300. */
    assert_true(figure(PATCHED("upstreams: {u: {concurrency: 13}}"), "queue_ms.p99") == 0);
    assert_float_equal(figure(PATCHED("upstreams: {u: {concurrency: 8}}"), "queue_ms.p99"), 99000,
                       2000);
}

/* With half the places, each of eight clients waits about as long as its answer takes. */
static void test_clients_that_wait_for_their_answers_send_later(void **state) {
    (void)state;
    int64_t free_at_us[8] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (size_t i = 0; i < CALLS; i++) {
        int64_t *at_us = free_at_us;
        for (size_t client = 1; client < COUNT(free_at_us); client++)
            at_us = free_at_us[client] < *at_us ? &free_at_us[client] : at_us;
        struct trace *call = answered(i, (int64_t)random_below(&dice, 400000));
        call->id = request_id_floor(start_us + *at_us) + (int64_t)i % 8;
        call->workflow = SPAN("chat");
        call->model = attempts[i].model = SPAN("a");
        *at_us += call->total_us + 1000;
    }
    learn(CONFIG(HOSTED, ""), CALLS);
    assert_float_equal(figure(PATCHED("upstreams: {u: {concurrency: 4}}"), "queue_ms.mean"), 1200,
                       40);
    assert_float_equal(figure(CHAT_WITH("max_output_tokens: 41"), "goodput"), 8 / 0.6, 0.4);
}

static void test_it_says_what_it_cannot_judge(void **state) {
    (void)state;
    for (size_t i = 0; i < 200; i++) {
        struct trace *call = answered(i, 200000);
        if (span_is(call->workflow, "other")) /* a wait that no policy explains */
            call->ttft_us += attempts[i].start_us = 5000000;
    }
    learn(CONFIG(HOSTED, ""), 200);
    assert_contains(CHAT_WITH("models: c")->reason, "\"c\", which has too little history");
    assert_contains(CHAT_WITH("cache: {ttl: 1h}")->reason, "\"cache\"");
    assert_contains(CHAT_WITH("accept: {json: true}")->reason, "\"accept\"");
    assert_contains(CHAT_WITH("max_input_tokens: 99, on_oversize: pack")->reason, "packed");
    assert_contains(PATCHED("models: {a: {name: newer}}")->reason, "pacer bench");
    assert_contains(whatif_row(&result, SPAN("other"))->reason, "cannot reproduce");
}

/* One place, and 1.2 s a call: "other" sends 40 calls at once, and then chat one every 2 s. */
static void test_a_period_begins_with_the_queue_that_stood(void **state) {
    (void)state;
    for (int64_t i = 0, free_us = 0; i < 80; i++) {
        struct trace *call = answered((size_t)i, 200000);
        int64_t at_us = i < 40 ? i : (i - 35) * 2000000, wait_us = MAX(free_us - at_us, 0);
        call->id = request_id_floor(start_us + at_us);
        call->workflow = i < 40 ? SPAN("other") : SPAN("chat");
        call->model = attempts[i].model = i < 40 ? SPAN("b") : SPAN("a");
        call->cost_usd = attempts[i].cost_usd = i < 40 ? 0.00302 : 0.00151;
        call->ttft_us += attempts[i].start_us = wait_us;
        call->total_us += wait_us;
        free_us = at_us + call->total_us;
    }
    skipped_us = 9000000;
    learn(CONFIG("concurrency: 1", ""), 80);
    const struct whatif_row *row = predict((struct whatif_change){0});
    assert_int_equal(result.row_count, 1);
    assert_float_equal(figure(row, "calls"), 40, 1e-6);
    assert_float_equal(figure(row, "ttft_ms.mean"),
                       whatif_figure(row->actual, "ttft_ms.mean").value, 50);
    assert_true(figure(PATCHED("upstreams: {u: {concurrency: 40}}"), "ttft_ms.p95") < 250);
}

static void test_a_replay_can_be_cancelled(void **state) {
    (void)state;
    struct error error;
    for (size_t i = 0; i < 200; i++)
        answered(i, 200000);
    learn(CONFIG(HOSTED, ""), 200);
    cancel = true;
    assert_false(whatif_predict(whatif, &(struct whatif_change){.traffic = 2}, &result, &error));
    assert_string_equal(error.message, "cancelled");
    assert_null(whatif_open(&db, &(struct whatif_query){ALL_TIME, .cancel = &cancel}, &error));
    assert_string_equal(error.message, "cancelled");
}

/* Chat has 450 calls a minute. Of twice as many, 600 pass at once, and then ten a second. */
static void test_a_limit_that_the_provider_reported_holds_more_traffic_back(void **state) {
    (void)state;
    for (size_t i = 0; i < CALLS; i++)
        if (span_is(answered(i, 200000)->model, "a"))
            attempts[i].rate_limits[RATE_REQUESTS] = 600;
    learn(CONFIG(HOSTED, ""), CALLS);
    assert_true(figure(predict((struct whatif_change){0}), "queue_ms.p99") == 0);
    const struct whatif_row *row = predict((struct whatif_change){.traffic = 2});
    assert_float_equal(figure(row, "queue_ms.p99"), 39000, 3000);
    assert_float_equal(figure(row, "error_rate"), 0, 1e-9);
}

/* Each of 50 runs has six calls of 1.2 s, and 0.8 s between them. */
static void test_a_limit_on_runs_stops_their_agents(void **state) {
    (void)state;
    static char names[50][4];
    for (size_t i = 0; i < 300; i++) {
        struct trace *call = answered(i, 200000);
        snprintf(names[i / 6], sizeof *names, "%zu", i / 6);
        call->id = request_id_floor(start_us + (int64_t)i * 2000000);
        call->run = span_of(names[i / 6]);
        call->workflow = SPAN("chat");
        call->model = attempts[i].model = SPAN("a");
        call->requested_output_tokens = OUTPUT;
        call->cost_usd = attempts[i].cost_usd = 0.00151;
    }
    learn(CONFIG(HOSTED, ""), 300);
    const struct whatif_row *row = CHAT_WITH("run: {max_calls: 3}");
    assert_float_equal(figure(row, "calls"), 200, 1e-6);
    assert_float_equal(figure(row, "cost_usd"), 150 * 0.00151, 1e-6);
    row = CHAT_WITH("run: {max_calls: 3, on_limit: wrap_up}");
    assert_float_equal(figure(row, "cost_usd"), 200 * 0.00151, 1e-6);
    row = CHAT_WITH("run: {max_cost_usd: 0.0031}");
    assert_float_equal(figure(row, "cost_usd"), 100 * 0.00151, 1e-6);
    assert_float_equal(figure(CHAT_WITH("run: {max_total_ms: 9000}"), "timeout_rate"), 0.2, 1e-6);
    /* Shorter answers bring the later calls forward. */
    row = CHAT_WITH("run: {max_total_ms: 9000}, max_output_tokens: 51");
    assert_float_equal(figure(row, "timeout_rate"), 0, 1e-6);
    assert_float_equal(figure(row, "calls"), 300, 1e-6);
    assert_contains(CHAT_WITH("run: {max_repeats: 2}")->reason, "\"run\"");
}

/* b has answered only the other workflow, with 81 tokens. */
static double predict_length_at_b(int64_t other_input) {
    for (size_t i = 0; i < 200; i++) {
        struct trace *call = answered(i, 200000);
        if (span_is(call->model, "b")) {
            call->usage.output = 81;
            call->usage.input = call->estimated_input_tokens = other_input;
        }
    }
    learn(CONFIG(HOSTED, ""), 200);
    return figure(CHAT_WITH("models: b"), "output_tokens.mean");
}

static void test_like_prompts_show_how_long_a_model_answers(void **state) {
    (void)state;
    assert_float_equal(predict_length_at_b(INPUT), 81, 1e-6);
}

static void test_other_prompts_do_not(void **state) {
    (void)state;
    assert_float_equal(predict_length_at_b(2 * INPUT), OUTPUT, 1e-6);
}

/* In each 10 s, a is up for a quarter, down for a quarter, and then not asked. The calls
 * come by a timer, and the next one is due just as each answer ends, which is no closed loop. */
static void test_an_outage_ends_at_any_time_between_two_attempts(void **state) {
    (void)state;
    for (size_t i = 0; i < CALLS; i++) {
        struct trace *call = answered(i, 200000);
        size_t tick = i % 100;
        if (span_is(call->model, "a") && tick >= 25 && tick < 50)
            unanswered(i, CALL_ERROR, "server_error", 10000);
        if (span_is(call->model, "a") && tick >= 50) {
            call->risk = SPAN("high");
            call->model = attempts[i].model = SPAN("b");
            call->cost_usd = attempts[i].cost_usd *= 2;
        }
    }
    learn(CONFIG(HOSTED, "max_retries: 0, rules: [{when: {risk: high}, set: {models: b}}]"), CALLS);
    assert_float_equal(figure(CHAT_WITH("rules: null"), "error_rate"), 0.5, 0.1);
}

enum { ENGINE_CALLS = 240 };

static void ignore(struct sequence *sequence) {
    (void)sequence;
}

/* How a real engine departs from its costs. */
static struct quirks {
    int64_t slow_until; /* by its own time, which until then passes at half the speed */
    bool has_tiles;     /* prompts of some sizes take twice as long */
} quirks;

static int64_t real_us(int64_t engine_time) {
    return (engine_time + MIN(engine_time, quirks.slow_until)) / NS_PER_US;
}

/* Calls at random, to an engine with 8 places. Returns their mean total in milliseconds. */
static double run_engine(int64_t mean_gap_us) {
    static struct sequence sequences[ENGINE_CALLS];
    struct engine_options options = engine_options_for(PROFILE_A100);
    struct engine engine;
    options.max_batch = 8;
    options.prefix_cache_tokens = 0;
    assert_true(engine_init(&engine, &options, ignore));
    dice.state = 5;
    for (int64_t i = 0, at_us = 0; i < ENGINE_CALLS; i++) {
        at_us += 1 + llround(-(double)mean_gap_us * log(1 - random_unit(&dice)));
        engine_run_until(&engine, at_us * NS_PER_US);
        sequences[i] = (struct sequence){at_us * NS_PER_US, 200 + (int64_t)random_below(&dice, 600),
                                         20 + (int64_t)random_below(&dice, 60), .streams = 1};
        sequences[i].prompt_excess = quirks.has_tiles && sequences[i].prompt_tokens / 100 % 2;
        engine_add(&engine, &sequences[i]);
    }
    engine_run_until(&engine, 3600 * NS_PER_S);
    engine_free(&engine);
    double total_us = 0;
    for (size_t i = 0; i < ENGINE_CALLS; i++) {
        const struct sequence *s = &sequences[i];
        struct trace *call = answered(i, real_us(s->first_token_at) - real_us(s->arrived_at));
        call->id = request_id_floor(start_us + real_us(s->arrived_at));
        call->workflow = SPAN("chat");
        call->model = attempts[i].model = SPAN("a");
        call->usage.input = call->estimated_input_tokens = s->prompt_tokens;
        call->usage.output = s->output_tokens;
        call->cost_usd = attempts[i].cost_usd =
            (double)(s->prompt_tokens + 10 * s->output_tokens) / 1e6;
        call->within_budget = call->ttft_us <= 1000000;
        end_attempt(i, "ok", real_us(s->last_token_at) - real_us(s->arrived_at));
        total_us += (double)call->total_us;
    }
    quirks = (struct quirks){0};
    return total_us / ENGINE_CALLS / 1000;
}

static void test_an_engine_is_found_by_its_behaviour_and_sized(void **state) {
    (void)state;
    double light_ms = run_engine(4 * 80000), heavy_ms = run_engine(80000);
    assert_true(heavy_ms > 3 * light_ms);
    learn(CONFIG("kind: generic", "max_ttft_ms: 1000"), ENGINE_CALLS);
    assert_true(whatif_has_engine(whatif, SPAN("u")));
    assert_float_equal(figure(predict((struct whatif_change){0}), "total_ms.mean"), heavy_ms,
                       heavy_ms / 10);
    assert_float_equal(figure(predict((struct whatif_change){.traffic = 0.25}), "total_ms.mean"),
                       light_ms, light_ms / 8);

    struct whatif_replicas replicas = {SPAN("u"), 1};
    struct error error;
    whatif_result_free(&result);
    assert_int_equal(
        solve_replicas(whatif, &(struct whatif_change){.replicas = &replicas, .replica_count = 1},
                       &replicas, 0, &(struct solve_goal){0}, &result, &error),
        SOLVE_FOUND);
    assert_int_equal(replicas.count, 2);
}

static void test_an_engine_keeps_the_delays_that_come_by_chance(void **state) {
    (void)state;
    run_engine(200000);
    for (size_t i = 5; i < ENGINE_CALLS; i += 12) {
        calls[i].ttft_us = attempts[i].first_token_us += 3000000;
        calls[i].within_budget = false;
        end_attempt(i, "ok", calls[i].total_us + 3000000);
    }
    learn(CONFIG("kind: vllm, concurrency: unlimited", "max_ttft_ms: 1000"), ENGINE_CALLS);
    assert_true(whatif_has_engine(whatif, SPAN("u")));
    const struct whatif_row *row = predict((struct whatif_change){.traffic = 0.5});
    assert_float_equal(figure(row, "attainment"), 11.0 / 12, 0.035);
}

static void assert_reproduces(const char *name, double share) {
    const struct whatif_row *row = predict((struct whatif_change){0});
    double actual = whatif_figure(row->actual, name).value;
    assert_float_equal(figure(row, name), actual, share * actual);
}

static void test_an_engine_keeps_the_speed_that_it_had_at_each_time(void **state) {
    (void)state;
    quirks.slow_until = 15 * NS_PER_S;
    run_engine(200000);
    learn(CONFIG("kind: vllm, concurrency: unlimited", ""), ENGINE_CALLS);
    assert_reproduces("total_ms.p50", 0.06);
    assert_reproduces("total_ms.p95", 0.06);
    assert_true(figure(PATCHED("upstreams: {u: {concurrency: 4}}"), "queue_ms.p95") > 1000);
}

static void test_prompts_of_some_sizes_take_longer(void **state) {
    (void)state;
    quirks.has_tiles = true;
    run_engine(2000000);
    learn(CONFIG("kind: vllm, concurrency: unlimited", ""), ENGINE_CALLS);
    assert_reproduces("ttft_ms.p50", 0.05);
    assert_reproduces("ttft_ms.p95", 0.05);
}

/* pacer cannot continue an answer of this kind of upstream, so a stream that has begun must stay.
 */
static void test_a_stream_is_not_preempted_as_its_first_token_comes(void **state) {
    (void)state;
    run_engine(80000);
    for (size_t i = 0; i < ENGINE_CALLS; i++)
        calls[i].risk = i % 3 ? SPAN("low") : SPAN_NONE;
    learn(CONFIG("kind: generic", "max_ttft_ms: 1000"), ENGINE_CALLS);
    struct span patch =
        SPAN("{upstreams: {u: {concurrency: auto}}, workflows: {chat: {max_tpot_ms: 18, "
             "rules: [{when: {risk: low}, set: {class: background}}]}}}");
    const struct whatif_row *row = predict((struct whatif_change){.patch = patch, .traffic = 0.8});
    assert_float_equal(figure(row, "error_rate"), 0, 1e-9);
}

#define whatif_test(name) cmocka_unit_test_setup_teardown(name, make_scratch, clean_up)

int main(void) {
    const struct CMUnitTest tests[] = {
        whatif_test(test_retries_mend_failures_that_come_by_chance),
        whatif_test(test_a_kept_connection_that_closed_is_retried_with_no_pause),
        whatif_test(test_a_replica_that_writes_slowly_is_kept_apart),
        whatif_test(test_only_another_model_mends_an_outage),
        whatif_test(test_a_cancelled_attempt_is_a_lower_bound),
        whatif_test(test_no_figure_past_all_that_was_seen),
        whatif_test(test_caps_rules_limits_and_traffic),
        whatif_test(test_clients_that_wait_for_their_answers_send_later),
        whatif_test(test_it_says_what_it_cannot_judge),
        whatif_test(test_a_replay_can_be_cancelled),
        whatif_test(test_a_period_begins_with_the_queue_that_stood),
        whatif_test(test_an_engine_keeps_the_speed_that_it_had_at_each_time),
        whatif_test(test_prompts_of_some_sizes_take_longer),
        whatif_test(test_a_limit_that_the_provider_reported_holds_more_traffic_back),
        whatif_test(test_a_limit_on_runs_stops_their_agents),
        whatif_test(test_like_prompts_show_how_long_a_model_answers),
        whatif_test(test_other_prompts_do_not),
        whatif_test(test_an_outage_ends_at_any_time_between_two_attempts),
        whatif_test(test_an_engine_is_found_by_its_behaviour_and_sized),
        whatif_test(test_a_stream_is_not_preempted_as_its_first_token_comes),
        whatif_test(test_an_engine_keeps_the_delays_that_come_by_chance),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
