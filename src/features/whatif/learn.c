/* What a replayed attempt tells of its model's health. */
#include "features/whatif/call.h"
#include "services/upstream/health_news.h"

static struct health_news news_of(const struct replayed_attempt *attempt) {
    const struct replayed_call *call = attempt->call;
    return (struct health_news){state_of(call, attempt->target.model)->health, &attempt->target,
                                call->workload, attempt->started_at, call->replay->now};
}

void replayed_attempt_learn_start(const struct replayed_attempt *attempt) {
    struct health_news news = news_of(attempt);
    int64_t at = attempt->content_at ? attempt->content_at : attempt->ended_at;
    if (replayed_attempt_is_ready(attempt))
        health_hear_start(&news, attempt->content_at, at - attempt->started_at);
}

bool replayed_attempt_learn_refusal(const struct replayed_attempt *attempt) {
    struct health_news news = news_of(attempt);
    const struct fate *fate = &attempt->fate;
    return health_hear_refusal(&news, fate->class, fate->status, fate->retry_after_ms);
}

void replayed_attempt_learn_end(const struct replayed_attempt *attempt) {
    const struct replayed_call *call = attempt->call;
    bool was_refused = attempt->outcome == OUTCOME_REFUSED;
    int64_t gaps = attempt->content_at ? replayed_attempt_tokens(attempt) - 1 : 0;
    struct health_news news = news_of(attempt);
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
    health_hear_end(&news, &facts,
                    gaps > 0 ? (attempt->ended_at - attempt->content_at) / gaps : NONE);
}
