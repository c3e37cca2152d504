/* The scheduler against the simulated engine, in virtual time, on seeded traffic. */
#include <math.h>

#include "unit.h"
#include "virtual_traffic.h"

enum { SEEDS = 3 };

struct noon {
    enum engine_profile profile;
    int64_t max_batch, delay_ms, freeze_ms, stutter_ms;
    int bulk_calls;
    bool no_chat, bulk_is_whole, no_tpot_target, gateway_freezes;
};

static struct result run_noon(struct noon noon, int64_t concurrency, uint64_t seed) {
    struct engine_options options = engine_options_for(noon.profile);
    options.max_batch = noon.max_batch ? noon.max_batch : options.max_batch;
    world_begin(options, 1, concurrency);
    if (!noon.no_chat)
        scheduler_expect(&world->scheduler,
                         (struct targets){NS_PER_S, noon.no_tpot_target ? NEVER : 50 * NS_PER_MS});
    world->delay = noon.delay_ms * NS_PER_MS;
    world->freeze = noon.freeze_ms * NS_PER_MS;
    world->stutter = noon.stutter_ms * NS_PER_MS;
    world->gateway_freezes = noon.gateway_freezes;
    if (noon.no_tpot_target)
        world->chat.max_tpot_ms = NONE;
    struct random r = {seed};
    add_chat(&r, 5, noon.no_chat ? 0 : 60);
    for (int i = 0; i < noon.bulk_calls; i++)
        world_add(CLASS_BACKGROUND, BULK_AT_S, length(&r, 2100), 256)->entry.streams =
            !noon.bulk_is_whole;
    world_run();
    struct result result = summarize();
    world_end();
    return result;
}

static void chat_keeps_its_budget_at_noon(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct noon noon = {.bulk_calls = 800};
        struct result direct = run_noon(noon, CONCURRENCY_UNLIMITED, seed);
        struct result paced = run_noon(noon, CONCURRENCY_AUTO, seed);
        assert_true(direct.attainment < 0.3 && paced.attainment >= 0.99);
        assert_true(paced.bulk_s <= 1.15 * direct.bulk_s);
    }
}

static void a_hiccup_is_not_taken_for_a_full_batch(void **state) {
    (void)state;
    for (uint64_t i = 0; i < 2 * (uint64_t)SEEDS; i++) {
        struct noon noon = {.bulk_calls = 800, .freeze_ms = 500, .gateway_freezes = i % 2};
        struct result direct = run_noon(noon, CONCURRENCY_UNLIMITED, i / 2);
        struct result paced = run_noon(noon, CONCURRENCY_AUTO, i / 2);
        assert_true(paced.attainment >= 0.95 && paced.bulk_s <= 1.15 * direct.bulk_s);
    }
}

static void nor_is_a_run_of_short_pauses(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct noon noon = {.bulk_calls = 800,
                            .delay_ms = 1,
                            .freeze_ms = 1800,
                            .stutter_ms = 180,
                            .gateway_freezes = true};
        struct result direct = run_noon(noon, CONCURRENCY_UNLIMITED, seed);
        struct result paced = run_noon(noon, CONCURRENCY_AUTO, seed);
        assert_true(paced.attainment >= 0.95 && paced.bulk_s <= 1.15 * direct.bulk_s);
    }
}

static void the_same_settings_serve_other_engines_and_traffic(void **state) {
    (void)state;
    const struct noon variants[] = {{.profile = PROFILE_A100, .bulk_calls = 200},
                                    {.max_batch = 32, .bulk_calls = 400},
                                    {.bulk_calls = 800, .bulk_is_whole = true},
                                    {.bulk_calls = 800, .no_tpot_target = true}};
    for (size_t i = 0; i < SEEDS * COUNT(variants); i++) {
        struct noon noon = variants[i / SEEDS], calm = noon;
        calm.bulk_calls = 0;
        double allowed = noon.bulk_calls == 800 ? 0.05 : 0.07;
        assert_true(run_noon(noon, CONCURRENCY_AUTO, i).attainment >=
                    run_noon(calm, CONCURRENCY_UNLIMITED, i).attainment - allowed);
    }
}

static void bulk_alone_fills_the_engine(void **state) {
    (void)state;
    const struct noon variants[] = {
        {.bulk_calls = 800, .no_chat = true},
        {.bulk_calls = 800, .no_chat = true, .bulk_is_whole = true},
        {.bulk_calls = 800, .no_chat = true, .max_batch = NONE, .delay_ms = 300}};
    for (size_t i = 0; i < COUNT(variants); i++)
        assert_true(run_noon(variants[i], CONCURRENCY_AUTO, i).bulk_s * 0.95 <=
                    run_noon(variants[i], CONCURRENCY_UNLIMITED, i).bulk_s);
}

