/* Memos, and invalidation. The cache is this node's, or in a cluster Valkey's. */
#include <inttypes.h>
#include <math.h>

#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "call/rate_limit.h"
#include "lib/base/text.h"
#include "services/cache/scope.h"
#include "services/cache/valkey_store.h"
#include "services/cluster/cluster.h"

struct cache_handler {
    struct handler handler;
    struct span given[CALLER_NAME_COUNT];
    const struct workflow *workflow; /* NULL if none is named */
    struct cache_key key;
    int64_t ttl_ms;

    struct valkey_store store;
    struct valkey_request request;
    bool (*on_reply)(struct cache_handler *c);
    struct buf patterns; /* left to invalidate, each ending in a NUL */
    int64_t removed;
};

static bool take_name(struct handler *h, int name, struct span value) {
    struct span *given = &((struct cache_handler *)h)->given[name];
    if (!text_is_identifier(value))
        return handler_refuse(h, CODE_INVALID_REQUEST, "The %s must be text of 1 to %d bytes.",
                              caller_names[name], IDENTIFIER_MAX);
    if (given->at && !span_equal(*given, value))
        return handler_refuse(h, CODE_INVALID_REQUEST, "The request names more than one %s.",
                              caller_names[name]);
    *given = value;
    return true;
}

static bool read_query(struct handler *h) {
    struct span given[WORKFLOW + 1] = {0};
    if (!query_read(h, caller_names, COUNT(given), false, given))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The query may have workflow=NAME and tenant=NAME, once each.");
    return (!given[WORKFLOW].at || take_name(h, WORKFLOW, given[WORKFLOW])) &&
           (!given[TENANT].at || take_name(h, TENANT, given[TENANT]));
}

static bool check_bound(struct cache_handler *c) {
    struct span own = span_of(c->handler.key ? c->handler.key->tenant : NULL);
    if (!own.at)
        return true;
    if (c->given[TENANT].at && !span_equal(c->given[TENANT], own))
        return REFUSE(c, CODE_FORBIDDEN, "This key speaks only for the tenant \"%s\".", own.at);
    c->given[TENANT] = own;
    return (!c->given[ROLE].at && !c->given[TIER].at && !c->given[RISK].at) ||
           REFUSE(c, CODE_FORBIDDEN,
                  "This key is bound to a tenant, so it cannot set a role, tier or risk.");
}

static bool find_workflow(struct cache_handler *c) {
    struct span name = c->given[WORKFLOW];
    if (!(c->workflow = config_workflow(c->handler.config, name)))
        return REFUSE(c, CODE_UNKNOWN_WORKFLOW, "There is no workflow \"%.*s\".", SPAN_ARG(name));
    return !c->handler.key || access_key_allows(c->handler.key, c->workflow) ||
           REFUSE(c, CODE_FORBIDDEN, "This key may not use the workflow \"%s\".",
                  c->workflow->name);
}

static void let_go(struct handler *h) {
    struct cache_handler *c = (struct cache_handler *)h;
    valkey_request_end(&c->request);
    buf_free(&c->patterns);
}

static bool begin(struct cache_handler *c) {
    struct handler *h = &c->handler;
    h->on_end = let_go;
    c->store = (struct valkey_store){h->worker->valkey, CACHE_NAMESPACE, h->config->limits.cache};
    c->request.wake = &h->wake;
    return query_read_caller(h, take_name) && read_query(h) && check_bound(c);
}

