/* Reads a request: its head, and its body whole or in pieces. */
#include <stdatomic.h>

#include "lib/net/http/http_exchange.h"

enum {
    IDLE_MS = 75000,
    FIRST_REQUEST_GRACE_MS = 1000, /* in a drain, for a client that has only just connected */
    BODY_TIMEOUTS = 20,            /* a whole body may take this many times head_timeout */
};
/* A head is read in a small piece, so that a large body can go straight to its own buffer. */
#define HEAD_READ_BYTES (8 * KIB)
/* Content-Length is believed only this far, so that a claim alone holds little memory. */
#define BODY_FIRST_BYTES (256 * KIB)

static _Atomic int64_t held_bodies;

static void drop_body(struct http_exchange *x) {
    if (x->held)
        atomic_fetch_sub_explicit(&held_bodies, (int64_t)x->held, memory_order_relaxed);
    x->held = 0;
    buf_free(&x->body);
}

void http_exchange_drop_request(struct http_exchange *x) {
    drop_body(x);
    http_parser_drop_head(&x->parser);
    x->request.method = x->request.path = x->request.query = x->request.body = SPAN_NONE;
}

bool http_exchange_replace_body(struct http_exchange *x, struct buf *body) {
    size_t size = body->capacity;
    int64_t growth = (int64_t)size - (int64_t)x->held;
    int64_t others = atomic_load_explicit(&held_bodies, memory_order_relaxed);
    if (growth > 0 && others + growth > x->server->options.held_bodies)
        return false;
    drop_body(x);
    atomic_fetch_add_explicit(&held_bodies, (int64_t)size, memory_order_relaxed);
    x->held = size;
    x->body = buf_take(body);
    x->request.body = buf_span(&x->body);
    return true;
}

/* A head that did not parse still has a first line, which says which API's form to answer in. */
void exchange_name_request(struct http_exchange *x) {
    struct span method = x->parser.head.method, target = x->parser.head.target;
    if (!target.at) {
        struct span rest = buf_span(&x->parser.text), line = span_cut(&rest, '\n');
        method = span_cut(&line, ' ');
        target = span_trim(span_cut(&line, ' '));
    }
    x->request.method = method;
    x->request.path = span_cut(&target, '?');
    x->request.query = target;
}

static bool may_stay(const struct http_exchange *x) {
    return x->parser.head.keep_alive && !x->parser.head.is_http_1_0;
}

static void hand_over(struct http_exchange *x, enum http_fault fault) {
    const struct http_server_options *options = &x->server->options;
    if (fault)
        drop_body(x);
    exchange_name_request(x);
    x->request.fault = fault;
    x->request.problem = x->parser.problem;
    x->request.body = buf_span(&x->body);
    x->request.received_at = clock_now();
    x->backlog.limit = options->backlog_limit;
    x->keep_alive = !fault && !x->request.has_more && may_stay(x);
    x->head_only = span_is(x->request.method, "HEAD");
    x->state = EXCHANGE_HANDLING;
    x->used = true;
    options->handle(options->context, x);
}

static enum http_fault grow_body(struct http_exchange *x, size_t count) {
    if (count > x->body.limit - x->body.len)
        return FAULT_BODY_TOO_LARGE;
    if (!buf_reserve(&x->body, count))
        return FAULT_NO_ROOM;
    int64_t growth = (int64_t)(x->body.capacity - x->held);
    if (growth == 0)
        return FAULT_NONE;
    x->held = x->body.capacity;
    int64_t before = atomic_fetch_add_explicit(&held_bodies, growth, memory_order_relaxed);
    return before + growth > x->server->options.held_bodies ? FAULT_NO_ROOM : FAULT_NONE;
}

/* A body that came with its head costs nothing more to take, and then the connection can stay. */
static enum http_wanted ask_wanted(const struct http_exchange *x, size_t at_hand) {
    const struct http_server_options *options = &x->server->options;
    int64_t length = x->parser.head.content_length;
    bool more_to_come = length == NONE
                            ? http_header(&x->parser.head, "transfer-encoding").at != NULL
                            : length > (int64_t)at_hand;
    return more_to_come && options->wants_body
               ? options->wants_body(options->context, &x->parser.head)
               : BODY_WHOLE;
}

