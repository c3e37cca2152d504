#include "lib/net/http/http_exchange.h"

#define HELD_BYTES (256 * KIB) /* past these, a hold stops the producer */

static void tell_watcher(struct http_exchange *x) {
    if (x->watcher)
        loop_post(x->server->loop, x->watcher);
}

void exchange_lose_client(struct http_exchange *x) {
    socket_close(x->socket);
    x->socket = NULL;
    x->local_waits = false;
    x->lost_output |= x->backlog.len || !x->response_ended;
    buf_free(&x->backlog);
    x->backlog_sent = 0;
    tell_watcher(x);
    loop_post(x->server->loop, &x->task);
}

void http_exchange_abort(struct http_exchange *x) {
    if (x->socket)
        socket_reset(x->socket);
    x->socket = NULL;
    exchange_lose_client(x);
}

void exchange_flush(struct http_exchange *x) {
    if (x->hold)
        return;
    struct span unsent = span_after(buf_span(&x->backlog), x->backlog_sent);
    ssize_t taken = socket_write(x->socket, &unsent, 1);
    if (taken < 0) {
        exchange_lose_client(x);
    } else if (taken > 0) {
        x->active_at = clock_now();
        x->backlog_sent += (size_t)taken;
        if (x->backlog_sent == x->backlog.len) {
            buf_free(&x->backlog);
            x->backlog_sent = 0;
            tell_watcher(x);
        }
    }
}

static void send_parts(struct http_exchange *x, struct span *parts, size_t count) {
    if (!x->socket)
        return;
    ssize_t taken = x->backlog.len || x->hold ? 0 : socket_write(x->socket, parts, count);
    if (taken < 0) {
        x->lost_output = true;
        exchange_lose_client(x);
        return;
    }
    socket_skip_written(&parts, &count, (size_t)taken);
    if (x->backlog_sent > x->backlog.len / 2) {
        buf_drop(&x->backlog, x->backlog_sent);
        x->backlog_sent = 0;
    }
    for (size_t i = 0; i < count; i++)
        buf_add(&x->backlog, parts[i]);
    if (x->backlog.failed)
        http_exchange_abort(x);
}

/* Writes `value` so that it ends just before `end`. */
static struct span format_number(char *end, size_t value, unsigned base) {
    char *at = end;
    do {
        *--at = "0123456789abcdef"[value % base];
        value /= base;
    } while (value);
    return span_between(at, end);
}

enum { NUMBER_SIZE = 20, HEAD_PARTS = 7, CHUNK_PARTS = 5 };

static void describe_head(struct http_exchange *x, int status, struct span headers,
                          char digits[NUMBER_SIZE], struct span parts[HEAD_PARTS]) {
    x->keep_alive &= !x->server->ends_keep_alive;
    x->head_only |= status == 204 || status == 304;
    parts[0] = SPAN("HTTP/1.1 ");
    parts[1] = format_number(digits + NUMBER_SIZE, (size_t)status, 10);
    parts[2] = SPAN(" ");
    parts[3] = span_of(http_reason_phrase(status));
    parts[4] = SPAN("\r\n");
    parts[5] = headers;
    parts[6] = x->keep_alive ? SPAN("") : SPAN("connection: close\r\n");
}

void http_respond(struct http_exchange *x, int status, struct span headers, struct span body) {
    if (x->local_waits) {
        x->local->status = status;
        buf_add(&x->local->body, body);
        x->response_ended = true;
        return;
    }
    char status_digits[NUMBER_SIZE], length_digits[NUMBER_SIZE];
    struct span parts[HEAD_PARTS + 4] = {0}, *rest = parts + HEAD_PARTS;
    describe_head(x, status, headers, status_digits, parts);
    rest[2] = SPAN("\r\n");
    if (status != 204 && status != 304) {
        rest[0] = SPAN("content-length: ");
        rest[1] = format_number(length_digits + NUMBER_SIZE, body.len, 10);
        rest[2] = SPAN("\r\n\r\n");
    }
    if (!x->head_only)
        rest[3] = body;
    x->response_ended = true;
    send_parts(x, parts, COUNT(parts));
}

static size_t describe_chunk(struct http_exchange *x, struct span data, bool last,
                             char digits[NUMBER_SIZE], struct span parts[CHUNK_PARTS]) {
    size_t count = 0;
    x->response_ended = last;
    if (x->head_only)
        return 0;
    if (!x->chunked) {
        parts[count++] = data;
        return count;
    }
    if (data.len) {
        parts[count++] = format_number(digits + NUMBER_SIZE, data.len, 16);
        parts[count++] = SPAN("\r\n");
        parts[count++] = data;
        parts[count++] = SPAN("\r\n");
    }
    if (last)
        parts[count++] = SPAN("0\r\n\r\n");
    return count;
}

void http_stream_start(struct http_exchange *x, int status, struct span headers, struct span data,
                       bool last) {
    char status_digits[NUMBER_SIZE], size_digits[NUMBER_SIZE];
    struct span parts[HEAD_PARTS + 1 + CHUNK_PARTS];
    describe_head(x, status, headers, status_digits, parts);
    x->chunked = !x->parser.head.is_http_1_0 && !x->head_only;
    parts[HEAD_PARTS] = x->chunked ? SPAN("transfer-encoding: chunked\r\n\r\n") : SPAN("\r\n");
    size_t count = describe_chunk(x, data, last, size_digits, parts + HEAD_PARTS + 1);
    send_parts(x, parts, HEAD_PARTS + 1 + count);
}

void http_stream_write(struct http_exchange *x, struct span data, bool last) {
    char digits[NUMBER_SIZE];
    struct span parts[CHUNK_PARTS];
    send_parts(x, parts, describe_chunk(x, data, last, digits, parts));
}

void http_exchange_watch(struct http_exchange *x, struct task *wake) {
    x->watcher = wake;
}

bool http_exchange_is_gone(const struct http_exchange *x) {
    return !x->socket && !x->local_waits;
}

bool http_exchange_is_draining(const struct http_exchange *x) {
    return http_server_is_draining(x->server);
}

size_t http_exchange_backlog(const struct http_exchange *x) {
    size_t unsent = x->backlog.len - x->backlog_sent;
    return x->hold && unsent <= HELD_BYTES ? 0 : unsent;
}

bool http_exchange_was_delivered(const struct http_exchange *x) {
    return x->response_ended && !x->lost_output && http_exchange_backlog(x) == 0;
}

struct http_hold *http_exchange_hold(const struct http_exchange *x) {
    return x->hold;
}

void http_exchange_set_hold(struct http_exchange *x, struct http_hold *hold) {
    if (x->hold)
        x->hold->free(x->hold);
    x->hold = hold;
    if (hold)
        return;
    if (x->backlog.len)
        exchange_flush(x);
    loop_post(x->server->loop, &x->task);
}
