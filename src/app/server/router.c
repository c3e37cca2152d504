#include "app/server/router.h"

#include <ctype.h>

#include "app/admin/batch_choice.h"
#include "app/admin/routes.h"
#include "app/server/own_address.h"
#include "call/gateway.h"
#include "call/passthrough.h"
#include "call/respond.h"
#include "lib/base/text.h"

static const struct route *const tables[] = {
    status_routes, dashboard_routes, setup_routes,        metric_routes,      report_routes,
    trace_routes,  job_routes,       job_stream_routes,   job_submit_routes,  key_routes,
    tenant_routes, batch_routes,     batch_create_routes, file_upload_routes, cache_routes,
    run_routes,    usage_routes,     otlp_routes,         experiment_routes,  limit_routes,
    whatif_routes};

/* `path` is what follows "/v1". */
static bool find_api(struct span path, enum api *api, bool *counting) {
    if (span_ends(path, "/"))
        path.len--;
    *counting = true;
    if (span_is(path, "/messages/count_tokens"))
        *api = API_MESSAGES;
    else if (span_is(path, "/responses/input_tokens"))
        *api = API_RESPONSES;
    else
        *counting = false;
    int index = span_is(path, "/responses/compact") ? API_RESPONSES
                                                    : span_index(path, api_paths, API_COUNT);
    if (index != NONE)
        *api = (enum api)index;
    return index != NONE || *counting;
}

static void add_decoded(struct buf *out, struct span path) {
    while (path.len) {
        char c = text_take_percent_decoded(&path);
        buf_add_char(out, (char)(c == '\\' ? '/' : tolower((unsigned char)c)));
    }
}

/* An upstream may tidy a path, so one that could leave /v1 or become a call is not relayed. */
static bool is_safe_to_relay(struct worker *worker, struct span method, struct span path) {
    buf_clear(&worker->output);
    add_decoded(&worker->output, path);
    struct span decoded = buf_span(&worker->output), rest = span_after(decoded, 1);
    while (rest.len) {
        struct span segment = span_cut(&rest, '/');
        if (segment.len == 0 || span_is(segment, ".") || span_starts(segment, ".."))
            return false;
    }
    enum api api;
    bool counting;
    return !worker->output.failed &&
           !(span_is(method, "POST") && find_api(span_cut(&decoded, ';'), &api, &counting));
}

static void answer_preflight(struct worker *worker, struct http_exchange *exchange) {
    const struct http_head *head = http_exchange_request(exchange)->head;
    struct span asked = http_header(head, "access-control-request-headers");
    struct buf *headers = &worker->output;
    buf_clear(headers);
    buf_add_text(headers, "access-control-allow-methods: GET, POST, PUT, PATCH, DELETE\r\n"
                          "access-control-max-age: 600\r\n");
    if (asked.len)
        http_add_header(headers, SPAN("access-control-allow-headers"), span_head(asked, 8 * KIB));
    respond_whole(worker, exchange, 204, buf_span(headers), SPAN(""));
}

static void refuse_path(struct worker *worker, struct http_exchange *exchange) {
    const struct http_request *request = http_exchange_request(exchange);
    struct span path = request->path;
    const char *advice = "";
    enum api api;
    bool counting;
    if (find_api(path, &api, &counting))
        advice = " End the SDK's base URL with /v1.";
    else if (span_starts(path, "/v1/v1/"))
        advice = " This SDK adds /v1 itself, so leave it out of the base URL.";
    else if (span_starts(path, "/v1/") && find_api(span_after(path, 3), &api, &counting))
        advice = " That route takes POST.";
    else if (span_starts(path, "/v1/") && !worker->state->config->passthrough)
        advice = " To relay other routes to an upstream, set passthrough.";
    struct error error;
    error_format(&error, "pacer does not serve %.*s %.*s.%s", SPAN_ARG(request->method),
                 SPAN_ARG(text_clip(path, 200)), advice);
    respond_error(worker, exchange, api_error_of(CODE_NOT_FOUND, span_of(error.message)));
}

static void forbid(struct worker *worker, struct http_exchange *exchange, const char *why) {
    respond_error(worker, exchange, api_error_of(CODE_FORBIDDEN, span_of(why)));
}

static const struct route *find_route(const struct config *config,
                                      const struct http_request *request, struct span *id) {
    const struct route *route = NULL;
    if (config->any_workflow && !config->model_count && span_is(request->path, "/v1/models"))
        return NULL; /* only the upstream knows them */
    for (size_t i = 0; !route && i < COUNT(tables); i++)
        route = route_find(tables[i], request, id);
    return route;
}

