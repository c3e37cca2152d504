/* Chat beside bulk work of many shapes, in virtual time. `sweep_test SEED` draws shapes from there
 * on, and `sweep_test SEED N` lists the first N of them in full. */
#include <stdio.h>

#include "unit.h"
#include "virtual_traffic.h"

enum { SHAPES = 200, WORST = 5, CHAT_CALLS = 100 };
#define PICK(r, ...) ((int64_t[]){__VA_ARGS__})[random_below(r, COUNT(((int64_t[]){__VA_ARGS__})))]

enum label { LABELLED, OTHER_TENANT, OTHER_USER };

struct shape {
    const char *profile;
    struct engine_options engine;
    bool tells_kv, tells_slots, can_continue;
    int64_t ttft_ms, tpot_ms;
    double chat_rate;
    int64_t chat_in, chat_out, bulk_calls, bulk_in, bulk_out;
    bool lengths_vary, is_capped, is_whole;
    bool has_tools;      /* so that it is neither continued nor, if whole, streamed */
    int64_t bulk_lead_s; /* negative if chat comes first */
    enum label label;
    uint64_t seed;
    struct result alone, direct, paced;
};

static uint64_t first_seed = 1000;
static size_t listed;

static struct shape gpu_shape(struct random *r) {
    static const struct {
        const char *name;
        enum engine_profile profile;
        double speed;
    } gpus[] = {{"h100", PROFILE_H100, 1},
                {"a100", PROFILE_A100, 0.4},
                {"rtx4090", PROFILE_RTX4090, 0.25},
                {"rtxpro6000", PROFILE_RTXPRO6000, 0.4}};
    size_t gpu = random_below(r, COUNT(gpus));
    struct shape s = {gpus[gpu].name, .engine = engine_options_for(gpus[gpu].profile)};
    s.engine.max_batch = PICK(r, 16, 32, 64, 128, 256);
    s.engine.kv_tokens = PICK(r, 40000, 100000, 200000, 467000);
    s.tells_kv = random_below(r, 8) > 0;
    s.ttft_ms = PICK(r, 500, 1000, 2000);
    s.tpot_ms = PICK(r, 40, 50, 100);
    s.chat_rate = gpus[gpu].speed * (double)PICK(r, 2, 5, 8);
    s.chat_in = PICK(r, 100, 600, 1200);
    s.chat_out = PICK(r, 20, 60, 200);
    s.bulk_calls = PICK(r, 300, 600, 1000);
    s.bulk_in = PICK(r, 50, 500, 2000, 6000);
    s.bulk_out = PICK(r, 30, 250, 800, 1500);
    return s;
}

/* A small model on one core, where a batch gains little and a prompt stops all streams. */
static struct shape cpu_shape(struct random *r) {
    struct shape s = {"cpu",
                      .engine = {3, 4.3, 8, 0.012, .max_batched_tokens = 512, .kv_tokens = NONE}};
    s.engine.max_batch = PICK(r, 2, 4, 8);
    s.tells_slots = random_below(r, 2);
    s.ttft_ms = PICK(r, 1500, 3000);
    s.tpot_ms = PICK(r, 100, 200);
    s.chat_rate = 0.1 * (double)PICK(r, 2, 5);
    s.chat_in = 30;
    s.chat_out = PICK(r, 16, 40);
    s.bulk_calls = 100;
    s.bulk_in = PICK(r, 50, 180);
    s.bulk_out = PICK(r, 50, 200);
    return s;
}

static struct shape draw(uint64_t seed) {
    struct random r = {seed};
    struct shape s = random_below(&r, 6) ? gpu_shape(&r) : cpu_shape(&r);
    s.can_continue = random_below(&r, 8) > 0;
    s.lengths_vary = random_below(&r, 2);
    s.is_capped = random_below(&r, 3) > 0;
    s.is_whole = random_below(&r, 2);
    s.bulk_lead_s = PICK(&r, -5, -1, 1, 5, 30);
    s.label = (enum label)PICK(&r, LABELLED, LABELLED, OTHER_TENANT, OTHER_USER);
    s.seed = seed;
    return s;
}

static int64_t size_of(const struct shape *s, struct random *r, int64_t mean) {
    return s->lengths_vary ? length(r, MAX(mean - 16, 1)) : mean;
}

