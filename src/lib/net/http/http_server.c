#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/log.h"
#include "lib/net/http/http_exchange.h"
#include "lib/net/io/listener.h"

enum { ACCEPTS_PER_WAKE = 64, ACCEPT_PAUSE_MS = 100 };

/* False once no more can be had for now. */
static bool accept_one(struct http_server *server) {
    static _Atomic int64_t last_logged;
    int fd = accept4(server->listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        exchange_open(server, fd);
        return true;
    }
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        const char *problem = uv_strerror(-errno);
        if (log_is_due(&last_logged))
            log_line(LOG_ERROR, "cannot accept connections: %s; see ulimit -n", problem);
        socket_set_reading(server->listener, false); /* or the loop would spin */
        timer_wake_by(server->loop, &server->accept_timer,
                      clock_after_ms(clock_now(), ACCEPT_PAUSE_MS));
        return false;
    }
    return errno == ECONNABORTED;
}

static void accept_some(struct task *task) {
    struct http_server *server = CONTAINER_OF(task, struct http_server, accept_task);
    socket_set_reading(server->listener, true);
    for (int i = 0; i < ACCEPTS_PER_WAKE && accept_one(server); i++)
        continue;
}

struct http_server *http_server_new(struct loop *loop, int fd,
                                    const struct http_server_options *options,
                                    struct error *error) {
    struct http_server *server = malloc(sizeof *server);
    if (server) {
        *server = (struct http_server){.loop = loop,
                                       .options = *options,
                                       .accept_task.run = accept_some,
                                       .accept_timer.wake = &server->accept_task};
        list_init(&server->connections);
        if ((server->listener = socket_adopt(loop, fd, &server->accept_task)))
            return server;
    } else {
        close(fd);
    }
    free(server);
    return FAIL_NULL(error, "cannot start the server: out of memory");
}

void http_server_configure(struct http_server *server, const struct http_server_options *options) {
    server->options = *options;
}

static void stop_listening(struct http_server *server) {
    socket_close(server->listener);
    server->listener = NULL;
    task_cancel(&server->accept_task);
    timer_stop(server->loop, &server->accept_timer);
}

void http_server_end_keep_alive(struct http_server *server) {
    server->ends_keep_alive = true;
}

void http_server_drain(struct http_server *server, struct task *done) {
    http_server_end_keep_alive(server);
    /* Closing would reset the connections that the kernel has already accepted. */
    listener_ignore_new(server->listener->fd);
    for (int i = 0; i < SOMAXCONN && accept_one(server); i++)
        continue;
    stop_listening(server);
    server->drained = done;
    if (list_is_empty(&server->connections))
        loop_post(server->loop, done);
    LIST_EACH(link, &server->connections) {
        struct http_exchange *x = CONTAINER_OF(link, struct http_exchange, link);
        if (x->socket)
            x->socket->readable = true; /* a request may be there that no event has told of yet */
        loop_post(server->loop, &x->task);
    }
}

bool http_server_is_draining(const struct http_server *server) {
    return server->drained != NULL;
}

void http_server_cut_off(struct http_server *server) {
    LIST_EACH(link, &server->connections)
        http_exchange_abort(CONTAINER_OF(link, struct http_exchange, link));
}

void http_server_free(struct http_server *server) {
    if (!server)
        return;
    INVARIANT(list_is_empty(&server->connections));
    stop_listening(server);
    free(server);
}
