/* Three nodes' gates against one simulated engine, in virtual time, on seeded traffic. */
#include "core/policy/scheduler/sharing.h"
#include "unit.h"
#include "virtual_traffic.h"

enum { SEEDS = 3, BEAT_MS = 45 };

static struct {
    struct buf stored[VIRTUAL_NODES]; /* each node's latest report */
    int64_t due[VIRTUAL_NODES];
    int64_t down_from, down_until;
    int64_t most_in_flight;
} store;

static bool confer(size_t node) {
    static struct scheduler_report reports[VIRTUAL_NODES];
    size_t count = 0;
    scheduler_report(scheduler_at(node), reports, world->now);
    buf_clear(&store.stored[node]);
    scheduler_report_encode(reports, 1, &store.stored[node]);
    for (size_t step = 0; step < VIRTUAL_NODES; step++) {
        reports[count].node = (node + step) % VIRTUAL_NODES;
        count += scheduler_report_decode(buf_span(&store.stored[reports[count].node]), 1,
                                         &reports[count]);
    }
    return scheduler_hear(scheduler_at(node), reports, count, world->now / NS_PER_S, world->now);
}

static void beat(void) {
    int64_t in_flight = 0;
    for (size_t node = 0; node < VIRTUAL_NODES; node++) {
        in_flight += scheduler_at(node)->in_flight;
        if (world->now < store.due[node])
            continue;
        store.due[node] = clock_after_ms(world->now, BEAT_MS + (int64_t)node);
        if (world->now >= store.down_from && world->now < store.down_until)
            scheduler_partition(scheduler_at(node), VIRTUAL_NODES);
        else if (confer(node))
            store.due[node] = world->now;
    }
    store.most_in_flight = MAX(store.most_in_flight, in_flight);
}

static void stay_silent(void) {}

static void begin(struct engine_options options, int64_t concurrency, int64_t per_minute) {
    world_begin(options, 1, concurrency);
    world->beat = beat;
    memset(&store, 0, sizeof store);
    for (size_t node = 0; node < VIRTUAL_NODES; node++) {
        INVARIANT(!node || scheduler_init(scheduler_at(node), 1));
        scheduler_configure(scheduler_at(node), concurrency, per_minute, NONE);
        scheduler_partition(scheduler_at(node), VIRTUAL_NODES);
        store.stored[node] = buf_with_limit(KIB);
    }
}

static struct result end(void) {
    struct result result = summarize();
    for (size_t node = 0; node < VIRTUAL_NODES; node++)
        buf_free(&store.stored[node]);
    world_end();
    return result;
}

static void go_down(double from_s, double until_s) {
    store.down_from = EPOCH + (int64_t)(from_s * NS_PER_S);
    store.down_until = EPOCH + (int64_t)(until_s * NS_PER_S);
}

struct noon {
    int64_t concurrency, max_batch;
    int bulk_calls;
    bool is_mixed, bulk_is_whole, nodes_are_deaf, has_outage;
};

/* Chat enters through the first node and bulk through the second, unless both are mixed over all.
 */
static struct result run_noon(struct noon noon, uint64_t seed) {
    struct engine_options options = engine_options_for(PROFILE_H100);
    options.max_batch = noon.max_batch ? noon.max_batch : options.max_batch;
    begin(options, noon.concurrency ? noon.concurrency : CONCURRENCY_AUTO, NONE);
    world->beat = noon.nodes_are_deaf ? stay_silent : beat;
    if (noon.has_outage)
        go_down(25, 45);
    struct random r = {seed};
    add_chat(&r, 5, 60);
    for (int i = 0; i < noon.bulk_calls; i++) {
        struct virtual_call *call = world_add(CLASS_BACKGROUND, BULK_AT_S, length(&r, 2100), 256);
        call->entry.streams = !noon.bulk_is_whole;
        call->node = 1;
    }
    for (size_t i = 0; noon.is_mixed && i < world->count; i++)
        world->calls[i].node = i % VIRTUAL_NODES;
    world_run();
    return end();
}

