/* Events note facts, and end the attempts that those make needless. Only EVENT_TIMER starts one. */
#include "core/policy/routing/dispatch.h"

#include "core/policy/routing/retry.h"

enum {
    HEDGE_AGAIN_MS = 250, /* after the retry budget or a full upstream has refused one */
    SPILL_AGAIN_MS = 250,
    LINGER_MS = 60000,
};

struct step {
    struct dispatch *d;
    const struct dispatch_event *event;
    const struct fleet *fleet;
    int64_t now;
    struct actions *out;
};

static void act(const struct step *s, struct action action) {
    INVARIANT(s->out->count < COUNT(s->out->at));
    s->out->at[s->out->count++] = action;
}

static void start_search(struct dispatch *d, int kind, enum reason reason) {
    d->search = (__typeof__(d->search)){.kind = kind, .reason = reason};
}

static void schedule(struct dispatch *d, struct target target, int64_t at, enum reason otherwise) {
    target.permit = NULL;
    d->next = (__typeof__(d->next)){target, at, otherwise};
}

static void leave_queue(const struct step *s) {
    if (s->d->queue.waits)
        act(s, (struct action){ACTION_RELEASE, .target = s->d->queue.target});
    s->d->queue.waits = false;
}

static size_t index_of(const struct dispatch *d, const void *attempt) {
    size_t index = 0;
    while (index < d->open_count && d->open[index].attempt != attempt)
        index++;
    INVARIANT(index < d->open_count);
    return index;
}

static struct open_attempt withdraw(struct dispatch *d, size_t index) {
    struct open_attempt withdrawn = d->open[index];
    memmove(&d->open[index], &d->open[index + 1], (--d->open_count - index) * sizeof withdrawn);
    return withdrawn;
}

static void cancel_all(const struct step *s, enum outcome outcome) {
    while (s->d->open_count) {
        struct open_attempt loser = withdraw(s->d, 0);
        bool lost = outcome == OUTCOME_LOST;
        bool was_overtaken = lost && loser.started_at < s->d->committed.started_at;
        if (lost && !was_overtaken) /* it had no fair chance, so it may still be escalated to */
            loser.target.candidate->tried &= ~REPLICA_BIT(loser.target.replica);
        act(s, (struct action){ACTION_CANCEL, loser.target, loser.attempt, outcome,
                               .was_overtaken = was_overtaken,
                               .may_linger =
                                   lost && loser.streams && loser.target.reason == REASON_PROBE});
    }
    s->d->hedge_at = NEVER;
}

static void commit(const struct step *s, size_t index) {
    struct dispatch *d = s->d;
    d->committed = withdraw(d, index);
    cancel_all(s, OUTCOME_LOST);
    act(s, (struct action){ACTION_COMMIT, d->committed.target, .attempt = d->committed.attempt});
}

static bool has_content(const struct dispatch *d) {
    for (size_t i = 0; i < d->open_count; i++)
        if (d->open[i].has_content)
            return true;
    return false;
}

static bool has_others(const struct dispatch *d) {
    return d->candidates.count > 1 || d->candidates.at[0].model->upstream->replica_count > 1;
}

static bool find_backup(const struct step *s, struct target *backup) {
    const struct dispatch *d = s->d;
    return route_to_next(&d->candidates, REASON_HEDGE, s->fleet, s->now, backup) ||
           route_to(d->open[d->open_count - 1].target.candidate, REASON_HEDGE, s->fleet, s->now,
                    backup);
}

static void schedule_hedge(const struct step *s) {
    struct dispatch *d = s->d;
    const struct open_attempt *newest = &d->open[d->open_count - 1];
    struct target backup;
    d->hedge_at = NEVER;
    if (d->may_hedge && has_others(d) && d->open_count < OPEN_ATTEMPTS_MAX && !has_content(d) &&
        find_backup(s, &backup))
        d->hedge_at = hedge_at(
            d->budget, &(struct hedge_facts){.start_time = d->start_time,
                                             .started_at = newest->started_at,
                                             .streams = newest->streams,
                                             .high_risk = d->high_risk,
                                             .is_probe = newest->target.reason == REASON_PROBE,
                                             .usual_wait = newest->target.candidate->usual_wait,
                                             .backup_wait = backup.candidate->usual_wait});
}

