/* The trace that a replayed call would have left, as far as a report's figures need it. */
#include <math.h>

#include "features/whatif/call.h"

static int64_t us_since_start(const struct replayed_call *call, int64_t at) {
    return (at - call->start_time) / NS_PER_US;
}

static void describe_stages(const struct replayed_call *call, struct trace *trace) {
    const struct recorded *recorded = call->recorded;
    int64_t now = call->replay->now;
    memcpy(trace->stage_us, recorded->stage_us, sizeof recorded->stage_us);
    if (call->prepared_at)
        trace->stage_us[STAGE_QUEUE] =
            ((call->admitted_at ? call->admitted_at : now) - call->prepared_at) / NS_PER_US;
    trace->total_us = us_since_start(call, now + (trace->status == CALL_OK ? recorded->tail : 0));
    trace->id = request_id_floor(history_unix_us(call->replay->plan.history, call->start_time) +
                                 MAX(recorded->stage_us[STAGE_APP], 0));
}

static void describe_answer(const struct replayed_call *call, struct trace *trace) {
    const struct replayed_attempt *answer = call->attempt;
    const struct recorded *recorded = call->recorded;
    trace->usage = answer->usage;
    trace->hit_output_cap = answer->outcome == OUTCOME_OK && answer->hits_cap;
    if (!call->content_at || (!answer->content_at && !call->was_relayed))
        return;
    int64_t last_at = answer->outcome == OUTCOME_OK ? answer->ended_at
                                                    : MIN(answer->ended_at, answer->last_token_at);
    double generation = (double)MAX(last_at - call->content_at, 0);
    trace->ttft_us = us_since_start(call, call->content_at);
    trace->first_answer_us =
        trace->ttft_us + llround(recorded->reasoning_share * generation / NS_PER_US);
    if (trace->usage.output > 1)
        trace->tpot_ns =
            llround(generation / (double)(trace->usage.output - 1) * recorded->tpot_factor);
}

static void describe_hit(const struct replayed_call *call, struct trace *trace) {
    const struct recorded *recorded = call->recorded;
    trace->total_us = recorded->hit_us;
    trace->ttft_us = trace->first_answer_us = recorded->hit_ttft_us;
    trace->usage = recorded->usage;
}

/* In place of an error, the client gets a stale answer if it got one then, or else the fixed one.
 */
static void stand_in(const struct replayed_call *call, struct trace *trace) {
    bool has_failed = trace->status == CALL_ERROR || trace->status == CALL_TIMEOUT ||
                      trace->status == CALL_REJECTED;
    if (!has_failed || call->is_excluded || call->was_relayed)
        return;
    if (call->recorded->cache == CACHE_STALE && call->budget.cache.stale_if_error_ms != NONE)
        trace->degraded = DEGRADED_BIT(DEGRADED_STALE);
    else if (call->budget.fallback_reply.text && call->terms.generates)
        trace->degraded = DEGRADED_BIT(DEGRADED_FALLBACK_REPLY);
    trace->status = trace->degraded ? CALL_OK : trace->status;
}

static void describe_cost(const struct replayed_call *call, bool is_hit, struct trace *trace) {
    bool was_used = call->attempt && !trace->degraded &&
                    (trace->status == CALL_OK || trace->status == CALL_TRUNCATED ||
                     (trace->status == CALL_CANCELLED && call->was_relayed));
    if (call->attempt_count || is_hit)
        trace->cost_usd = call->spent_usd + call->preempted_usd + call->recorded->other_usd;
    trace->wasted_usd = is_hit     ? 0
                        : was_used ? call->spent_usd + call->preempted_usd - call->attempt->cost_usd
                                   : trace->cost_usd;
    if (call->dispatch.preemptions) {
        trace->preemptions = call->dispatch.preemptions;
        trace->wasted_input_tokens = call->wasted_input;
        trace->wasted_output_tokens = call->wasted_output;
    }
}

static void note_doubts(const struct replayed_call *call, const struct trace *trace,
                        struct whatif_sample *sample) {
    const struct recorded *recorded = call->recorded;
    const struct replayed_attempt *answer = call->attempt;
    bool has_answered = answer && (answer->content_at || answer->outcome == OUTCOME_OK);
    bool is_longer_than_seen =
        call->length.is_bound && trace->usage.output > recorded->length.tokens * 5 / 4 + 1;
    /* Whether a hosted model repeats itself, as a resumed stream must, is not in the traces. */
    bool was_resumed = has_answered && answer->target.reason == REASON_RESUME &&
                       !answer->fate.is_own && !answer->engine;
    sample->guessed += call->is_unknown || was_resumed ||
                       (has_answered && (answer->fate.is_guess || is_longer_than_seen));
    sample->unknown += call->is_unknown;
    sample->switched +=
        has_answered && recorded->answered_by && answer->source != recorded->answered_by;
    sample->packed += trace->missed & BUDGET_BIT(BUDGET_INPUT_TOKENS) &&
                      call->budget.on_oversize == OVERSIZE_PACK &&
                      recorded->epoch->config != call->gateway->config && recorded->own_count;
    if (call->drawn_from && call->drawn_from->seen) {
        sample->drawn++;
        sample->rarity += 1 / (double)call->drawn_from->seen;
    }
}

void call_report(struct replayed_call *call) {
    static const struct trace_attempt attempts[2]; /* a report asks only if there were several */
    const struct recorded *recorded = call->recorded;
    bool is_hit = call->status == CALL_OK && !call->attempt;
    struct trace trace;
    trace_init(&trace);
    trace.tenant = recorded->tenant;
    trace.replayed = recorded->is_bench;
    trace.stream = recorded->stream;
    trace.upstream_stream = call->terms.streams;
    trace.status = call->status;
    trace.error_budget = call->budget.error_budget;
    trace.cache = is_hit                                                 ? recorded->cache
                  : call->budget.cache.ttl_ms != NONE && recorded->cache ? CACHE_MISS
                                                                         : CACHE_OFF;
    trace.attempts = attempts;
    trace.attempt_count =
        MIN(call->attempt_count - MIN((size_t)call->dispatch.preemptions, call->attempt_count - 1),
            COUNT(attempts));
    describe_stages(call, &trace);
    stand_in(call, &trace);
    if (is_hit)
        describe_hit(call, &trace);
    else if (call->attempt && !trace.degraded)
        describe_answer(call, &trace);
    if (recorded->stream && !call->was_relayed && !is_hit)
        trace.ttft_us = trace.first_answer_us = trace.status == CALL_OK ? trace.total_us : NONE;
    describe_cost(call, is_hit, &trace);
    trace.missed = call->missed | budget_missed_targets(&call->budget, &trace);
    trace.excluded_from_slo = trace.status == CALL_CANCELLED ? !trace.missed : call->is_excluded;
    trace.within_budget = budget_was_kept(&trace);
    pressure_add(call->gateway->pressures[call->workflow->index], &trace, call->replay->now);
    struct whatif_sample *sample =
        recorded->is_backlog ? NULL : replay_count(call->replay, recorded->feature, &trace);
    if (sample)
        note_doubts(call, &trace, sample);
}
