#include "call/attempts/engine_request.h"
#include "call/attempts/fleet.h"
#include "call/attempts/preempt.h"
#include "call/item.h"
#include "call/response/deliver.h"
#include "call/response/relay.h"
#include "lib/base/memory.h"

enum { STATUS_EVERY_MS = 1000 };

/* What has come of the events of one wake-up. */
struct turn {
    const struct call *call;
    int64_t now;
    bool has_won, has_given_up;
    struct action give_up;
    const struct model *first_ineligible; /* with `why` */
    struct ineligible why;
};

static struct attempts *own(const struct call *call) {
    return OWN(call, attempts);
}

static void adopt(const struct call *call, struct attempt *attempt) {
    if (call->attempt != attempt)
        attempt_free(call->attempt);
    *OWN(call, attempt) = attempt;
}

void attempts_retire(struct attempt *attempt) {
    record_close(attempt);
    learn_end(attempt);
}

/* It ran into a cap that is lower for what other attempts at the answer have cost. */
static bool was_cut_by_waste(const struct call *call, const struct attempt *attempt) {
    if (!attempt->max_cost.is_capped || attempt->reply.finish != FINISH_LENGTH)
        return false;
    for (size_t i = call->records.subrequests; i < call->records.count; i++)
        if (i != attempt->record && call->records.at[i].cost.usd > 0)
            return true;
    return false;
}

/* What the workflow's own max_cost_usd allows is no shortfall. What a run has left is. */
static bool was_short_of_money(const struct call *call, const struct attempt *attempt) {
    if (!call->rules.run_limits_cost)
        return false;
    CANDIDATE_EACH(other, &call->attempts.dispatch.candidates)
        if (other->preference < attempt->target.candidate->preference && other->is_ineligible)
            return true;
    return attempt->max_cost.is_capped;
}

void attempts_mark_degraded(const struct call *call) {
    const struct attempt *attempt = call->attempt;
    struct attempts *a = own(call);
    if (!call->relay.committed) /* else the client has had part of an earlier attempt's answer */
        a->degraded = 0;
    if (route_is_failover(&a->dispatch.candidates, attempt->target.candidate))
        a->degraded |= DEGRADED_BIT(DEGRADED_FAILOVER);
    if (was_short_of_money(call, attempt) || was_cut_by_waste(call, attempt))
        a->degraded |= DEGRADED_BIT(DEGRADED_COST);
}

static void note_sent(const struct call *call, const struct attempt *attempt) {
    struct attempts *a = own(call);
    enum reason reason = attempt->target.reason;
    plan_note_asked(call, &attempt->target);
    item_note_sent(call, attempt->started_at);
    if (!a->admitted_at) {
        a->admitted_at = attempt->started_at;
        a->prepared_at = a->prepared_at ? a->prepared_at : a->admitted_at;
    }
    if (reason == REASON_CONTINUE)
        return;
    if (reason != REASON_FIRST && reason != REASON_PROBE && reason != REASON_RESTART)
        deliver_status(call, call->attempt && call->attempt->model == attempt->model ? "retrying"
                                                                                     : "switching");
    else if (a->has_started)
        deliver_status(call, "waiting");
}

/* Takes the request and the target's permit. NULL without memory. */
static struct attempt *start(const struct call *call, const struct target *target,
                             struct outgoing *outgoing) {
    struct attempt *earlier = call->attempt, *attempt = NULL;
    struct partial *partial;
    if ((outgoing = engine_request_fit(call, target, outgoing, &partial)))
        attempt = attempt_new(call, target, outgoing);
    else
        permit_free(target->permit, NULL);
    if (!attempt) {
        partial_free(partial);
        return NULL;
    }
    attempt->partial = partial;
    if (target->reason == REASON_CONTINUE || target->reason == REASON_RESTART)
        own(call)->requeued_ns += attempt->started_at - earlier->ended_at;
    if (target->continues) {
        own(call)->continued_ns += earlier->ended_at - earlier->started_at;
        preempt_hand_over(attempt, earlier);
    }
    return attempt;
}

/* Returns the event that answers ACTION_SEND or ACTION_ENQUEUE. Before it queues, the request is
 * written for a trial, or the wait could be for nothing. */
