#include "call/attempts/attempts.h"

#include "call/attempts/queue.h"
#include "call/item.h"
#include "call/response/deliver.h"
#include "call/response/relay.h"
#include "core/policy/routing/retry.h"
#include "lib/base/memory.h"

enum {
    HEDGE_ASKS_AGAIN_MS = 250, /* after the retry budget or a full upstream has refused one */
    PROBE_MS = 60000,
};

static bool find_backup(struct call *call, int64_t now, struct target *backup) {
    return plan_next_model(call, REASON_HEDGE, now, backup) ||
           plan_same_model(call,
                           call->open_attempts[call->open_attempt_count - 1]->target.candidate,
                           REASON_HEDGE, now, backup);
}

static void schedule_hedge(struct call *call, int64_t now) {
    const struct attempt *newest = call->open_attempts[call->open_attempt_count - 1];
    struct target backup;
    call->plan.hedge_at = NEVER;
    if ((call->plan.count == 1 && newest->model->upstream->replica_count == 1) ||
        call->facts.hosted_tools || call->counting ||
        call->open_attempt_count == OPEN_ATTEMPTS_MAX || !find_backup(call, now, &backup))
        return;
    struct hedge_facts facts = {.start_time = call->start_time,
                                .started_at = newest->started_at,
                                .streams = newest->streams,
                                .high_risk = span_is(call->trace.risk, level_names[LEVEL_HIGH]),
                                .is_probe = newest->target.reason == REASON_PROBE,
                                .usual_wait = newest->target.candidate->usual_wait,
                                .backup_wait = backup.candidate->usual_wait};
    call->plan.hedge_at = hedge_at(&call->budget, &facts);
}

static void pass_over(const struct target *target, const struct ineligible *ineligible) {
    struct candidate *candidate = target->candidate;
    if (ineligible->code == CODE_COST_BUDGET_EXCEEDED && target->reason == REASON_HEDGE) {
        candidate->too_dear_to_hedge = true; /* the money comes back if the other attempt fails */
    } else {
        candidate->passed_over = !candidate->tried;
        candidate->barred = UINT64_MAX;
    }
}

static void announce(struct call *call, const struct target *target) {
    if (target->reason != REASON_FIRST && target->reason != REASON_PROBE)
        deliver_status(call, call->attempt && call->attempt->model == target->model ? "retrying"
                                                                                    : "switching");
    else if (call->phase == PHASE_AWAIT)
        deliver_status(call, "waiting");
}

/* For a target that admission has let through. Takes its pass. */
static struct attempt *launch(struct call *call, struct target *target,
                              struct ineligible *ineligible) {
    struct outgoing *outgoing = outgoing_new(call, target, ineligible);
    struct attempt *attempt = outgoing ? attempt_new(call, target, outgoing) : NULL;
    if (outgoing)
        target->permit = NULL;
    if (outgoing && !attempt)
        *ineligible = (struct ineligible){CODE_OVERLOADED, {"pacer is out of memory"}};
    if (!attempt) {
        queue_leave(target);
        pass_over(target, ineligible);
        return NULL;
    }
    plan_note_asked(call, target);
    item_note_sent(call, attempt->started_at);
    call->plan.waiting.was_refused = false;
    if (!call->admitted_at)
        call->admitted_at =
            call->prepared_at ? attempt->started_at : (call->prepared_at = attempt->started_at);
    announce(call, target);
    loop_post(call->worker->loop, &call->task);
    return attempt;
}

static bool enter(struct call *call, struct attempt *attempt, int64_t now) {
    if (!attempt)
        return false;
    call->open_attempts[call->open_attempt_count++] = attempt;
    schedule_hedge(call, now);
    return true;
}

/* Starts an attempt, or queues for one. */
static bool begin(struct call *call, struct target *target, struct ineligible *ineligible,
                  int64_t now) {
    if (queue_try(call, target, now))
        return enter(call, launch(call, target, ineligible), now);
    struct outgoing *trial =
        outgoing_new(call, target, ineligible); /* or the wait would be for nothing */
    outgoing_free(trial);
    if (!trial) {
        pass_over(target, ineligible);
        return false;
    }
    if (!call->prepared_at)
        call->prepared_at = now;
    if (queue_join(call, target, now))
        return true;
    target->candidate->barred = UINT64_MAX;
    return false;
}

static bool begin_next_model(struct call *call, enum reason reason, int64_t now) {
    struct target target;
    struct ineligible ineligible;
    while (plan_next_model(call, reason, now, &target))
        if (begin(call, &target, &ineligible, now))
            return true;
    return false;
}

