/* plan.h: what a benchmark sends: groups of calls, each with its arrivals, sizes and budget.
 * One thread at a time. A plan owns its groups and all that they point to.
 * What is not set is NONE, NAN or NULL. docs/reference/load-tests.md explains each setting. */
#pragma once
#include "core/config/config.h"
#include "lib/base/arena.h"
#include "lib/base/buf.h"
#include "lib/net/http/http_parser.h"

enum {
    BENCH_GROUPS_MAX = 256,
    BENCH_PAIRS_MAX = 64, /* headers, and labels */
    BENCH_CALLS_MAX = 1000000,
    BENCH_TOKENS_MAX = 10000000,
};

enum goodput_key { GOOD_TTFT, GOOD_FIRST_ANSWER, GOOD_TPOT, GOOD_TOTAL, GOOD_KEY_COUNT };
enum language { LANGUAGE_ENGLISH, LANGUAGE_KOREAN };
enum time_unit { UNIT_S, UNIT_MS, UNIT_US, UNIT_NS };

struct pairs {
    struct http_header items[BENCH_PAIRS_MAX];
    size_t count;
};

struct warmup {
    int64_t calls, ms;
};

/* One call, before it has words. What is NONE or NULL is left to its group. */
struct shape {
    int64_t at_us, app_us;
    int64_t input_tokens, output_tokens;
    int64_t line;
    const uint64_t *blocks; /* ids of the prompt's first blocks: equal ids get equal text */
    size_t block_count;
    struct span marks;      /* of a recorded prompt, in place of blocks */
    double tokens_per_byte; /* the same for all prompts with the same first mark */
    const char *tenant, *tier;
    int api, stream;
};
#define SHAPE_UNSET                                                                                \
    ((struct shape){.input_tokens = NONE, .output_tokens = NONE, .api = NONE, .stream = NONE})

struct shapes {
    struct shape *items;
    size_t count, capacity;
};

struct bench_group {
    const char *name;
    const char *model, *tenant, *workflow, *api_key_env, *extra_body;
    int api, stream, ignore_eos;
    struct pairs headers;
    int64_t timeout_ms;

    double request_rate, ramp_to, burstiness;
    int64_t concurrency, num_prompts, duration_ms, start_ms;
    struct warmup warmup;

    int64_t isl, osl, isl_stddev, osl_stddev, prefix_tokens;
    int lang;
    const char *prompts_file, *lengths_file, *trace_file;
    int64_t trace_from_ms, trace_to_ms, trace_block_tokens;
    double trace_speed;
    int trace_unit, trace_literal;

    double goodput_ms[GOOD_KEY_COUNT];
    struct price price;

    /* Filled in as the plan is loaded. */
    bool is_replay;   /* the shapes give the arrivals too */
    bool is_recorded; /* by a gateway, whose tenants have paid for these calls once */
    struct shapes shapes;
    struct prompts *prompts;
    uint64_t data_hash; /* of what was taken from a file or the store, else 0 */
};

struct bench_plan {
    struct bench_group *groups;
    size_t group_count;
    int64_t seed;
    struct pairs labels;
    struct buf notes; /* what the user should know of how the input was read, one a line */
    struct arena memory;
};

/* False without memory. Free the plan either way. */
MUST_USE bool plan_init(struct bench_plan *plan);
void plan_free(struct bench_plan *plan);
/* A group in which nothing is set (settings.c). */
struct bench_group plan_blank_group(void);
/* Adds a copy of `like`, which must not be loaded yet. */
struct bench_group *plan_add_group(struct bench_plan *plan, const struct bench_group *like,
                                   struct span name, struct error *error);
/* Checks that the group's settings go together, and reads its files. Blocks. */
MUST_USE bool plan_load_group(struct bench_plan *plan, struct bench_group *group,
                              struct error *error);
#define plan_note(plan, format, ...) buf_printf(&(plan)->notes, format "\n", __VA_ARGS__)

/* Replaces the value of a name that is there already, in any letter case. Borrows both. */
MUST_USE bool pairs_set(struct pairs *pairs, struct span name, struct span value,
                        struct error *error);
struct span pairs_get(const struct pairs *pairs, const char *name);

MUST_USE bool shapes_add(struct shapes *shapes, struct shape shape, struct error *error);

bool group_has_budget(const struct bench_group *group);
double group_speed(const struct bench_group *group); /* of a replay */
/* Each call starts when another has ended, rather than on a schedule. */
bool group_is_closed_loop(const struct bench_group *group);
