#include "call/write_barrier.h"

#include <stdlib.h>

enum { VALKEY_MS_MAX = 5000, REGISTRY_MS_MAX = 1000 };

struct barrier {
    struct http_hold hold;
    struct http_exchange *exchange;
    struct worker *worker;
    struct task task;
    struct timer timer;
    int64_t give_up_at;
    bool owes_ping, owes_query;
    struct valkey_request ping; /* answered after all that was sent before it */
    struct registry_query *query;
};

static void free_barrier(struct http_hold *hold) {
    struct barrier *b = CONTAINER_OF(hold, struct barrier, hold);
    valkey_request_end(&b->ping);
    registry_release(b->query, false);
    timer_stop(b->worker->loop, &b->timer);
    task_cancel(&b->task);
    free(b);
}

static void advance(struct task *task) {
    struct barrier *b = CONTAINER_OF(task, struct barrier, task);
    const struct registry_entry *stored;
    if (b->owes_ping)
        valkey_send(b->worker->valkey, &b->ping, &SPAN("PING"), 1);
    if (b->owes_query) {
        registry_release(b->query, false);
        b->query = registry_ask(b->worker->registry, REGISTRY_FLUSH, &(struct registry_entry){0}, 1,
                                b->worker->loop, &b->task);
    }
    b->owes_ping = b->owes_query = false;
    bool waits = b->ping.waits || registry_result(b->query, &stored) == REGISTRY_WAITING;
    if (waits && clock_now() < b->give_up_at)
        timer_wake_by(b->worker->loop, &b->timer, b->give_up_at);
    else
        http_exchange_set_hold(b->exchange, NULL);
}

static int64_t limit_of(const struct call *call) {
    return call->response.content_sent
               ? clock_after_ms(call->start_time, call->budget->max_total_ms)
               : call_limit_before_content(call).at;
}

/* One that stands already keeps its time. NULL without a client to hold up, or without memory. */
static struct barrier *raise_barrier(const struct call *call, int64_t most_ms) {
    if (call->http->origin || http_exchange_is_gone(call->exchange))
        return NULL;
    struct http_hold *hold = http_exchange_hold(call->exchange);
    struct barrier *b = hold ? CONTAINER_OF(hold, struct barrier, hold) : malloc(sizeof *b);
    if (b && !hold) {
        int64_t now = clock_now();
        *b = (struct barrier){
            .hold.free = free_barrier,
            .exchange = call->exchange,
            .worker = call->worker,
            .task.run = advance,
            .timer.wake = &b->task,
            .give_up_at = MIN(now + (limit_of(call) - now) / 2, clock_after_ms(now, most_ms)),
            .ping.wake = &b->task};
        http_exchange_set_hold(call->exchange, &b->hold);
    }
    if (b)
        loop_post(call->worker->loop, &b->task);
    return b;
}

void write_barrier_valkey(const struct call *call) {
    const struct valkey *valkey = call->worker->valkey;
    struct barrier *b = valkey && valkey_is_up(valkey) ? raise_barrier(call, VALKEY_MS_MAX) : NULL;
    if (b)
        b->owes_ping = true;
}

void write_barrier_registry(const struct call *call) {
    bool is_behind = registry_is_behind(call->worker->registry, REGISTRY_MS_MAX);
    struct barrier *b = is_behind ? NULL : raise_barrier(call, REGISTRY_MS_MAX);
    if (b)
        b->owes_query = true;
}