static void chat_on_one_node_holds_back_bulk_on_another(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct result direct =
            run_noon((struct noon){CONCURRENCY_UNLIMITED, .bulk_calls = 800}, seed);
        struct result deaf =
            run_noon((struct noon){.bulk_calls = 800, .nodes_are_deaf = true}, seed);
        struct result paced = run_noon((struct noon){.bulk_calls = 800}, seed);
        assert_true(deaf.attainment < 0.3 && paced.attainment >= 0.99);
        assert_true(paced.bulk_s <= 1.2 * direct.bulk_s);
    }
}

static void so_it_does_in_other_settings(void **state) {
    (void)state;
    const struct noon variants[] = {{.bulk_calls = 800, .is_mixed = true},
                                    {.bulk_calls = 800, .bulk_is_whole = true},
                                    {.bulk_calls = 800, .has_outage = true},
                                    {.bulk_calls = 400, .max_batch = 32},
                                    {.bulk_calls = 400, .concurrency = 32}};
    for (size_t i = 0; i < SEEDS * COUNT(variants); i++)
        assert_true(run_noon(variants[i / SEEDS], i).attainment >=
                    (variants[i / SEEDS].concurrency ? 0.9 : 0.95));
}

static void a_fixed_concurrency_is_never_passed_and_follows_demand(void **state) {
    (void)state;
    static const int64_t limits[] = {1, 2, 7, 30};
    for (size_t i = 0; i < COUNT(limits); i++) {
        begin(engine_options_for(PROFILE_H100), limits[i], NONE);
        struct random r = {i};
        for (size_t call = 0; call < 600; call++) /* bursts, which move from node to node */
            world_add(call % 5 ? CLASS_BACKGROUND : CLASS_INTERACTIVE,
                      1 + floor((double)call / 100), 100, length(&r, 30))
                ->node = (call / 100 + (call % 7 == 0)) % VIRTUAL_NODES;
        world_run();
        assert_int_equal(store.most_in_flight, limits[i]);
        end();
    }
    begin(engine_options_for(PROFILE_H100), 30, NONE);
    for (int call = 0; call < 100; call++)
        world_add(CLASS_BACKGROUND, 1, 100, 100)->node = 2;
    world_run();
    assert_int_equal(store.most_in_flight, 30);
    end();
}

/* How many of 1,500 calls at once are sent within a minute, under a limit of 600 a minute. */
static int sent_in_a_minute(size_t nodes, bool has_outage) {
    begin(engine_options_for(PROFILE_INSTANT), CONCURRENCY_UNLIMITED, 600);
    if (has_outage)
        go_down(0.5, 1000);
    for (size_t call = 0; call < 1500; call++)
        world_add(CLASS_INTERACTIVE, 1, 10, 1)->node = call % nodes;
    world_run();
    int sent = 0, at_once = 0;
    for (size_t i = 0; i < world->count; i++) {
        int64_t after = world->calls[i].entry.granted_at - world->calls[i].arrives_at;
        sent += !world->calls[i].refused && after <= 60 * NS_PER_S;
        at_once += !world->calls[i].refused && after <= NS_PER_S;
    }
    assert_true(at_once <= 630);
    end();
    return sent;
}

static void an_upstreams_rate_limit_holds_over_all_nodes(void **state) {
    (void)state;
    assert_in_range(sent_in_a_minute(3, false), 1170, 1230); /* a full bucket, and its refill */
    assert_in_range(sent_in_a_minute(1, false), 1170, 1230);
    assert_in_range(sent_in_a_minute(3, true), 1170, 1230);
    assert_in_range(sent_in_a_minute(1, true), 390, 410);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chat_on_one_node_holds_back_bulk_on_another),
        cmocka_unit_test(so_it_does_in_other_settings),
        cmocka_unit_test(a_fixed_concurrency_is_never_passed_and_follows_demand),
        cmocka_unit_test(an_upstreams_rate_limit_holds_over_all_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