/* An attempt at the first model that has not been asked and has room now. */
static struct attempt *launch_without_waiting(struct call *call, enum reason reason, int64_t now) {
    struct target target;
    struct ineligible ineligible;
    struct attempt *attempt = NULL;
    for (size_t i = 0; !attempt && i < call->plan.count; i++) {
        struct candidate *candidate = &call->plan.candidates[i];
        if (!candidate->tried && plan_same_model(call, candidate, reason, now, &target) &&
            queue_try(call, &target, now))
            attempt = launch(call, &target, &ineligible);
    }
    return attempt;
}

bool attempts_start(struct call *call, int64_t now) {
    struct target first;
    struct ineligible ineligible;
    if (!plan_make(call, now, &first))
        return false;
    item_await_sending(call);
    call->trace.in_flight = call->state->upstreams[first.model->upstream->index]->in_flight;
    call->trace.queue_depth = admission_queued(call->state->admissions[first.model->index]);
    if (begin(call, &first, &ineligible, now) ||
        begin_next_model(call, call->plan.waiting.was_refused ? REASON_SPILL : REASON_FIRST, now)) {
        state_earn_retries(call->state, now);
        return true;
    }
    if (call->plan.waiting.was_refused)
        attempts_explain(call);
    else
        explain_ineligible(call, first.model, &ineligible);
    return false;
}

static void follow_queue(struct call *call, int64_t now) {
    struct target *target = &call->plan.waiting.target, moved;
    struct ineligible ineligible;
    enum queue_news news = queue_poll(call, now);
    if (news == QUEUE_TOO_SLOW &&
        enter(call, launch_without_waiting(call, REASON_SPILL, now), now)) {
        queue_leave(target);
    } else if (news == QUEUE_HOPELESS) {
        queue_leave(target);
        target->candidate->barred = UINT64_MAX;
        begin_next_model(call, REASON_SPILL, now);
    } else if (news == QUEUE_GRANTED) {
        /* A replica that died meanwhile has the most room of all. */
        bool moves = plan_avoid_down_replica(call, target, now);
        if (moves)
            queue_leave(target);
        moved = *target;
        target->permit = NULL;
        if (!(moves ? begin(call, &moved, &ineligible, now)
                    : enter(call, launch(call, &moved, &ineligible), now)))
            begin_next_model(call, REASON_FAILOVER, now);
    }
}

static void start_hedge(struct call *call, int64_t now) {
    struct target backup;
    struct ineligible ineligible;
    call->plan.hedge_at = NEVER;
    for (bool paid = false; find_backup(call, now, &backup);) {
        if (!queue_try(call, &backup, now) ||
            !(paid = paid || state_spend_retry(call->state, now))) {
            queue_leave(&backup);
            call->plan.hedge_at = clock_after_ms(now, HEDGE_ASKS_AGAIN_MS);
            return;
        }
        if (enter(call, launch(call, &backup, &ineligible), now))
            return;
    }
}

static bool is_refused_for(const struct attempt *attempt, enum error_class class) {
    return attempt->outcome == OUTCOME_REFUSED && attempt->error.class == class;
}

static bool is_final_refusal(const struct attempt *attempt) {
    return attempt->outcome == OUTCOME_REFUSED && error_class_is_final(attempt->error.class);
}

static bool is_worth_repeating(const struct attempt *failed) {
    if (failed->outcome == OUTCOME_REFUSED)
        return !error_class_is_permanent(failed->error.class) && !failed->error.forbids_retry;
    return failed->outcome != OUTCOME_REJECTED;
}

/* Rules out what this failure shows to be pointless. */
static void narrow_plan(struct call *call, const struct attempt *failed) {
    if (failed->outcome == OUTCOME_TIMEOUT || failed->outcome == OUTCOME_STALLED)
        failed->target.candidate->barred |= UINT64_C(1) << failed->target.replica;
    if (!is_worth_repeating(failed))
        failed->target.candidate->barred = UINT64_MAX;
    int64_t context = failed->model->context_tokens;
    for (size_t i = 0; i < call->plan.count; i++) {
        struct candidate *other = &call->plan.candidates[i];
        /* Bytes, not tokens, are what a 413 is about. */
        bool is_no_longer = failed->error.status != 413 && context != NONE &&
                            other->model->context_tokens != NONE &&
                            other->model->context_tokens <= context;
        /* A backup's refusal is final for all but the model that was asked before it. */
        bool is_still_asked =
            call->open_attempt_count && call->open_attempts[0]->target.candidate == other;
        if ((is_final_refusal(failed) && !is_still_asked) || attempt_may_have_acted(failed) ||
            (is_refused_for(failed, ERROR_TOO_LONG) && is_no_longer))
            other->barred = UINT64_MAX;
    }
}

