#include "call/call.h"
#include "lib/base/log.h"
#include "services/upstream/health_news.h"

static void log_change(const struct attempt *attempt, int change) {
    const struct model *model = attempt->model;
    if (change)
        log_line(change > 0 ? LOG_WARNING : LOG_INFO,
                 "the breaker of model %s on upstream %s, replica %zu, has %s",
                 model->name ? model->name : "(any)", model->upstream->name,
                 attempt->target.replica + 1, change > 0 ? "opened" : "closed");
}

static struct health_news news_of(const struct attempt *attempt, int64_t now) {
    return (struct health_news){call_health(attempt->call, attempt->model), &attempt->target,
                                attempt->call->plan.workload, attempt->started_at, now};
}

/* That tier is slow, and often has no room, while the model serves other calls well. */
static bool is_flex(const struct attempt *attempt) {
    return attempt->edits & EDIT_BIT(EDIT_FLEX);
}

void learn_first_content(struct attempt *attempt) {
    if (attempt->call->counting || (!attempt->content_at && attempt->outcome != OUTCOME_OK))
        return;
    bool streams = attempt->streams && !attempt->is_whole;
    struct health_news news =
        news_of(attempt, streams && attempt->content_at ? attempt->content_at : attempt->ended_at);
    resend_learn(attempt);
    if (!is_flex(attempt))
        log_change(attempt, health_hear_start(&news, streams, attempt_wait(attempt)));
}

static int64_t tpot_of(const struct attempt *attempt) {
    const struct meter *meter = &attempt->meter;
    if (meter->chunks < 2 || is_flex(attempt) || attempt->call->relay.client_wait_us > 0 ||
        attempt->pipeline.is_resuming)
        return NONE;
    struct usage usage = attempt_usage(attempt);
    int64_t tokens = reply_streamed_tokens(&attempt->reply, &usage);
    return tokens > 1 ? (meter->last_at - meter->first_at) / (tokens - 1) : NONE;
}

static struct blame_facts blame_facts_of(const struct attempt *attempt) {
    const struct call *call = attempt->call;
    const struct candidate *candidate = attempt->target.candidate;
    return (struct blame_facts){
        attempt->model,
        call->budget,
        call->caller.deadline_ms == NONE ? NONE : call->caller.workflow->budget.max_total_ms,
        attempt->outcome,
        attempt->error.class,
        attempt->error.status,
        attempt->error.retry_after_ms,
        .duration = attempt->ended_at - attempt->started_at,
        .streams = attempt->streams && !attempt->is_whole,
        .has_content = attempt->content_at,
        .refers_to_state = call->request.facts.pins.any,
        .met_idle_close = attempt_met_idle_close(attempt),
        .is_resuming = attempt->pipeline.is_resuming,
        .was_overtaken = attempt->was_overtaken,
        .has_usual_wait = candidate && candidate->usual_wait != NONE};
}

void learn_end(struct attempt *attempt) {
    if (attempt->call->counting)
        return;
    bool completed = attempt->outcome == OUTCOME_OK || attempt->outcome == OUTCOME_REJECTED;
    if (completed && !attempt->target.continues) /* else its counts cover earlier attempts too */
        count_learn(attempt);
    struct health_news news = news_of(attempt, attempt->ended_at);
    struct blame_facts facts = blame_facts_of(attempt);
    if (completed || !is_flex(attempt))
        log_change(attempt, health_hear_end(&news, &facts, completed ? tpot_of(attempt) : NONE));
}

void learn_subrequest(const struct attempt *attempt, bool had_its_time) {
    const struct model *model = attempt->model;
    bool is_ok = attempt->outcome == OUTCOME_OK;
    struct blame_facts facts = blame_facts_of(attempt);
    if (is_ok && (attempt->reply.has_text || attempt->api == API_EMBEDDINGS))
        resend_learn(attempt);
    if (!is_ok && !(attempt->outcome == OUTCOME_TIMEOUT ? had_its_time : blame_is_models(&facts)))
        return;
    _Static_assert(REASON_EMBED - REASON_CLASSIFY < SUBREQUEST_KINDS, "each has a breaker");
    int change = health_note_subrequest(
        call_health(attempt->call, model), attempt->target.reason - REASON_CLASSIFY,
        &model->upstream->breaker, is_ok ? SIGN_COMPLETED : SIGN_FAILED, attempt->started_at,
        attempt->ended_at);
    if (change)
        log_line(change > 0 ? LOG_WARNING : LOG_INFO, "the %s breaker of model %s has %s",
                 reason_names[attempt->target.reason], model->name,
                 change > 0 ? "opened" : "closed");
}
