#include "call/respond.h"

#include <inttypes.h>

#include "core/trace/request_id.h"
#include "lib/base/memory.h"

struct buf *respond_start_headers(struct worker *worker, struct span request_id,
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

void respond_add_retry_advice(struct buf *headers, const struct api_error *api_error) {
    if (span_is(api_error->code, "overloaded") || span_is(api_error->code, "rate_limited"))
        buf_printf(headers, "retry-after: %" PRId64 "\r\n", MAX(api_error->retry_after_s, 1));
    else
        buf_add_text(headers, "x-should-retry: false\r\n");
    if (api_error->status == 401)
        buf_add_text(headers, "www-authenticate: Bearer\r\n");
}

static struct buf *start_headers(struct worker *worker, struct http_exchange *exchange,
                                 char id[REQUEST_ID_TEXT_SIZE]) {
    const struct http_head *head = http_exchange_request(exchange)->head;
    return respond_start_headers(worker, request_id_format(request_id_next(), id),
                                 auth_cors_origin(worker->state->config, head));
}

void respond_whole(struct worker *worker, struct http_exchange *exchange, int status,
                   struct span headers, struct span body) {
    char id[REQUEST_ID_TEXT_SIZE];
    buf_add(start_headers(worker, exchange, id), headers);
    if (memory_lacked() && body.len) { /* parts of it may be missing */
        respond_lack_memory(worker, exchange);
        return;
    }
    http_respond(exchange, status, buf_span(&worker->headers), body);
    http_exchange_release(exchange);
}

void respond_error(struct worker *worker, struct http_exchange *exchange,
                   struct api_error api_error) {
    const struct http_request *request = http_exchange_request(exchange);
    bool anthropic = span_starts(request->path, "/v1/messages") ||
                     http_header(request->head, "anthropic-version").at;
    char id[REQUEST_ID_TEXT_SIZE];
    struct buf *headers = start_headers(worker, exchange, id);
    buf_add_text(headers, "content-type: application/json\r\n");
    respond_add_retry_advice(headers, &api_error);
    buf_clear(&worker->output);
    api_error_write_body(&worker->output, anthropic ? API_MESSAGES : API_CHAT, &api_error,
                         span_of(id));
    if (!worker->output.failed) /* else releasing cuts the connection */
        http_respond(exchange, api_error.status, buf_span(headers), buf_span(&worker->output));
    http_exchange_release(exchange);
}

void respond_lack_memory(struct worker *worker, struct http_exchange *exchange) {
    respond_error(worker, exchange, api_error_of(CODE_OVERLOADED, SPAN("pacer is out of memory.")));
}
