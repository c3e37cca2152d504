/* Puts a call on one side of its workflow's experiment, and records how it went. */
#include "call/pair.h"
#include "call/stages/stage.h"
#include "core/policy/budget/rules.h"

static struct call_experiment *own(const struct call *call) {
    return OWN(call, experiment);
}

static struct experiments *board_of(const struct call *call) {
    return call->state->commons->experiments;
}

/* A conversation that a provider keeps could not follow its next turn to another upstream. */
static bool would_lose_its_state(const struct call *call, const struct experiment *experiment) {
    const struct budget *set = &experiment->rule.set.values, *now = call->budget;
    if (call->caller.user.len || call_run_id(call).len || !set->model_count)
        return false;
    const struct model *first = now->model_count ? now->models[0] : call_named_model(call);
    return first && first->upstream != set->models[0]->upstream &&
           (references_bind(&call->request.facts.pins) ||
            (call->api == API_RESPONSES &&
             !jnode_has_type(jnode_get(call_request_json(call), "store"), J_FALSE)));
}

/* Embeddings take no part, as one index cannot hold the vectors of two models. */
static enum step choose_side(const struct call *call, int64_t now, int64_t *due) {
    (void)now, (void)due;
    const struct experiment *experiment = call->caller.workflow->experiment;
    if (!experiment || call_is_own(call) || !call_generates(call) || !board_of(call))
        return STEP_NEXT;
    struct exposure exposure = experiments_exposure(board_of(call), experiment->id);
    bool is_canary = experiment->mode == EXPERIMENT_CANARY;
    if (is_canary ? would_lose_its_state(call, experiment)
                  : (int64_t)random_below(&call->worker->random, PPM) >= exposure.share_ppm)
        return STEP_NEXT;
    own(call)->unit = experiments_unit(experiment->id, call->caller.tenant, call->caller.user,
                                       call_run_id(call), call->id);
    if (!call->experiment.unit)
        return STEP_NEXT;
    own(call)->share_ppm = exposure.share_ppm;
    own(call)->wants_pair = exposure.wants_pairs;
    own(call)->is_candidate =
        is_canary && experiments_share_has(exposure.share_ppm, call->experiment.unit);
    if (call->experiment.is_candidate)
        call_budget_choose(call, call->caller.difficulty);
    return STEP_NEXT;
}

/* A call for which the sides are the same would water their difference down. */
static bool sides_differ(const struct call *call, uint64_t candidate_rules) {
    const struct workflow *workflow = call->caller.workflow;
    size_t position = workflow->experiment->position;
    uint64_t keys = candidate_rules >> position & 1 ? workflow->experiment->rule.set.keys : 0;
    for (size_t i = position + 1; i < workflow->rule_count; i++)
        keys &= candidate_rules >> i & 1 ? ~workflow->rules[i].set.keys : keys;
    const struct overrides *for_items = call->caller.job.at ? call->budget->job.set : NULL;
    return (for_items ? keys & ~for_items->keys : keys) != 0;
}

/* Once the difficulty is known, and before the request is packed to its own side's budget. */
static enum step join(const struct call *call, int64_t now, int64_t *due) {
    (void)now, (void)due;
    if (!call->experiment.share_ppm || call->counting || call->compacts)
        return STEP_NEXT;
    const struct workflow *workflow = call->caller.workflow;
    bool is_candidate = call->experiment.is_candidate;
    uint64_t other_rules = call_match_rules(call, !is_candidate);
    own(call)->takes_part = sides_differ(call, is_candidate ? call->rules.matched : other_rules);
    if (call->experiment.takes_part && call->experiment.wants_pair &&
        (is_candidate || workflow->experiment->mode == EXPERIMENT_SHADOW)) {
        struct budget other = workflow->budget;
        rules_apply(workflow, other_rules, &other);
        own(call)->open = pair_new(call, &other);
    }
    return STEP_NEXT;
}

/* An input that only one side refuses counts against it. A quota's refusal counts against none. */
static void observe(const struct call *call, const struct call_result *result) {
    const struct experiment *experiment = call->caller.workflow->experiment;
    enum side side = call->experiment.is_candidate ? SIDE_CANDIDATE : SIDE_BASELINE;
    bool is_over_quota = call->ending.status == CALL_REJECTED && call->ending.error.status == 429;
    if (is_over_quota || (call->ending.status == CALL_CANCELLED && !call->response.content_sent &&
                          !call->ending.missed))
        return;
    struct data_point point = {
        experiment->id,
        experiment->basis,
        call->experiment.share_ppm,
        call->experiment.unit,
        call->id,
        call_run_id(call).len ? experiments_run_subject(call->caller.tenant, call_run_id(call)) : 0,
        .tenant = call->caller.tenant};
    struct unit_side *scores = &point.scores.sides[side];
    *scores = pair_scores_of(call, result);
    if (call->ending.status == CALL_CANCELLED)
        scores->of[CRITERION_CHECKS] = (struct scores){0};
    if (!call->ending.excluded_from_slo)
        scores->of[CRITERION_BUDGET] = (struct scores){1, result->within_budget};
    point.total_us[side] = result->total_us;
    experiments_observe(board_of(call), &point);
}

void experiment_settle(const struct call *call, const struct call_result *result) {
    if (call->caller.workflow->experiment->mode == EXPERIMENT_CANARY)
        observe(call, result);
    if (call->experiment.open)
        pair_send(call->experiment.open, call, result);
    own(call)->open = NULL;
}

const struct call_stage experiment_side_stage = {.advance = choose_side},
                        experiment_stage = {.advance = join};
