/* GET /pacer/limits: what the whole bill and each tenant have used. */
#include <math.h>
#include <stdlib.h>

#include "app/admin/query.h"
#include "app/admin/status_pages.h"
#include "call/auth.h"
#include "services/quota/spend_flusher.h"

/* A longer page would hold up the other calls on this loop. */
enum { TENANTS_LISTED = 200 };

static json_t *usd_or_null(double usd) {
    return isnan(usd) ? json_null() : json_real(usd);
}

static json_t *describe_spend(const struct use *use) {
    return json_pack("{sI sf sf sf}", "in_flight", (json_int_t)use->in_flight, "usd_held",
                     (double)use->held / NANOS_PER_USD, "usd_today",
                     (double)use->spent_today / NANOS_PER_USD, "usd_this_month",
                     (double)use->spent_this_month / NANOS_PER_USD);
}

static json_t *describe_bill(struct ledger *ledger, const struct quota *quota) {
    if (!quota_caps_spend(quota))
        return json_null();
    struct use use = ledger_use(ledger, SPAN_NONE, SPAN_NONE, quota_time_now());
    json_t *bill = describe_spend(&use);
    json_object_set_new(bill, "usd_per_day", usd_or_null(quota->usd_per_day));
    json_object_set_new(bill, "usd_per_month", usd_or_null(quota->usd_per_month));
    return bill;
}

static json_t *describe(struct span tenant, struct span user, const struct use *use) {
    json_t *entry = json_pack("{ss% sI sI}", "tenant", tenant.at, tenant.len, "requests",
                              (json_int_t)ceil(use->requests.level), "tokens",
                              (json_int_t)ceil(use->tokens.level));
    if (user.len)
        json_object_set_new(entry, "user", json_stringn(user.at, user.len));
    json_object_update_new(entry, describe_spend(use));
    return entry;
}

static json_t *describe_all(struct ledger *ledger, const struct config *config) {
    struct tenant_use *tenants = malloc(TENANTS_LISTED * sizeof *tenants);
    if (!tenants)
        return NULL;
    struct ledger_counts counts = ledger_list(ledger, tenants, TENANTS_LISTED, quota_time_now());
    json_t *list = json_array();
    for (int64_t i = 0; i < MIN(counts.tenants, TENANTS_LISTED); i++)
        json_array_append_new(list, describe(span_of(tenants[i].name), SPAN_NONE, &tenants[i].use));
    free(tenants);
    return json_pack("{so so sI sI}", "spend", describe_bill(ledger, &config->spend), "tenants",
                     list, "tenants_tracked", (json_int_t)counts.tenants, "users_tracked",
                     (json_int_t)counts.users);
}

static bool read_query(struct span query, struct buf *tenant, struct buf *user) {
    while (query.len) {
        struct span value = span_cut(&query, '&'), key = span_cut(&value, '=');
        struct buf *name = span_is(key, "tenant") ? tenant : span_is(key, "user") ? user : NULL;
        if (!name || name->len || !query_decode_name(value, true, name))
            return false;
    }
    return tenant->len || !user->len;
}

void status_page_limits(struct worker *worker, struct http_exchange *exchange) {
    struct ledger *ledger = worker->state->commons->ledger;
    struct buf tenant = buf_with_limit(IDENTIFIER_MAX), user = buf_with_limit(IDENTIFIER_MAX);
    ledger_catch_up(ledger, quota_time_now());
    if (!read_query(http_exchange_request(exchange)->query, &tenant, &user)) {
        respond_error(
            worker, exchange,
            api_error_of(CODE_INVALID_REQUEST,
                         SPAN("The query may be tenant=NAME, or tenant=NAME&user=NAME.")));
    } else if (tenant.len) {
        struct use use = ledger_use(ledger, buf_span(&tenant), buf_span(&user), quota_time_now());
        status_page_send(worker, exchange, 200, describe(buf_span(&tenant), buf_span(&user), &use));
    } else {
        status_page_send(worker, exchange, 200, describe_all(ledger, worker->state->config));
    }
    buf_free(&tenant);
    buf_free(&user);
}
