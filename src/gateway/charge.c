/* A call's part in the limits of its tenant, its user and the whole bill. */
#include <inttypes.h>
#include <math.h>

#include "gateway/packing.h"
#include "gateway/shared.h"
#include "state/bookkeeper.h"

/* Held for each choice until a workflow's first answer has shown what is usual. */
enum { FIRST_GUESS_TOKENS = 512 };
#define TOKENS_MAX INT64_C(1000000000)

static struct ledger *ledger_of(const struct call *call) {
    return call->state->commons->ledger;
}

static const struct tier *tier_of(const struct call *call) {
    return config_tier(call->config, call->trace.tier);
}

/* False if none applies. */
static bool find_quotas(struct call *call) {
    const struct tier *tier = tier_of(call);
    const struct quota *all[SCOPE_COUNT] = {&call->config->spend, &tier->per_tenant,
                                            call->trace.user.len ? &tier->per_user : NULL};
    bool any = false;
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        call->reservation.quotas[scope] =
            all[scope] && quota_is_set(all[scope]) ? all[scope] : NULL;
        any |= call->reservation.quotas[scope] != NULL;
    }
    return any;
}

bool charge_counts_spend(const struct call *call) {
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
        if (call->reservation.quotas[scope] && quota_caps_spend(call->reservation.quotas[scope]))
            return !call->counting;
    return false;
}

static int64_t choices_of(const struct call *call) {
    return MIN(MAX(call->facts.choices, 1), TOKENS_MAX);
}

static int64_t likely_output(const struct call *call) {
    if (call->route == ROUTE_EMBEDDINGS)
        return 0;
    int64_t usual = ledger_usual_output(ledger_of(call), span_of(call->workflow->name));
    int64_t cap = tighter_limit(call->budget.max_output_tokens, call->facts.max_output_tokens);
    return tighter_limit(usual == NONE ? FIRST_GUESS_TOKENS : usual, cap) * choices_of(call);
}

static bool is_free(const struct price *price) {
    return price->input + price->cached_input + price->cache_write + price->cache_write_1h +
               price->output ==
           0;
}

static struct estimate estimate_of(const struct call *call) {
    if (call->counting)
        return (struct estimate){.is_free = true};
    const struct model *named = config_model(call->config, call->requested_name);
    const struct model *const *models = call->budget.model_count ? call->budget.models : &named;
    size_t count = call->budget.model_count ? call->budget.model_count : named != NULL;
    int64_t input = call->owes_input
                        ? 0
                        : tighter_limit(call->facts.input_tokens, call->budget.max_input_tokens);
    int64_t output = likely_output(call);
    /* An errand costs money itself, and a classifier's verdict may bring in other models. */
    struct estimate estimate = {input, input + output,
                                .is_free = count && !terms_need_difficulty(call) &&
                                           !call->budget.context.summarize_with &&
                                           !call->budget.cache.similar.model};
    for (size_t i = 0; i < count; i++) {
        const struct price *price = &models[i]->price;
        double input_usd = (double)input * price->input / 1e6;
        int64_t cost = quota_nanos(
            fmin(input_usd + (double)output * price->output / 1e6, call->budget.max_cost_usd));
        estimate.input_cost = MIN(i ? estimate.input_cost : INT64_MAX, quota_nanos(input_usd));
        estimate.cost = MAX(estimate.cost, cost);
        estimate.is_free &= is_free(price);
    }
    return estimate;
}

