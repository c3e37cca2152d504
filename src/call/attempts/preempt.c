#include "call/attempts/preempt.h"

#include "call/attempts/engine_request.h"
#include "call/attempts/rewrite.h"
#include "core/policy/routing/preemption.h"

/* A model that must write trimmed white space again may choose otherwise, so a preemption waits so
 * long for a token that ends in none. */
enum { SPACE_WAIT_MS = 100 };
/* Records that are left for the attempts that a failure may need. */
enum { SPARE_RECORDS = 4 };

static bool is_open(enum last_turn last_turn) {
    return last_turn == LAST_TURN_TRIMMED || last_turn == LAST_TURN_OPEN;
}

/* The upstream may have run a tool, or may go on with a response after pacer has hung up. */
static bool may_be_sent_again(const struct call *call, const struct target *target) {
    return target->candidate && !call->counting && !call->request.facts.hosted_tools &&
           !call->quota.is_background && call->records.count + SPARE_RECORDS < TRACE_ATTEMPTS_MAX;
}

void preempt_describe(const struct call *call, const struct target *target,
                      struct queue_entry *entry) {
    const struct upstream *upstream = target->model->upstream;
    if (!target->candidate)
        return;

    struct engine_plan plan = {0};
    if (kind_traits[upstream->kind].is_engine && rewrite_api_for(call, target->model) == call->api)
        plan = engine_plan_of(call, target, call->api, call_request_json(call));
    entry->streams = call->streams || plan.adds_stream;
    entry->preemptions = call->attempts.dispatch.preemptions;
    if (target->continues)
        queue_entry_continue_from(entry, call->attempt->partial->tokens);
    entry->preemption = preemption_of((struct preemption_facts){
        .may_act = !may_be_sent_again(call, target),
        .was_relayed = call->request.facts.stream && !call->budget->accept,
        .is_plain = target->continues || (plan.keeps_text && target->reason != REASON_RESUME &&
                                          is_open(engine_last_turn(call, target, call->api))),
        .has_text = true,
        .is_between_tokens = true});
}

bool preempt_can_continue(const struct attempt *attempt) {
    return is_open(attempt->last_turn) && partial_can_continue(attempt->partial);
}

static struct preemption_facts facts_of(const struct attempt *attempt) {
    const struct partial *partial = attempt->partial;
    return (struct preemption_facts){
        .may_act = !may_be_sent_again(attempt->call, &attempt->target),
        .is_ending =
            attempt->reply.all_finished || (attempt->http_status != NONE && !attempt->in_events),
        .was_relayed = attempt->call->relay.committed,
        .is_plain = is_open(attempt->last_turn) && partial_is_open(partial),
        .has_text = partial && partial->solid_tokens,
        .is_between_tokens = partial_can_continue(partial)};
}

int64_t preempt_follow(struct attempt *attempt, int64_t now) {
    if (attempt->partial && !attempt->last_turn)
        attempt->last_turn = engine_last_turn(attempt->call, &attempt->target, attempt->api);
    if (!attempt->target.permit)
        return NEVER;
    struct queue_entry *entry = &attempt->target.permit->entry;
    enum preemption preemption = preemption_of(facts_of(attempt));
    if (entry->preemption != preemption)
        entry->preemption = preemption;
    if (!entry->is_preempted || preemption == PREEMPTION_NEVER)
        return NEVER;
    attempt->leaves_by =
        attempt->leaves_by ? attempt->leaves_by : clock_after_ms(now, SPACE_WAIT_MS);
    if (attempt->partial && attempt->partial->ends_in_space &&
        attempt->last_turn == LAST_TURN_TRIMMED && preempt_can_continue(attempt) &&
        now < attempt->leaves_by)
        return attempt->leaves_by;
    attempt->was_unstarted = entry->is_unstarted && !attempt->content_at;
    if (entry->guessed_output)
        attempt->reply.usage.output = entry->guessed_output;
    attempt->problem = SPAN("pacer preempted it, and could not send it again");
    attempt_end(attempt, OUTCOME_PREEMPTED);
    return NEVER;
}

#define SWAP(a, b)                                                                                 \
    do {                                                                                           \
        __typeof__(a) first = (a);                                                                 \
        (a) = (b);                                                                                 \
        (b) = first;                                                                               \
    } while (0)

void preempt_hand_over(struct attempt *next, struct attempt *earlier) {
    next->first_wait = earlier->target.continues ? earlier->first_wait : attempt_wait(earlier);
    SWAP(next->reply, earlier->reply);
    SWAP(next->reply.issued.list, earlier->reply.issued.list);
    SWAP(next->meter, earlier->meter);
    SWAP(next->pipeline, earlier->pipeline);
    SWAP(next->held, earlier->held);
    SWAP(next->partial, earlier->partial);
    next->committed = earlier->committed;
    next->last_turn = earlier->last_turn;
    next->quiet_since = next->started_at;
}
