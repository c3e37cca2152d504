/* Takes a replayed call from its arrival, through its rules and limits, to its end. */
#include <stdlib.h>

#include "core/api/codec.h"
#include "core/policy/budget/rules.h"
#include "features/whatif/call.h"
#include "services/auth/auth.h"

enum { RUN_POLL_MS = 50 };

void call_finish(struct replayed_call *call, enum call_status status, int key, bool is_excluded) {
    call->phase = PHASE_ENDED;
    call->status = status;
    call->missed |= key == NONE ? 0 : BUDGET_BIT(key);
    call->is_excluded = is_excluded;
    call_report(call);
    limits_settle(call);
    run_calls_end_call(call->replay, call->recorded, call);
    loops_end_call(call->replay, call->recorded);
}

static const struct workflow *find_workflow(const struct config *config,
                                            const struct recorded *call) {
    const struct workflow *by_model =
        span_is(call->workflow, "default") ? config_workflow(config, call->requested_model) : NULL;
    return by_model ? by_model : config_workflow(config, call->workflow);
}

/* A call that named its workflow only as its model goes to the default one without it. */
static bool falls_to_default(const struct config *config, const struct recorded *call) {
    return config->any_workflow || span_equal(call->workflow, call->requested_model);
}

static void choose_budget(struct replayed_call *call) {
    const struct recorded *recorded = call->recorded;
    const struct workflow *workflow = call->workflow;
    struct budget *budget = &call->budget;
    *budget = workflow->budget;
    if (workflow->rule_count) {
        struct rule_facts facts = {recorded->risk,
                                   recorded->difficulty,
                                   call->tier,
                                   recorded->tenant,
                                   recorded->has_tools,
                                   recorded->estimated_input,
                                   limits_spend_share(call),
                                   gateway_pressure(call->gateway, workflow)};
        rules_apply(
            workflow,
            (recorded->is_candidates ? rules_match_candidate : rules_match)(workflow, &facts),
            budget);
    }
    if (recorded->is_item)
        budget_make_background(budget);
    budget_imply_stall(budget);
    budget->max_total_ms = tighter_limit(budget->max_total_ms, recorded->deadline_ms);
    if (!budget->model_count &&
        (call->named = gateway_named_model(call->gateway, recorded->requested_model))) {
        budget->models = &call->named;
        budget->model_count = 1;
    }
}

static void describe(struct replayed_call *call) {
    const struct recorded *recorded = call->recorded;
    const struct history *history = call->replay->plan.history;
    bool generates = codecs[recorded->api]->generates;
    call->facts =
        (struct request_facts){.stream = recorded->stream,
                               .max_output_tokens = recorded->output_cap,
                               .choices = 1,
                               .input_tokens = recorded->estimated_input,
                               .longest_input_tokens = generates ? recorded->estimated_input : 1,
                               .has_tools = recorded->has_tools};
    call->terms = (struct terms){
        &call->budget, &call->facts, history_unix_us(history, call->replay->now) / 1000000,
        generates, .streams = recorded->stream || (call->budget.stream_upstream && generates)};
    call->workload = span_hash(recorded->workflow);
    if (call->named && !call->named->name)
        call->workload ^= span_hash(recorded->requested_model) * 31;
    struct random random = {~call->seed};
    call->length = recorded->length.is_bound
                       ? lengths_draw(&recorded->feature->lengths, recorded->length.tokens,
                                      recorded->output_cap, &random)
                       : recorded->length;
}

static int64_t pass_run(struct replayed_call *call) {
    enum limit_answer answer = call->recorded->run ? run_calls_judge(call) : LIMIT_FITS;
    int64_t now = call->replay->now;
    if (answer == LIMIT_WAITS && now < clock_after_ms(call->start_time, call->budget.max_total_ms))
        return clock_after_ms(now, RUN_POLL_MS);
    if (answer == LIMIT_FITS)
        call->phase = PHASE_LIMITS;
    else
        call_finish(call, CALL_REJECTED, NONE, true);
    return 0;
}

