/* A call's part in the limits of its tenant, its user and the whole bill. */
#include <inttypes.h>
#include <math.h>

#include "call/attempts/attempt_use.h"
#include "call/background.h"
#include "call/shared.h"
#include "call/stages/maximum_use.h"
#include "call/stages/packing.h"
#include "services/quota/spend_flusher.h"

static struct ledger *ledger_of(const struct call *call) {
    return call->state->commons->ledger;
}

static const struct tier *tier_of(const struct call *call) {
    return config_tier(call->config, call->trace.tier);
}

/* False if none applies. */
static bool find_quotas(struct call *call) {
    const struct tier *tier = tier_of(call);
    bool has_tenant = !call->trace.replayed;
    const struct quota *all[SCOPE_COUNT] = {
        &call->config->spend, has_tenant ? &tier->per_tenant : NULL,
        has_tenant && call->trace.user.len ? &tier->per_user : NULL};
    bool any = false;
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        call->reservation.quotas[scope] =
            all[scope] && quota_is_set(all[scope]) ? all[scope] : NULL;
        any |= call->reservation.quotas[scope] != NULL;
    }
    return any;
}

bool reservation_counts_spend(const struct call *call) {
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
        if (call->reservation.quotas[scope] && quota_caps_spend(call->reservation.quotas[scope]))
            return !call->counting;
    return false;
}

/* The whole bill's figures are not a bound key's business. */
static bool refuse_for_spend(struct call *call, const struct denial *denial, const char *who) {
    const struct quota_verdict *verdict = &denial->verdict;
    bool is_final = verdict->answer == QUOTA_SPENT;
    struct error figures = {""};
    if (span_starts(span_of(verdict->key), "usd") &&
        (denial->scope != SCOPE_BILL || !call->key || !call->key->tenant))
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
    const struct trace *trace = &call->trace;
    struct error who = {"The whole bill"};
    if (scope == SCOPE_USER)
        error_format(&who, "The user \"%.*s\" (per_user of the tier \"%s\")", SPAN_ARG(trace->user),
                     tier_of(call)->name);
    else if (scope == SCOPE_TENANT)
        error_format(&who, "The tenant \"%.*s\" (tier \"%s\")", SPAN_ARG(trace->tenant),
                     tier_of(call)->name);
    return who;
}

static bool refuse(struct call *call, const struct denial *denial) {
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
    call->api_error.retry_after_s = seconds;
    return false;
}

/* Its answer may come from the cache, or its input or its models may still change. */
static bool reserves_in_two_steps(const struct call *call) {
    return !call->counting &&
           (call->budget.cache.ttl_ms != NONE || effective_budget_need_difficulty(call) ||
            (call->api != API_EMBEDDINGS && packing_may_apply(call)));
}

bool reservation_is_pending(const struct call *call) {
    return call->reservation.waiter.loop != NULL;
}

static int64_t wait_ends_at(const struct quota_waiter *waiter) {
    return waiter->waits_for_calls ? waiter->deadline : waiter->give_up_at;
}

/* False while the call waits. It waits for a lease for only part of its time. */
static bool may_try(struct call *call, int64_t now) {
    struct quota_waiter *waiter = &call->reservation.waiter;
    if (!waiter->loop) {
        struct progress progress = {.start_time = call->start_time,
                                    .streams = call->trace.upstream_stream};
        *waiter = (struct quota_waiter){call->worker->loop, &call->task,
                                        .deadline = budget_next_limit(&call->budget, &progress).at};
    }
    if (now >= wait_ends_at(waiter))
        ledger_stop_waiting(ledger_of(call), waiter);
    if (call->worker->valkey && !waiter->since)
        waiter->give_up_at = shared_give_up_at(call, now);
    return !waiter->waits;
}

static bool end_try(struct call *call, bool fits, const struct denial *denial) {
    struct quota_waiter *waiter = &call->reservation.waiter;
    if (waiter->waits) {
        timer_wake_by(waiter->loop, &call->timer, wait_ends_at(waiter));
        return false;
    }
    waiter->loop = NULL;
    return fits || refuse(call, denial);
}

/* The file bounds the tenants that it names, so no flood of others can keep them out. */
static bool tenant_is_named(const struct call *call) {
    return (call->key && call->key->tenant) || span_is(call->trace.tenant, "default") ||
           config_tenant(call->config, call->trace.tenant);
}

bool reservation_take(struct call *call) {
    if (call->api == API_RESPONSES && !reservation_is_pending(call))
        call->reservation.is_background =
            jnode_has_type(jnode_get(call_request_json(call), "background"), J_TRUE);
    if (!find_quotas(call))
        return true;
    struct quota_time time = quota_time_now();
    const struct config *config = call->config;
    struct applicant applicant = {call->trace.tenant, call->trace.user,
                                  tenant_is_named(call) ? NONE : config->limits.accounts,
                                  config->limits.accounts};
    struct denial denial = {0};
    call->owes_input = reserves_in_two_steps(call);
    call->reservation.estimate =
        call->owes_input ? maximum_use_of_subrequests(call) : maximum_use_of_answer(call);
    bool fits = may_try(call, time.now) &&
                ledger_reserve(ledger_of(call), &applicant, &call->reservation, time, &denial);
    return end_try(call, fits, &denial);
}