static bool schedule_retry(struct call *call, const struct attempt *failed, int64_t now) {
    struct plan *plan = &call->plan;
    struct candidate *candidate = failed->target.candidate;
    struct target other;
    if (!plan_same_model(call, candidate, REASON_RETRY, now, &plan->retry))
        return false;
    bool has_other_model = plan_next_model(call, REASON_FAILOVER, now, &other);
    if (has_other_model && candidate->health_status == HEALTH_DOWN)
        return false;
    struct retry_facts facts = {.start_time = call->start_time,
                                .now = now,
                                .streams = failed->streams,
                                .retries = plan->retries,
                                .retry_after = failed->error.retry_after_ms == NONE
                                                   ? NONE
                                                   : failed->error.retry_after_ms * NS_PER_MS,
                                .usual_wait = candidate->usual_wait,
                                .needs_no_pause = !(candidate->tried >> plan->retry.replica & 1) ||
                                                  attempt_met_idle_close(failed),
                                .has_other_model = has_other_model,
                                .jitter = random_unit(&call->worker->random)};
    int64_t at = retry_at(&call->budget, &facts);
    if (at == NEVER || (plan->out_of_retry_budget = !state_spend_retry(call->state, now)))
        return false;
    plan->retries++;
    plan->retry_at = at;
    return true;
}

static void start_retry(struct call *call, int64_t now) {
    struct ineligible ineligible;
    call->plan.retry_at = 0;
    if (!begin(call, &call->plan.retry, &ineligible, now))
        begin_next_model(call, REASON_FAILOVER, now);
}

void attempts_retire(struct attempt *attempt) {
    settle_attempt(attempt);
    learn_end(attempt);
}

/* No retry is spent, as the request differs and the first one cost nothing. */
static bool schedule_resend(struct call *call, const struct attempt *failed, int64_t now) {
    if (call->open_attempt_count || !resend_prepare(call, failed))
        return false;
    call->plan.retry = failed->target;
    call->plan.retry.reason = REASON_RETRY;
    call->plan.retry.replicas = UINT64_C(1) << failed->target.replica;
    call->plan.retry_at = now;
    return true;
}

void attempts_reopen(struct call *call, int64_t now) {
    const struct attempt *failed = call->attempt;
    bool escalates = failed->outcome == OUTCOME_REJECTED;
    call->plan.hedge_at = NEVER;
    failed->target.candidate->was_rejected |= escalates;
    if (schedule_resend(call, failed, now))
        return;
    narrow_plan(call, failed);
    if (call->open_attempt_count)
        schedule_hedge(call, now);
    else if (!schedule_retry(call, failed, now))
        begin_next_model(call, escalates ? REASON_ESCALATION : REASON_FAILOVER, now);
}

bool attempts_resume(struct call *call, int64_t now) {
    struct attempt *broken = call->attempt;
    struct target same;
    struct ineligible ineligible;
    if (!pipeline_can_resume(&broken->pipeline))
        return false;
    narrow_plan(call, broken);
    struct attempt *next = launch_without_waiting(call, REASON_RESUME, now);
    if (!next && call->plan.retries++ < call->budget.max_retries &&
        plan_same_model(call, broken->target.candidate, REASON_RESUME, now, &same) &&
        state_spend_retry(call->state, now) && queue_try(call, &same, now))
        next = launch(call, &same, &ineligible);
    if (!next)
        return false;
    plan_mark_degraded(call, next);
    pipeline_resume(next, broken);
    call_adopt(call, next);
    return true;
}

static struct attempt *withdraw(struct call *call, size_t index) {
    struct attempt *attempt = call->open_attempts[index];
    for (call->open_attempt_count--; index < call->open_attempt_count; index++)
        call->open_attempts[index] = call->open_attempts[index + 1];
    return attempt;
}

static void dismiss(struct attempt *attempt, enum outcome outcome) {
    attempt_end(attempt, outcome);
    attempts_retire(attempt);
    attempt_free(attempt);
}