static void on_begin(const struct step *s) {
    struct dispatch *d = s->d;
    bool chooses = d->has_choice && has_others(d);
    if (d->budget->weight_count && d->may_probe) /* or else the first has what it refers to */
        route_draw(&d->candidates, d->budget, s->fleet->random);
    bool fails_late = d->budget->on_late == LATE_FAIL && d->streams;
    int64_t least_wait = chooses || fails_late
                             ? route_judge(&d->candidates, d->budget, d->streams,
                                           s->now - d->start_time, s->fleet, s->now)
                             : NONE;
    bool is_hopeless = fails_late && least_wait != NONE &&
                       s->now + least_wait > clock_after_ms(d->start_time, d->budget->max_ttft_ms);
    struct target first;
    bool probes = (chooses || is_hopeless) && d->may_probe &&
                  route_claim_probe(&d->candidates, s->fleet, s->now, &first);
    route_sort(&d->candidates, probes ? &first : NULL);
    d->hedge_at = NEVER;
    if (is_hopeless && !probes)
        act(s, (struct action){ACTION_GIVE_UP, .why = GIVE_UP_HOPELESS, .least_wait = least_wait});
    else if (probes || route_to_next(&d->candidates, REASON_FIRST, s->fleet, s->now, &first))
        schedule(d, first, s->now, REASON_FIRST);
}

static void on_sent(const struct step *s) {
    struct dispatch *d = s->d;
    const struct target *target = &s->event->target;
    target->candidate->tried |= REPLICA_BIT(target->replica);
    d->open[d->open_count++] =
        (struct open_attempt){s->event->attempt, *target, s->now, .streams = s->event->streams};
    d->search.kind = SEARCH_OFF;
    d->queue.was_refused = false;
    leave_queue(s);
    if (target->reason == REASON_RESUME || (target->continues && s->event->streams))
        commit(s, 0);
    else
        schedule_hedge(s);
}

static void on_queued(const struct step *s) {
    s->d->search.kind = SEARCH_OFF;
    s->d->queue = (__typeof__(s->d->queue)){s->event->target, true, .timeout = {NEVER, NEVER}};
}

static void refuse_queue(struct dispatch *d) {
    d->queue.was_refused = true;
    d->queue.target.candidate->barred = ALL_REPLICAS;
}

static void on_queue_full(const struct step *s) {
    struct dispatch *d = s->d;
    d->queue = (__typeof__(d->queue)){.target = s->event->target};
    refuse_queue(d);
    if (d->search.reason == REASON_FIRST && d->queue.target.candidate == d->next.target.candidate)
        d->search.reason = REASON_SPILL;
}

static void on_ineligible(const struct step *s) {
    struct candidate *candidate = s->event->target.candidate;
    if (s->event->is_too_expensive && s->event->target.reason == REASON_HEDGE) {
        candidate->too_expensive_to_hedge =
            true; /* the money comes back if the other attempt fails */
    } else {
        candidate->is_ineligible = !candidate->tried;
        candidate->barred = ALL_REPLICAS;
    }
}

/* pacer made it wait, or it has an answer that no other model can finish. */
static bool stays_in_queue(const struct target *target) {
    return target->continues || target->reason == REASON_RESTART;
}

static void on_forecast(const struct step *s) {
    struct dispatch *d = s->d;
    d->queue.forecast = s->event->forecast;
    if (d->queue.has_forecast)
        return;
    d->queue.has_forecast = true;
    if (stays_in_queue(&d->queue.target))
        return;
    d->queue.timeout =
        queue_timeout_of(d->budget, d->streams, d->start_time, &d->queue.forecast, s->now);
    if (d->candidates.count == 1)
        d->queue.timeout.look_elsewhere_at = NEVER;
}

static void on_granted(const struct step *s) {
    struct dispatch *d = s->d;
    struct target *target = &d->queue.target;
    target->replica = s->event->replica;
    struct target moved = *target;
    /* A replica that died meanwhile has the most room of all. */
    if (route_avoid_down_replica(&moved, s->fleet, s->now)) {
        leave_queue(s);
        schedule(d, moved, s->now, REASON_FAILOVER);
        return;
    }
    d->queue.waits = false;
    start_search(d, SEARCH_ANY, REASON_FAILOVER);
    act(s, (struct action){ACTION_SEND, .target = *target});
}

/* Under `accept`, a backup wins only with an answer that has passed. Until then the preferred model
 * goes on. */
static void on_ready(const struct step *s) {
    struct dispatch *d = s->d;
    size_t index = index_of(d, s->event->attempt);
    d->open[index].is_ready = true;
    d->open[index].has_content = s->event->has_content;
    if (index == 0 || !d->budget->accept || s->event->passed_accept)
        commit(s, index);
    else if (has_content(d))
        d->hedge_at = NEVER;
}

