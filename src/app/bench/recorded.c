#include "app/bench/recorded.h"

#include <math.h>

#include "core/api/prompt_marks.h"
#include "core/trace/request_id.h"
#include "lib/base/text.h"
#include "services/store/traces.h"

struct scan {
    struct bench_plan *plan;
    const struct bench_group *like;
    struct error *error;
    int64_t first_us, taken, measured;
    float *tokens_per_byte; /* by first mark, or 0 */
    bool failed;
};

static struct bench_group *group_of(struct scan *scan, struct span workflow) {
    struct bench_plan *plan = scan->plan;
    for (size_t i = 0; i < plan->group_count; i++)
        if (span_is(workflow, plan->groups[i].name))
            return &plan->groups[i];
    struct bench_group *group = plan_add_group(plan, scan->like, workflow, scan->error);
    if (group) {
        group->workflow = group->name;
        group->is_replay = group->is_recorded = true;
    }
    return group;
}

/* The default needs no header, which a key that is bound to a tenant would be refused for. */
static const char *keep_label(struct scan *scan, struct span label) {
    bool is_worth_sending = text_is_identifier(label) && !span_is(label, "default");
    return is_worth_sending ? arena_copy(&scan->plan->memory, label).at : NULL;
}

/* A shared prefix must be as many words in each call, so the first of them sets the scale. */
static void keep_marks(struct scan *scan, const struct trace *trace, struct shape *shape) {
    int64_t tokens = shape->input_tokens > 0 ? shape->input_tokens : trace->estimated_input_tokens;
    if (!scan->tokens_per_byte || trace->prompt_marks.len < PROMPT_MARK_SIZE || tokens <= 0 ||
        trace->prompt_bytes <= 0)
        return;
    uint16_t first;
    memcpy(&first, trace->prompt_marks.at, sizeof first);
    if (scan->tokens_per_byte[first] == 0)
        scan->tokens_per_byte[first] = (float)tokens / (float)trace->prompt_bytes;
    shape->tokens_per_byte = scan->tokens_per_byte[first];
    shape->marks = arena_copy(&scan->plan->memory, trace->prompt_marks);
}

static struct shape shape_of(struct scan *scan, const struct trace *trace) {
    struct shape shape = SHAPE_UNSET;
    shape.at_us = request_id_unix_us(trace->id) - scan->first_us;
    shape.app_us = MAX(trace->stage_us[STAGE_APP], 0);
    shape.tenant = keep_label(scan, trace->tenant);
    shape.tier = keep_label(scan, trace->tier);
    shape.api = (int)trace->api;
    shape.stream = trace->stream;
    if (trace->usage.input > 0) /* the caller sent what the gateway trimmed too */
        shape.input_tokens =
            MIN(trace->usage.input + MAX(trace->trimmed_tokens, 0), BENCH_TOKENS_MAX);
    if (trace->usage.output > 0)
        shape.output_tokens = MIN(trace->usage.output, BENCH_TOKENS_MAX);
    keep_marks(scan, trace, &shape);
    return shape;
}

static bool ends_in_warmup(const struct bench_group *group) {
    double at_us = (double)group->shapes.items[group->shapes.count - 1].at_us;
    return (int64_t)group->shapes.count <= group->warmup.calls ||
           at_us / group_speed(group) < (double)group->warmup.ms * 1e3;
}

static bool take_trace(void *context, const struct record *record) {
    struct scan *scan = context;
    const struct trace *trace = &record->trace;
    const char *only = scan->like->workflow;
    bool is_mistake = trace->excluded_from_slo && trace->http_status >= 400 &&
                      trace->http_status != 429 && trace->status != CALL_CANCELLED;
    if (is_mistake || trace->replayed || !text_is_identifier(trace->workflow) ||
        trace->api >= API_COUNT || (only && !span_is(trace->workflow, only)))
        return true;
    if (scan->taken++ == 0)
        scan->first_us = request_id_unix_us(trace->id);
    struct bench_group *group = group_of(scan, trace->workflow);
    scan->failed = !group || !shapes_add(&group->shapes, shape_of(scan, trace), scan->error) ||
                   (scan->taken > BENCH_CALLS_MAX &&
                    !FAIL(scan->error, "a run holds at most %d calls; choose a shorter period",
                          BENCH_CALLS_MAX));
    if (scan->failed)
        return false;
    scan->measured += !ends_in_warmup(group);
    return scan->measured != scan->like->num_prompts;
}

/* A call that failed early has no lengths of its own. */
static void fill_lengths(struct shapes *shapes) {
    struct shape known = SHAPE_UNSET;
    for (size_t turn = 0; turn < 2 * shapes->count; turn++) {
        struct shape *shape = &shapes->items[turn % shapes->count];
        known.input_tokens = shape->input_tokens =
            shape->input_tokens == NONE ? known.input_tokens : shape->input_tokens;
        known.output_tokens = shape->output_tokens =
            shape->output_tokens == NONE ? known.output_tokens : shape->output_tokens;
    }
}

bool recorded_add_groups(struct bench_plan *plan, const struct bench_group *like,
                         struct database *db, struct period period, struct error *error) {
    struct scan scan = {plan, like, .error = error,
                        .tokens_per_byte =
                            arena_array(&plan->memory, UINT16_MAX + 1, sizeof(float))};
    traces_scan(db, period, OLDEST_FIRST, take_trace, &scan);
    for (size_t i = 0; i < plan->group_count; i++)
        fill_lengths(&plan->groups[i].shapes);
    if (scan.failed)
        return false;
    if (plan->memory.failed)
        return FAIL(error, "out of memory");
    return scan.taken || db->failed ||
           FAIL(error, "no call was recorded in that period; try a longer --since");
}

void recorded_take_budget(struct bench_group *group, const struct config *config) {
    const struct workflow *workflow = config_workflow(config, span_of(group->workflow));
    if (!workflow || group_has_budget(group))
        return;
    const struct budget *budget = &workflow->budget;
    const int64_t limits_ms[GOOD_KEY_COUNT] = {budget->max_ttft_ms, budget->max_first_answer_ms,
                                               budget->max_tpot_ms, budget->max_total_ms};
    for (size_t key = 0; key < GOOD_KEY_COUNT; key++)
        group->goodput_ms[key] = limits_ms[key] == NONE ? NAN : (double)limits_ms[key];
}
