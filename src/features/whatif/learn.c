/* What a replayed attempt tells of its model's health. */
#include "core/policy/budget/blame.h"
#include "features/whatif/call.h"

static struct health *health_of(const struct replayed_attempt *attempt) {
    return state_of(attempt->call, attempt->target.model)->health;
}

static void tell_sign(const struct replayed_attempt *attempt, enum sign sign) {
    health_note_sign(health_of(attempt), attempt->target.replica,
                     &attempt->target.model->upstream->breaker, sign, attempt->started_at,
                     attempt->call->replay->now);
}

static void tell_speed(const struct replayed_attempt *attempt, enum measure measure, int64_t time) {
    health_note_speed(health_of(attempt), attempt->call->workload, measure, time,
                      attempt->target.reason == REASON_PROBE, attempt->call->replay->now);
}

void replayed_attempt_learn_start(const struct replayed_attempt *attempt) {
    if (attempt->content_at) {
        tell_speed(attempt, MEASURE_FIRST_CONTENT, attempt->content_at - attempt->started_at);
        tell_sign(attempt, SIGN_BEGAN);
    } else if (attempt->outcome == OUTCOME_OK) {
        tell_speed(attempt, MEASURE_WHOLE_REPLY, attempt->ended_at - attempt->started_at);
    }
}

void replayed_attempt_learn_end(const struct replayed_attempt *attempt) {
    const struct replayed_call *call = attempt->call;
    bool was_refused = attempt->outcome == OUTCOME_REFUSED;
    int64_t tokens = replayed_attempt_tokens(attempt);
    if (attempt->outcome == OUTCOME_OK || attempt->outcome == OUTCOME_REJECTED) {
        tell_sign(attempt, SIGN_COMPLETED);
        if (attempt->content_at && tokens > 1)
            tell_speed(attempt, MEASURE_TPOT,
                       (attempt->ended_at - attempt->content_at) / (tokens - 1));
    }
    struct blame_facts facts = {.model = attempt->target.model,
                                .budget = &call->budget,
                                .workflow_total_ms = call->recorded->deadline_ms == NONE
                                                         ? NONE
                                                         : call->workflow->budget.max_total_ms,
                                .outcome = attempt->outcome,
                                .class = was_refused ? attempt->fate.class : ERROR_TRANSIENT,
                                .status = attempt->fate.status,
                                .retry_after_ms = was_refused ? attempt->fate.retry_after_ms : NONE,
                                .duration = attempt->ended_at - attempt->started_at,
                                .streams = call->terms.streams,
                                .has_content = attempt->content_at != 0,
                                .is_resuming = attempt->target.reason == REASON_RESUME,
                                .was_overtaken = attempt->was_overtaken,
                                .has_usual_wait = attempt->target.candidate->usual_wait != NONE};
    if (!blame_is_models(&facts))
        return;
    tell_sign(attempt, attempt->content_at ? SIGN_BROKE : SIGN_FAILED);
    if (blame_busy_ms(&facts) != NONE)
        health_note_busy(health_of(attempt), attempt->target.replica,
                         clock_after_ms(attempt->ended_at, blame_busy_ms(&facts)));
}
