/* Carries out what dispatch decides for a replayed call, and tells it what comes of that. */
#include "core/config/models.h"
#include "core/policy/budget/blame.h"
#include "features/whatif/call.h"

static void tell(struct replayed_call *call, struct dispatch_event event);

static void adopt(struct replayed_call *call, struct replayed_attempt *attempt) {
    if (call->attempt != attempt)
        replayed_attempt_free(call->attempt);
    call->attempt = attempt;
}

/* Sets the cap to send. False if the money that is left buys too little. */
static bool afford(const struct replayed_call *call, const struct model *model, int64_t *cap,
                   struct max_cost *max_cost) {
    const struct dispatch *d = &call->dispatch;
    struct max_cost open[OPEN_ATTEMPTS_MAX];
    for (size_t i = 0; i < d->open_count; i++)
        open[i] = ((const struct replayed_attempt *)d->open[i].attempt)->max_cost;
    struct remaining_cost remaining = {call->budget.max_cost_usd, call->spent_usd, open,
                                       d->open_count, call->terms.streams && !call->budget.accept};
    *cap = budget_output_cap(&call->budget, model, &call->facts,
                             call->recorded->api == API_MESSAGES, model == call->named);
    return terms_afford(&call->terms, model, &remaining, NONE, cap, max_cost);
}

static struct dispatch_event launch(struct replayed_call *call, const struct action *action) {
    struct dispatch_event event = {EVENT_INELIGIBLE, .target = action->target};
    struct replayed_attempt *attempt;
    struct max_cost max_cost;
    int64_t cap;
    if (!afford(call, event.target.model, &cap, &max_cost)) {
        queue_leave(event.target.permit, NULL);
        call->was_too_expensive = event.is_too_expensive = true;
    } else if (action->type == ACTION_ENQUEUE) {
        event.type = queue_enqueue(call, &event.target) ? EVENT_QUEUED : EVENT_QUEUE_FULL;
    } else if ((attempt = replayed_attempt_new(call, &event.target, cap))) {
        attempt->max_cost = max_cost;
        call->admitted_at = call->admitted_at ? call->admitted_at : attempt->started_at;
        event = (struct dispatch_event){EVENT_SENT, attempt, event.target,
                                        .streams = call->terms.streams};
    }
    return event;
}

static void count_waste(struct replayed_call *call, const struct replayed_attempt *preempted,
                        bool continues) {
    int64_t tokens = replayed_attempt_all_tokens(preempted);
    struct usage waste = {.input =
                              call->recorded->input + (continues ? tokens : 0) - preempted->cached,
                          .output = continues ? 0 : tokens};
    call->wasted_input += waste.input;
    call->wasted_output += waste.output;
    call->preempted_usd += cost_of_usage(&preempted->target.model->price, &waste);
}

static void tell_failure(struct replayed_call *call, struct replayed_attempt *failed) {
    bool was_preempted = failed->outcome == OUTCOME_PREEMPTED;
    bool is_alone = failed == call->attempt || call->dispatch.open_count == 1;
    bool is_plain = replayed_attempt_preemption(failed) == PREEMPTION_CONTINUE;
    replayed_attempt_learn_end(failed);
    adopt(call, failed);
    struct attempt_failure failure = {
        .outcome = failed->outcome,
        .class = failed->fate.class,
        .status = failed->fate.status,
        .retry_after_ms = failed->outcome == OUTCOME_REFUSED ? failed->fate.retry_after_ms : NONE,
        .met_idle_close = failed->outcome == OUTCOME_BROKEN && failed->fate.met_idle_close,
        .was_relayed = call->was_relayed,
        .can_resume = call->budget.resume && call->was_relayed,
        .can_continue =
            is_alone && is_plain && (was_preempted || (call->was_relayed && call->budget.resume))};
    if (was_preempted)
        count_waste(call, failed, failure.can_continue);
    else if (failure.can_continue) /* the attempt that continues it is billed for both */
        call->spent_usd -= fmax(failed->cost_usd, 0);
    tell(call, (struct dispatch_event){was_preempted ? EVENT_PREEMPTED : EVENT_FAILED, failed,
                                       .failure = failure});
}

static void cancel(struct replayed_call *call, const struct action *action, bool is_abort) {
    struct replayed_attempt *loser = action->attempt;
    loser->was_overtaken = action->was_overtaken;
    if (action->may_linger && loser->outcome == OUTCOME_OPEN && !call->probe) {
        call->probe = loser;
        call->spent_usd += cost_of_usage(&loser->target.model->price,
                                         &(struct usage){.input = call->facts.input_tokens});
        return;
    }
    replayed_attempt_end(loser, action->outcome);
    replayed_attempt_learn_end(loser);
    if (is_abort)
        adopt(call, loser);
    else
        replayed_attempt_free(loser);
}

