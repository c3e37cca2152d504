/* A call's part in the limits of its tenant, its user and the whole bill. */
#include <inttypes.h>
#include <math.h>

#include "call/background.h"
#include "call/maximum_use.h"
#include "call/stages/stage.h"
#include "services/quota/spend_flusher.h"

static struct call_quota *own(const struct call *call) {
    return OWN(call, quota);
}

static struct ledger *ledger_of(const struct call *call) {
    return call->state->commons->ledger;
}

static const struct tier *tier_of(const struct call *call) {
    return &call->caller.plan.tier;
}

/* False if none applies. */
static bool find_quotas(const struct call *call) {
    const struct tier *tier = tier_of(call);
    bool has_tenant = !call->caller.is_replay;
    const struct quota *all[SCOPE_COUNT] = {
        &call->config->spend, has_tenant ? &tier->per_tenant : NULL,
        has_tenant && call->caller.user.len ? &tier->per_user : NULL};
    struct call_quota *quota = own(call);
    bool any = false;
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (!all[scope] || !quota_is_set(all[scope]))
            continue;
        quota->reservation.quotas[scope] = all[scope];
        quota->counts_spend |= quota_caps_spend(all[scope]) && !call->counting;
        any = true;
    }
    return any;
}

/* The whole bill's figures are not a bound key's business. */
static bool refuse_for_spend(const struct call *call, const struct denial *denial,
                             const char *who) {
    const struct quota_verdict *verdict = &denial->verdict;
    bool is_final = verdict->answer == QUOTA_SPENT;
    struct error figures = {""};
    if (span_starts(span_of(verdict->key), "usd") &&
        (denial->scope != SCOPE_BILL || !call->caller.key || !call->caller.key->tenant))
        error_format(&figures, " ($%.9g), of which $%.9g is spent", verdict->limit, verdict->used);
    if (is_final)
        return call_fail(call, CODE_SPEND_LIMIT_REACHED,
                         "%s has no room for this call under %s%s. Wait for the next UTC %s, or "
                         "raise the limit.",
                         who, verdict->key, figures.message,
                         span_ends(span_of(verdict->key), "day") ? "day" : "month");
    return call_fail(call, CODE_RATE_LIMITED,
                     "%s is close to %s%s, and calls in flight may use the rest. Try again when "
                     "they have ended, lower their max_output_tokens, or raise the limit.",
                     who, verdict->key, figures.message);
}

static struct error subject_of(const struct call *call, enum scope scope) {
    const struct caller *caller = &call->caller;
    struct error who = {"The whole bill"};
    if (scope == SCOPE_USER)
        error_format(&who, "The user \"%.*s\" (per_user of the tier \"%s\")",
                     SPAN_ARG(caller->user), tier_of(call)->name);
    else if (scope == SCOPE_TENANT)
        error_format(&who, "The tenant \"%.*s\" (tier \"%s\")", SPAN_ARG(caller->tenant),
                     tier_of(call)->name);
    return who;
}

static bool refuse(const struct call *call, const struct denial *denial) {
    const struct quota_verdict *verdict = &denial->verdict;
    struct error who = subject_of(call, denial->scope);
    int64_t seconds = MAX((verdict->wait + NS_PER_S - 1) / NS_PER_S, 1);
    if (denial->has_rival)
        call_fail(call, CODE_OVERLOADED, RIVAL_MESSAGE);
    else if (denial->no_room)
        call_fail(call, CODE_OVERLOADED,
                  "%s is new, and pacer has no room to track more under limits.accounts (%" PRId64
                  "). Try again later, or raise the limit.",
                  who.message, call->config->limits.accounts);
    else if (denial->is_of_share && verdict->answer != QUOTA_NEVER_FITS)
        call_fail(
            call, verdict->answer == QUOTA_SPENT ? CODE_SPEND_LIMIT_REACHED : CODE_RATE_LIMITED,
            "%s has no room for this call under %s. Valkey is down, so this node has only its "
            "share of what was left. Try again later, or raise the limit.",
            who.message, verdict->key);
    else if (verdict->answer == QUOTA_SPENT || verdict->answer == QUOTA_HELD || verdict->held > 0)
        refuse_for_spend(call, denial, who.message);
    else if (verdict->answer == QUOTA_NEVER_FITS)
        call_fail(call, CODE_INPUT_TOO_LARGE,
                  "%s has a tokens_per_minute of %.0f, and this input alone is about %.0f tokens, "
                  "so waiting cannot help. Send less, or raise the limit.",
                  who.message, verdict->limit, verdict->used);
    else
        call_fail(call, CODE_RATE_LIMITED,
                  "%s has no room for this call under %s (%.0f), of which %.0f are in use. Try "
                  "again in %" PRId64 " s, or raise the limit.",
                  who.message, verdict->key, verdict->limit, ceil(verdict->used), seconds);
    call_retry_after(call, seconds);
    return false;
}