static int64_t pass_limits(struct replayed_call *call) {
    const struct recorded *recorded = call->recorded;
    const struct budget *budget = &call->budget;
    bool is_hit = (recorded->cache == CACHE_HIT || recorded->cache == CACHE_SIMILAR) &&
                  budget->cache.ttl_ms != NONE;
    bool is_oversize =
        budget->max_input_tokens != NONE && recorded->estimated_input > budget->max_input_tokens;
    struct limit limit = budget_next_limit(
        budget, &(struct progress){call->start_time, .streams = call->terms.streams});
    enum limit_answer answer = budget->model_count ? limits_reserve(call, is_hit) : LIMIT_REFUSES;
    if (answer == LIMIT_WAITS && call->replay->now < limit.at)
        return limit.at;
    link_remove(&call->held);
    if (answer != LIMIT_FITS || is_hit)
        call_finish(call, answer == LIMIT_FITS ? CALL_OK : CALL_REJECTED, NONE,
                    answer != LIMIT_FITS);
    else if (is_oversize)
        call_finish(call, CALL_REJECTED, BUDGET_INPUT_TOKENS, true);
    else if (call->replay->now >= limit.at)
        call_finish(call, CALL_TIMEOUT, (int)limit.key, false);
    else
        return replayed_attempts_start(call);
    return 0;
}

/* Returns when to look again. */
static int64_t watch_probe(struct replayed_call *call) {
    struct replayed_attempt *probe = call->probe;
    int64_t deadline = dispatch_linger_until(&call->dispatch, probe->started_at);
    if (replayed_attempt_is_ready(probe)) {
        replayed_attempt_learn_start(probe);
    } else if (probe->outcome == OUTCOME_OPEN && call->replay->now < deadline) {
        return deadline;
    } else {
        replayed_attempt_end(probe, OUTCOME_LOST);
        replayed_attempt_learn_end(probe);
    }
    replayed_attempt_free(probe);
    call->probe = NULL;
    return NEVER;
}

static void drive(struct replay *replay, struct wakeup *wakeup) {
    struct replayed_call *call = CONTAINER_OF(wakeup, struct replayed_call, wakeup);
    int64_t due = 0;
    while (call->phase != PHASE_ENDED && due <= replay->now) {
        due = call->phase == PHASE_RUN      ? pass_run(call)
              : call->phase == PHASE_LIMITS ? pass_limits(call)
                                            : replayed_attempts_advance(call);
        if (due > replay->now && (replay->now >= call->leaves_at || replay_has_failed(replay))) {
            if (call->phase > PHASE_LIMITS)
                replayed_attempts_end(call, OUTCOME_CANCELLED);
            call_finish(call, CALL_CANCELLED, NONE, false);
        }
    }
    due = call->phase == PHASE_ENDED ? NEVER : MIN(due, call->leaves_at);
    int64_t probe_due = call->probe ? watch_probe(call) : NEVER;
    if (call->phase != PHASE_ENDED || call->probe) {
        replay_wake_at(replay, wakeup, MIN(due, probe_due));
        return;
    }
    replayed_attempt_free(call->attempt);
    replay_wake_at(replay, wakeup, NEVER);
    replay->open_calls--;
    free(call->recorded);
    free(call);
}

void call_arrive(struct replay *replay, struct wakeup *arrival) {
    struct recorded *recorded = CONTAINER_OF(arrival, struct recorded, arrival);
    replay->is_overrun |= replay->open_calls == OPEN_CALLS_MAX;
    struct gateway *gateway = replay_has_failed(replay) ? NULL : gateway_for(replay, recorded);
    struct replayed_call *call = gateway ? replay_alloc(replay, sizeof *call) : NULL;
    if (!call) {
        run_calls_end_call(replay, recorded, NULL);
        loops_end_call(replay, recorded);
        free(recorded);
        return;
    }
    const struct config *config = gateway->config;
    struct auth auth = {config, replay->plan.history->tenants};
    const struct workflow *workflow = find_workflow(config, recorded);
    replay->open_calls++;
    call->wakeup.run = drive;
    call->replay = replay;
    call->gateway = gateway;
    call->recorded = recorded;
    call->random.state =
        (uint64_t)recorded->id + (recorded->copy << 8 | replay->plan.run) * 0x9e3779b97f4a7c15;
    call->seed = random_next(&call->random);
    call->start_time = replay->now - recorded->lead;
    call->leaves_at = recorded->stay == NONE ? NEVER : call->start_time + recorded->stay;
    call->workflow = workflow ? workflow : config->default_workflow;
    call->limits =
        auth_plan(&auth, recorded->tenant, recorded->fixes_tier ? recorded->tier : SPAN_NONE).tier;
    call->tier = recorded->fixes_tier ? recorded->tier : span_of(call->limits.name);
    choose_budget(call);
    describe(call);
    if (!workflow && !falls_to_default(config, recorded))
        call_finish(call, CALL_REJECTED, NONE, true);
    drive(replay, &call->wakeup);
}
