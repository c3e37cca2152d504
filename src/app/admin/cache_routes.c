#include "app/admin/cache_routes.h"

#include "app/admin/cache_handler.h"
#include "app/admin/query.h"
#include "call/auth.h"
#include "call/rate_limit.h"
#include "lib/base/text.h"
#include "services/cache/scope.h"

#define MEMO_PATH "/pacer/memo/"

enum name { WORKFLOW, TENANT, ROLE, USER, TIER, RISK, NAME_COUNT };
static const char *const names[] = {"workflow", "tenant",     "role",       "user",
                                    "tier",     "risk",       "run",        "difficulty",
                                    "status",   "elapsed-ms", "deadline-ms"};

/* One request, while it is answered. */
struct visit {
    struct worker *worker;
    struct http_exchange *exchange;
    const struct http_request *request;
    const struct access_key *key;
    const struct workflow *workflow; /* NULL if none is named */
    struct span given[NAME_COUNT];
    struct buf decoded[TENANT + 1], memo;
    enum code code;
    struct error why;
};

#define REFUSE(visit, cause, ...) ((visit)->code = (cause), FAIL(&(visit)->why, __VA_ARGS__))

static bool take(struct visit *v, int name, struct span value) {
    if (!text_is_identifier(value))
        return REFUSE(v, CODE_INVALID_REQUEST, "The %s must be text of 1 to %d bytes.", names[name],
                      IDENTIFIER_MAX);
    if (v->given[name].at && !span_equal(v->given[name], value))
        return REFUSE(v, CODE_INVALID_REQUEST, "The request names more than one %s.", names[name]);
    v->given[name] = value;
    return true;
}

/* The headers that only a call has a use for may stay, as apps set them once for a client. */
static bool read_headers(struct visit *v) {
    const struct http_head *head = v->request->head;
    for (size_t i = 0; i < head->header_count; i++) {
        struct span header = head->headers[i].name;
        if (!span_starts(header, "x-pacer-"))
            continue;
        int name = span_index(span_after(header, strlen("x-pacer-")), names, COUNT(names));
        if (name == NONE)
            return REFUSE(v, CODE_INVALID_REQUEST, "The header %.*s is unknown. Remove it.",
                          SPAN_ARG(span_head(header, 80)));
        if (name < NAME_COUNT && !take(v, name, head->headers[i].value))
            return false;
    }
    return true;
}

static bool read_query(struct visit *v) {
    for (struct span query = v->request->query; query.len;) {
        struct span value = span_cut(&query, '&');
        int name = span_index(span_cut(&value, '='), names, COUNT(v->decoded));
        if (name == NONE || v->decoded[name].len ||
            !query_decode_name(value, true, &v->decoded[name]))
            return REFUSE(v, CODE_INVALID_REQUEST,
                          "The query may have workflow=NAME and tenant=NAME, once each.");
        if (!take(v, name, buf_span(&v->decoded[name])))
            return false;
    }
    return true;
}

static bool check_bound(struct visit *v) {
    struct span own = span_of(v->key ? v->key->tenant : NULL);
    if (!own.at)
        return true;
    if (v->given[TENANT].at && !span_equal(v->given[TENANT], own))
        return REFUSE(v, CODE_FORBIDDEN, "This key speaks only for the tenant \"%s\".", own.at);
    v->given[TENANT] = own;
    return (!v->given[ROLE].at && !v->given[TIER].at && !v->given[RISK].at) ||
           REFUSE(v, CODE_FORBIDDEN,
                  "This key is bound to a tenant, so it cannot set a role, tier or risk.");
}

static bool find_workflow(struct visit *v) {
    struct span name = v->given[WORKFLOW];
    if (!(v->workflow = config_workflow(v->worker->state->config, name)))
        return REFUSE(v, CODE_UNKNOWN_WORKFLOW, "There is no workflow \"%.*s\".", SPAN_ARG(name));
    return !v->key || access_key_allows(v->key, v->workflow) ||
           REFUSE(v, CODE_FORBIDDEN, "This key may not use the workflow \"%s\".",
                  v->workflow->name);
}

