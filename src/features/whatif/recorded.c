#include "features/whatif/recorded.h"

#include <stdlib.h>

#include "core/api/api_error.h"
#include "core/api/codec.h"
#include "core/policy/budget/cost.h"
#include "services/auth/auth.h"
#include "services/experiments/board.h"

/* Longer than this, with nothing to prepare, it waited for a limit, which the replay does itself.
 */
enum { PLAIN_PREPARE_US = 20000 };

static bool is_hit(const struct trace *trace) {
    return trace->cache == CACHE_HIT || trace->cache == CACHE_SIMILAR;
}

bool recorded_is_replayable(const struct trace *trace) {
    static const enum code decided[] = {CODE_INPUT_TOO_LARGE,     CODE_OVERLOADED,
                                        CODE_TTFT_EXCEEDED,       CODE_DEADLINE_EXCEEDED,
                                        CODE_RATE_LIMITED,        CODE_SPEND_LIMIT_REACHED,
                                        CODE_COST_BUDGET_EXCEEDED};
    if (is_hit(trace) || trace_answer_attempts(trace))
        return true;
    if (trace->estimated_input_tokens == NONE || trace->run_limit.at)
        return false;
    for (size_t i = 0; i < COUNT(decided); i++)
        if (span_is(trace->error_code, code_name(decided[i])))
            return true;
    return trace->status == CALL_CANCELLED;
}

static const size_t text_offsets[] = {
    offsetof(struct recorded, workflow),    offsetof(struct recorded, tenant),
    offsetof(struct recorded, tier),        offsetof(struct recorded, user),
    offsetof(struct recorded, run_name),    offsetof(struct recorded, risk),
    offsetof(struct recorded, difficulty),  offsetof(struct recorded, requested_model),
    offsetof(struct recorded, prompt_marks)};

static struct span *text_in(struct recorded *call, size_t i) {
    return (struct span *)(void *)((char *)call + text_offsets[i]);
}

/* A block with its own copy of the text. */
static struct recorded *keep(struct recorded *draft) {
    draft->size = sizeof *draft;
    for (size_t i = 0; i < COUNT(text_offsets); i++)
        draft->size += text_in(draft, i)->len;
    struct recorded *call = malloc(draft->size);
    if (!call)
        return NULL;
    *call = *draft;
    char *end = call->text;
    for (size_t i = 0; i < COUNT(text_offsets); i++) {
        struct span *text = text_in(call, i);
        if (text->at)
            text->at = memcpy(end, text->at, text->len);
        end += text->len;
    }
    return call;
}

static void read_request(struct recorded *call, const struct history *history,
                         const struct trace *trace) {
    struct auth auth = {call->epoch->config, history->tenants};
    call->workflow = trace->workflow;
    call->tenant = trace->tenant;
    call->tier = trace->tier;
    call->fixes_tier = !span_is(trace->tier, auth_plan(&auth, trace->tenant, SPAN_NONE).tier.name);
    call->user = trace->user;
    call->risk = trace->risk;
    call->difficulty = trace->difficulty;
    call->requested_model = trace->requested_model.at ? trace->requested_model : trace->model;
    call->prompt_marks = trace->prompt_marks;
    call->prompt_bytes = trace->prompt_bytes;
    call->api = trace->api >= 0 && trace->api < API_COUNT ? trace->api : API_CHAT;
    call->stream = trace->stream;
    call->has_tools = trace->has_tools;
    call->is_item = trace->job.at != NULL;
    call->is_bench = trace->replayed;
    call->deadline_ms = MIN(trace->deadline_ms, US_PER_DAY / 1000);
    call->output_cap = trace->requested_output_tokens;
    call->estimated_input = MAX(
        trace->estimated_input_tokens == NONE ? trace->usage.input : trace->estimated_input_tokens,
        1);
    call->input = trace->usage.input > 0 && !trace->usage.estimated
                      ? trace->usage.input
                      : lengths_input(&call->feature->lengths, call->estimated_input);
    call->length = length_of(trace);
    call->usage = trace->usage;
}

static void read_times(struct recorded *call, const struct trace *trace) {
    for (int stage = 0; stage < STAGE_QUEUE; stage++)
        call->stage_us[stage] = MIN(trace->stage_us[stage], US_PER_DAY);
    bool prepares = trace->cache != CACHE_OFF || trace->trimmed_tokens != NONE ||
                    (trace->attempt_count && attempt_is_subrequest(trace->attempts));
    if (!prepares || is_hit(trace))
        call->stage_us[STAGE_PREPARE] = MIN(call->stage_us[STAGE_PREPARE], PLAIN_PREPARE_US);
    for (int stage = 0; stage < STAGE_QUEUE; stage++)
        call->lead += MAX(call->stage_us[stage], 0) * NS_PER_US;
    call->stay = trace->status == CALL_CANCELLED ? trace->total_us * NS_PER_US : NONE;
    call->cache = trace->cache;
    call->hit_us = trace->total_us;
    call->hit_ttft_us = trace->ttft_us;
    if (trace->generation_us > 0 && trace->first_answer_us > trace->ttft_us)
        call->reasoning_share =
            (double)(trace->first_answer_us - trace->ttft_us) / (double)trace->generation_us;
}