static struct dispatch_event launch(struct turn *turn, const struct action *action) {
    const struct call *call = turn->call;
    struct dispatch_event event = {EVENT_INELIGIBLE, .target = action->target};
    struct ineligible why;
    struct outgoing *outgoing = outgoing_new(call, &event.target, &why);
    struct attempt *attempt = NULL;
    if (!outgoing) {
        permit_free(event.target.permit, NULL);
    } else if (action->type == ACTION_ENQUEUE) {
        outgoing_free(outgoing);
        struct attempts *a = own(call);
        a->prepared_at = a->prepared_at ? a->prepared_at : turn->now;
        a->told_position = a->tell_at = 0;
        event.type =
            fleet_enqueue(call, &event.target, turn->now) ? EVENT_QUEUED : EVENT_QUEUE_FULL;
    } else if ((attempt = start(call, &event.target, outgoing))) {
        note_sent(call, attempt);
        event = (struct dispatch_event){EVENT_SENT, attempt, event.target,
                                        .streams = attempt->streams && !attempt->is_whole};
    } else {
        why = (struct ineligible){CODE_OVERLOADED, {"pacer is out of memory"}};
    }
    if (event.type != EVENT_INELIGIBLE) {
        loop_post(call->worker->loop, call->task);
        return event;
    }
    event.is_too_expensive = why.code == CODE_COST_BUDGET_EXCEEDED;
    plan_note_passed_over(call, event.target.model, why.why.message);
    if (!turn->first_ineligible) {
        turn->first_ineligible = event.target.model;
        turn->why = why;
    }
    return event;
}

static void tell(struct turn *turn, struct dispatch_event event);

/* An engine that will not continue an answer may still make it anew. */
static bool must_start_again(const struct attempt *failed) {
    return failed->target.continues && !failed->content_at && !failed->committed &&
           (attempt_failed_by_caller(failed) || !partial_is_open(failed->partial));
}

/* A stream that pacer interrupted is mended without `resume`, until it flows again. */
static bool may_continue(const struct attempt *ended) {
    bool is_pacers_doing = ended->target.continues && !ended->content_at;
    return preempt_can_continue(ended) &&
           (ended->outcome == OUTCOME_PREEMPTED ||
            (ended->committed && (is_pacers_doing || ended->call->budget->resume)));
}

/* Retires an attempt that has failed or been preempted, and makes it the call's latest. */
static void tell_failure(struct turn *turn, struct attempt *failed) {
    const struct call *call = turn->call;
    bool has_won = failed == call->attempt;
    bool is_alone = has_won || call->attempts.dispatch.open_count == 1;
    if (!has_won)
        attempts_retire(failed);
    adopt(call, failed);
    struct attempt_failure failure = {
        .outcome = failed->outcome,
        .class = failed->error.class,
        .status = failed->error.status,
        .retry_after_ms = failed->error.retry_after_ms,
        .forbids_retry = failed->error.forbids_retry || failed->fetch.awaits_signer,
        .met_idle_close = attempt_met_idle_close(failed),
        .may_have_acted = attempt_may_have_acted(failed),
        .can_resend = is_alone && (resend_prepare(call, failed) || must_start_again(failed)),
        .was_relayed = call->relay.committed,
        .can_resume = pipeline_can_resume(&failed->pipeline),
        .can_continue = is_alone && may_continue(failed)};
    if (failure.can_continue)
        record_defer_bill(failed);
    tell(turn, (struct dispatch_event){failed->outcome == OUTCOME_PREEMPTED ? EVENT_PREEMPTED
                                                                            : EVENT_FAILED,
                                       failed, .failure = failure});
}

static void cancel(const struct call *call, const struct action *action, bool is_abort) {
    struct attempt *loser = action->attempt;
    loser->was_overtaken = action->was_overtaken;
    if (action->may_linger && loser->fetch.written_at && loser->outcome == OUTCOME_OPEN) {
        record_close(loser);
        if (loser->target.permit) /* it leaves at its first token, and cannot be asked to sooner */
            loser->target.permit->entry.preemption = PREEMPTION_NEVER;
        own(call)->probe = loser;
        return;
    }
    attempt_end(loser, action->outcome);
    attempts_retire(loser);
    if (is_abort) /* the trace describes the newest */
        adopt(call, loser);
    else
        attempt_free(loser);
}

