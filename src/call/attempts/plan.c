#include "call/attempts/plan.h"

#include <inttypes.h>

#include "call/stages/affinity.h"
#include "call/stages/run_call.h"
#include "core/api/prefix.h"

const char *const reason_names[REASON_COUNT] = {"first",      "retry",   "failover", "race",
                                                "escalation", "resume",  "probe",    "spill",
                                                "classify",   "summary", "embed"};

struct health *plan_health(const struct call *call, const struct model *model) {
    return call->state->models[model->index];
}

static struct health_view look(const struct call *call, const struct model *model, int64_t now) {
    return health_look(plan_health(call, model), call->plan.workload, call->trace.upstream_stream,
                       now);
}

static uint64_t all_replicas(const struct model *model) {
    return UINT64_MAX >> (64 - model->upstream->replica_count);
}

/* The one with the fewest calls in flight. Starting at random spreads ties. */
static size_t least_loaded(struct call *call, const struct model *model, uint64_t among) {
    const struct upstream_load *load = call->state->upstreams[model->upstream->index];
    size_t count = model->upstream->replica_count, best = 0;
    size_t start = count > 1 ? random_below(&call->worker->random, count) : 0;
    int64_t least = INT64_MAX;
    for (size_t step = 0; step < count; step++) {
        size_t replica = (start + step) % count;
        int64_t calls =
            atomic_load_explicit(&load->replica_in_flight[replica], memory_order_relaxed);
        if ((among >> replica & 1) && calls < least) {
            least = calls;
            best = replica;
        }
    }
    return best;
}

/* The replica that has the prompt's prefix in its cache is better, until it is much the busier. */
static void follow_prefix(struct call *call, struct target *target) {
    enum { EXTRA_CALLS = 4 };
    const struct upstream *upstream = target->model->upstream;
    const _Atomic int64_t *calls = call->state->upstreams[upstream->index]->replica_in_flight;
    int warm = prefix_affinity_find(call->state->commons->prefixes, &call->plan.prefixes, upstream);
    int64_t least = calls[target->replica];
    if (warm == NONE || !(target->replicas >> warm & 1) ||
        calls[warm] > least + MAX(least / 2, EXTRA_CALLS))
        return;
    target->replica = (size_t)warm;
    target->has_affinity = true;
}

void plan_note_asked(struct call *call, const struct target *target) {
    const struct upstream *upstream = target->model->upstream;
    target->candidate->tried |= UINT64_C(1) << target->replica;
    if (upstream->replica_count > 1)
        prefix_affinity_note(call->state->commons->prefixes, &call->plan.prefixes, upstream,
                             target->replica);
}

static uint64_t prefer(uint64_t among, uint64_t better) {
    return among & better ? among & better : among;
}

bool plan_same_model(struct call *call, struct candidate *candidate, enum reason reason,
                     int64_t now, struct target *target) {
    const struct model *model = candidate->model;
    uint64_t among = all_replicas(model) & ~candidate->barred;
    if (model->upstream->replica_count > 1 || reason != REASON_FIRST) {
        struct health_view view = look(call, model, now);
        candidate->usual_wait = view.usual_wait;
        candidate->health_status =
            among & ~view.down ? MIN(candidate->health_status, HEALTH_SLOW) : HEALTH_DOWN;
        if (reason == REASON_HEDGE || reason == REASON_SPILL)
            among &= ~(candidate->tried | view.down | view.busy);
        among = prefer(prefer(prefer(among, ~view.down), ~candidate->tried), ~view.busy);
    }
    bool may_hedge = !candidate->too_dear_to_hedge && !call->facts.pins.any;
    if (!among || candidate->passed_over || (reason == REASON_HEDGE && !may_hedge))
        return false;
    *target = (struct target){.model = model,
                              .candidate = candidate,
                              .replica = least_loaded(call, model, among),
                              .reason = reason,
                              .replicas = among};
    if (among & (among - 1))
        follow_prefix(call, target);
    return true;
}

bool plan_next_model(struct call *call, enum reason reason, int64_t now, struct target *target) {
    for (size_t i = 0; i < call->plan.count; i++) {
        struct candidate *candidate = &call->plan.candidates[i];
        if (!candidate->tried && plan_same_model(call, candidate, reason, now, target))
            return true;
    }
    return false;
}

bool plan_avoid_down_replica(struct call *call, struct target *target, int64_t now) {
    uint64_t others = target->replicas & ~(UINT64_C(1) << target->replica);
    uint64_t down = others ? look(call, target->model, now).down : 0;
    if (!(down >> target->replica & 1) || !(others & ~down))
        return false;
    target->replicas &= ~down;
    return true;
}

