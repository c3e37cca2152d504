#include "lib/net/http/pool.h"

#include <openssl/ssl.h>
#include <stdlib.h>

#include "lib/net/http/resolve.h"

enum {
    IDLE_MAX = 1024, /* per site */
    IDLE_MS = 50000, /* under the minute after which many load balancers close */
    DRAIN_MS = 1000,
    SITE_MS = 600000,
    SWEEP_MS = 1000,
};

struct pool {
    struct loop *loop;
    struct link sites; /* as many as the configurations of the last SITE_MS name */
    struct task sweep_task;
    struct timer sweep_timer;
};

void pool_discard(struct connection *connection) {
    if (!connection)
        return;
    connection->site->connection_count--;
    connection->site->idle_count -= link_is_listed(&connection->link);
    link_remove(&connection->link);
    task_cancel(&connection->idle_task);
    socket_close(connection->socket);
    http_parser_drop_head(&connection->parser);
    free(connection);
}

static void discard_expired(struct link *connections, int64_t now) {
    LIST_EACH(link, connections) {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        if (connection->expires_at <= now)
            pool_discard(connection);
    }
}

static void expire(struct pool *pool, int64_t now) {
    LIST_EACH(link, &pool->sites) {
        struct site *site = CONTAINER_OF(link, struct site, link);
        discard_expired(&site->idle, now);
        discard_expired(&site->draining, now);
        if (site->connection_count || now < clock_after_ms(site->used_at, SITE_MS))
            continue;
        resolve_abandon(site);
        SSL_SESSION_free(site->session);
        link_remove(link);
        free(site);
    }
}

static void sweep(struct task *task) {
    struct pool *pool = CONTAINER_OF(task, struct pool, sweep_task);
    int64_t now = clock_now();
    expire(pool, now);
    if (!list_is_empty(&pool->sites))
        timer_wake_by(pool->loop, &pool->sweep_timer, clock_after_ms(now, SWEEP_MS));
}

struct pool *pool_new(struct loop *loop) {
    struct pool *pool = malloc(sizeof *pool);
    if (pool) {
        *pool = (struct pool){
            .loop = loop, .sweep_task.run = sweep, .sweep_timer.wake = &pool->sweep_task};
        list_init(&pool->sites);
    }
    return pool;
}

void pool_free(struct pool *pool) {
    if (!pool)
        return;
    expire(pool, NEVER);
    INVARIANT(list_is_empty(&pool->sites));
    task_cancel(&pool->sweep_task);
    timer_stop(pool->loop, &pool->sweep_timer);
    free(pool);
}

static struct site *find_site(struct pool *pool, struct span key) {
    LIST_EACH(link, &pool->sites) {
        struct site *site = CONTAINER_OF(link, struct site, link);
        if (span_equal((struct span){site->key, site->key_len}, key))
            return site;
    }
    struct site *site = calloc(1, sizeof *site + key.len);
    if (!site)
        return NULL;
    site->loop = pool->loop;
    site->key_len = key.len;
    memcpy(site->key, key.at, key.len);
    list_init(&site->idle);
    list_init(&site->draining);
    list_init(&site->lookup_waiters);
    list_append(&pool->sites, &site->link);
    timer_wake_by(pool->loop, &pool->sweep_timer, clock_after_ms(clock_now(), SWEEP_MS));
    return site;
}

static void list_unused(struct connection *connection) {
    struct site *site = connection->site;
    bool ended = connection->parser.ended;
    connection->expires_at = clock_after_ms(clock_now(), ended ? connection->idle_ms : DRAIN_MS);
    link_remove(&connection->link);
    list_append(ended ? &site->idle : &site->draining, &connection->link);
}

/* An unused connection may only bring the end of its last response. Anything else is a close, or
 * bytes that would be taken for the next response. */
static void on_unused_event(struct task *task) {
    struct connection *connection = CONTAINER_OF(task, struct connection, idle_task);
    char *into = connection->site->loop->input;
    ssize_t count = socket_read(connection->socket, into, LOOP_INPUT_BYTES);
    if (count == IO_WAIT)
        return;
    struct span input = {into, (size_t)MAX(count, 0)};
    enum http_parsed parsed = PARSED_BADLY;
    if (count > 0 && !connection->parser.ended)
        while ((parsed = http_parse(&connection->parser, &input)) == PARSED_BODY)
            continue;
    if (parsed == PARSED_BADLY || input.len)
        pool_discard(connection);
    else if (parsed == PARSED_END)
        list_unused(connection);
}

struct connection *pool_take(struct pool *pool, const struct origin *origin, struct task *wake) {
    struct site *site = find_site(pool, origin->pool_key);
    if (!site)
        return NULL;
    site->used_at = clock_now();
    /* The newest is the least likely to be closing, and lets the others expire. */
    struct connection *connection = CONTAINER_OF(site->idle.previous, struct connection, link);
    if (!list_is_empty(&site->idle) && connection->expires_at > site->used_at &&
        !link_is_listed(&connection->idle_task.link)) {
        link_remove(&connection->link);
        site->idle_count--;
        connection->socket->wake = wake;
        connection->reused = true;
        return connection;
    }
    if (!(connection = calloc(1, sizeof *connection)))
        return NULL;
    connection->site = site;
    connection->idle_task.run = on_unused_event;
    connection->idle_ms = IDLE_MS;
    site->connection_count++;
    return connection;
}

void pool_put(struct connection *connection) {
    struct socket *socket = connection->socket;
    if (connection->site->idle_count == IDLE_MAX || socket->hung_up || socket->failure) {
        pool_discard(connection);
        return;
    }
    http_parser_drop_head(&connection->parser);
    connection->site->idle_count++;
    list_unused(connection);
    socket->wake = &connection->idle_task;
    socket_set_reading(socket, true);
    if (socket->readable)
        loop_post(socket->loop, socket->wake);
}

struct loop *pool_loop(const struct pool *pool) {
    return pool->loop;
}