static void fail_as_attempt(struct replayed_call *call) {
    const struct replayed_attempt *last = call->attempt;
    if (last->outcome == OUTCOME_TIMEOUT || last->outcome == OUTCOME_STALLED)
        call_finish(call, CALL_TIMEOUT,
                    last->outcome == OUTCOME_STALLED ? BUDGET_STALL : BUDGET_ATTEMPT, false);
    else
        call_finish(call, CALL_ERROR, NONE,
                    last->outcome == OUTCOME_REFUSED && !call->was_relayed &&
                        blame_is_callers(last->fate.class, last->target.model, false));
}

static void give_up(struct replayed_call *call, const struct action *action) {
    bool was_refused = call->dispatch.queue.was_refused;
    if (action->why == GIVE_UP_LATE) {
        replayed_attempts_end(call, OUTCOME_TIMEOUT);
        call_finish(call, CALL_TIMEOUT, (int)action->limit, false);
    } else if (action->why == GIVE_UP_HOPELESS) {
        call_finish(call, CALL_TIMEOUT, BUDGET_TTFT, false);
    } else if (call->was_relayed || (call->attempt && !was_refused)) {
        fail_as_attempt(call);
    } else if (call->was_too_expensive && !was_refused) {
        call_finish(call, CALL_REJECTED, BUDGET_COST, true);
    } else {
        bool is_for_ttft = call->budget.on_late == LATE_FAIL && call->terms.streams &&
                           call->budget.max_ttft_ms != NONE;
        int key = is_for_ttft ? BUDGET_TTFT : BUDGET_TOTAL;
        call_finish(call, CALL_REJECTED, call->dispatch.queue.has_forecast ? key : NONE, false);
    }
}

static void tell(struct replayed_call *call, struct dispatch_event event) {
    struct fleet fleet = gateway_fleet(call);
    struct actions actions;
    call->due = dispatch_step(&call->dispatch, &event, &fleet, call->replay->now, &actions);
    for (const struct action *action = actions.at; action < actions.at + actions.count; action++) {
        switch (action->type) {
        case ACTION_SEND:
        case ACTION_ENQUEUE:
            tell(call, launch(call, action));
            break;
        case ACTION_RELEASE:
            queue_leave(action->target.permit, NULL);
            break;
        case ACTION_TIME_OUT:
            replayed_attempt_end(action->attempt, OUTCOME_TIMEOUT);
            tell_failure(call, action->attempt);
            break;
        case ACTION_CANCEL:
            cancel(call, action, event.type == EVENT_ABORT);
            break;
        case ACTION_COMMIT:
            adopt(call, action->attempt);
            replayed_attempt_learn_start(call->attempt);
            call->phase = PHASE_RELAY;
            break;
        case ACTION_GIVE_UP:
            give_up(call, action);
            break;
        }
    }
}

void replayed_attempts_end(struct replayed_call *call, enum outcome outcome) {
    tell(call, (struct dispatch_event){EVENT_ABORT, .failure.outcome = outcome});
    if (call->attempt && call->attempt->outcome == OUTCOME_OPEN) {
        replayed_attempt_end(call->attempt, outcome);
        replayed_attempt_learn_end(call->attempt);
    }
}

static void hear_from_queue(struct replayed_call *call) {
    struct place *place = place_of(call->dispatch.queue.target.permit);
    struct queue_entry *entry = &place->permit.entry;
    if (entry->state == QUEUE_ENTRY_GRANTED)
        tell(call, (struct dispatch_event){EVENT_GRANTED, .replica = entry->replica});
    else
        tell(call, (struct dispatch_event){
                       EVENT_FORECAST, .forecast = scheduler_forecast(&place->queue->scheduler,
                                                                      entry, call->replay->now)});
}