static void commit(const struct call *call, struct attempt *winner) {
    if (winner->target.reason == REASON_RESUME && !winner->target.continues) {
        record_close(call->attempt); /* its bill is its own after all */
        pipeline_resume(winner, call->attempt);
    }
    adopt(call, winner);
    attempts_mark_degraded(call);
    learn_first_content(winner);
}

static void tell(struct turn *turn, struct dispatch_event event) {
    const struct call *call = turn->call;
    struct fleet fleet = fleet_of(call);
    struct actions actions;
    int64_t at =
        event.type == EVENT_SENT ? ((struct attempt *)event.attempt)->started_at : turn->now;
    own(call)->due = dispatch_step(&own(call)->dispatch, &event, &fleet, at, &actions);
    for (const struct action *action = actions.at; action < actions.at + actions.count; action++) {
        switch (action->type) {
        case ACTION_SEND:
        case ACTION_ENQUEUE:
            tell(turn, launch(turn, action));
            break;
        case ACTION_RELEASE:
            permit_free(action->target.permit, NULL);
            break;
        case ACTION_TIME_OUT:
            attempt_end(action->attempt, OUTCOME_TIMEOUT);
            tell_failure(turn, action->attempt);
            break;
        case ACTION_CANCEL:
            cancel(call, action, event.type == EVENT_ABORT);
            break;
        case ACTION_COMMIT:
            commit(call, action->attempt);
            turn->has_won = true;
            break;
        case ACTION_GIVE_UP:
            turn->has_given_up = true;
            turn->give_up = *action;
            break;
        }
    }
}

static void explain(const struct turn *turn) {
    const struct call *call = turn->call;
    struct attempts *a = own(call);
    if (turn->give_up.why == GIVE_UP_LATE) {
        attempts_end(call, OUTCOME_TIMEOUT);
        explain_limit(call, turn->give_up.limit, turn->now);
    } else if (turn->give_up.why == GIVE_UP_HOPELESS) {
        explain_hopeless(call, turn->give_up.least_wait, turn->now);
    } else if (call->relay.committed) {
        explain_attempt(call, call->attempt);
    } else if (!a->dispatch.queue.was_refused && !call->attempt && turn->first_ineligible) {
        explain_ineligible(call, turn->first_ineligible, &turn->why);
    } else {
        a->ended_in_queue = a->dispatch.queue.was_refused || !call->attempt;
        if (memory_lacked()) /* another candidate might have answered */
            call_lack_memory(call);
        else if (a->ended_in_queue)
            explain_queue(call, turn->now);
        else
            explain_attempt(call, call->attempt);
    }
}

static enum attempts_news end_turn(struct turn *turn) {
    while (turn->call->attempts.due <= turn->now)
        tell(turn, (struct dispatch_event){.type = EVENT_TIMER});
    if (turn->has_given_up)
        explain(turn);
    return turn->has_given_up ? ATTEMPTS_FAILED : turn->has_won ? ATTEMPTS_WON : ATTEMPTS_WAIT;
}

bool attempts_start(const struct call *call, int64_t now) {
    struct attempts *a = own(call);
    struct dispatch *d = &a->dispatch;
    struct turn turn = {call, .now = now};
    if (!plan_make(call, d))
        return false;
    tell(&turn, (struct dispatch_event){.type = EVENT_BEGIN});
    a->prompt = marks_take(call);
    if (d->next.at) {
        const struct model *first = d->next.target.model;
        item_await_sending(call);
        const struct upstream_load *load = call->state->upstreams[first->upstream->index];
        a->in_flight = load->in_flight + load->own_in_flight;
        a->queue_depth = admission_queued(call->state->admissions[first->index]);
    }
    while (!turn.has_given_up && !d->open_count && !d->queue.waits)
        tell(&turn, (struct dispatch_event){.type = EVENT_TIMER});
    if (turn.has_given_up)
        explain(&turn);
    else
        state_earn_retries(call->state, now);
    return a->has_started = !turn.has_given_up;
}