static int64_t cost_so_far(const struct call *call) {
    int64_t cost = 0;
    for (size_t i = 0; i < call->trace.attempt_count; i++)
        if (!call->reservation.attempts[i].open_id.len)
            cost += quota_nanos(call->booked[i].cost_usd);
    return cost;
}

bool reservation_take_input(struct call *call) {
    if (!call->owes_input)
        return true;
    call->owes_input = false;
    struct estimate estimate = maximum_use_of_answer(call);
    struct quota_time time = quota_time_now();
    struct denial denial = {0};
    bool fits =
        may_try(call, time.now) && ledger_revise(ledger_of(call), &call->reservation,
                                                 cost_so_far(call), &estimate, time, &denial);
    call->owes_input = call->reservation.waiter.waits;
    return end_try(call, fits, &denial);
}

/* What all of the call's entries have in common. */
static struct ledger_entry entry_of(const struct call *call, int64_t day) {
    const struct trace *trace = &call->trace;
    const struct reservation *reservation = &call->reservation;
    struct ledger_entry entry = {day,
                                 {trace->tenant, trace->user, trace->key, trace->workflow},
                                 .unbounded = LABEL_BIT(BY_USER),
                                 .owed_to = ALL_SCOPES};
    if (trace->replayed)
        entry.labels[BY_TENANT] = entry.labels[BY_USER] = SPAN_NONE;
    entry.unbounded |= (tenant_is_named(call) ? 0 : LABEL_BIT(BY_TENANT)) |
                       (call->config->any_workflow ? LABEL_BIT(BY_WORKFLOW) : 0);
    for (enum scope scope = 0; reservation->is_held && scope < SCOPE_COUNT; scope++) {
        if (!reservation->quotas[scope])
            continue;
        entry.owed_to &= ~SCOPE_BIT(scope);
        /* Such an account stays for the day, so limits.accounts bounds these names. */
        if (scope != SCOPE_BILL && quota_caps_spend(reservation->quotas[scope]) &&
            (cost_so_far(call) || reservation->is_background))
            entry.unbounded &=
                ~(LABEL_BIT(BY_TENANT) | (scope == SCOPE_USER ? LABEL_BIT(BY_USER) : 0));
    }
    return entry;
}

static void hold_open_response(struct call *call, const struct attempt_use *use,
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
static void record_attempts(struct call *call, int64_t day) {
    const struct ledger_entry common = entry_of(call, day);
    size_t count = call->trace.attempt_count;
    size_t answer = call->attempt ? call->attempt->record : count - 1;
    for (size_t i = 0; i < count; i++) {
        const struct attempt_use *use = &call->reservation.attempts[i];
        struct ledger_entry entry = common;
        entry.labels[BY_MODEL] = call->booked[i].model;
        entry.unbounded |= use->model && use->model->name ? 0 : LABEL_BIT(BY_MODEL);
        if (use->open_id.len && use->model)
            hold_open_response(call, use, entry);
        else
            attempt_use_fill_entry(&entry, &use->usage,
                                   (struct cost){call->booked[i].cost_usd, use->cost_is_estimated});
        entry.figures[USED_CALLS] = i == answer;
        ledger_record(ledger_of(call), call->worker->shard, &entry);
    }
}

void reservation_settle(struct call *call) {
    struct reservation *reservation = &call->reservation;
    ledger_stop_waiting(ledger_of(call), &reservation->waiter);
    if (reservation->is_recorded)
        return;
    reservation->is_recorded = true;
    struct quota_time time = quota_time_now();
    struct attempt *answer = call->counting ? NULL : call->attempt;
    int64_t tokens = 0;
    if (answer) {
        settle_attempt(answer);
        const struct attempt_use *use = &reservation->attempts[answer->record];
        tokens = use->open_id.len ? reservation->estimate.input_tokens
                                  : MAX(use->usage.input, 0) + MAX(use->usage.output, 0);
    }
    if (call->trace.attempt_count && !call->counting)
        record_attempts(call, time.day);
    if (reservation->is_held)
        ledger_settle(ledger_of(call), reservation, tokens, call->counting ? 0 : cost_so_far(call),
                      time);
}

static bool watches_spend(const struct workflow *workflow) {
    for (size_t i = 0; i < workflow->rule_count; i++)
        if (!isnan(workflow->rules[i].when.spend_share_over))
            return true;
    return false;
}

static double share_of(const struct call *call, const struct quota *quota, struct span tenant) {
    if (!quota_caps_spend(quota))
        return 0;
    struct use use = ledger_use(ledger_of(call), tenant, SPAN_NONE, quota_time_now());
    return quota_spend_share(quota, &use);
}

double reservation_spend_share(const struct call *call) {
    if (!watches_spend(call->workflow))
        return 0;
    return fmax(share_of(call, &call->config->spend, SPAN_NONE),
                share_of(call, &tier_of(call)->per_tenant, call->trace.tenant));
}
