/* Setting, showing and deleting tenants. */
#include <stdlib.h>

#include "app/admin/manage_handler.h"
#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "services/auth/deletions.h"
#include "services/auth/tenant_settings.h"
#include "services/cache/valkey_store.h"
#include "services/cluster/cluster.h"
#include "services/quota/spend_flusher.h"

#define DELETION_WAIT_NS (10 * NS_PER_S)
#define DELETION_POLL_NS (200 * NS_PER_MS)

struct tenant_handler {
    struct manage_handler base;
    /* The rest is for a deletion. */
    int64_t keys_revoked, answer_at, poll_at;
    bool is_deleted;
    size_t space; /* of Valkey's keys */
    struct valkey_request request;
};

/* NULL if none are stored. */
static json_t *load_settings(struct database *db, struct span tenant) {
    struct statement *row = tenant_query(db, tenant);
    json_t *settings = NULL;
    if (statement_step(row)) {
        struct span text = statement_bytes(row, 1);
        if (!(settings = json_loadb(text.at, text.len, 0, NULL)))
            database_fail(db, DATABASE_BAD_ROW);
    }
    statement_free(row);
    return settings;
}

/* `stored` may be NULL. */
static json_t *describe(const struct config *config, struct span name, json_t *stored) {
    struct tenant_settings settings = tenant_settings_read(stored);
    const struct tenant *listed = config_tenant(config, name);
    struct tenant_plan plan = {.tier = listed ? *listed->tier : *config->default_tier};
    tenant_settings_adjust(&settings, config, false, &plan);
    return json_pack("{so ss sb so so}", "name", manage_text(name), "tier",
                     settings.tier ? settings.tier : plan.tier.name, "suspended", plan.is_suspended,
                     "limits", tenant_settings_describe(&plan.tier), "settings",
                     stored ? json_incref(stored) : json_object());
}

static bool has_key_in_file(const struct config *config, struct span tenant) {
    for (size_t i = 0; i < config->key_count; i++)
        if (config->keys[i].tenant && span_is(tenant, config->keys[i].tenant))
            return true;
    return false;
}

static void show(struct manage_handler *m, struct database *db) {
    const struct config *config = m->handler.config;
    json_t *settings = load_settings(db, m->tenant);
    if (settings || config_tenant(config, m->tenant) || has_key_in_file(config, m->tenant))
        manage_answer(m, describe(config, m->tenant, settings));
    else
        REFUSE(m, CODE_NOT_FOUND, "There is no such tenant, in the database or the file.");
    json_decref(settings);
}

static void list(struct manage_handler *m, struct database *db) {
    json_t *tenants = json_array();
    struct statement *rows = m->tenant.at ? tenant_query(db, m->tenant)
                                          : tenants_query_list(db, m->cursor, m->limit + 1);
    while (statement_step(rows)) {
        struct span text = statement_bytes(rows, 1);
        json_t *settings = json_loadb(text.at, text.len, 0, NULL);
        json_array_append_new(tenants,
                              describe(m->handler.config, statement_bytes(rows, 0), settings));
        json_decref(settings);
    }
    statement_free(rows);
    manage_answer_list(m, "tenants", tenants, "name");
}

static void save(struct manage_handler *m, struct database *db, json_t *settings) {
    char *text = json_dumps(settings, JSON_COMPACT | JSON_REAL_PRECISION(15));
    if (!text)
        database_fail(db, DATABASE_NO_MEMORY);
    tenant_put(db, m->tenant, span_of(text),
               manage_audit(m, db, "tenant.set", json_incref(m->handler.json)));
    free(text);
}

/* A repeat is no change, so it is not logged. */
static void put(struct manage_handler *m, struct database *db) {
    json_t *before = load_settings(db, m->tenant);
    json_t *settings = before ? json_deep_copy(before) : json_object();
    struct error error;
    if (!before && key_index_tenant_count(m->handler.state->commons->keys) >= KEY_INDEX_MAX) {
        REFUSE(m, CODE_OVERLOADED, "pacer holds %d tenants, which is the most. Delete some.",
               KEY_INDEX_MAX);
    } else if (tenant_settings_merge(settings, m->handler.json, m->handler.config, &error)) {
        bool has_changed = !json_equal(before, settings);
        if (has_changed)
            save(m, db, settings);
        handler_tell_change(&m->handler, has_changed);
        manage_answer(m, describe(m->handler.config, m->tenant, settings));
    } else {
        REFUSE(m, CODE_INVALID_REQUEST, "%s.", error.message);
    }
    json_decref(settings);
    json_decref(before);
}

static void delete_data(struct manage_handler *m, struct database *db) {
    deletion_add(db, m->tenant, manage_audit(m, db, "tenant.delete_data", json_object()));
}

/* The file's keys cannot be revoked from here, so their tenant is left suspended. */
static void delete_tenant(struct manage_handler *m, struct database *db) {
    struct audit_mark change = manage_audit(m, db, "tenant.delete", json_object());
    bool stays = has_key_in_file(m->handler.config, m->tenant);
    ((struct tenant_handler *)m)->keys_revoked = keys_revoke_all(db, m->tenant, change);
    tenant_put(db, m->tenant, stays ? SPAN("{\"suspended\":true}") : SPAN(""), change);
    deletion_add(db, m->tenant, change);
}

static void look_at_deletion(struct manage_handler *m, struct database *db) {
    struct deletion deletion;
    ((struct tenant_handler *)m)->is_deleted =
        deletion_find(db, m->tenant, &deletion) && deletion.passes > 0;
}