static bool begin_memo(struct cache_handler *c) {
    if (!begin(c))
        return false;
    struct span memo = query_decode(&c->handler, c->handler.id, false);
    if (!memo.at)
        return REFUSE(c, CODE_INVALID_REQUEST, "A memo's key must be text of 1 to %d bytes.",
                      IDENTIFIER_MAX);
    for (int name = TENANT; name <= WORKFLOW; name++)
        c->given[name] = c->given[name].at ? c->given[name] : SPAN("default");
    if (!find_workflow(c))
        return false;
    const struct cache_settings *settings = &c->workflow->budget.cache;
    struct asker asker = {c->given[TENANT], c->given[WORKFLOW], c->given[ROLE], c->given[USER]};
    const char *scope = caller_names[settings->scope == CACHE_PER_USER ? USER : ROLE];
    if (settings->ttl_ms == NONE)
        return REFUSE(c, CODE_INVALID_REQUEST,
                      "The workflow \"%s\" has no cache. Name another in x-pacer-workflow, or give "
                      "it cache: {ttl: ...}.",
                      c->workflow->name);
    if (scope_missing(settings->scope, asker.role, asker.user))
        return REFUSE(c, CODE_INVALID_REQUEST,
                      "The cache of the workflow \"%s\" has the scope %s. Send x-pacer-%s.",
                      c->workflow->name, scope, scope);
    struct hasher *hasher = worker_hasher(c->handler.worker);
    c->ttl_ms = settings->ttl_ms;
    c->key = (struct cache_key){.tenant = asker.tenant, .workflow = asker.workflow};
    if (hasher) {
        hasher_start(hasher, "memo");
        scope_add(hasher, settings, &asker);
        hasher_add(hasher, memo);
    }
    return (hasher && hasher_finish(hasher, &c->key.digest)) || handler_out_of_memory(&c->handler);
}

static bool check_reply(struct handler *h) {
    struct cache_handler *c = (struct cache_handler *)h;
    return c->request.waits || c->on_reply(c);
}

/* A command that could not be sent ends as one without a reply. */
static bool await_reply(struct cache_handler *c, bool (*on_reply)(struct cache_handler *c)) {
    c->on_reply = on_reply;
    c->handler.step = check_reply;
    return check_reply(&c->handler);
}

static bool has_reply(struct cache_handler *c) {
    return c->request.reply ||
           REFUSE(c, CODE_OVERLOADED,
                  "Valkey is down, so the cache cannot be changed. Try again later.");
}

static bool acknowledge(struct handler *h) {
    return handler_respond(h, 204, "", SPAN(""));
}

static bool refuse_missing(struct handler *h) {
    return handler_refuse(h, CODE_NOT_FOUND,
                          "There is no such memo in this scope, or it has expired.");
}

static bool answer_put(struct handler *h, bool is_kept) {
    if (is_kept)
        return acknowledge(h);
    return handler_refuse(
        h, CODE_BODY_TOO_LARGE,
        "A memo of %zu bytes is over this tenant's share of limits.cache (%" PRId64
        " bytes). Send less, or raise the limit.",
        h->request->body.len, h->config->limits.cache);
}

static bool on_put(struct cache_handler *c) {
    return has_reply(c) && answer_put(&c->handler, valkey_number(c->request.reply, 0));
}

static bool serve_put(struct handler *h) {
    struct cache_handler *c = (struct cache_handler *)h;
    if (!begin_memo(c))
        return false;
    if (!rate_limit_admit(h->worker, h->exchange, c->key.tenant)) {
        h->exchange = NULL;
        return false;
    }
    struct span type = http_header(h->request->head, "content-type");
    int64_t now = clock_now();
    struct cache_entry parts = {.made_at = now,
                                .kept_until = clock_after_ms(now, c->ttl_ms),
                                .cost_usd = NAN,
                                .content_type = text_is_identifier(type) ? type : SPAN_NONE,
                                .body = h->request->body};
    if (c->store.valkey && parts.body.len > VALKEY_ENTRY_MAX)
        return REFUSE(c, CODE_BODY_TOO_LARGE,
                      "In a cluster, a memo holds at most 16 MiB. Send less.");
    if (c->store.valkey) {
        valkey_store_put(&c->store, &c->request, &c->key, &parts, NONE);
        return await_reply(c, on_put);
    }
    struct cache_entry *memo = cache_entry_new(&parts);
    if (!memo)
        return handler_out_of_memory(h);
    bool is_kept = cache_put(h->worker->cache, &c->key, memo, NULL, (size_t)c->store.limit);
    cache_entry_release(memo);
    return answer_put(h, is_kept);
}

/* Takes the reference, and accepts NULL. */
static bool answer_get(struct handler *h, struct cache_entry *memo) {
    if (!memo)
        return refuse_missing(h);
    struct span type =
        memo->content_type.at ? memo->content_type : SPAN("application/octet-stream");
    /* A browser must not run what a caller stored as a page of pacer's own. */
    handler_format_headers(h,
                           "content-type: %.*s\r\ncontent-security-policy: sandbox\r\n"
                           "x-content-type-options: nosniff\r\ncache-control: no-store\r\n",
                           SPAN_ARG(type));
    handler_respond(h, 200, h->headers, memo->body);
    cache_entry_release(memo);
    return false;
}