static bool is_final(const struct attempt_failure *failure) {
    return failure->outcome == OUTCOME_REFUSED && error_class_is_final(failure->class);
}

/* Rules out what this failure shows to be pointless. */
static void narrow(struct dispatch *d, const struct target *failed,
                   const struct attempt_failure *failure) {
    bool was_refused = failure->outcome == OUTCOME_REFUSED;
    if (failure->outcome == OUTCOME_TIMEOUT || failure->outcome == OUTCOME_STALLED)
        failed->candidate->barred |= REPLICA_BIT(failed->replica);
    if (failure->forbids_retry || failure->outcome == OUTCOME_REJECTED ||
        (was_refused && error_class_is_permanent(failure->class)))
        failed->candidate->barred = ALL_REPLICAS;
    /* Bytes, not tokens, are what a 413 is about. */
    bool was_too_long = was_refused && failure->class == ERROR_TOO_LONG && failure->status != 413;
    int64_t context = was_too_long ? failed->model->context_tokens : NONE;
    CANDIDATE_EACH(other, &d->candidates) {
        /* A backup's refusal is final for all but the model that was asked before it. */
        bool is_still_asked = d->open_count && d->open[0].target.candidate == other;
        bool is_no_longer =
            other->model->context_tokens != NONE && other->model->context_tokens <= context;
        if ((is_final(failure) && !is_still_asked) || failure->may_have_acted || is_no_longer)
            other->barred = ALL_REPLICAS;
    }
}

static bool schedule_retry(const struct step *s, const struct open_attempt *failed) {
    struct dispatch *d = s->d;
    const struct attempt_failure *failure = &s->event->failure;
    struct candidate *candidate = failed->target.candidate;
    struct target again, other;
    if (!route_to(candidate, REASON_RETRY, s->fleet, s->now, &again))
        return false;
    bool has_other_model = route_to_next(&d->candidates, REASON_FAILOVER, s->fleet, s->now, &other);
    if (has_other_model && candidate->health_status == HEALTH_DOWN)
        return false;
    struct retry_facts facts = {
        .start_time = d->start_time,
        .now = s->now,
        /* No model has failed where an idle connection closed, so a late first token beats none. */
        .streams = failed->streams && !failure->was_relayed && !failure->met_idle_close,
        .retries = d->retries,
        .retry_after = failure->retry_after_ms == NONE ? NONE : failure->retry_after_ms * NS_PER_MS,
        .usual_wait = candidate->usual_wait,
        .needs_no_pause =
            !(candidate->tried & REPLICA_BIT(again.replica)) || failure->met_idle_close,
        .has_other_model = has_other_model,
        .jitter = random_unit(s->fleet->random)};
    int64_t at = retry_at(d->budget, &facts);
    if (at == NEVER || (d->out_of_retry_budget = !s->fleet->spend_retry(s->fleet, s->now)))
        return false;
    d->retries++;
    schedule(d, again, at, REASON_FAILOVER);
    return true;
}

static void recover(const struct step *s, struct open_attempt failed) {
    struct dispatch *d = s->d;
    const struct attempt_failure *failure = &s->event->failure;
    bool escalates = failure->outcome == OUTCOME_REJECTED;
    d->hedge_at = NEVER;
    failed.target.candidate->was_rejected |= escalates;
    if (failure->can_resend && !d->open_count) {
        /* No retry is spent, as the request differs and the first one cost nothing. */
        failed.target.reason = REASON_RETRY;
        failed.target.continues = false;
        failed.target.replicas = REPLICA_BIT(failed.target.replica);
        schedule(d, failed.target, s->now, REASON_FAILOVER);
        return;
    }
    narrow(d, &failed.target, failure);
    if (d->open_count && d->open[0].is_ready)
        commit(s, 0);
    else if (d->open_count)
        schedule_hedge(s);
    else if (!schedule_retry(s, &failed))
        start_search(d, SEARCH_ANY, escalates ? REASON_ESCALATION : REASON_FAILOVER);
}

/* The client has part of the answer, so the next attempt must go on from it, or repeat it. */
static void resume(const struct step *s) {
    struct dispatch *d = s->d;
    const struct attempt_failure *failure = &s->event->failure;
    d->has_had_content = true;
    narrow(d, &d->committed.target, failure);
    if (failure->can_continue && schedule_retry(s, &d->committed)) {
        d->next.target.reason = REASON_RESUME;
        d->next.target.continues = true;
    } else if (failure->can_resume) {
        start_search(d, SEARCH_WITH_ROOM, REASON_RESUME);
    }
}

