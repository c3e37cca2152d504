/* GET /pacer/limits: what each tenant has used of its limits, and whether one of them blocks it. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "core/policy/quota/allowance.h"
#include "core/trace/form.h"
#include "services/quota/spend_flusher.h"
#include "services/quota/usage_report.h"

enum { LIST_DEFAULT = 200, LIST_MAX = 1000 };

struct ranked_tenant {
    struct span name; /* in the arena */
    int64_t spent;
    bool is_blocked;
};

struct limits_handler {
    struct handler handler;
    struct quota_time time;
    int64_t offset, limit, blocked;
    struct buf ranked;
};

/* The limit that refuses its calls for longest, or NULL. A limit on spend can do so just short of
 * its end. */
static const char *blocking_limit(const struct quota *quota, const struct standing *standing) {
    for (int key = QUOTA_KEY_COUNT; key--;) {
        struct allowance allowance = quota_allowance(quota, &standing->use, key, 0);
        if (allowance.limit != NONE &&
            allowance.remaining <= (key >= QUOTA_DAY ? standing->refused_with : 0))
            return quota_key_names[key];
    }
    return NULL;
}

static void add_name(struct buf *out, const char *before, struct span name) {
    buf_add_text(out, before);
    form_add_string_or_null(out, name);
}

/* The last members of an object, and its closing brace. */
static void add_standing(struct buf *out, const struct quota *quota, struct standing standing) {
    const struct use *use = &standing.use;
    buf_printf(out,
               ",\"in_flight\":%" PRId64
               ",\"usd_held\":%s,\"usd_today\":%s,\"usd_this_month\":%s,\"limits\":",
               use->in_flight, quota_usd_text(use->held).text,
               quota_usd_text(use->spent_today).text, quota_usd_text(use->spent_this_month).text);
    usage_add_limits(out, quota, use);
    add_name(out, ",\"blocked_by\":", span_of(blocking_limit(quota, &standing)));
    buf_add_char(out, '}');
}

/* `user` may be absent. */
static void add_tenant(struct limits_handler *l, struct span tenant, struct span user) {
    struct buf *out = &l->handler.body;
    const struct state *state = l->handler.state;
    struct tenant_plan plan = auth_plan(&state->auth, tenant, SPAN_NONE);
    struct standing standing = ledger_standing(state->commons->ledger, tenant, user, l->time);
    add_name(out, "{\"tenant\":", tenant);
    if (user.at)
        add_name(out, ",\"user\":", user);
    add_name(out, ",\"tier\":", span_of(plan.tier.name));
    buf_printf(out, ",\"suspended\":%s,\"requests\":%.0f,\"tokens\":%.0f",
               plan.is_suspended ? "true" : "false", ceil(standing.use.requests.level),
               ceil(standing.use.tokens.level));
    add_standing(out, user.at ? &plan.tier.per_user : &plan.tier.per_tenant, standing);
}

static void add_bill(struct limits_handler *l) {
    struct buf *out = &l->handler.body;
    const struct quota *quota = &l->handler.config->spend;
    if (!quota_caps_spend(quota)) {
        buf_add_text(out, "null");
        return;
    }
    buf_add_text(out, "{\"usd_per_day\":");
    form_add_decimal(out, quota->usd_per_day, 9);
    buf_add_text(out, ",\"usd_per_month\":");
    form_add_decimal(out, quota->usd_per_month, 9);
    add_standing(out, quota,
                 ledger_standing(l->handler.state->commons->ledger, SPAN_NONE, SPAN_NONE, l->time));
}

static void rank(void *context, struct span tenant, struct standing standing) {
    struct limits_handler *l = context;
    struct tenant_plan plan = auth_plan(&l->handler.state->auth, tenant, SPAN_NONE);
    struct ranked_tenant ranked = {arena_copy(&l->handler.arena, tenant),
                                   standing.use.spent_this_month,
                                   blocking_limit(&plan.tier.per_tenant, &standing) != NULL};
    l->blocked += ranked.is_blocked;
    buf_add(&l->ranked, (struct span){(const char *)&ranked, sizeof ranked});
}

static int by_rank(const void *one, const void *other) {
    const struct ranked_tenant *a = one, *b = other;
    if (a->is_blocked != b->is_blocked)
        return b->is_blocked - a->is_blocked;
    return a->spent != b->spent ? COMPARE(b->spent, a->spent) : strcmp(a->name.at, b->name.at);
}

static void list(struct handler *h) {
    struct limits_handler *l = (struct limits_handler *)h;
    struct ledger *ledger = h->state->commons->ledger;
    l->ranked = buf_with_limit(64 * MIB);
    ledger_visit_tenants(ledger, rank, l, l->time);
    h->body.failed |= l->ranked.failed || h->arena.failed;
    struct ranked_tenant *all = (void *)l->ranked.data;
    int64_t count = h->body.failed ? 0 : (int64_t)(l->ranked.len / sizeof *all);
    if (count)
        qsort(all, (size_t)count, sizeof *all, by_rank);
    buf_add_text(&h->body, "{\"spend\":");
    add_bill(l);
    buf_add_text(&h->body, ",\"tenants\":[");
    for (int64_t i = l->offset; i < MIN(l->offset + l->limit, count); i++) {
        buf_add_text(&h->body, i > l->offset ? "," : "");
        add_tenant(l, all[i].name, SPAN_NONE);
    }
    buf_printf(&h->body,
               "],\"tenants_tracked\":%" PRId64 ",\"tenants_blocked\":%" PRId64
               ",\"users_tracked\":%" PRId64 "}",
               count, l->blocked, ledger_count(ledger).users);
    buf_free(&l->ranked);
}

static bool serve_limits(struct handler *h) {
    static const char *const names[] = {"tenant", "user", "limit", "offset"};
    struct limits_handler *l = (struct limits_handler *)h;
    l->limit = LIST_DEFAULT;
    if (!query_expect(h, names, COUNT(names)) || !query_count(h, "limit", 1, LIST_MAX, &l->limit) ||
        !query_count(h, "offset", 0, INT32_MAX, &l->offset))
        return false;
    struct span tenant = span_of(query_get(h, "tenant")), user = span_of(query_get(h, "user"));
    if (user.at && !tenant.at)
        return REFUSE(l, CODE_INVALID_REQUEST, "Each tenant has its own users. Give tenant too.");
    ledger_catch_up(h->state->commons->ledger, l->time = quota_time_now());
    if (!tenant.at)
        return handler_offload(h, list, NULL) ||
               REFUSE(l, CODE_OVERLOADED, "Too many queries are waiting. Try again shortly.");
    add_tenant(l, tenant, user);
    return false;
}

const struct route limit_routes[] = {
    {"GET HEAD", "/pacer/limits", ACCESS_ADMIN, serve_limits,
     .size = sizeof(struct limits_handler)},
    {0},
};
