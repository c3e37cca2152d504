#include "lib/net/http/dial.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <stdlib.h>

#include "lib/net/http/resolve.h"

/* With more addresses to try, one that stays silent gets no longer than this. */
enum { ADDRESS_MS = 1500 };
#define TUNNEL_HEAD_LIMIT (16 * KIB)

enum dial_state { DIAL_RESOLVING, DIAL_CONNECTING, DIAL_TUNNELLING, DIAL_SECURING, DIAL_DONE };

struct dial {
    enum dial_state state;
    struct connection *connection;
    const struct origin *origin;
    struct timer timer;
    struct resolve_waiter waiter;
    struct addresses addresses; /* a copy, as the site's may change meanwhile */
    size_t first, tried;
    struct span unsent;
    int64_t timeout_ms, deadline, address_deadline;
};

struct dial *dial_new(struct connection *connection, const struct origin *origin,
                      int64_t timeout_ms, struct task *wake) {
    struct dial *dial = malloc(sizeof *dial);
    if (dial)
        *dial = (struct dial){.connection = connection,
                              .origin = origin,
                              .timer.wake = wake,
                              .waiter.wake = wake,
                              .unsent = origin->tunnel_request,
                              .timeout_ms = timeout_ms,
                              .deadline = clock_after_ms(clock_now(), timeout_ms),
                              .address_deadline = NEVER};
    return dial;
}

void dial_free(struct dial *dial) {
    if (!dial)
        return;
    timer_stop(dial->connection->site->loop, &dial->timer);
    link_remove(&dial->waiter.link);
    free(dial);
}

static int fail(const struct dial *dial, struct error *error, const char *doing, const char *why) {
    const struct origin *origin = dial->origin;
    bool at_proxy = origin->tunnel_request.at && dial->state != DIAL_SECURING;
    error_format(error, "cannot %s %s%s:%d: %s", doing, at_proxy ? "the proxy " : "",
                 at_proxy ? origin->dial_host : origin->host,
                 at_proxy ? origin->dial_port : origin->url.port, why);
    return IO_FAILED;
}

static int step_resolving(struct dial *dial, struct error *error) {
    struct site *site = dial->connection->site;
    int result = resolve(site, dial->origin->dial_host, dial->origin->dial_port, &dial->waiter);
    if (result == IO_FAILED)
        return fail(dial, error, "look up", site->lookup_failure);
    dial->addresses = site->addresses;
    dial->first = site->preferred;
    return result;
}

static int step_connecting(struct dial *dial, struct error *error) {
    struct connection *connection = dial->connection;
    const char *problem = "no address";
    for (size_t count = dial->addresses.count; dial->tried < count; dial->tried++) {
        size_t index = (dial->first + dial->tried) % count;
        if (!connection->socket) {
            connection->socket = socket_connect(connection->site->loop,
                                                &dial->addresses.list[index].any, dial->timer.wake);
            if (!connection->socket) {
                problem = uv_strerror(-errno);
                continue;
            }
            int64_t share_ms = MIN(dial->timeout_ms / 2, ADDRESS_MS);
            dial->address_deadline =
                clock_after_ms(clock_now(), dial->tried + 1 < count ? share_ms : NONE);
        }
        int result = socket_connected(connection->socket);
        if (result == IO_WAIT && clock_now() < dial->address_deadline)
            return IO_WAIT;
        dial->address_deadline = NEVER;
        if (result == 1) {
            connection->site->preferred = index;
            return 1;
        }
        problem = result == IO_WAIT ? "no answer" : connection->socket->failure;
        socket_close(connection->socket);
        connection->socket = NULL;
    }
    return fail(dial, error, "connect to", problem);
}

static int step_tunnelling(struct dial *dial, struct error *error) {
    struct socket *socket = dial->connection->socket;
    struct http_parser *parser = &dial->connection->parser;
    if (!dial->origin->tunnel_request.at)
        return 1;
    if (dial->unsent.len) {
        ssize_t taken = socket_write(socket, &dial->unsent, 1);
        if (taken < 0)
            return fail(dial, error, "write to", socket->failure);
        dial->unsent = span_after(dial->unsent, (size_t)taken);
        http_parser_start(parser, EXPECT_RESPONSE_WITHOUT_BODY, TUNNEL_HEAD_LIMIT);
    }
    ssize_t count = socket_read(socket, socket->loop->input, LOOP_INPUT_BYTES);
    if (count == IO_WAIT)
        return IO_WAIT;
    if (count <= 0)
        return fail(dial, error, "tunnel through", count ? socket->failure : "it hung up");
    enum http_parsed parsed =
        http_parse(parser, &(struct span){socket->loop->input, (size_t)count});
    if (parsed == PARSED_NOTHING)
        return IO_WAIT;
    if (parsed == PARSED_BADLY)
        return fail(dial, error, "tunnel through", parser->problem);
    if (parser->head.status / 100 == 2)
        return 1;
    error_format(error, "it answered %d", parser->head.status);
    return fail(dial, error, "tunnel through", error->message);
}

static int step_securing(struct dial *dial, struct error *error) {
    struct connection *connection = dial->connection;
    struct socket *socket = connection->socket;
    if (!dial->origin->tls)
        return 1;
    if (!socket->tls) {
        if (!socket_start_tls(socket, dial->origin->tls, dial->origin->host))
            return fail(dial, error, "start TLS with", "out of memory");
        if (connection->site->session)
            SSL_set_session(socket->tls, connection->site->session);
    }
    int result = socket_handshake(socket);
    return result == IO_FAILED ? fail(dial, error, "start TLS with", socket->failure) : result;
}

int dial_advance(struct dial *dial, struct error *error) {
    static int (*const steps[])(struct dial *, struct error *) = {step_resolving, step_connecting,
                                                                  step_tunnelling, step_securing};
    int result = 1;
    while (dial->state != DIAL_DONE && (result = steps[dial->state](dial, error)) == 1)
        dial->state++;
    if (result != IO_WAIT)
        return result;
    if (clock_now() >= dial->deadline) {
        error_format(error, "no answer within connect_timeout_ms (%lld)",
                     (long long)dial->timeout_ms);
        return fail(dial, error, dial->state == DIAL_RESOLVING ? "look up" : "connect to",
                    error->message);
    }
    timer_wake_by(dial->connection->site->loop, &dial->timer,
                  MIN(dial->deadline, dial->address_deadline));
    return IO_WAIT;
}
