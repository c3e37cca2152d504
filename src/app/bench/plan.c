#include "app/bench/plan.h"

#include <math.h>
#include <stdlib.h>

#include "app/bench/prompts.h"
#include "app/bench/trace_file.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"

bool plan_init(struct bench_plan *plan) {
    *plan = (struct bench_plan){.groups = calloc(BENCH_GROUPS_MAX, sizeof *plan->groups),
                                .notes = buf_with_limit(MIB),
                                .memory = arena_with_limit(2 * GIB)};
    return plan->groups;
}

void plan_free(struct bench_plan *plan) {
    for (size_t i = 0; i < plan->group_count; i++) {
        free(plan->groups[i].shapes.items);
        prompts_free(plan->groups[i].prompts);
    }
    free(plan->groups);
    buf_free(&plan->notes);
    arena_free(&plan->memory);
}

struct bench_group *plan_add_group(struct bench_plan *plan, const struct bench_group *like,
                                   struct span name, struct error *error) {
    const char *kept = arena_copy(&plan->memory, name).at;
    if (plan->group_count == BENCH_GROUPS_MAX)
        return FAIL_NULL(error, "at most %d groups fit", BENCH_GROUPS_MAX);
    if (!kept || !text_is_identifier(name))
        return FAIL_NULL(error, "a group's name must be 1 to %d bytes of text", IDENTIFIER_MAX);
    struct bench_group *group = &plan->groups[plan->group_count++];
    *group = *like;
    group->name = kept;
    return group;
}

bool pairs_set(struct pairs *pairs, struct span name, struct span value, struct error *error) {
    size_t at = 0;
    while (at < pairs->count && !span_equal_nocase(pairs->items[at].name, name))
        at++;
    if (at == BENCH_PAIRS_MAX)
        return FAIL(error, "at most %d fit", BENCH_PAIRS_MAX);
    pairs->items[at] = (struct http_header){name, value};
    pairs->count = MAX(pairs->count, at + 1);
    return true;
}

struct span pairs_get(const struct pairs *pairs, const char *name) {
    for (size_t i = 0; i < pairs->count; i++)
        if (span_is_nocase(pairs->items[i].name, name))
            return pairs->items[i].value;
    return SPAN_NONE;
}

bool shapes_add(struct shapes *shapes, struct shape shape, struct error *error) {
    if (shapes->count == BENCH_CALLS_MAX)
        return FAIL(error, "a run holds at most %d calls; choose a shorter period",
                    BENCH_CALLS_MAX);
    struct shape *items = memory_grow(shapes->items, &shapes->capacity, shapes->count + 1,
                                      BENCH_CALLS_MAX, sizeof *items);
    if (!items)
        return FAIL(error, "out of memory");
    shapes->items = items;
    shapes->items[shapes->count++] = shape;
    return true;
}

static uint64_t shapes_hash(const struct shapes *shapes) {
    uint64_t hash = 0;
    for (size_t i = 0; i < shapes->count; i++) {
        const struct shape *shape = &shapes->items[i];
        const int64_t facts[] = {(int64_t)hash,       shape->at_us,         shape->app_us,
                                 shape->input_tokens, shape->output_tokens, shape->api,
                                 shape->stream};
        hash = span_hash((struct span){(const char *)facts, sizeof facts});
        hash = hash * 31 + span_hash(span_of(shape->tenant));
        hash = hash * 31 + span_hash(span_of(shape->tier));
        for (size_t block = 0; block < shape->block_count; block++)
            hash = hash * 31 + shape->blocks[block];
        if (shape->marks.len)
            hash = hash * 31 + span_hash(shape->marks);
    }
    return hash;
}

bool group_has_budget(const struct bench_group *group) {
    for (size_t key = 0; key < GOOD_KEY_COUNT; key++)
        if (!isnan(group->goodput_ms[key]))
            return true;
    return false;
}

double group_speed(const struct bench_group *group) {
    return isnan(group->trace_speed) ? 1 : group->trace_speed;
}

bool group_is_closed_loop(const struct bench_group *group) {
    return !group->is_replay && isnan(group->request_rate);
}