/* The whole bill's figures are not a bound key's business. */
static bool refuse_for_spend(struct call *call, const struct denial *denial, const char *who) {
    const struct quota_verdict *verdict = &denial->verdict;
    bool is_final = verdict->answer == QUOTA_SPENT;
    struct error figures = {""};
    if (denial->scope != SCOPE_BILL || !call->key || !call->key->tenant)
        error_format(&figures, " ($%.9g), of which $%.9g is spent", verdict->limit, verdict->used);
    if (is_final)
        return call_fail(call, CODE_SPEND_LIMIT_REACHED,
                         "%s has no room for this call under %s%s. Wait for the next UTC %s, or "
                         "raise the limit.",
                         who, verdict->key, figures.message,
                         span_ends(span_of(verdict->key), "day") ? "day" : "month");
    return call_fail(call, CODE_RATE_LIMITED,
                     "%s is close to %s%s, and calls in flight may use the rest. Try again when "
                     "they have ended, or raise the limit.",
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
    if (denial->no_room)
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
    else if (verdict->answer == QUOTA_SPENT || verdict->held_usd > 0)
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
    call->refusal.retry_after_s = seconds;
    return false;
}

static bool input_may_shrink(const struct call *call) {
    if (call->route == ROUTE_EMBEDDINGS)
        return call->budget.cache.ttl_ms != NONE;
    return packing_may_apply(call);
}

bool charge_is_pending(const struct call *call) {
    return call->reservation.waiter.loop != NULL;
}

/* False while the call waits for a lease, which it does for only part of its time. */
static bool may_try(struct call *call, int64_t now) {
    struct lease_waiter *waiter = &call->reservation.waiter;
    if (call->worker->valkey && !waiter->loop)
        *waiter = (struct lease_waiter){call->worker->loop, &call->task,
                                        .give_up_at = shared_give_up_at(call, now)};
    if (now >= waiter->give_up_at)
        ledger_stop_waiting(ledger_of(call), waiter);
    return !waiter->waits;
}

static bool end_try(struct call *call, bool fits, const struct denial *denial) {
    struct lease_waiter *waiter = &call->reservation.waiter;
    if (waiter->waits) {
        timer_wake_by(waiter->loop, &call->timer, waiter->give_up_at);
        return false;
    }
    waiter->loop = NULL;
    return fits || refuse(call, denial);
}

bool charge_reserve(struct call *call) {
    if (!find_quotas(call))
        return true;
    struct quota_time time = quota_time_now();
    const struct config *config = call->config;
    /* The file bounds the tenants that it names, so no flood of others can keep them out. */
    bool is_named = (call->key && call->key->tenant) || config_tenant(config, call->trace.tenant) ||
                    span_is(call->trace.tenant, "default");
    struct applicant applicant = {call->trace.tenant, call->trace.user,
                                  is_named ? NONE : config->limits.accounts,
                                  config->limits.accounts};
    struct denial denial = {0};
    call->owes_input = input_may_shrink(call);
    call->reservation.estimate = estimate_of(call);
    bool fits = may_try(call, time.now) &&
                ledger_reserve(ledger_of(call), &applicant, &call->reservation, time, &denial);
    return end_try(call, fits, &denial);
}

bool charge_reserve_input(struct call *call) {
    if (!call->owes_input)
        return true;
    call->owes_input = false;
    struct estimate estimate = estimate_of(call);
    struct quota_time time = quota_time_now();
    struct denial denial = {0};
    bool fits = may_try(call, time.now) &&
                ledger_revise(ledger_of(call), &call->reservation, &estimate, time, &denial);
    call->owes_input = call->reservation.waiter.waits;
    return end_try(call, fits, &denial);
}

void charge_settle(struct call *call) {
    ledger_stop_waiting(ledger_of(call), &call->reservation.waiter);
    if (!call->reservation.is_held)
        return;
    if (call->counting) {
        ledger_settle(ledger_of(call), &call->reservation, 0, 0, quota_time_now());
        return;
    }
    struct attempt *attempt = call->attempt;
    struct usage usage = attempt ? attempt_usage(attempt) : USAGE_UNKNOWN;
    int64_t input = MIN(MAX(usage.input, 0), TOKENS_MAX);
    int64_t output = MIN(MAX(usage.output, 0), TOKENS_MAX);
    if (attempt)
        settle_attempt(attempt);
    if (attempt && attempt->outcome == OUTCOME_OK && output)
        ledger_note_output(ledger_of(call), span_of(call->workflow->name),
                           output / choices_of(call));
    ledger_settle(ledger_of(call), &call->reservation, input + output,
                  quota_nanos(settle_spent_usd(call)), quota_time_now());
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

double charge_spend_share(const struct call *call) {
    if (!watches_spend(call->workflow))
        return 0;
    return fmax(share_of(call, &call->config->spend, SPAN_NONE),
                share_of(call, &tier_of(call)->per_tenant, call->trace.tenant));
}