/* Returns when to tell it again. */
static int64_t tell_position(const struct call *call, int64_t now) {
    struct attempts *a = own(call);
    int64_t position = a->dispatch.queue.forecast.position;
    if (!call->caller.wants_status || !a->dispatch.queue.waits || !a->dispatch.queue.has_forecast)
        return NEVER;
    if (now >= a->tell_at) {
        if (position != a->told_position)
            deliver_queued(call, position);
        a->told_position = position;
        a->tell_at = clock_after_ms(now, STATUS_EVERY_MS);
    }
    return a->tell_at;
}

/* Keeps their schedulers informed. Returns when to do so again. */
static int64_t follow_open(const struct dispatch *d, int64_t now) {
    int64_t due = NEVER;
    for (size_t i = 0; i < d->open_count; i++) {
        struct attempt *one = d->open[i].attempt;
        if (one->outcome != OUTCOME_OPEN)
            continue;
        fleet_note_pace(one, one->reply.may_be_quiet, now);
        int64_t follow_at = preempt_follow(one, now);
        due = MIN(due, follow_at);
    }
    return due;
}

enum attempts_news attempts_advance(const struct call *call, int64_t *due) {
    const struct dispatch *d = &call->attempts.dispatch;
    struct turn turn = {.call = call};
    /* An answer in hand beats a timer that is due in the same tick. */
    for (size_t i = 0; i < d->open_count; i++) {
        struct attempt *one = d->open[i].attempt;
        attempt_advance(one);
        if (attempt_is_ready(one))
            tell(&turn, (struct dispatch_event){EVENT_READY, one, .has_content = one->content_at,
                                                .passed_accept = i && call->budget->accept &&
                                                                 one->outcome == OUTCOME_OK &&
                                                                 relay_judge(one)});
    }
    if (turn.has_won)
        return ATTEMPTS_WON;
    turn.now = clock_now();
    int64_t follow_at = follow_open(d, turn.now);
    for (size_t i = d->open_count; i-- && d->open_count;)
        if (((struct attempt *)d->open[i].attempt)->outcome != OUTCOME_OPEN)
            tell_failure(&turn, d->open[i].attempt);
    if (d->queue.waits) {
        struct permit_news news = permit_poll(d->queue.target.permit, turn.now);
        tell(&turn, (struct dispatch_event){
                        news.granted ? EVENT_GRANTED : EVENT_FORECAST, .forecast = news.forecast,
                        .replica = news.granted ? d->queue.target.permit->entry.replica : 0});
    }
    enum attempts_news result = end_turn(&turn);
    if (result == ATTEMPTS_WAIT && !d->open_count)
        item_note_waiting(call);

    int64_t tell_at = tell_position(call, turn.now);
    *due = MIN(call->attempts.due, MIN(tell_at, follow_at));
    return result;
}

enum attempts_news attempts_recover(const struct call *call, int64_t now) {
    struct turn turn = {call, .now = now};
    tell_failure(&turn, call->attempt);
    return end_turn(&turn);
}

void attempts_end(const struct call *call, enum outcome outcome) {
    struct turn turn = {.call = call};
    own(call)->ended_in_queue = call->attempts.dispatch.queue.waits;
    tell(&turn, (struct dispatch_event){EVENT_ABORT, .failure.outcome = outcome});
    if (call->attempt && call->attempt->outcome == OUTCOME_OPEN) {
        attempt_end(call->attempt, outcome);
        attempts_retire(call->attempt);
    } else if (call->attempt) {
        record_close(call->attempt); /* its bill may have been left to one that now never comes */
    }
}

int64_t attempts_watch_probe(const struct call *call) {
    struct attempt *probe = call->attempts.probe;
    int64_t deadline = dispatch_linger_until(&call->attempts.dispatch, probe->started_at);
    attempt_advance(probe);
    if (attempt_is_ready(probe)) {
        learn_first_content(probe);
    } else if (probe->outcome == OUTCOME_OPEN && clock_now() < deadline) {
        return deadline;
    } else {
        attempt_end(probe, OUTCOME_LOST);
        learn_end(probe);
    }
    attempt_free(probe);
    own(call)->probe = NULL;
    return NEVER;
}