static struct result run(const struct shape *s, int64_t concurrency, int64_t bulk_calls) {
    struct random r = {~s->seed};
    world_begin(s->engine, 1, concurrency);
    world->chat.max_ttft_ms = s->ttft_ms;
    world->chat.max_tpot_ms = s->tpot_ms;
    world->tells_kv = s->tells_kv;
    world->tells_slots = s->tells_slots;
    world->can_continue = s->can_continue && !s->has_tools;
    world->ends_with_chat = true;
    world->ends_at = s->paced.ended_at;
    world->delay = NS_PER_MS;
    scheduler_expect(&world->scheduler,
                     (struct targets){s->ttft_ms * NS_PER_MS, s->tpot_ms * NS_PER_MS});
    double at = (double)MAX(s->bulk_lead_s, 0);
    for (int i = 0; i < CHAT_CALLS; i++) {
        int64_t input = size_of(s, &r, s->chat_in);
        struct virtual_call *call =
            world_add(CLASS_INTERACTIVE, at, input, size_of(s, &r, s->chat_out));
        call->entry.output_cap = s->is_capped ? call->output_tokens : NONE;
        at += next_gap(&r, s->chat_rate);
    }
    for (int64_t i = 0; i < bulk_calls; i++) {
        int64_t input = size_of(s, &r, s->bulk_in);
        struct virtual_call *call = world_add(
            s->label == LABELLED ? CLASS_BACKGROUND : CLASS_INTERACTIVE,
            (double)MAX(-s->bulk_lead_s, 0) + (double)i * 1e-4, input, size_of(s, &r, s->bulk_out));
        call->entry.output_cap = s->is_capped ? call->output_tokens : NONE;
        call->entry.tenant = s->label == OTHER_USER;
        call->entry.user = 1;
        call->is_bulk = true;
        call->is_whole = s->is_whole;
        call->entry.streams = !(s->is_whole && s->has_tools);
    }
    world_run();
    struct result result = summarize();
    world_end();
    return result;
}

static double points_lost(const struct shape *s) {
    return round(100 * (s->alone.attainment - s->paced.attainment));
}

static void show(const struct shape *s) {
    static const char *const labels[] = {"labelled", "another tenant's", "another user's"};
    printf("%.0f%% alone, %.0f%% paced; bulk work %.2f of direct, %.1f%% wasted. Seed %ld: %s, %ld "
           "slots%s, KV %ld%s%s; chat %.1f/s of %ld+%ld in %ld/%ld ms; %ld %s bulk of %ld+%ld%s%s, "
           "%s, "
           "lead %ld s\n",
           100 * s->alone.attainment, 100 * s->paced.attainment,
           s->paced.bulk_work_ms / fmax(s->direct.bulk_work_ms, 1), 100 * s->paced.waste,
           (long)s->seed, s->profile, s->engine.max_batch, s->tells_slots ? " told" : "",
           s->engine.kv_tokens, s->tells_kv ? "" : " untold",
           s->can_continue ? "" : ", cannot continue", s->chat_rate, s->chat_in, s->chat_out,
           s->ttft_ms, s->tpot_ms, s->bulk_calls, labels[s->label], s->bulk_in, s->bulk_out,
           s->lengths_vary ? " varied" : "", s->is_capped ? "" : " uncapped",
           s->is_whole ? "whole" : "streamed", s->bulk_lead_s);
}

static int worse_first(const void *a, const void *b) {
    return (int)(points_lost(b) - points_lost(a));
}

struct totals {
    double kept_share, waste, work_share; /* of the shapes; of bulk's work; of its work direct */
};

static struct totals sweep(size_t wanted, bool whole_with_tools) {
    static struct shape shapes[SHAPES];
    size_t count = 0, kept = 0;
    double wasted = 0, done = 0, direct = 0;
    for (uint64_t seed = first_seed; count < (listed ? listed : wanted); seed++) {
        struct shape s = draw(seed);
        s.has_tools = whole_with_tools;
        s.is_whole |= whole_with_tools;
        if ((s.alone = run(&s, CONCURRENCY_UNLIMITED, 0)).attainment < 0.95)
            continue;
        s.paced = run(&s, CONCURRENCY_AUTO, s.bulk_calls);
        s.direct = run(&s, CONCURRENCY_UNLIMITED, s.bulk_calls);
        kept += points_lost(&s) <= 2;
        wasted += s.paced.waste * s.paced.bulk_work_ms;
        done += s.paced.bulk_work_ms;
        direct += s.direct.bulk_work_ms;
        shapes[count++] = s;
    }
    qsort(shapes, count, sizeof *shapes, worse_first);
    printf(
        "%zu of %zu shapes are within 2 points. Bulk got %.1f%% of the work that it gets direct, "
        "and %.1f%% was wasted. The worst:\n",
        kept, count, 100 * done / direct, 100 * wasted / done);
    for (size_t i = 0; i < (listed ? listed : WORST); i++)
        show(&shapes[i]);
    return (struct totals){(double)kept / (double)count, wasted / done, done / direct};
}

static void chat_stays_within_two_points_of_chat_alone(void **state) {
    (void)state;
    struct totals got = sweep(SHAPES, false);
    assert_true(got.kept_share >= 0.95 && got.waste < 0.05 && got.work_share > 0.6);
}

/* They show no first token, and all that a preempted one has done is lost. */
static void so_it_does_beside_whole_calls_that_cannot_be_streamed(void **state) {
    (void)state;
    struct totals got = sweep(SHAPES / 2, true);
    assert_true(got.kept_share >= 0.9 && got.waste < 0.1 && got.work_share > 0.5);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chat_stays_within_two_points_of_chat_alone),
        cmocka_unit_test(so_it_does_beside_whole_calls_that_cannot_be_streamed)};
    first_seed = argc > 1 ? strtoull(argv[1], NULL, 10) : first_seed;
    listed = argc > 2 ? MIN(strtoull(argv[2], NULL, 10), SHAPES) : 0;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