static const char *arrival_conflict(const struct bench_group *g) {
    bool has_rate = isfinite(g->request_rate);
    if (g->is_replay && !isnan(g->request_rate))
        return "a replay brings its own arrivals, so leave out request_rate; to take only a "
               "trace's lengths, give it as lengths";
    if (!isnan(g->ramp_to) && (!has_rate || g->duration_ms == NONE))
        return "ramp_to needs a request_rate to start from, and a duration";
    if (!isnan(g->burstiness) && !has_rate)
        return "burstiness needs a finite request_rate";
    if (isinf(g->request_rate) && (g->duration_ms != NONE || g->warmup.calls || g->warmup.ms))
        return "a request_rate of inf sends num_prompts at once, so leave out duration and warmup";
    return NULL;
}

static const char *size_conflict(const struct bench_group *g) {
    bool has_trace = g->trace_file || g->lengths_file;
    if (g->lengths_file && g->is_replay)
        return "a replay brings its own lengths, so leave out lengths";
    if (g->prompts_file && (g->lengths_file || g->isl != NONE || g->isl_stddev != NONE ||
                            g->lang != NONE || g->prefix_tokens != NONE))
        return "prompts are sent as they are, so leave out lengths, isl, isl_stddev, lang and "
               "prefix_tokens";
    if ((has_trace || g->is_replay) &&
        ((g->isl_stddev != NONE && g->isl == NONE) || (g->osl_stddev != NONE && g->osl == NONE)))
        return "the lengths come from a file, so a stddev needs an isl or osl to replace them";
    if (g->trace_block_tokens != NONE && (g->prefix_tokens != NONE || g->prompts_file))
        return "trace_block_tokens takes the prefixes from the trace, so leave out prefix_tokens "
               "and prompts";
    if (!has_trace && (g->trace_from_ms != NONE || g->trace_to_ms != NONE ||
                       g->trace_unit != NONE || g->trace_block_tokens != NONE))
        return "trace_from, trace_to, trace_unit and trace_block_tokens need a trace or lengths";
    if ((!g->is_replay && !isnan(g->trace_speed)) || (!g->trace_file && g->trace_literal != NONE))
        return "trace_speed and trace_literal need a trace";
    if (g->trace_to_ms != NONE && g->trace_to_ms <= g->trace_from_ms)
        return "trace_from must be earlier than trace_to";
    return NULL;
}

static bool check_request(const struct bench_group *g, struct error *error) {
    if (!g->model && !g->workflow)
        return FAIL(error, "name the model to ask for, with --model");
    if (isnan(g->price.input) != isnan(g->price.output) ||
        (isnan(g->price.input) && !(isnan(g->price.cached_input) && isnan(g->price.cache_write))))
        return FAIL(error, "price needs both input and output");
    if (g->api == API_EMBEDDINGS && g->stream == true)
        return FAIL(error, "embeddings are not streamed, so leave out stream");
    const char *key = g->api_key_env ? getenv(g->api_key_env) : "none";
    /* The name is not repeated, as the key itself may have been given by mistake. */
    if (!key || !*key || strpbrk(key, "\r\n"))
        return FAIL(error, "api_key_env must name an environment variable that holds a key, on "
                           "one line");
    return true;
}

static void complete_price(struct price *price) {
    price->cached_input = isnan(price->cached_input) ? price->input : price->cached_input;
    price->cache_write = isnan(price->cache_write) ? price->input : price->cache_write;
    price->cache_write_1h = price->cache_write;
}

bool plan_load_group(struct bench_plan *plan, struct bench_group *group, struct error *error) {
    group->is_replay |= group->trace_file != NULL;
    const char *conflict = arrival_conflict(group);
    if (conflict || (conflict = size_conflict(group)))
        return FAIL(error, "%s", conflict);
    if (!check_request(group, error))
        return false;
    complete_price(&group->price);
    if ((group->trace_file || group->lengths_file) && !trace_file_load(plan, group, error))
        return false;
    group->data_hash = shapes_hash(&group->shapes);
    if (group->prompts_file) {
        enum api api = group->api == NONE ? API_CHAT : (enum api)group->api;
        if (!(group->prompts = prompts_load(group->prompts_file, api, error)))
            return false;
        group->data_hash ^= group->prompts->hash;
    }
    bool has_stream_limit = !isnan(group->goodput_ms[GOOD_TTFT]) ||
                            !isnan(group->goodput_ms[GOOD_FIRST_ANSWER]) ||
                            !isnan(group->goodput_ms[GOOD_TPOT]);
    if (has_stream_limit && (group->stream == false || group->api == API_EMBEDDINGS))
        plan_note(plan, "%s does not stream, so of its goodput limits only total applies",
                  group->name);
    return true;
}