static bool invalidate(struct visit *v) {
    if (v->given[WORKFLOW].at && !find_workflow(v))
        return false;
    bool is_restricted = v->key && !v->workflow;
    cache_visit_invalidate(v->worker, v->exchange, v->given[TENANT],
                           is_restricted ? v->key->workflows : &v->workflow,
                           is_restricted ? v->key->workflow_count : v->workflow != NULL);
    return true;
}

static bool find_place(struct visit *v, struct cache_key *place) {
    if (!query_decode_name(span_after(v->request->path, strlen(MEMO_PATH)), false, &v->memo))
        return REFUSE(v, CODE_INVALID_REQUEST, "A memo's key must be text of 1 to %d bytes.",
                      IDENTIFIER_MAX);
    for (int name = WORKFLOW; name <= TENANT; name++)
        v->given[name] = v->given[name].at ? v->given[name] : SPAN("default");
    if (!find_workflow(v))
        return false;
    const struct cache_settings *settings = &v->workflow->budget.cache;
    struct asker asker = {v->given[TENANT], v->given[WORKFLOW], v->given[ROLE], v->given[USER]};
    const char *scope = names[settings->scope == CACHE_PER_USER ? USER : ROLE];
    if (settings->ttl_ms == NONE)
        return REFUSE(v, CODE_INVALID_REQUEST,
                      "The workflow \"%s\" has no cache. Name another in x-pacer-workflow, or give "
                      "it cache: {ttl: ...}.",
                      v->workflow->name);
    if (scope_missing(settings->scope, asker.role, asker.user))
        return REFUSE(v, CODE_INVALID_REQUEST,
                      "The cache of the workflow \"%s\" has the scope %s. Send x-pacer-%s.",
                      v->workflow->name, scope, scope);
    struct hasher *h = worker_hasher(v->worker);
    *place = (struct cache_key){.tenant = asker.tenant, .workflow = asker.workflow};
    if (h) {
        hasher_start(h, "memo");
        scope_add(h, settings, &asker);
        hasher_add(h, buf_span(&v->memo));
    }
    return (h && hasher_finish(h, &place->digest)) ||
           REFUSE(v, CODE_OVERLOADED, "pacer is out of memory.");
}

static bool serve_memo(struct visit *v) {
    struct cache_key place;
    if (!find_place(v, &place))
        return false;
    int64_t ttl_ms = v->workflow->budget.cache.ttl_ms;
    bool writes = span_is(v->request->method, "PUT");
    if (writes && !rate_limit_admit(v->worker, v->exchange, place.tenant))
        return true;
    if (writes)
        cache_visit_put(v->worker, v->exchange, &place, ttl_ms);
    else if (span_is(v->request->method, "GET"))
        cache_visit_get(v->worker, v->exchange, &place, ttl_ms);
    else
        cache_visit_remove(v->worker, v->exchange, &place);
    return true;
}

bool cache_routes_match(const struct http_request *request) {
    static const char *const methods[] = {"PUT", "GET", "DELETE"};
    if (span_starts(request->path, MEMO_PATH))
        return span_index(request->method, methods, COUNT(methods)) != NONE;
    return span_is(request->path, "/pacer/cache") && span_is(request->method, "DELETE");
}

void cache_routes_serve(struct worker *worker, struct http_exchange *exchange,
                        const struct access_key *key) {
    struct buf name = buf_with_limit(IDENTIFIER_MAX);
    struct visit v = {.worker = worker,
                      .exchange = exchange,
                      .request = http_exchange_request(exchange),
                      .key = key,
                      .decoded = {name, name},
                      .memo = name};
    bool is_memo = span_starts(v.request->path, MEMO_PATH);
    if (!read_headers(&v) || !read_query(&v) || !check_bound(&v) ||
        !(is_memo ? serve_memo(&v) : invalidate(&v)))
        respond_error(worker, exchange, api_error_of(v.code, span_of(v.why.message)));
    buf_free(&v.decoded[WORKFLOW]);
    buf_free(&v.decoded[TENANT]);
    buf_free(&v.memo);
}