/* `key` is NULL if the request has none. */
static void relay(struct worker *worker, struct http_exchange *exchange,
                  const struct access_key *key) {
    const struct http_request *request = http_exchange_request(exchange);
    struct span path = span_after(request->path, 3);
    if (!worker->state->config->passthrough || !span_starts(request->path, "/v1/") ||
        !is_safe_to_relay(worker, request->method, path))
        refuse_path(worker, exchange);
    else if (!passthrough_allows(key))
        forbid(worker, exchange,
               "A key that is bound to a tenant or to workflows cannot use the passthrough.");
    else
        passthrough_start(worker, exchange, path);
}

/* What a key lacks for that access, or NULL. `key` is NULL where the gateway is open. */
static const char *lack_of(const struct config *config, const struct access_key *key,
                           enum access access) {
    bool is_admin = auth_is_admin(config, key), manages = key && key->manage;
    if (access == ACCESS_ADMIN && !is_admin)
        return "This route needs a key with admin: true.";
    if (access == ACCESS_ADMIN_OR_MANAGE && !is_admin && !manages)
        return "This route needs a key with manage: true or admin: true.";
    if (access == ACCESS_MANAGE && !manages)
        return "This route needs a key with manage: true. The first one goes under \"keys\" in "
               "the configuration.";
    return NULL;
}

static bool may_use(const struct state *state, const struct access_key *key,
                    const struct route *route, struct error *why) {
    struct span tenant = span_of(key ? key->tenant : NULL);
    const char *lack = lack_of(state->config, key, route->access);
    if (tenant.at && auth_plan(&state->auth, tenant, SPAN_NONE).is_suspended)
        return FAIL(why, SUSPENDED_MESSAGE, SPAN_ARG(tenant));
    return !lack || FAIL(why, "%s", lack);
}

static void serve_other(struct admin *admin, struct worker *worker,
                        struct http_exchange *exchange) {
    const struct config *config = worker->state->config;
    const struct http_request *request = http_exchange_request(exchange);
    struct presented presented = handler_identify(worker, request->head);
    const struct access_key *key = presented.key;
    struct span id = SPAN_NONE;
    const struct route *route =
        batch_choice_is_relayed(config, key, request) ? NULL : find_route(config, request, &id);
    bool is_preflight =
        span_is(request->method, "OPTIONS") && auth_cors_origin(config, request->head);
    bool is_open = route && (route->access == ACCESS_OPEN || route_takes_link(route, request));
    struct api_error api_error;
    struct error error;
    if (presented.arena.failed)
        respond_lack_memory(worker, exchange);
    else if (!auth_admits(&worker->state->auth, request, key || is_open || is_preflight, &api_error,
                          &error))
        respond_error(worker, exchange, api_error);
    else if (is_preflight)
        answer_preflight(worker, exchange);
    else if (!route)
        relay(worker, exchange, key);
    else if (!is_open && !may_use(worker->state, key, route, &error))
        forbid(worker, exchange, error.message);
    else
        handler_start(route, admin, worker, exchange, id, &presented);
    arena_free(&presented.arena);
}

static void start_async_call(struct admin *admin, struct worker *worker,
                             struct http_exchange *exchange) {
    struct presented presented = handler_identify(worker, http_exchange_request(exchange)->head);
    handler_start(&async_call_route, admin, worker, exchange, SPAN_NONE, &presented);
    arena_free(&presented.arena);
}

void router_dispatch(struct admin *admin, struct worker *worker, struct http_exchange *exchange) {
    const struct http_request *request = http_exchange_request(exchange);
    enum api api;
    bool counting;
    struct error error;
    if (!worker->state->config->path && !own_address_check_via(request->head, &error))
        respond_error(worker, exchange, api_error_of(CODE_INVALID_REQUEST, span_of(error.message)));
    else if (!span_is(request->method, "POST") || !span_starts(request->path, "/v1/") ||
             !find_api(span_after(request->path, 3), &api, &counting))
        serve_other(admin, worker, exchange);
    else if (!counting && !span_contains(request->path, "/compact") &&
             request_prefers_async(request))
        start_async_call(admin, worker, exchange);
    else
        gateway_start_call(worker, exchange, api, counting); /* so a refusal leaves a trace */
}

enum http_wanted router_wants_body(const struct worker *worker, const struct http_head *head) {
    const struct state *state = worker->state;
    struct presented presented = handler_identify(worker, head);
    bool is_stranger = !presented.key && !presented.arena.failed && !auth_is_open(&state->auth);
    bool is_upload = batch_choice_is_upload(state->config, presented.key, head);
    arena_free(&presented.arena);
    return is_stranger ? BODY_UNWANTED : is_upload ? BODY_IN_PIECES : BODY_WHOLE;
}