static struct attempt *commit_to(struct call *call, size_t index) {
    struct attempt *winner = withdraw(call, index);
    while (call->open_attempt_count) {
        struct attempt *loser = withdraw(call, 0);
        loser->was_overtaken = loser->started_at < winner->started_at;
        if (!loser->was_overtaken) /* it had no fair chance, so it may still be escalated to */
            loser->target.candidate->tried &= ~(UINT64_C(1) << loser->target.replica);
        if (loser->target.reason == REASON_PROBE && loser->streams && loser->fetch.written_at &&
            loser->outcome == OUTCOME_OPEN) {
            settle_attempt(loser);
            call->probe = loser;
        } else {
            dismiss(loser, OUTCOME_LOST);
        }
    }
    call->plan.hedge_at = NEVER;
    plan_mark_degraded(call, winner);
    call_adopt(call, winner);
    learn_first_content(winner);
    return winner;
}

static void drop_failed(struct call *call, size_t index, int64_t now) {
    struct attempt *failed = withdraw(call, index);
    attempts_retire(failed);
    /* A backup must not be a way around the refusal of the model that was asked first. */
    if (is_final_refusal(failed) && index == 0)
        while (call->open_attempt_count)
            dismiss(withdraw(call, 0), OUTCOME_CANCELLED);
    call_adopt(call, failed);
    attempts_reopen(call, now);
}

/* Under `accept`, a backup wins only with an answer that has passed. Until then the preferred model
 * goes on. */
static bool wins(struct call *call, size_t index) {
    struct attempt *open_attempt = call->open_attempts[index];
    if (!attempt_is_ready(open_attempt))
        return false;
    return index == 0 || !call->budget.accept ||
           (open_attempt->outcome == OUTCOME_OK && relay_judge(open_attempt));
}

bool attempts_has_content(const struct call *call) {
    for (size_t i = 0; i < call->open_attempt_count; i++)
        if (call->open_attempts[i]->content_at)
            return true;
    return false;
}

struct attempt *attempts_advance(struct call *call) {
    for (size_t i = 0; i < call->open_attempt_count; i++) {
        attempt_advance(call->open_attempts[i]);
        if (wins(call, i))
            return commit_to(call, i);
    }
    int64_t now = clock_now();
    for (size_t i = call->open_attempt_count; i--;) {
        struct attempt *open_attempt = call->open_attempts[i];
        if (now >= clock_after_ms(open_attempt->started_at, call->budget.max_attempt_ms))
            attempt_end(open_attempt, OUTCOME_TIMEOUT);
        if (open_attempt->outcome != OUTCOME_OPEN)
            drop_failed(call, i, now);
    }
    if (call->plan.retry_at && now >= call->plan.retry_at)
        start_retry(call, now);
    if (call->plan.waiting.target.permit)
        follow_queue(call, now);
    if (attempts_has_content(call))
        call->plan.hedge_at = NEVER;
    if (now >= call->plan.hedge_at)
        start_hedge(call, now);
    if (call->open_attempt_count &&
        attempt_is_ready(call->open_attempts[0])) /* those before it have failed */
        loop_post(call->worker->loop, &call->task);
    return NULL;
}

bool attempts_goes_on(const struct call *call) {
    return call->open_attempt_count || call->plan.retry_at || call->plan.waiting.target.permit;
}

void attempts_explain(struct call *call) {
    struct waiting *waiting = &call->plan.waiting;
    waiting->was_in_vain = waiting->was_refused || !call->attempt;
    if (memory_lacked()) /* another candidate might have answered */
        call_fail(call, CODE_OVERLOADED, "pacer is out of memory.");
    else if (waiting->was_in_vain)
        explain_queue(call, clock_now());
    else
        explain_attempt(call, call->attempt);
}

int64_t attempts_due(const struct call *call) {
    if (call->plan.retry_at)
        return call->plan.retry_at;
    if (call->plan.waiting.target.permit)
        return call->plan.waiting.due;
    return MIN(call->plan.hedge_at,
               clock_after_ms(call->open_attempts[0]->started_at, call->budget.max_attempt_ms));
}

void attempts_end(struct call *call, enum outcome outcome) {
    call->plan.waiting.was_in_vain = call->plan.waiting.target.permit != NULL;
    queue_leave(&call->plan.waiting.target);
    while (call->open_attempt_count > 1)
        dismiss(withdraw(call, 0), outcome);
    if (call->open_attempt_count)
        call_adopt(call, withdraw(call, 0));
    if (call->attempt && call->attempt->outcome == OUTCOME_OPEN) {
        attempt_end(call->attempt, outcome);
        attempts_retire(call->attempt);
    }
}

int64_t attempts_watch_probe(struct call *call) {
    struct attempt *probe = call->probe;

    int64_t deadline = clock_after_ms(probe->started_at, MIN(call->budget.max_total_ms, PROBE_MS));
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
    call->probe = NULL;
    return NEVER;
}