/* Returns whether the attempt that has ended was the one that answered. */
static bool note_end(struct dispatch *d, const struct attempt_failure *failure) {
    bool had_won = d->committed.attempt != NULL;
    d->committed.attempt = NULL;
    d->was_relayed = failure->was_relayed;
    d->can_resume = failure->can_resume;
    return had_won;
}

static void on_failed(const struct step *s) {
    struct dispatch *d = s->d;
    const struct attempt_failure *failure = &s->event->failure;
    if (!note_end(d, failure)) {
        size_t index = index_of(d, s->event->attempt);
        struct open_attempt failed = withdraw(d, index);
        /* A backup must not be a way around the refusal of the model that was asked first. */
        if (index == 0 && is_final(failure))
            cancel_all(s, OUTCOME_CANCELLED);
        recover(s, failed);
    } else if (!failure->was_relayed) {
        recover(s, d->committed);
    } else {
        resume(s);
    }
}

/* The model did nothing wrong, so it is asked again, and no retry is spent. */
static void on_preempted(const struct step *s) {
    struct dispatch *d = s->d;
    bool had_won = note_end(d, &s->event->failure);
    struct target again =
        had_won ? d->committed.target : withdraw(d, index_of(d, s->event->attempt)).target;
    d->preemptions++;
    d->has_had_content |= had_won;
    d->hedge_at = NEVER;
    if (d->open_count) { /* the attempt that it raced takes its place */
        again.candidate->tried &= ~REPLICA_BIT(again.replica);
        if (d->open[0].is_ready)
            commit(s, 0);
        return;
    }
    again.continues = s->event->failure.can_continue;
    INVARIANT(again.continues || !d->was_relayed);
    again.reason = again.continues ? REASON_CONTINUE : REASON_RESTART;
    again.has_affinity = true;
    schedule(d, again, s->now, REASON_FAILOVER);
}

static void on_abort(const struct step *s) {
    leave_queue(s);
    cancel_all(s, s->event->failure.outcome);
}

static bool send_if_admitted(const struct step *s, struct target *target) {
    if (!s->fleet->try_admit(s->fleet, target, s->now))
        return false;
    act(s, (struct action){ACTION_SEND, .target = *target});
    return true;
}

static void send_or_enqueue(const struct step *s, struct target *target) {
    if (!send_if_admitted(s, target))
        act(s, (struct action){ACTION_ENQUEUE, .target = *target});
}

/* The three kinds of search. Each is false once it has nothing more to offer. */
static bool offer_any(const struct step *s) {
    struct target target;
    if (s->d->was_relayed) { /* a new answer would come after part of the old */
        start_search(s->d, SEARCH_WITH_ROOM, REASON_RESUME);
        return s->d->can_resume;
    }
    if (!route_to_next(&s->d->candidates, s->d->search.reason, s->fleet, s->now, &target))
        return false;
    send_or_enqueue(s, &target);
    return true;
}

static bool offer_one_with_room(const struct step *s) {
    struct dispatch *d = s->d;
    enum reason reason = d->search.reason;
    struct target target;
    while (d->search.index < d->candidates.count) {
        struct candidate *one = &d->candidates.at[d->search.index++];
        if (!one->tried && route_to(one, reason, s->fleet, s->now, &target) &&
            send_if_admitted(s, &target))
            return true;
    }
    /* Last of all, a stream may be resumed by the model that broke it off. That is a retry. */
    return reason == REASON_RESUME && d->search.index++ == d->candidates.count &&
           d->retries++ < d->budget->max_retries &&
           route_to(d->committed.target.candidate, reason, s->fleet, s->now, &target) &&
           s->fleet->spend_retry(s->fleet, s->now) && send_if_admitted(s, &target);
}

static bool offer_hedge(const struct step *s) {
    struct dispatch *d = s->d;
    struct target backup;
    if (!find_backup(s, &backup))
        return false;
    bool is_admitted = s->fleet->try_admit(s->fleet, &backup, s->now);
    d->search.is_paid =
        is_admitted && (d->search.is_paid || s->fleet->spend_retry(s->fleet, s->now));
    if (is_admitted)
        act(s, (struct action){d->search.is_paid ? ACTION_SEND : ACTION_RELEASE, .target = backup});
    if (!d->search.is_paid)
        d->hedge_at = clock_after_ms(s->now, HEDGE_AGAIN_MS);
    return d->search.is_paid;
}

