#include "call/rate_limit.h"

#include <inttypes.h>

#include "call/respond.h"
#include "lib/base/text.h"
#include "services/quota/spend_flusher.h"

static bool refuse_names(struct worker *worker, struct http_exchange *exchange) {
    struct error why;
    error_format(&why, "x-pacer-tenant and x-pacer-user must be text of 1 to %d bytes.",
                 IDENTIFIER_MAX);
    respond_error(worker, exchange, api_error_of(CODE_INVALID_REQUEST, span_of(why.message)));
    return false;
}

static bool refuse(struct worker *worker, struct http_exchange *exchange,
                   const struct applicant *who, const struct denial *denial) {
    bool is_user = denial->scope == SCOPE_USER;
    int64_t seconds = MAX((denial->verdict.wait + NS_PER_S - 1) / NS_PER_S, 1);
    struct error why;
    error_format(&why,
                 "The %s \"%.*s\" has no room for this request under %s. Try again in %" PRId64
                 " s, or raise the limit.",
                 is_user ? "user" : "tenant", SPAN_ARG(is_user ? who->user : who->tenant),
                 denial->verdict.key ? denial->verdict.key : "limits.accounts", seconds);
    struct api_error api_error =
        api_error_of(denial->no_room || denial->has_rival ? CODE_OVERLOADED : CODE_RATE_LIMITED,
                     span_of(denial->has_rival ? RIVAL_MESSAGE : why.message));
    api_error.retry_after_s = seconds;
    respond_error(worker, exchange, api_error);
    return false;
}

static const struct quota *if_it_counts_requests(const struct quota *quota) {
    return quota->requests_per_minute == NONE ? NULL : quota;
}

static bool meters(const struct quota *quota) {
    return quota_caps_spend(quota) || quota->tokens_per_minute != NONE;
}

static bool refuse_unmetered(struct worker *worker, struct http_exchange *exchange) {
    respond_error(
        worker, exchange,
        api_error_of(
            CODE_FORBIDDEN,
            SPAN("This route can cost money that pacer cannot count, and the caller "
                 "is under a limit on spend or tokens. Send it to the provider "
                 "directly, or from a tenant with no such limit. pacer runs a batch "
                 "itself, under the limit, if its upload has the header x-pacer-workflow.")));
    return false;
}

static bool refuse_suspended(struct worker *worker, struct http_exchange *exchange,
                             struct span tenant) {
    struct error why;
    error_format(&why, SUSPENDED_MESSAGE, SPAN_ARG(tenant));
    respond_error(worker, exchange, api_error_of(CODE_FORBIDDEN, span_of(why.message)));
    return false;
}

static bool has_bound_key(const struct worker *worker, const struct http_head *head) {
    struct arena arena = arena_with_limit(MIB);
    const struct access_key *key = auth_identify(&worker->state->auth, head, &arena);
    bool is_bound = key && key->tenant;
    arena_free(&arena);
    return is_bound;
}

static bool pay(struct worker *worker, struct http_exchange *exchange, struct span tenant,
                bool may_cost) {
    const struct config *config = worker->state->config;
    const struct http_head *head = http_exchange_request(exchange)->head;
    tenant = tenant.at ? tenant : http_header(head, "x-pacer-tenant");
    struct applicant who = {tenant.at ? tenant : SPAN("default"), http_header(head, "x-pacer-user"),
                            config->limits.accounts, config->limits.accounts};
    if (!text_is_identifier(who.tenant) || (who.user.at && !text_is_identifier(who.user)))
        return refuse_names(worker, exchange);
    struct tenant_plan plan =
        auth_plan(&worker->state->auth, who.tenant, http_header(head, "x-pacer-tier"));
    if (plan.is_suspended)
        return refuse_suspended(worker, exchange, who.tenant);
    if (plan.is_listed || span_is(who.tenant, "default") || has_bound_key(worker, head))
        who.tenants_limit = NONE;
    const struct tier *tier = &plan.tier;
    /* A body that pacer does not read may name a user too. */
    if (may_cost &&
        (meters(&config->spend) || meters(&tier->per_tenant) || meters(&tier->per_user)))
        return refuse_unmetered(worker, exchange);
    struct reservation reservation = {
        .quotas[SCOPE_TENANT] = if_it_counts_requests(&tier->per_tenant),
        .quotas[SCOPE_USER] = who.user.at ? if_it_counts_requests(&tier->per_user) : NULL,
        .estimate.is_free = true};
    if (!reservation.quotas[SCOPE_TENANT] && !reservation.quotas[SCOPE_USER])
        return true;
    struct ledger *ledger = worker->state->commons->ledger;
    struct quota_time now = quota_time_now();
    struct denial denial;
    if (!ledger_reserve(ledger, &who, &reservation, now, &denial))
        return refuse(worker, exchange, &who, &denial);
    ledger_settle(ledger, &reservation, 0, 0, now);
    return true;
}

bool rate_limit_admit(struct worker *worker, struct http_exchange *exchange, struct span tenant) {
    return pay(worker, exchange, tenant, false);
}

bool rate_limit_admit_unmetered(struct worker *worker, struct http_exchange *exchange) {
    return pay(worker, exchange, SPAN_NONE, true);
}
