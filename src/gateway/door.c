#include "gateway/door.h"

#include <inttypes.h>

#include "base/text.h"
#include "trace/request_id.h"

static enum code describe_fault(const struct limits *limits, const struct http_request *request,
                                struct error *error) {
    switch (request->fault) {
    case FAULT_HEAD_TOO_LARGE:
        error_format(error,
                     "The request's headers are over limits.headers (%" PRId64
                     " bytes), or more than 256. Send fewer, or raise the limit.",
                     limits->headers);
        return CODE_BODY_TOO_LARGE;
    case FAULT_BODY_TOO_LARGE:
        if (request->head->content_length == NONE)
            error_format(error, "The request body is");
        else
            error_format(error, "The request body is %" PRId64 " bytes,",
                         request->head->content_length);
        error_format(error,
                     "%s over limits.body (%" PRId64 " bytes). Send less, or raise the limit.",
                     error->message, limits->body);
        return CODE_BODY_TOO_LARGE;
    case FAULT_NO_ROOM:
        error_format(error,
                     "The request bodies that pacer is holding have reached limits.held_bodies "
                     "(%" PRId64 " bytes). Try again shortly, or raise the limit.",
                     limits->held_bodies);
        return CODE_OVERLOADED;
    case FAULT_TOO_SLOW:
        error_format(error,
                     "The request did not arrive within limits.head_timeout (%" PRId64
                     " ms). Send it without pausing, or raise the limit.",
                     limits->head_timeout_ms);
        return CODE_INVALID_REQUEST;
    default:
        error_format(error, "The request is not valid HTTP/1.1: %s.",
                     request->problem ? request->problem : "it ends early");
        return CODE_INVALID_REQUEST;
    }
}

const char *door_cors_origin(const struct config *config, const struct http_head *head) {
    for (size_t i = 0; i < config->cors_origin_count; i++)
        if (span_is_nocase(http_header(head, "origin"), config->cors_origins[i]))
            return config->cors_origins[i];
    return NULL;
}

/* Without keys, these two checks are all that keeps a web page from spending the user's money. */
static bool comes_from_here(const struct config *config, const struct http_head *head,
                            struct error *error) {
    struct span host = http_header(head, "host"), origin = http_header(head, "origin"), name;
    int port;
    if (host.at && !(url_split_host(host, &name, &port) && url_host_is_loopback(name)))
        return FAIL(error,
                    "The Host \"%.*s\" is not a loopback address. Without keys, pacer answers only "
                    "to localhost, 127.0.0.1 or [::1].",
                    SPAN_ARG(text_clip(host, 80)));
    struct url url;
    if (!origin.at || door_cors_origin(config, head) ||
        (url_parse(origin, &url, error) && span_equal_nocase(url.authority, host)))
        return true;
    return FAIL(error, "The Origin \"%.*s\" is not allowed. To let it in, add it to cors.origins.",
                SPAN_ARG(text_clip(origin, 80)));
}

bool door_admits(const struct config *config, const struct http_request *request,
                 struct refusal *refusal, struct error *error) {
    if (!request->fault && comes_from_here(config, request->head, error))
        return true;
    enum code code =
        request->fault ? describe_fault(&config->limits, request, error) : CODE_FORBIDDEN;
    *refusal = refusal_of(code, span_of(error->message));
    if (request->fault == FAULT_TOO_SLOW)
        refusal->status = 408;
    return false;
}

struct buf *door_start_headers(struct worker *worker, struct span request_id,
                               const char *cors_origin) {
    struct buf *headers = &worker->headers;
    buf_clear(headers);
    http_add_header(headers, SPAN("x-pacer-request-id"), request_id);
    if (cors_origin) {
        http_add_header(headers, SPAN("access-control-allow-origin"), span_of(cors_origin));
        buf_add_text(headers, "access-control-expose-headers: *\r\nvary: origin\r\n");
    }
    return headers;
}

void door_add_retry_advice(struct buf *headers, const struct refusal *refusal) {
    buf_add_text(headers, span_is(refusal->code, "overloaded") ? "retry-after: 1\r\n"
                                                               : "x-should-retry: false\r\n");
}

static struct buf *start_headers(struct worker *worker, struct http_exchange *exchange,
                                 char id[REQUEST_ID_TEXT_SIZE]) {
    const struct http_head *head = http_exchange_request(exchange)->head;
    return door_start_headers(worker, request_id_format(request_id_next(), id),
                              door_cors_origin(worker->state->config, head));
}

void door_respond(struct worker *worker, struct http_exchange *exchange, int status,
                  struct span headers, struct span body) {
    char id[REQUEST_ID_TEXT_SIZE];
    buf_add(start_headers(worker, exchange, id), headers);
    http_respond(exchange, status, buf_span(&worker->headers), body);
    http_exchange_release(exchange);
}

void door_refuse(struct worker *worker, struct http_exchange *exchange, struct refusal refusal) {
    const struct http_request *request = http_exchange_request(exchange);
    bool anthropic = span_starts(request->path, "/v1/messages") ||
                     http_header(request->head, "anthropic-version").at;
    char id[REQUEST_ID_TEXT_SIZE];
    struct buf *headers = start_headers(worker, exchange, id);
    buf_add_text(headers, "content-type: application/json\r\n");
    door_add_retry_advice(headers, &refusal);
    buf_clear(&worker->output);
    refusal_write_body(&worker->output, anthropic ? ROUTE_MESSAGES : ROUTE_CHAT, &refusal,
                       span_of(id));
    http_respond(exchange, refusal.status, buf_span(headers), buf_span(&worker->output));
    http_exchange_release(exchange);
}