static bool on_got(struct cache_handler *c) {
    return answer_get(&c->handler, valkey_store_found(c->request.reply, 0, clock_now()));
}

static bool serve_get(struct handler *h) {
    struct cache_handler *c = (struct cache_handler *)h;
    int64_t now = clock_now();
    if (!begin_memo(c))
        return false;
    if (!c->store.valkey)
        return answer_get(
            h, cache_get(h->worker->cache, &c->key.digest, now - c->ttl_ms * NS_PER_MS, now));
    valkey_store_look(
        &c->store, &c->request, &c->key,
        &(struct valkey_store_query){&c->key.digest, 1, c->ttl_ms, .usable_ms = c->ttl_ms});
    return await_reply(c, on_got);
}

static bool on_removed(struct cache_handler *c) {
    return has_reply(c) &&
           (valkey_number(c->request.reply, 0) ? acknowledge : refuse_missing)(&c->handler);
}

static bool serve_remove(struct handler *h) {
    struct cache_handler *c = (struct cache_handler *)h;
    if (!begin_memo(c))
        return false;
    if (!c->store.valkey)
        return cache_remove(h->worker->cache, &c->key.digest, clock_now()) ? acknowledge(h)
                                                                           : refuse_missing(h);
    valkey_store_remove(&c->store, &c->request, &c->key);
    return await_reply(c, on_removed);
}

static bool answer_invalidation(struct handler *h, int64_t removed) {
    return handler_respond_json(h, 200, json_pack("{sI}", "removed", (json_int_t)removed));
}

static bool on_scanned(struct cache_handler *c);

static bool scan_from(struct cache_handler *c, int64_t cursor) {
    struct valkey_channel channel = valkey_channel(c->store.valkey, SPAN(INVALIDATIONS_CHANNEL));
    valkey_request_end(&c->request);
    if (!c->patterns.failed)
        valkey_store_invalidate(&c->store, &c->request, span_of(c->patterns.data),
                                VALKEY_NUMBER(cursor), span_of(channel.text));
    return await_reply(c, on_scanned);
}

static bool on_scanned(struct cache_handler *c) {
    if (!has_reply(c))
        return false;
    int64_t cursor = valkey_number(valkey_item(c->request.reply, 0), 0);
    c->removed += valkey_number(valkey_item(c->request.reply, 1), 0);
    if (!cursor)
        buf_drop(&c->patterns, strlen(c->patterns.data) + 1);
    return c->patterns.len ? scan_from(c, cursor) : answer_invalidation(&c->handler, c->removed);
}

/* Without a workflow it is for all that the key may use, and without a tenant for all tenants. */
static bool serve_invalidation(struct handler *h) {
    struct cache_handler *c = (struct cache_handler *)h;
    if (!begin(c) || (c->given[WORKFLOW].at && !find_workflow(c)))
        return false;
    bool is_by_key = h->key && !c->workflow;
    const struct workflow *const *workflows = is_by_key ? h->key->workflows : &c->workflow;
    size_t count = is_by_key ? h->key->workflow_count : c->workflow != NULL, removed = 0;
    struct span tenant = c->given[TENANT];
    c->patterns = buf_with_limit(MIB);
    for (size_t i = 0; i < MAX(count, 1); i++) {
        struct span workflow = count ? span_of(workflows[i]->name) : SPAN_NONE;
        removed += cache_invalidate(h->worker->cache, tenant, workflow);
        buf_printf(&c->patterns, "%.*s\n%.*s%c", SPAN_ARG(tenant), SPAN_ARG(workflow), '\0');
    }
    return c->store.valkey ? scan_from(c, 0) : answer_invalidation(h, (int64_t)removed);
}

const struct route cache_routes[] = {
    {"PUT", "/pacer/memo/**", ACCESS_KEY, serve_put, .size = sizeof(struct cache_handler)},
    {"GET", "/pacer/memo/**", ACCESS_KEY, serve_get, .size = sizeof(struct cache_handler)},
    {"DELETE", "/pacer/memo/**", ACCESS_KEY, serve_remove, .size = sizeof(struct cache_handler)},
    {"DELETE", "/pacer/cache", ACCESS_KEY, serve_invalidation,
     .size = sizeof(struct cache_handler)},
    {0},
};