static void invite_body(struct http_exchange *x) {
    const struct http_head *head = &x->parser.head;
    if (!x->socket || x->parser.ended || head->is_http_1_0 ||
        !span_is_nocase(http_header(head, "expect"), "100-continue"))
        return;
    x->backlog.limit = x->server->options.backlog_limit;
    buf_add(&x->backlog, SPAN("HTTP/1.1 100 Continue\r\n\r\n"));
    exchange_flush(x);
}

static enum http_fault begin_body(struct http_exchange *x) {
    const struct http_head *head = &x->parser.head;
    size_t limit = x->server->options.body_limit;
    if (head->content_length > (int64_t)limit)
        return FAULT_BODY_TOO_LARGE;
    x->body = buf_with_limit(head->content_length == NONE ? limit : (size_t)head->content_length);
    if (head->content_length > 0) {
        enum http_fault fault = grow_body(x, MIN(x->body.limit, BODY_FIRST_BYTES));
        if (fault)
            return fault;
    }
    invite_body(x);
    return FAULT_NONE;
}

static enum http_fault add_body(struct http_exchange *x, struct span piece) {
    if (x->body.data && piece.at == x->body.data + x->body.len) { /* it was read in place */
        x->body.len += piece.len;
        return FAULT_NONE;
    }
    enum http_fault fault = grow_body(x, piece.len);
    if (!fault)
        buf_add(&x->body, piece);
    return fault;
}

static void begin_pieces(struct http_exchange *x, struct span at_hand) {
    buf_add(&x->pipelined, at_hand);
    x->streamed = x->body.limit = 0;
    x->request.has_more = true;
    hand_over(x, x->pipelined.failed ? FAULT_NO_ROOM : FAULT_NONE);
}

static void consume(struct http_exchange *x, struct span input) {
    enum http_fault fault = FAULT_NONE;
    enum http_wanted wanted;
    while (!fault) {
        switch (http_parse(&x->parser, &input)) {
        case PARSED_NOTHING:
            return;
        case PARSED_HEAD:
            if ((wanted = ask_wanted(x, input.len)) == BODY_IN_PIECES) {
                begin_pieces(x, input);
                return;
            }
            fault = wanted == BODY_UNWANTED ? FAULT_UNWANTED : begin_body(x);
            break;
        case PARSED_BODY:
            fault = add_body(x, x->parser.body);
            break;
        case PARSED_END:
            buf_add(&x->pipelined, input);
            x->parser.head.keep_alive &= !x->pipelined.failed;
            hand_over(x, FAULT_NONE);
            return;
        case PARSED_BADLY:
            fault = x->parser.head_too_large ? FAULT_HEAD_TOO_LARGE : FAULT_MALFORMED;
            break;
        }
    }
    hand_over(x, fault);
}

static void take_input(struct http_exchange *x, struct span input) {
    if (!x->request.first_byte_at && span_trim(input).len == 0)
        return; /* the stray CRLF that some clients put after a body */
    x->active_at = clock_now();
    if (!x->request.first_byte_at) {
        x->request.first_byte_at = x->active_at;
        http_parser_start(&x->parser, EXPECT_REQUEST, x->server->options.head_limit);
    }
    consume(x, input);
}

/* False when there is nothing more to read for now. */
static bool read_request(struct http_exchange *x) {
    bool in_body = x->request.first_byte_at && x->parser.has_head;
    char *into = x->server->loop->input;
    size_t room = in_body ? LOOP_INPUT_BYTES : HEAD_READ_BYTES;
    if (in_body && x->parser.head.content_length != NONE) {
        enum http_fault fault = grow_body(x, 1);
        if (fault) {
            hand_over(x, fault);
            return false;
        }
        into = x->body.data + x->body.len;
        room = x->body.capacity - x->body.len;
    }
    ssize_t count = socket_read(x->socket, into, room);
    if (count <= 0) {
        if (count != IO_WAIT)
            exchange_lose_client(x);
        return false;
    }
    take_input(x, (struct span){into, (size_t)count});
    /* The rest of this request is likely there already. Whatever else is must wait its turn. */
    if (!in_body && (size_t)count == room && x->socket && x->state == EXCHANGE_RECEIVING &&
        x->request.first_byte_at)
        x->socket->readable = true;
    return true;
}