bool plan_is_failover(const struct plan *plan, const struct candidate *candidate) {
    for (const struct candidate *other = plan->candidates; other < plan->candidates + plan->count;
         other++)
        if (other->preference < candidate->preference && !other->passed_over &&
            !other->was_rejected)
            return true;
    return false;
}

/* It ran into a cap that is lower for what other attempts at the answer have cost. */
static bool was_cut_by_waste(const struct call *call, const struct attempt *attempt) {
    if (!attempt->max_cost.is_capped || attempt->reply.finish != FINISH_LENGTH)
        return false;
    const struct trace *trace = &call->trace;
    for (size_t i = trace->attempt_count - trace_answer_attempts(trace); i < trace->attempt_count;
         i++)
        if (i != attempt->record && trace->attempts[i].cost_usd > 0)
            return true;
    return false;
}

/* What the workflow's own max_cost_usd allows is part of its terms. What a run has left is not. */
static bool was_short_of_money(const struct call *call, const struct attempt *attempt) {
    if (!call->run || !run_call_limits_cost(call))
        return false;
    for (size_t i = 0; i < call->plan.count; i++)
        if (call->plan.candidates[i].preference < attempt->target.candidate->preference &&
            call->plan.candidates[i].passed_over)
            return true;
    return attempt->max_cost.is_capped;
}

void plan_mark_degraded(struct call *call, const struct attempt *attempt) {
    unsigned *degraded = &call->trace.degraded;
    if (!call->committed) /* else the client has had part of an earlier attempt's answer */
        *degraded &= ~DEGRADED_BY_ATTEMPT;
    if (plan_is_failover(&call->plan, attempt->target.candidate))
        *degraded |= DEGRADED_BIT(DEGRADED_FAILOVER);
    if (was_short_of_money(call, attempt) || was_cut_by_waste(call, attempt))
        *degraded |= DEGRADED_BIT(DEGRADED_COST);
}

/* Vectors from another model would corrupt the caller's index. */
static bool changes_embedder(const struct call *call, const struct model *model) {
    const struct model *const *first = call->budget.models;
    if (call->api != API_EMBEDDINGS)
        return false;
    while (*first != model && !((*first)->upstream->apis & API_BIT(API_EMBEDDINGS)))
        first++;
    return !span_equal(span_of((*first)->upstream_name), span_of(model->upstream_name));
}

static bool list_candidates(struct call *call) {
    const struct budget *budget = &call->budget;
    struct plan *plan = &call->plan;
    struct ineligible first = {.code = CODE_INVALID_REQUEST}, later;
    if (!(plan->candidates =
              arena_array(&call->arena, budget->model_count, sizeof *plan->candidates)))
        return call_fail(call, CODE_OVERLOADED, "pacer is out of memory.");
    for (size_t i = 0; i < budget->model_count; i++) {
        const struct model *model = budget->models[i];
        if (outgoing_may_fit(call, model, i ? &later : &first) && !changes_embedder(call, model))
            plan->candidates[plan->count++] =
                (struct candidate){.model = model, .preference = i, .usual_wait = NONE};
    }
    if (plan->count == 0)
        explain_ineligible(call, budget->models[0], &first);
    return plan->count > 0;
}

/* Leaves only the replica that issued what the request refers to; if unknown, the first. Any model
 * there can use an id, but a signature is sure to hold only for its author. */
static void pin(struct call *call) {
    struct plan *plan = &call->plan;
    const struct model *chosen = NULL;
    struct affinity_match best = {0};
    for (size_t i = 0; i < plan->count; i++) {
        struct affinity_match match = affinity_match(call, plan->candidates[i].model);
        if (!chosen || match.rank > best.rank ||
            (match.rank && match.rank == best.rank && match.is_author && !best.is_author)) {
            chosen = plan->candidates[i].model;
            best = match;
        }
    }
    bool shares = best.rank && !affinity_has_signature(call);
    for (struct candidate *one = plan->candidates; one < plan->candidates + plan->count; one++) {
        bool stays = one->model == chosen || (shares && one->model->upstream == chosen->upstream);
        one->barred = stays ? ~(UINT64_C(1) << best.replica) : UINT64_MAX;
    }
}

static void mark_prefixes(struct call *call) {
    bool has_replicas = false;
    for (size_t i = 0; i < call->plan.count; i++)
        has_replicas |= call->plan.candidates[i].model->upstream->replica_count > 1;
    if (has_replicas && call->api != API_EMBEDDINGS)
        call->plan.prefixes =
            prefix_marks(call->api, call_request_json(call), span_hash(call->trace.tenant));
}