static void read_answer(struct recorded *call, const struct trace *trace,
                        const struct trace_attempt *attempt, const struct model *model,
                        const struct observation *seen) {
    call->answered_by = seen->source;
    call->answered_at = seen->replica;
    if (!seen->is_complete)
        return;
    if (trace->status == CALL_OK)
        call->tail = MAX(trace->total_us - attempt->start_us - attempt->duration_us, 0) * NS_PER_US;
    if (seen->pace > 0 && trace->tpot_ns > 0)
        call->tpot_factor = (double)trace->tpot_ns * (double)(seen->output - 1) /
                            (double)MAX(seen->duration - seen->wait, 1);
    double factor = attempt->cost_usd / cost_of_usage(&model->price, &trace->usage);
    call->cost_factor = isfinite(factor) ? factor : 1;
}

static void read_run(struct recorded *call, const struct config *config,
                     const struct trace *trace) {
    const struct workflow *workflow =
        trace->run.at ? config_workflow(config, trace->workflow) : NULL;
    if (workflow && (workflow->run.max_total_ms != NONE || workflow->run.max_calls != NONE ||
                     !isnan(workflow->run.max_cost_usd)))
        call->run_name = trace->run;
    call->met_run_limit = trace->run_limit.at != NULL;
}

static const struct experiment *canary_of(const struct config *config, const struct trace *trace) {
    const struct workflow *workflow =
        config->experiment_count ? config_workflow(config, trace->workflow) : NULL;
    const struct experiment *experiment = workflow ? workflow->experiment : NULL;
    return experiment && experiment->mode == EXPERIMENT_CANARY ? experiment : NULL;
}

/* A canary that was in force may have been stopped or promoted, which only the trace shows. */
static void choose_side(struct recorded *call, const struct config *config,
                        const struct trace *trace) {
    const struct experiment *canary = canary_of(config, trace);
    if (!canary || !codecs[call->api]->generates)
        return;
    const struct experiment *was = canary_of(call->epoch->config, trace);
    if (was && was->id == canary->id && was->share == canary->share)
        for (struct span rules = trace->rules; rules.len;)
            call->is_candidates |= span_is(span_cut(&rules, ','), canary->rule.name);
    else
        call->is_candidates = experiments_share_has(
            llround(canary->share * PPM),
            experiments_unit(canary->id, trace->tenant, trace->user, trace->run, trace->id));
}

struct recorded *recorded_new(struct history *history, const struct config *config,
                              const struct trace *trace, observer *observe, void *context) {
    struct recorded call = {.id = trace->id,
                            .feature = history_feature(history, trace->workflow),
                            .epoch = history_epoch(history, request_id_unix_us(trace->id)),
                            .tpot_factor = 1,
                            .cost_factor = 1};
    int64_t start_time = history_start_time(history, trace);
    read_request(&call, history, trace);
    read_times(&call, trace);
    config = config ? config : call.epoch->config;
    read_run(&call, config, trace);
    choose_side(&call, config, trace);
    call.arrival.node.key = start_time + call.lead;
    call.ended_at = start_time + trace->total_us * NS_PER_US;
    for (size_t i = 0; i < trace->attempt_count; i++) {
        const struct trace_attempt *attempt = &trace->attempts[i];
        const struct model *model = history_model(call.epoch->config, attempt->model);
        struct observation seen;
        call.other_usd += attempt_is_subrequest(attempt) ? fmax(attempt->cost_usd, 0) : 0;
        if (!model || !observation_of(trace, i, start_time, &seen) ||
            !(seen.source = history_source_then(history, call.epoch, model, attempt->model)) ||
            source_limits_explain(&seen))
            continue;
        seen.slowness = source_slowness(seen.source, &seen);
        observe(context, &seen);
        if (call.own_count < OWN_ATTEMPTS_MAX)
            call.own[call.own_count++] = seen;
        if (observation_answer(trace) == (int)i)
            read_answer(&call, trace, attempt, model, &seen);
    }
    return keep(&call);
}

struct recorded *recorded_copy(const struct recorded *call, uint64_t copy) {
    struct recorded draft = *call;
    draft.copy = copy;
    draft.own_count = draft.own_count && observation_is_callers(draft.own);
    return keep(&draft);
}