/* Its answer may come from the cache, or its input or its models may still change. */
static bool reserves_in_two_steps(const struct call *call) {
    return !call->counting && (call->budget->cache.ttl_ms != NONE || call_needs_difficulty(call) ||
                               call_may_pack(call));
}

static int64_t wait_ends_at(const struct quota_waiter *waiter) {
    return waiter->waits_for_calls ? waiter->deadline : waiter->give_up_at;
}

/* False while the call waits. It waits for a lease for only part of its time. */
static bool may_try(const struct call *call, int64_t now) {
    struct quota_waiter *waiter = &own(call)->reservation.waiter;
    if (!waiter->loop)
        *waiter = (struct quota_waiter){call->worker->loop, call->task,
                                        .deadline = call_limit_before_content(call).at};
    if (now >= wait_ends_at(waiter))
        ledger_stop_waiting(ledger_of(call), waiter);
    if (call->worker->valkey && !waiter->since)
        waiter->give_up_at = stage_valkey_deadline(call, now);
    return !waiter->waits;
}

static enum step end_try(const struct call *call, bool fits, const struct denial *denial,
                         int64_t *due) {
    struct quota_waiter *waiter = &own(call)->reservation.waiter;
    *due = wait_ends_at(waiter);
    if (waiter->waits)
        return STEP_WAIT;
    waiter->loop = NULL;
    return step_if(fits || refuse(call, denial));
}

/* The file bounds the tenants that it names, so no flood of others can keep them out. */
static bool tenant_is_named(const struct call *call) {
    return (call->caller.key && call->caller.key->tenant) ||
           span_is(call->caller.tenant, "default") || call->caller.plan.is_listed;
}

/* Reserves the most that the call can use, or at first only what its subrequests can. */
static enum step reserve(const struct call *call, int64_t now, int64_t *due) {
    if (call->api == API_RESPONSES && !call->quota.reservation.waiter.loop)
        own(call)->is_background =
            jnode_has_type(jnode_get(call_request_json(call), "background"), J_TRUE);
    if (!find_quotas(call))
        return STEP_NEXT;
    struct quota_time time = quota_time_now();
    const struct config *config = call->config;
    struct applicant applicant = {call->caller.tenant, call->caller.user,
                                  tenant_is_named(call) ? NONE : config->limits.accounts,
                                  config->limits.accounts};
    struct denial denial = {0};
    own(call)->owes_input = reserves_in_two_steps(call);
    own(call)->reservation.estimate =
        call->quota.owes_input ? maximum_use_of_subrequests(call) : maximum_use_of_answer(call);
    bool fits = may_try(call, now) &&
                ledger_reserve(ledger_of(call), &applicant, &own(call)->reservation, time, &denial);
    return end_try(call, fits, &denial, due);
}

static int64_t cost_so_far(const struct call *call) {
    int64_t cost = 0;
    for (size_t i = 0; i < call->records.count; i++)
        if (!call->records.at[i].open_id.len)
            cost += quota_nanos(call->records.at[i].cost.usd);
    return cost;
}

/* Once the request is as it will be sent. */
static enum step reserve_input(const struct call *call, int64_t now, int64_t *due) {
    if (!call->quota.owes_input)
        return STEP_NEXT;
    struct estimate estimate = maximum_use_of_answer(call);
    struct quota_time time = quota_time_now();
    struct denial denial = {0};
    bool fits = may_try(call, now) && ledger_revise(ledger_of(call), &own(call)->reservation,
                                                    cost_so_far(call), &estimate, time, &denial);

