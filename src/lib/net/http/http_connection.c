/* A client's connection, from its opening to its close. Each step returns when to be woken next,
 * or EXCHANGE_CLOSE. */
#include <stdlib.h>

#include "lib/net/http/http_exchange.h"

enum { LINGER_MS = 5000 };

void exchange_destroy(struct http_exchange *x) {
    struct http_server *server = x->server;
    if (x->hold)
        x->hold->free(x->hold);
    socket_close(x->socket);
    http_exchange_drop_request(x);
    buf_free(&x->backlog);
    buf_free(&x->pipelined);
    timer_stop(server->loop, &x->timer);
    task_cancel(&x->task);
    link_remove(&x->link);
    free(x);
    if (server->drained && list_is_empty(&server->connections))
        loop_post(server->loop, server->drained);
}

static void await_request(struct http_exchange *x) {
    x->state = EXCHANGE_RECEIVING;
    x->request = (struct http_request){.head = &x->parser.head};
    x->response_ended = false;
    socket_set_reading(x->socket, true);
}

/* Reads on only to learn at once if the client leaves. */
static void listen_for_leaving(struct http_exchange *x) {
    if (!x->keep_alive || x->pipelined.len >= LOOP_INPUT_BYTES) {
        socket_set_reading(x->socket, false);
        if (x->socket->hung_up)
            exchange_lose_client(x);
        return;
    }
    char *into = x->server->loop->input;
    ssize_t count = socket_read(x->socket, into, LOOP_INPUT_BYTES);
    if (count > 0)
        buf_add(&x->pipelined, (struct span){into, (size_t)count});
    else if (count != IO_WAIT)
        exchange_lose_client(x);
    x->keep_alive = !x->pipelined.failed;
}

/* A client that hangs up in mid-body has left, whatever is still unread. */
static void offer_piece(struct http_exchange *x) {
    socket_set_reading(x->socket, false);
    if (x->socket->hung_up)
        exchange_lose_client(x);
    else if (x->watcher)
        loop_post(x->server->loop, x->watcher);
}

static int64_t step_lingering(struct http_exchange *x) {
    int64_t deadline = clock_after_ms(x->active_at, LINGER_MS);
    ssize_t count = socket_read(x->socket, x->server->loop->input, LOOP_INPUT_BYTES);
    return (count > 0 || count == IO_WAIT) && clock_now() < deadline ? deadline : EXCHANGE_CLOSE;
}

static int64_t step_flushing(struct http_exchange *x) {
    if (x->backlog.len) {
        socket_set_reading(x->socket, false);
        int64_t deadline = clock_after_ms(x->active_at, x->server->options.head_timeout_ms);
        if (clock_now() < deadline)
            return deadline;
        http_exchange_abort(x); /* a clean close would pass for the end of an HTTP/1.0 body */
        return EXCHANGE_CLOSE;
    }
    if (x->keep_alive) {
        await_request(x);
        return exchange_receive(x);
    }
    if (!x->request.fault && !x->request.has_more && !x->pipelined.len)
        return EXCHANGE_CLOSE;
    x->state = EXCHANGE_LINGERING;
    socket_end_writing(x->socket);
    socket_set_reading(x->socket, true);
    return step_lingering(x);
}

static int64_t step(struct http_exchange *x) {
    switch (x->state) {
    case EXCHANGE_RECEIVING:
        return exchange_receive(x);
    case EXCHANGE_HANDLING:
        if (x->socket && x->request.has_more)
            offer_piece(x);
        else if (x->socket)
            listen_for_leaving(x);
        return NEVER;
    case EXCHANGE_FLUSHING:
        return x->socket ? step_flushing(x) : EXCHANGE_CLOSE;
    case EXCHANGE_LINGERING:
        return x->socket ? step_lingering(x) : EXCHANGE_CLOSE;
    }
    return EXCHANGE_CLOSE;
}

static void drive(struct task *task) {
    struct http_exchange *x = CONTAINER_OF(task, struct http_exchange, task);
    if (x->backlog.len)
        exchange_flush(x);
    int64_t due = step(x);
    if (due == EXCHANGE_CLOSE)
        exchange_destroy(x);
    else
        timer_wake_by(x->server->loop, &x->timer, due);
}

void exchange_open(struct http_server *server, int fd) {
    struct http_exchange *x = calloc(1, sizeof *x);
    struct socket *socket = socket_adopt(server->loop, fd, x ? &x->task : NULL);
    const struct tls *tls = server->options.tls;
    if (!x || !socket || (tls && !socket_start_tls(socket, tls, NULL))) {
        socket_close(socket);
        free(x);
        return;
    }
    x->socket = socket;
    x->server = server;
    x->task.run = drive;
    x->timer.wake = &x->task;
    x->pipelined = buf_with_limit(2 * LOOP_INPUT_BYTES);
    x->active_at = clock_now();
    list_append(&server->connections, &x->link);
    await_request(x);
    timer_wake_by(server->loop, &x->timer, exchange_receive_deadline(x));
}

const struct http_request *http_exchange_request(const struct http_exchange *x) {
    return &x->request;
}

void http_exchange_release(struct http_exchange *x) {
    INVARIANT(x->state == EXCHANGE_HANDLING);
    x->watcher = NULL;
    if (!x->response_ended)
        http_exchange_abort(x);
    http_exchange_drop_request(x);
    x->state = EXCHANGE_FLUSHING;
    x->active_at = clock_now();
    loop_post(x->server->loop, &x->task);
}
