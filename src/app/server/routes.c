#include "app/server/routes.h"

#include <ctype.h>

#include "app/admin/cache_routes.h"
#include "app/admin/dashboard.h"
#include "app/admin/job_routes.h"
#include "app/admin/run_routes.h"
#include "app/admin/status_pages.h"
#include "app/server/watchers.h"
#include "call/auth.h"
#include "call/gateway.h"
#include "call/passthrough.h"
#include "lib/base/text.h"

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
        char c = url_take_byte(&path);
        buf_add_char(out, (char)(c == '\\' ? '/' : tolower((unsigned char)c)));
    }
}

/* An upstream may tidy a path, so one that could leave /v1 or turn into a budgeted route stays
 * here. */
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

static bool is_get_of(const struct http_request *request, const char *path) {
    return (span_is(request->method, "GET") || span_is(request->method, "HEAD")) &&
           span_is(request->path, path);
}

static bool is_preflight(const struct config *config, const struct http_request *request) {
    return span_is(request->method, "OPTIONS") && auth_cors_origin(config, request->head);
}

static void forbid(struct worker *worker, struct http_exchange *exchange, const char *why) {
    respond_error(worker, exchange, api_error_of(CODE_FORBIDDEN, span_of(why)));
}

typedef void route_server(struct worker *worker, struct http_exchange *exchange);

/* What serves a route that shows all tenants' data, or NULL for any other. */
static route_server *admin_route(const struct http_request *request) {
    if (is_get_of(request, "/pacer/limits"))
        return status_page_limits;
    if (data_routes_match(request))
        return data_routes_serve;
    return watchers_match(request) ? watchers_serve : NULL;
}

/* `key` is NULL if the request has none. */
static void serve_admitted(struct worker *worker, struct http_exchange *exchange,
                           const struct access_key *key, struct readiness *readiness) {
    const struct config *config = worker->state->config;
    const struct http_request *request = http_exchange_request(exchange);
    struct span path = request->path;
    bool is_admin = auth_is_admin(config, key);
    route_server *serve_admin = admin_route(request);
    if (is_preflight(config, request))
        answer_preflight(worker, exchange);
    else if (is_get_of(request, "/healthz"))
        status_page_health(worker, exchange, is_admin);
    else if (is_get_of(request, "/readyz"))
        status_page_ready(worker, exchange, readiness);
    else if (is_get_of(request, "/"))
        dashboard_serve_page(worker, exchange);
    else if (is_get_of(request, "/v1/models") && !config->any_workflow)
        status_page_models(worker, exchange, key);
    else if (serve_admin && !is_admin)
        forbid(worker, exchange, "This route needs a key with admin: true.");
    else if (serve_admin)
        serve_admin(worker, exchange);
    else if (job_routes_match(request))
        job_routes_serve(worker, exchange);
    else if (cache_routes_match(request))
        cache_routes_serve(worker, exchange, key);
    else if (run_routes_match(request))
        run_routes_serve(worker, exchange, key);
    else if (!config->passthrough || !span_starts(path, "/v1/") ||
             !is_safe_to_relay(worker, request->method, span_after(path, 3)))
        refuse_path(worker, exchange);
    else if (key && (key->tenant || key->workflow_count))
        forbid(worker, exchange,
               "A key that is bound to a tenant or to workflows cannot use the passthrough.");
    else
        passthrough_start(worker, exchange, span_after(path, 3));
}

static void serve_other(struct worker *worker, struct http_exchange *exchange,
                        struct readiness *readiness) {
    const struct config *config = worker->state->config;
    const struct http_request *request = http_exchange_request(exchange);
    const struct access_key *key = auth_find_key(config, request->head);
    bool is_open = is_preflight(config, request) || is_get_of(request, "/healthz") ||
                   is_get_of(request, "/readyz") || is_get_of(request, "/") ||
                   job_routes_is_link(request) || run_routes_is_link(request);
    struct api_error api_error;
    struct error error;
    if (auth_admits(config, request, key || is_open, &api_error, &error))
        serve_admitted(worker, exchange, key, readiness);
    else
        respond_error(worker, exchange, api_error);
}

void routes_dispatch(struct worker *worker, struct http_exchange *exchange,
                     struct readiness *readiness) {
    const struct http_request *request = http_exchange_request(exchange);
    enum api api;
    bool counting;
    if (!span_is(request->method, "POST") || !span_starts(request->path, "/v1/") ||
        !find_api(span_after(request->path, 3), &api, &counting))
        serve_other(worker, exchange, readiness);
    else if (!counting && !span_contains(request->path, "/compact") &&
             job_routes_is_preferred(request))
        job_routes_submit_call(worker, exchange, api);
    else
        gateway_start_call(worker, exchange, api, counting); /* so a refusal leaves a trace */
}