static void light_load_never_waits(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++)
        assert_true(run_noon((struct noon){.delay_ms = 300 * (int64_t)seed}, CONCURRENCY_AUTO, seed)
                        .queued_share == 0);
}

/* The good calls of the last 30 s, as a share of the most in any 30 s. */
static double goodput_kept_at_twice_capacity(int64_t concurrency) {
    enum { SPAN_S = 30, SPANS = 5, TWICE_CAPACITY = 92 };
    world_begin(engine_options_for(PROFILE_H100), 2, concurrency);
    world->chat.on_late = LATE_FAIL;
    struct random r = {9};
    double at = 0;
    while (at < SPAN_S * SPANS) {
        world_add(CLASS_INTERACTIVE, at, length(&r, 1100), length(&r, 210));
        at += next_gap(&r, TWICE_CAPACITY * fmin(0.2 + at / 150, 1));
    }
    world_run();
    double good[SPANS] = {0}, peak = 0;
    for (size_t i = 0; i < world->count; i++)
        peak = fmax(peak, good[(world->calls[i].arrives_at - EPOCH) / NS_PER_S / SPAN_S] +=
                          is_good(&world->calls[i]));
    world_end();
    return good[SPANS - 1] / peak;
}

static void goodput_holds_under_overload(void **state) {
    (void)state;
    assert_true(goodput_kept_at_twice_capacity(CONCURRENCY_AUTO) > 0.8);
    assert_true(goodput_kept_at_twice_capacity(CONCURRENCY_UNLIMITED) < 0.1);
}

static void tenants_are_served_by_weight_whatever_their_prompts(void **state) {
    (void)state;
    const int64_t sizes[][2] = {{1000, 1000}, {100, 6000}, {6000, 100}};
    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        world_begin(engine_options_for(PROFILE_H100), 1, i % 2 ? 16 : CONCURRENCY_AUTO);
        struct random r = {i};
        for (int n = 0; n < 6000; n++) {
            struct queue_entry *entry =
                &world_add(CLASS_BACKGROUND, 0, length(&r, sizes[i / 2][n % 2]), length(&r, 100))
                     ->entry;
            entry->tenant = (uint64_t)n % 2;
            entry->weight = n % 2 ? 3 : 1;
        }
        world_run();
        int64_t last_grant[2] = {0};
        for (size_t n = 0; n < world->count; n++)
            last_grant[n % 2] = MAX(last_grant[n % 2], world->calls[n].entry.granted_at);
        double served[2] = {0};
        for (size_t n = 0; n < world->count; n++)
            if (world->calls[n].entry.granted_at <= MIN(last_grant[0], last_grant[1]))
                served[n % 2] += (double)service_of(world->calls[n].entry.input_tokens,
                                                    world->calls[n].output_tokens);
        assert_in_range(llround(served[1] / served[0] * 100), 270, 330);
        world_end();
    }
}

static void background_is_never_starved(void **state) {
    (void)state;
    for (int fixed = 0; fixed < 2; fixed++) {
        world_begin(engine_options_for(PROFILE_A100), 1, fixed ? 32 : CONCURRENCY_AUTO);
        for (int i = 0; i < 5; i++)
            world_add(CLASS_BACKGROUND, BULK_AT_S + i * 1e-3, 500, 50);
        add_chat(&(struct random){4}, 30, 70);
        world_run();
        int64_t before = world->calls[0].arrives_at;
        for (int i = 0; i < 5; before = world->calls[i++].entry.granted_at)
            assert_in_range(world->calls[i].entry.granted_at - before, 5 * NS_PER_S, 10 * NS_PER_S);
        world_end();
    }
}