/* Returns the least wait for first content that any candidate has had lately, or NONE. */
static int64_t judge_candidates(struct call *call, int64_t now) {
    int64_t least = NEVER;
    for (size_t i = 0; i < call->plan.count; i++) {
        struct candidate *candidate = &call->plan.candidates[i];
        if (candidate->barred == UINT64_MAX)
            continue;
        const struct upstream *upstream = candidate->model->upstream;
        struct health_view view = look(call, candidate->model, now);
        candidate->usual_wait = view.usual_wait;
        if (view.down == all_replicas(candidate->model))
            candidate->health_status = HEALTH_DOWN;
        else if (call->trace.upstream_stream)
            candidate->health_status =
                speed_health_status(&view.speed, &call->budget, now - call->start_time);
        /* What an idle upstream did under load says nothing of it now. */
        bool is_idle = call->state->upstreams[upstream->index]->in_flight == 0;
        least = MIN(least, is_idle ? NONE : view.speed.least_wait);
    }
    return least;
}

/* One call in each cooldown goes to a preferred model or replica that is under suspicion. */
static bool claim_probe(struct call *call, int64_t now, struct target *target) {
    for (size_t i = 0; i < call->plan.count; i++) {
        struct candidate *candidate = &call->plan.candidates[i];
        const struct breaker_settings *settings = &candidate->model->upstream->breaker;
        struct health *health = plan_health(call, candidate->model);
        int replica = health_claim_replica_probe(health, settings, now);
        if (replica != NONE) {
            *target = (struct target){.model = candidate->model,
                                      .candidate = candidate,
                                      .replica = (size_t)replica,
                                      .reason = REASON_PROBE,
                                      .replicas = UINT64_C(1) << replica};
            return true;
        }
        if (candidate->health_status < HEALTH_SLOW)
            break;
        if (candidate->health_status == HEALTH_SLOW &&
            health_claim_speed_probe(health, call->plan.workload, settings->cooldown_ms, now))
            return plan_same_model(call, candidate, REASON_PROBE, now, target);
    }
    return false;
}

/* Stable, so that the workflow's order holds among equals. */
static void sort_by_health(struct plan *plan) {
    for (size_t i = 1; i < plan->count; i++) {
        struct candidate moved = plan->candidates[i];
        size_t at = i;
        for (; at && plan->candidates[at - 1].health_status > moved.health_status; at--)
            plan->candidates[at] = plan->candidates[at - 1];
        plan->candidates[at] = moved;
    }
}

static bool refuse_hopeless(struct call *call, int64_t least_wait, int64_t now) {
    call->trace.missed |= BUDGET_BIT(BUDGET_TTFT);
    return call_fail(call, CODE_TTFT_EXCEEDED,
                     "This call cannot meet max_ttft_ms (%" PRId64 ") of the workflow \"%.*s\": "
                     "%" PRId64 " ms have passed, and no first token has lately come in under "
                     "%" PRId64 " ms. Raise it, add a faster model, or set on_late: wait.",
                     call->budget.max_ttft_ms, SPAN_ARG(call->trace.workflow),
                     (now - call->start_time) / NS_PER_MS, least_wait / NS_PER_MS);
}

bool plan_make(struct call *call, int64_t now, struct target *first) {
    struct plan *plan = &call->plan;
    plan->hedge_at = NEVER;
    plan->workload = span_hash(call->trace.workflow);
    if (!call->budget.models[0]->name) /* one record serves all the names that are not listed */
        plan->workload ^= span_hash(call->requested_name) * 31;
    if (!list_candidates(call))
        return false;
    if (call->facts.pins.any)
        pin(call);
    mark_prefixes(call);
    bool has_choice = !call->facts.pins.any &&
                      (plan->count > 1 || plan->candidates[0].model->upstream->replica_count > 1);
    bool fails_late = call->budget.on_late == LATE_FAIL && call->trace.upstream_stream;
    int64_t least_wait = has_choice || fails_late ? judge_candidates(call, now) : NONE;
    bool is_hopeless =
        fails_late && least_wait != NONE &&
        now + least_wait > clock_after_ms(call->start_time, call->budget.max_ttft_ms);
    bool probes = (has_choice || is_hopeless) && !call->facts.pins.any && !call->counting &&
                  claim_probe(call, now, first);
    sort_by_health(plan);
    if (probes) { /* sorting has moved its candidate */
        for (first->candidate = plan->candidates; first->candidate->model != first->model;)
            first->candidate++;
        return true;
    }
    if (is_hopeless)
        return refuse_hopeless(call, least_wait, now);
    return plan_next_model(call, REASON_FIRST, now, first);
}
