/* GET /pacer/usage: a tenant's part of the ledger, and what is left of its limits. */
#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "lib/base/text.h"
#include "lib/json/write.h"
#include "services/auth/auth.h"
#include "services/quota/spend_flusher.h"
#include "services/quota/usage_report.h"
#include "services/runs/runs.h"

/* A key that is no admin's shares the reader threads with the operator. */
enum { READS_PER_S = 50 };

/* The limits of a tenant, a user or the whole bill, and what this node knows of their use. */
struct limited_use {
    struct quota quota;
    struct use use;
};

struct usage_handler {
    struct handler handler;
    struct ledger_query query;
    bool is_csv;
    struct span tier;
    struct limited_use own, user;
};

/* The ledger trails this node's memory, but has what that has forgotten or never heard. */
static void add_limits(struct usage_handler *u, struct limited_use *limited, struct span user) {
    struct use *use = &limited->use;
    struct spend_total stored = {u->query.tenant, user, .day = use->day};
    if (quota_caps_spend(&limited->quota))
        ledger_read_total(u->handler.db, &stored);
    use->spent_today = MAX(use->spent_today, stored.today);
    use->spent_this_month = MAX(use->spent_this_month, stored.month);
    usage_add_limits(&u->handler.body, &limited->quota, use);
}

static void read_usage(struct handler *h) {
    struct usage_handler *u = (struct usage_handler *)h;
    struct buf *out = &h->body;
    if (u->is_csv) {
        usage_add_csv(out, h->db, &u->query);
        return;
    }
    buf_add_text(out, "{\"tenant\":");
    jwrite_string(out, u->query.tenant);
    buf_add_text(out, ",\"user\":");
    jwrite_string(out, u->query.user);
    buf_add_text(out, ",\"tier\":");
    jwrite_string(out, u->tier);
    buf_add_text(out, ",\"limits\":");
    add_limits(u, &u->own, SPAN_NONE);
    buf_add_text(out, ",\"user_limits\":");
    if (u->query.user.at)
        add_limits(u, &u->user, u->query.user);
    else
        buf_add_text(out, "null");
    buf_add_char(out, ',');
    usage_add_json(out, h->db, &u->query);
    buf_add_text(out, "}\n");
}

static bool read_query(struct usage_handler *u) {
    static const char *const names[] = {"tenant", "user", "by", "from", "to", "since", "format"};
    struct handler *h = &u->handler;
    struct error error;
    if (!query_expect(h, names, COUNT(names)) || !query_format(h, "pacer-usage.csv", &u->is_csv))
        return false;
    const char *by = query_get(h, "by");
    if (!usage_choose_labels(&u->query, by ? by : "tenant", &error))
        return query_refuse(h, "by", &error);
    struct period_words days = {query_get(h, "since"), query_get(h, "from"), query_get(h, "to"),
                                ""};
    return usage_choose_days(&u->query, &days, &error) ||
           REFUSE(u, CODE_INVALID_REQUEST, "%s.", error.message);
}

/* The tenant stays absent for an admin who asks about everyone. */
static bool choose_names(struct usage_handler *u) {
    struct handler *h = &u->handler;
    struct span own = span_of(h->key ? h->key->tenant : NULL);
    struct span named = span_of(query_get(h, "tenant"));
    named = named.at ? named : http_header(h->request->head, "x-pacer-tenant");
    if (named.at && !text_is_identifier(named))
        return REFUSE(u, CODE_INVALID_REQUEST, "x-pacer-tenant must be text of 1 to %d bytes.",
                      IDENTIFIER_MAX);
    if (!auth_is_admin(h->config, h->key)) {
        own = own.at ? own : SPAN("default");
        if (named.at && !span_equal(named, own))
            return REFUSE(u, CODE_FORBIDDEN,
                          "This key sees only the use of the tenant \"%s\". Another's needs a key "
                          "with admin: true.",
                          own.at);
    }
    u->query.tenant = arena_copy(&h->arena, named.at ? named : own);
    u->query.user = span_of(query_get(h, "user"));
    if (h->arena.failed)
        return handler_out_of_memory(h);
    return u->query.tenant.at || !u->query.user.at ||
           REFUSE(u, CODE_INVALID_REQUEST, "Each tenant has its own users. Give tenant too.");
}

static bool check_rate(struct usage_handler *u) {
    struct handler *h = &u->handler;
    int64_t wait = auth_is_admin(h->config, h->key)
                       ? 0
                       : runs_pace(h->state->commons->runs, u->query.tenant,
                                   RUN_PARTS_PER_S / READS_PER_S, clock_now());
    h->retry_after_s = wait / NS_PER_S + 1;
    return !wait ||
           REFUSE(u, CODE_RATE_LIMITED,
                  "A tenant may ask for its use %d times a second. Ask less often.", READS_PER_S);
}

static void look_up_limits(struct usage_handler *u) {
    struct handler *h = &u->handler;
    struct ledger *ledger = h->state->commons->ledger;
    struct span tenant = u->query.tenant;
    struct quota_time time = quota_time_now();
    u->own = (struct limited_use){h->config->spend, ledger_use(ledger, tenant, SPAN_NONE, time)};
    if (!tenant.at)
        return;
    struct tier tier = auth_plan(&h->state->auth, tenant, SPAN_NONE).tier;
    u->tier = arena_copy(&h->arena, span_of(tier.name));
    u->own.quota = tier.per_tenant;
    u->user = (struct limited_use){tier.per_user, ledger_use(ledger, tenant, u->query.user, time)};
}

static bool serve_usage(struct handler *h) {
    struct usage_handler *u = (struct usage_handler *)h;
    if (!read_query(u) || !choose_names(u) || !check_rate(u))
        return false;
    look_up_limits(u);
    return handler_read(h, read_usage, NULL);
}

const struct route usage_routes[] = {
    {"GET HEAD", "/pacer/usage", ACCESS_KEY, serve_usage, .size = sizeof(struct usage_handler),
     .layout = &ledger_layout},
    {0},
};