static void bulk_takes_what_chat_leaves_of_a_rate_limit(void **state) {
    (void)state;
    enum { PER_MINUTE = 1000000, SECONDS = 120 };
    for (uint64_t run = 0; run < 2 * (uint64_t)SEEDS; run++) {
        uint64_t seed = run / 2;
        world_begin(engine_options_for(PROFILE_H100), 1, CONCURRENCY_UNLIMITED);
        world->handshake = run % 2 ? 300 * NS_PER_MS : 0;
        world->provider = rate_limit_of(NONE, PER_MINUTE);
        world->delay = 50 * NS_PER_MS;
        struct random r = {seed};
        add_chat(&r, 5, SECONDS);
        for (int i = 0; i < 1200; i++)
            world_add(CLASS_BACKGROUND, (double)seed * BULK_AT_S / 2, length(&r, 2100), 256);
        world_run();
        double tokens[2] = {0};
        for (size_t i = 0; i < world->count; i++) {
            const struct virtual_call *call = &world->calls[i];
            bool is_chat = queue_entry_is_foreground(&call->entry);
            assert_false(call->throttled || (is_chat && call->entry.granted_at > call->arrives_at));
            if (call->entry.granted_at < EPOCH + SECONDS * NS_PER_S)
                tokens[is_chat] += (double)(call->entry.input_tokens + call->output_tokens);
        }
        assert_true(tokens[0] >= 0.7 * (PER_MINUTE * (1 + SECONDS / 60.0) - tokens[1]));
        world_end();
    }
}

static void one_long_retry_after_does_not_stop_bulk_for_a_day(void **state) {
    (void)state;
    struct rate_meter meter = {0};
    struct queue_entry bulk = {.class = CLASS_BACKGROUND};
    rate_meter_enter(&meter, &bulk, EPOCH);
    rate_meter_leave(&meter, &bulk,
                     &(struct queue_entry_end){.throttled = true, .retry_after_ms = 86400000},
                     EPOCH);
    assert_true(rate_meter_wait(&meter, &bulk, false, EPOCH + 59 * NS_PER_S) > 0);
    assert_int_equal(rate_meter_wait(&meter, &bulk, false, EPOCH + 61 * NS_PER_S), 0);
}

static void a_large_background_call_gets_its_tokens(void **state) {
    (void)state;
    world_begin(engine_options_for(PROFILE_H100), 1, CONCURRENCY_UNLIMITED);
    scheduler_configure(&world->scheduler, CONCURRENCY_UNLIMITED, NONE, 120000);
    const struct virtual_call *large =
        world_add(CLASS_BACKGROUND, 60, 6000, 10); /* 3 s of the limit */
    add_chat(&(struct random){5}, 5, 120);
    world_run();
    assert_in_range(large->entry.granted_at - large->arrives_at, 9 * NS_PER_S, 35 * NS_PER_S);
    world_end();
}

static void short_prompts_do_not_price_a_long_one(void **state) {
    (void)state;
    for (int fixed = 0; fixed < 2; fixed++) {
        world_begin(engine_options_for(PROFILE_H100), 1, fixed ? 1 : CONCURRENCY_AUTO);
        world->delay = 300 * NS_PER_MS;
        world->chat.max_total_ms = 30000;
        for (int i = 0; i < 3; i++)
            world_add(CLASS_BACKGROUND, i, 20, 5);
        for (int i = 0; i < 30; i++)
            world_add(CLASS_INTERACTIVE, 3 + i * 1.2 + (i % 3) * 0.3, 12, 20);
        const struct virtual_call *bulk = world_add(CLASS_BACKGROUND, 15, 4000, 20),
                                  *chat = world_add(CLASS_INTERACTIVE, 27.1, 8000, 20);
        world_run();
        assert_true(bulk->granted_at - bulk->arrives_at < 10 * NS_PER_S);
        assert_false(chat->refused);
        world_end();
    }
}

static void a_whole_call_takes_back_a_slot_that_was_lent(void **state) {
    (void)state;
    struct engine_options options = engine_options_for(PROFILE_A100);
    options.max_batch = 4;
    world_begin(options, 1, CONCURRENCY_AUTO);
    world->tells_slots = true;
    scheduler_expect(&world->scheduler, (struct targets){NS_PER_S, 50 * NS_PER_MS});
    for (int i = 0; i < 8; i++)
        world_add(CLASS_BACKGROUND, 0, 100, 8000);
    struct virtual_call *chat = world_add(CLASS_INTERACTIVE, 70, 100, 20);
    chat->entry.streams = false;
    world_run();
    int at_first = 0, after_the_quiet = 0;
    for (int i = 0; i < 8; i++) {
        at_first += world->calls[i].granted_at < EPOCH + 10 * NS_PER_S;
        after_the_quiet += world->calls[i].granted_at < EPOCH + 61 * NS_PER_S;
    }
    assert_true(at_first == 3 && after_the_quiet == 4);
    assert_true(is_good(chat) && world->wasted_ms > 0);
    world_end();
}

/* Chat has the most calls while the flood has sent only its first, whose prompt overloads the
 * engine. */