int64_t exchange_receive_deadline(const struct http_exchange *x) {
    int64_t timeout_ms = x->server->options.head_timeout_ms, began = x->request.first_byte_at;
    if (!began && x->server->drained)
        return clock_after_ms(x->active_at, x->used ? 0 : FIRST_REQUEST_GRACE_MS);
    if (!began)
        return clock_after_ms(x->active_at, x->used ? IDLE_MS : timeout_ms);
    if (!x->parser.has_head)
        return clock_after_ms(began, timeout_ms);
    return MIN(clock_after_ms(x->active_at, timeout_ms),
               clock_after_ms(began, timeout_ms * BODY_TIMEOUTS));
}

static enum http_fault parse_piece(struct http_exchange *x, struct span input) {
    enum http_parsed parsed = PARSED_NOTHING;
    enum http_fault fault = FAULT_NONE;
    x->active_at = clock_now();
    while (!fault && (parsed = http_parse(&x->parser, &input)) == PARSED_BODY)
        fault = add_body(x, x->parser.body);
    x->streamed += x->body.len;
    if (parsed == PARSED_END) {
        buf_add(&x->pipelined, input);
        x->request.has_more = false;
        x->keep_alive = may_stay(x) && !x->pipelined.failed;
    }
    return parsed == PARSED_BADLY ? FAULT_MALFORMED : fault;
}

/* It may take as long for each `body_limit` of its bytes as a whole body may. */
static enum http_fault await_piece(struct http_exchange *x) {
    const struct http_server_options *options = &x->server->options;
    int64_t shares = (int64_t)MIN(x->streamed / options->body_limit + 1, KIB);
    int64_t deadline = MIN(clock_after_ms(x->active_at, options->head_timeout_ms),
                           clock_after_ms(x->request.first_byte_at,
                                          options->head_timeout_ms * BODY_TIMEOUTS * shares));
    socket_set_reading(x->socket, true);
    timer_wake_by(x->server->loop, &x->timer, deadline);
    return clock_now() < deadline ? FAULT_NONE : FAULT_TOO_SLOW;
}

static enum http_fault read_piece(struct http_exchange *x) {
    char *into = x->server->loop->input;
    x->socket->readable = true; /* nobody was listening */
    ssize_t count = socket_read(x->socket, into, LOOP_INPUT_BYTES);
    if (count > 0)
        return parse_piece(x, (struct span){into, (size_t)count});
    if (count != IO_WAIT)
        exchange_lose_client(x);
    return FAULT_NONE;
}

static bool lacks_piece(const struct http_exchange *x) {
    return !x->request.fault && x->request.has_more && !x->body.len;
}

void http_exchange_read_more(struct http_exchange *x) {
    struct buf early = buf_take(&x->pipelined);
    x->body.len = 0;
    if (!x->body.limit) { /* the handler has not asked before */
        x->body.limit = x->pipelined.limit;
        invite_body(x);
    }
    if (early.len)
        x->request.fault = parse_piece(x, buf_span(&early));
    if (lacks_piece(x) && x->socket) /* TLS may hold bytes that no event would tell of */
        x->request.fault = read_piece(x);
    if (lacks_piece(x))
        x->request.fault = x->socket ? await_piece(x) : FAULT_CLIENT_LEFT;
    x->request.problem = x->parser.problem;
    x->request.body = buf_span(&x->body);
    buf_free(&early);
}

int64_t exchange_receive(struct http_exchange *x) {
    if (x->pipelined.len) {
        struct buf early = buf_take(&x->pipelined);
        take_input(x, buf_span(&early));
        buf_free(&early);
    }
    while (x->state == EXCHANGE_RECEIVING && x->socket && read_request(x))
        continue;
    if (x->state != EXCHANGE_RECEIVING)
        return NEVER;
    int64_t deadline = exchange_receive_deadline(x);
    if (x->socket && clock_now() < deadline)
        return deadline;
    if (!x->request.first_byte_at)
        return EXCHANGE_CLOSE;
    hand_over(x, x->socket ? FAULT_TOO_SLOW : FAULT_CLIENT_LEFT);
    return NEVER;
}