static bool await_deletion(struct handler *h) {
    struct tenant_handler *t = (struct tenant_handler *)h;
    int64_t now = clock_now();
    if (t->is_deleted || now >= t->answer_at || http_exchange_is_gone(h->exchange) ||
        http_exchange_is_draining(h->exchange)) {
        h->status = t->is_deleted ? 200 : 202;
        manage_answer(&t->base, json_pack("{so sI ss}", "name", manage_text(t->base.tenant),
                                          "keys_revoked", (json_int_t)t->keys_revoked, "data",
                                          t->is_deleted ? "deleted" : "deleting"));
        return false;
    }
    if (now < t->poll_at) {
        timer_wake_by(h->worker->loop, &h->timer, t->poll_at);
        return true;
    }
    t->poll_at = now + DELETION_POLL_NS;
    return manage_ask_to_read(&t->base, look_at_deletion, await_deletion);
}

static const char *const valkey_spaces[] = {CACHE_NAMESPACE, IDEMPOTENCY_NAMESPACE};

static bool take_valkey_reply(struct handler *h);

static bool clear_valkey_from(struct tenant_handler *t, int64_t cursor) {
    struct handler *h = &t->base.handler;
    struct valkey *valkey = h->worker->valkey;
    valkey_request_end(&t->request);
    if (!valkey || t->space == COUNT(valkey_spaces)) {
        h->step = await_deletion;
        return await_deletion(h);
    }
    char pattern[IDENTIFIER_MAX + 2];
    snprintf(pattern, sizeof pattern, "%.*s\n", SPAN_ARG(t->base.tenant));
    struct valkey_channel channel = valkey_channel(valkey, SPAN(INVALIDATIONS_CHANNEL));
    valkey_store_invalidate(
        &(struct valkey_store){valkey, valkey_spaces[t->space], h->config->limits.cache},
        &t->request, span_of(pattern), VALKEY_NUMBER(cursor), span_of(channel.text));
    h->step = take_valkey_reply;
    return take_valkey_reply(h);
}

static bool take_valkey_reply(struct handler *h) {
    struct tenant_handler *t = (struct tenant_handler *)h;
    if (t->request.waits)
        return true;
    if (!t->request.reply)
        return handler_refuse(h, CODE_OVERLOADED,
                              "The rest is being deleted, but Valkey is down, and may keep this "
                              "tenant's cached answers. Send this again later.");
    int64_t cursor = valkey_number(valkey_item(t->request.reply, 0), 0);
    t->space += !cursor;
    return clear_valkey_from(t, cursor);
}

static void let_go(struct handler *h) {
    valkey_request_end(&((struct tenant_handler *)h)->request);
}

static bool follow_deletion(struct handler *h) {
    struct tenant_handler *t = (struct tenant_handler *)h;
    h->on_end = let_go;
    t->request.wake = &h->wake;
    t->answer_at = clock_now() + DELETION_WAIT_NS;
    return clear_valkey_from(t, 0);
}

static bool read_name(struct manage_handler *m) {
    struct span name = query_decode(&m->handler, m->handler.id, false);
    if (!name.at)
        return REFUSE(m, CODE_INVALID_REQUEST,
                      "A tenant's name must be text of 1 to %d bytes, percent-encoded in the path.",
                      IDENTIFIER_MAX);
    return query_expect(&m->handler, NULL, 0) && manage_choose_tenant(m, name);
}

/* Or a customer could raise its own limits. */
static bool may_change(struct manage_handler *m) {
    const struct access_key *key = m->handler.key;
    return (!key->tenant && !key->workflow_count) ||
           REFUSE(m, CODE_FORBIDDEN,
                  "A key that is bound to a tenant or to workflows cannot change tenants.");
}

/* A new limit counts all that has been spent so far. */
static bool count_spend(struct handler *h) {
    ledger_catch_up(h->state->commons->ledger, quota_time_now());
    return false;
}

static bool serve_put(struct handler *h) {
    struct manage_handler *m = (struct manage_handler *)h;
    return may_change(m) && manage_reaches_all_nodes(m) && read_name(m) &&
           query_read_body(h, NULL, 0) && manage_ask(m, put, count_spend);
}

static bool serve_delete(struct handler *h) {
    struct manage_handler *m = (struct manage_handler *)h;
    return may_change(m) && read_name(m) && manage_ask(m, delete_tenant, follow_deletion);
}

static bool serve_delete_data(struct handler *h) {
    struct manage_handler *m = (struct manage_handler *)h;
    return may_change(m) && read_name(m) && manage_ask(m, delete_data, follow_deletion);
}

static bool serve_show(struct handler *h) {
    struct manage_handler *m = (struct manage_handler *)h;
    return read_name(m) && manage_ask_to_read(m, show, NULL);
}

static bool serve_list(struct handler *h) {
    struct manage_handler *m = (struct manage_handler *)h;
    return manage_read_list_query(m, "after", false) && manage_ask_to_read(m, list, NULL);
}

#define SERVE(step) step, .size = sizeof(struct tenant_handler)

const struct route tenant_routes[] = {
    {"GET", "/pacer/tenants/?", ACCESS_ADMIN_OR_MANAGE, SERVE(serve_list)},
    {"GET", "/pacer/tenants/*", ACCESS_ADMIN_OR_MANAGE, SERVE(serve_show)},
    {"PUT", "/pacer/tenants/*", ACCESS_MANAGE, SERVE(serve_put)},
    {"DELETE", "/pacer/tenants/*", ACCESS_MANAGE, SERVE(serve_delete)},
    {"DELETE", "/pacer/tenants/*/data", ACCESS_MANAGE, SERVE(serve_delete_data)},
    {0},
};
