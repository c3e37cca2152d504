/* Chat, alone and with a shadow of every call, in virtual time. SEEDS in the environment makes
 * more runs, and prints their figures. */
#include "core/policy/scheduler/spare_room.h"

#include "unit.h"
#include "virtual_traffic.h"

enum { SECONDS = 60, SHADOWS_AT_ONCE = 16 };

struct load {
    double rate; /* a whole h100 completes about 23 calls a second */
    int64_t slots, concurrency;
};

static size_t chats, shadowed;

/* As call/pair_calls.c does: after each call has ended, and with one in the queue at most. */
static void send_shadow(void) {
    const struct virtual_call *original = &world->calls[shadowed];
    if (shadowed == chats || original->next != ENDED ||
        world->scheduler.queue.ranks[RANK_BACKGROUND].waiting ||
        world->bulk_count - world->bulk_ended == SHADOWS_AT_ONCE ||
        !scheduler_has_spare_room(&world->scheduler, world->now))
        return;
    struct virtual_call *shadow =
        world_add(CLASS_BACKGROUND, (double)(world->now - EPOCH) / NS_PER_S, original->input_tokens,
                  original->output_tokens);
    shadow->is_whole = true;
    world->bulk_count++;
    shadowed++;
}

static double attainment(const struct load *load, uint64_t seed, bool has_shadows) {
    struct engine_options engine = engine_options_for(PROFILE_H100);
    engine.max_batch = load->slots;
    world_begin(engine, 1, load->concurrency);
    for (size_t node = 1; node < VIRTUAL_NODES; node++) /* a beat makes it a cluster */
        INVARIANT(scheduler_init(scheduler_at(node), 1));
    add_chat(&(struct random){seed}, load->rate, SECONDS);
    chats = world->count;
    shadowed = 0;
    world->beat = has_shadows ? send_shadow : NULL;
    world->ends_with_chat = true;
    world_run();
    double share = summarize().attainment;
    world_end();
    return share;
}

static void shadows_cost_at_most_a_point(void **state) {
    (void)state;
    static const struct load loads[] = {{19.5, 256, CONCURRENCY_AUTO},
                                        {26, 256, CONCURRENCY_AUTO},
                                        {6, 16, CONCURRENCY_AUTO},
                                        {2, 256, 16}};
    const char *asked = getenv("SEEDS");
    uint64_t seeds = asked ? strtoull(asked, NULL, 10) : 1;
    for (const struct load *load = loads; load < loads + COUNT(loads); load++) {
        for (uint64_t seed = 1; seed <= seeds; seed++) {
            double alone = attainment(load, seed, false), with = attainment(load, seed, true);
            if (asked)
                print_message("%g a second: %.1f%% alone, %.1f%% with %zu shadows\n", load->rate,
                              100 * alone, 100 * with, shadowed);
            assert_true(alone - with <= 0.01 && shadowed > 0);
        }
    }
}

static void an_only_place_is_taken_only_in_a_lull(void **state) {
    (void)state;
    world_begin(engine_options_for(PROFILE_H100), 1, 1);
    for (int i = 0; i < 10; i++)
        world_add(CLASS_INTERACTIVE, 0.5 * i, 100, 10);
    world_run();
    assert_false(scheduler_has_spare_room(&world->scheduler, world->now + NS_PER_S));
    assert_true(scheduler_has_spare_room(&world->scheduler, world->now + 3 * NS_PER_S));
    world_end();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shadows_cost_at_most_a_point),
        cmocka_unit_test(an_only_place_is_taken_only_in_a_lull),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