static void chat_is_not_left_marked_as_the_flood(void **state) {
    (void)state;
    for (uint64_t tenant = 0; tenant < 2; tenant++) {
        world_begin(engine_options_for(PROFILE_H100), 1, CONCURRENCY_AUTO);
        world->ends_with_chat = true;
        for (int i = 0; i < 200; i++)
            world_add(CLASS_INTERACTIVE, i * 0.1, 600, 200);
        for (int i = 0; i < 300; i++) {
            struct virtual_call *call =
                world_add(CLASS_INTERACTIVE, i ? 5.2 : 5, i ? 4000 : 40000, 800);
            call->entry.tenant = tenant;
            call->entry.user = 1;
            call->is_bulk = true;
        }
        world_run();
        assert_true(summarize().attainment >= 0.9);
        world_end();
    }
}

static double chat_after_a_flood(int64_t lag, int64_t delay) {
    world_begin(engine_options_for(PROFILE_H100), 1, CONCURRENCY_AUTO);
    world->ends_with_chat = true;
    world->lag = lag;
    for (int i = 0; i < 500; i++) {
        struct virtual_call *call = world_add(CLASS_INTERACTIVE, i * 1e-4, 1000, 600);
        call->entry.tenant = 2;
        call->is_bulk = true;
        call->delay = i % 8 ? delay : 0;
    }
    for (int i = 0; i < 50; i++)
        world_add(CLASS_INTERACTIVE, 9 + i * 0.2, 600, 60);
    world_run();
    assert_true(world->scheduler.windows[0].engine.steps > 0);
    double attainment = summarize().attainment;
    world_end();
    return attainment;
}

/* An event's time is read before the lock is taken, and connections do not open in order. */
static void events_out_of_order_do_not_hide_a_full_engine(void **state) {
    (void)state;
    assert_true(chat_after_a_flood(5 * NS_PER_MS, 0) >= 0.96);
    assert_true(chat_after_a_flood(0, NS_PER_S) >= 0.96);
}

/* The shape of a small model on one core, with a chat call every 1.25 s. */
static struct result run_on_one_core(int64_t concurrency, bool with_chat) {
    world_begin(
        (struct engine_options){3, 4.3, 8, 0.012, 4, .max_batched_tokens = 512, .kv_tokens = NONE},
        1, concurrency);
    world->tells_kv = false;
    world->chat.max_tpot_ms = 100;
    scheduler_expect(&world->scheduler, (struct targets){NS_PER_S, 100 * NS_PER_MS});
    for (int i = 0; with_chat && i < 100; i++)
        world_add(CLASS_INTERACTIVE, 5 + i * 1.25, 35, 16);
    for (int i = 0; i < 24; i++)
        world_add(CLASS_BACKGROUND, BULK_AT_S, 184, 200);
    world_run();
    struct result result = summarize();
    world_end();
    return result;
}

static void a_slow_engine_is_shared_and_never_idle(void **state) {
    (void)state;
    struct result paced = run_on_one_core(CONCURRENCY_AUTO, true);
    double chat_s = 100 * (35 * 4.3 + 16 * 11) / 1000;
    assert_true(paced.attainment >= 0.98 && paced.waste < 0.05);
    assert_true(paced.bulk_s < run_on_one_core(1, false).bulk_s + chat_s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chat_is_not_left_marked_as_the_flood),
        cmocka_unit_test(chat_keeps_its_budget_at_noon),
        cmocka_unit_test(a_hiccup_is_not_taken_for_a_full_batch),
        cmocka_unit_test(nor_is_a_run_of_short_pauses),
        cmocka_unit_test(the_same_settings_serve_other_engines_and_traffic),
        cmocka_unit_test(bulk_alone_fills_the_engine),
        cmocka_unit_test(light_load_never_waits),
        cmocka_unit_test(events_out_of_order_do_not_hide_a_full_engine),
        cmocka_unit_test(short_prompts_do_not_price_a_long_one),
        cmocka_unit_test(a_whole_call_takes_back_a_slot_that_was_lent),
        cmocka_unit_test(a_slow_engine_is_shared_and_never_idle),
        cmocka_unit_test(goodput_holds_under_overload),
        cmocka_unit_test(tenants_are_served_by_weight_whatever_their_prompts),
        cmocka_unit_test(background_is_never_starved),
        cmocka_unit_test(a_large_background_call_gets_its_tokens),
        cmocka_unit_test(one_long_retry_after_does_not_stop_bulk_for_a_day),
        cmocka_unit_test(bulk_takes_what_chat_leaves_of_a_rate_limit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