static int64_t times_out_at(const struct dispatch *d, size_t index) {
    return clock_after_ms(d->open[index].started_at, d->budget->max_attempt_ms);
}

/* A backup's content, held for the accept checks, has met max_ttft_ms. A target that has just been
 * queued hears from its queue first, which may grant it, or tell the caller when to come back. */
static struct limit limit_of(const struct dispatch *d) {
    if (d->queue.waits && !d->queue.has_forecast)
        return (struct limit){NEVER, BUDGET_TOTAL};
    struct progress progress = {d->start_time,
                                .streams = d->streams && !has_content(d) && !d->has_had_content};
    return budget_next_limit(d->budget, &progress);
}

/* Does the one most urgent thing that is due. */
static void on_timer(const struct step *s) {
    static bool (*const offers[])(const struct step *) = {[SEARCH_ANY] = offer_any,
                                                          [SEARCH_WITH_ROOM] = offer_one_with_room,
                                                          [SEARCH_HEDGE] = offer_hedge};
    struct dispatch *d = s->d;
    size_t late = 0;
    while (late < d->open_count && s->now >= times_out_at(d, late))
        late++;
    if (d->search.kind) {
        d->search.kind = offers[d->search.kind](s) ? d->search.kind : SEARCH_OFF;
    } else if (late) {
        act(s, (struct action){ACTION_TIME_OUT, .attempt = d->open[late - 1].attempt});
    } else if (d->next.at && s->now >= d->next.at) {
        d->next.at = 0;
        start_search(d, SEARCH_ANY, d->next.otherwise);
        send_or_enqueue(s, &d->next.target);
    } else if (d->queue.waits && s->now >= d->queue.timeout.give_up_at) {
        leave_queue(s);
        refuse_queue(d);
        start_search(d, SEARCH_ANY, REASON_SPILL);
    } else if (d->queue.waits && s->now >= d->queue.timeout.look_elsewhere_at) {
        d->queue.timeout.look_elsewhere_at = clock_after_ms(s->now, SPILL_AGAIN_MS);
        start_search(d, SEARCH_WITH_ROOM, REASON_SPILL);
    } else if (s->now >= d->hedge_at) {
        d->hedge_at = NEVER;
        start_search(d, SEARCH_HEDGE, REASON_HEDGE);
    } else if (!dispatch_goes_on(d)) {
        act(s, (struct action){ACTION_GIVE_UP, .why = GIVE_UP_EXHAUSTED});
    } else if (s->now >= limit_of(d).at) {
        act(s, (struct action){ACTION_GIVE_UP, .why = GIVE_UP_LATE, .limit = limit_of(d).key});
    }
}

static int64_t next_due(const struct dispatch *d) {
    if (d->search.kind || !dispatch_goes_on(d))
        return 0;
    int64_t due = MIN(limit_of(d).at, d->hedge_at);
    if (d->queue.waits)
        return MIN(due, MIN(d->queue.timeout.give_up_at, d->queue.timeout.look_elsewhere_at));
    return MIN(due, d->next.at ? d->next.at : times_out_at(d, 0));
}

int64_t dispatch_linger_until(const struct dispatch *d, int64_t started_at) {
    return clock_after_ms(started_at, MIN(d->budget->max_total_ms, LINGER_MS));
}

int64_t dispatch_step(struct dispatch *d, const struct dispatch_event *event,
                      const struct fleet *fleet, int64_t now, struct actions *out) {
    static void (*const handlers[])(const struct step *) = {[EVENT_BEGIN] = on_begin,
                                                            [EVENT_TIMER] = on_timer,
                                                            [EVENT_SENT] = on_sent,
                                                            [EVENT_QUEUED] = on_queued,
                                                            [EVENT_QUEUE_FULL] = on_queue_full,
                                                            [EVENT_INELIGIBLE] = on_ineligible,
                                                            [EVENT_FORECAST] = on_forecast,
                                                            [EVENT_GRANTED] = on_granted,
                                                            [EVENT_READY] = on_ready,
                                                            [EVENT_FAILED] = on_failed,
                                                            [EVENT_PREEMPTED] = on_preempted,
                                                            [EVENT_ABORT] = on_abort};
    out->count = 0;
    handlers[event->type](&(struct step){d, event, fleet, now, out});
    bool is_over = event->type == EVENT_ABORT || (out->count && out->at[0].type == ACTION_GIVE_UP);
    return is_over || d->committed.attempt ? NEVER : next_due(d);
}