    return end_try(call, fits, &denial, due);
}

/* What all of the call's entries have in common. */
static struct ledger_entry entry_of(const struct call *call, int64_t day) {
    const struct caller *caller = &call->caller;
    const struct reservation *reservation = &call->quota.reservation;
    struct ledger_entry entry = {
        day,
        {caller->tenant, caller->user, caller->key_name, caller->workflow_name},
        .unbounded = LABEL_BIT(BY_USER),
        .owed_to = ALL_SCOPES};
    if (caller->is_replay)
        entry.labels[BY_TENANT] = entry.labels[BY_USER] = SPAN_NONE;
    entry.unbounded |= (tenant_is_named(call) ? 0 : LABEL_BIT(BY_TENANT)) |
                       (call->config->any_workflow ? LABEL_BIT(BY_WORKFLOW) : 0);
    for (enum scope scope = 0; reservation->is_held && scope < SCOPE_COUNT; scope++) {
        if (!reservation->quotas[scope])
            continue;
        entry.owed_to &= ~SCOPE_BIT(scope);
        /* Such an account stays for the day, so limits.accounts bounds these names. */
        if (scope != SCOPE_BILL && quota_caps_spend(reservation->quotas[scope]) &&
            (cost_so_far(call) || call->quota.is_background))
            entry.unbounded &=
                ~(LABEL_BIT(BY_TENANT) | (scope == SCOPE_USER ? LABEL_BIT(BY_USER) : 0));
    }
    return entry;
}

static void hold_open_response(const struct call *call, const struct attempt_record *use,
                               struct ledger_entry entry) {
    const struct upstream *upstream = use->model->upstream;
    struct estimate most = maximum_use_of_attempt(call, use->model);
    entry.figures[USED_INPUT] = most.input_tokens;
    entry.figures[USED_OUTPUT] = most.tokens - most.input_tokens;
    entry.figures[USED_NANOS] = most.cost;
    background_add(call->state->commons->background,
                   &(struct open_response){entry, use->open_id, span_of(upstream->name),
                                           background_replica_hash(upstream, use->replica),
                                           clock_unix_us()});
}

/* The call counts under the model that answered, or else the last that was asked. */
static void record_attempts(const struct call *call, int64_t day) {
    const struct ledger_entry common = entry_of(call, day);
    size_t count = call->records.count;
    size_t answer = call->attempt ? call->attempt->record : count - 1;
    for (size_t i = 0; i < count; i++) {
        const struct attempt_record *use = &call->records.at[i];
        struct ledger_entry entry = common;
        entry.labels[BY_MODEL] = call_model_name(call, use->model);
        entry.unbounded |= use->model->name ? 0 : LABEL_BIT(BY_MODEL);
        if (use->open_id.len)
            hold_open_response(call, use, entry);
        else
            record_fill_entry(&entry, &use->usage, use->cost);
        entry.figures[USED_CALLS] = i == answer;
        ledger_record(ledger_of(call), call->worker->shard, &entry);
    }
}

void reservation_settle(const struct call *call) {
    struct reservation *reservation = &own(call)->reservation;
    ledger_stop_waiting(ledger_of(call), &reservation->waiter);
    if (call->quota.is_recorded)
        return;
    own(call)->is_recorded = true;
    struct quota_time time = quota_time_now();
    struct attempt *answer = call->counting ? NULL : call->attempt;
    int64_t tokens = 0;
    if (answer) {
        const struct attempt_record *use = &call->records.at[answer->record];
        tokens = use->open_id.len ? reservation->estimate.input_tokens
                                  : MAX(use->usage.input, 0) + MAX(use->usage.output, 0);
    }
    if (call->records.count && !call->counting)
        record_attempts(call, time.day);
    if (reservation->is_held)
        ledger_settle(ledger_of(call), reservation, tokens, call->counting ? 0 : cost_so_far(call),
                      time);
}

const struct call_stage quota_stage = {reserve, UNTIL_DUE_QUIETLY, reservation_settle},
                        quota_input_stage = {reserve_input, .waits = UNTIL_DUE_QUIETLY};