static int64_t dispatch_on(struct replayed_call *call) {
    const struct dispatch *d = &call->dispatch;
    for (size_t i = 0; i < d->open_count; i++) {
        struct replayed_attempt *one = d->open[i].attempt;
        if (replayed_attempt_is_ready(one))
            tell(call, (struct dispatch_event){EVENT_READY, one, .has_content = one->content_at,
                                               .passed_accept = i && one->outcome == OUTCOME_OK &&
                                                                one->fate.outcome == OUTCOME_OK});
    }
    for (size_t i = d->open_count; i-- && d->open_count && call->phase == PHASE_DISPATCH;)
        if (((struct replayed_attempt *)d->open[i].attempt)->outcome != OUTCOME_OPEN)
            tell_failure(call, d->open[i].attempt);
    for (bool has_heard = false; call->phase == PHASE_DISPATCH;) {
        if (d->queue.waits && !(has_heard && d->queue.has_forecast)) {
            has_heard = true;
            hear_from_queue(call);
        } else if (call->due <= call->replay->now) {
            tell(call, (struct dispatch_event){.type = EVENT_TIMER});
        } else {
            return call->due;
        }
    }
    return 0;
}

static void end_at_limit(struct replayed_call *call, enum budget_key key) {
    struct replayed_attempt *attempt = call->attempt;
    if (key == BUDGET_STALL || key == BUDGET_ATTEMPT) {
        replayed_attempt_end(attempt, key == BUDGET_STALL ? OUTCOME_STALLED : OUTCOME_TIMEOUT);
    } else if (key == BUDGET_TOTAL && call->budget.on_deadline == DEADLINE_TRUNCATE &&
               !call->budget.accept && attempt->content_at) {
        replayed_attempt_end(attempt, OUTCOME_TRUNCATED);
        call_finish(call, CALL_TRUNCATED, BUDGET_TOTAL, false);
    } else {
        replayed_attempts_end(call, OUTCOME_TIMEOUT);
        call_finish(call, CALL_TIMEOUT, (int)key, false);
    }
}

static int64_t relay_on(struct replayed_call *call) {
    struct replayed_attempt *attempt = call->attempt;
    int64_t now = call->replay->now;
    attempt->is_committed |= call->recorded->stream && !call->budget.accept;
    call->was_relayed |= attempt->is_committed;
    if (!call->content_at || (!call->was_relayed && !attempt->target.continues))
        call->content_at = attempt->content_at;
    if (attempt->outcome == OUTCOME_OPEN) {
        struct limit limit = budget_next_limit(
            &call->budget,
            &(struct progress){call->start_time, .streams = true, .has_content = call->content_at,
                               .may_resume = call->budget.resume,
                               .may_be_quiet = now < attempt->last_token_at,
                               .held_since = attempt->is_committed ? 0 : attempt->started_at,
                               .quiet_since = attempt->last_token_at});
        if (now < limit.at)
            return limit.at;
        end_at_limit(call, limit.key);
        return 0;
    }
    if (attempt->outcome == OUTCOME_OK && attempt->fate.outcome == OUTCOME_OK) {
        replayed_attempt_learn_end(attempt);
        call_finish(call, CALL_OK, NONE, false);
        return 0;
    }
    attempt->outcome = attempt->outcome == OUTCOME_OK ? OUTCOME_REJECTED : attempt->outcome;
    call->phase = PHASE_DISPATCH;
    tell_failure(call, attempt);
    return 0;
}

int64_t replayed_attempts_advance(struct replayed_call *call) {
    return call->phase == PHASE_DISPATCH ? dispatch_on(call) : relay_on(call);
}

static bool may_serve(const void *context, const struct model *model) {
    return model_serves(model, ((const struct replayed_call *)context)->recorded->api);
}

int64_t replayed_attempts_start(struct replayed_call *call) {
    const struct budget *budget = &call->budget;
    struct dispatch *d = &call->dispatch;
    *d = (struct dispatch){budget,
                           {call->candidates, 0},
                           call->start_time,
                           call->terms.streams,
                           .has_choice = true,
                           .may_probe = true,
                           .may_hedge = true,
                           .high_risk = span_is(call->recorded->risk, level_names[LEVEL_HIGH])};
    bool has_replicas = false;
    for (size_t i = 0; i < budget->model_count; i++) {
        const struct model *model = budget->models[i];
        if (may_serve(call, model) && terms_has_room(&call->terms, model, may_serve, call))
            call->candidates[d->candidates.count++] =
                (struct candidate){model, i, .usual_wait = NONE};
        has_replicas |= model->upstream->replica_count > 1;
    }
    if (!d->candidates.count) {
        call_finish(call, CALL_REJECTED, NONE, true);
        return 0;
    }
    if (has_replicas && call->terms.generates)
        prefixes_mark(call);
    call->phase = PHASE_DISPATCH;
    call->prepared_at = call->replay->now;
    tell(call, (struct dispatch_event){.type = EVENT_BEGIN});
    retry_budget_earn(&call->replay->retry_budget, &call->gateway->config->retry_budget,
                      call->replay->now);
    return 0;
}
