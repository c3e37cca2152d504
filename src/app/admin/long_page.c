#include "app/admin/long_page.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "call/auth.h"
#include "core/trace/request_id.h"
#include "lib/base/memory.h"
#include "lib/net/io/offload.h"

#define PAGE_LIMIT (256 * MIB)
#define PIECE (64 * KIB)
enum { SCRAPES_MAX = 16, READ_TIMEOUT_MS = 30000 };

/* It keeps its exchange until the offload task is done, so a drain waits, and the sources stay. */
struct scrape {
    struct offload_task offload;
    struct task task;
    struct timer timer;
    struct worker *worker;
    struct http_exchange *exchange;
    struct state *state;
    struct metrics_sources sources;
    long_page_writer *write;
    const char *headers;
    struct buf page;
    size_t sent;
    int64_t give_up_at;
};

static _Atomic int open_scrapes;

static void write_page(struct offload_task *offload) {
    struct scrape *scrape = CONTAINER_OF(offload, struct scrape, offload);
    scrape->write(&scrape->page, &scrape->sources);
    scrape->page.failed |= memory_lacked();
}

static void discard(struct offload_task *offload) {
    struct scrape *scrape = CONTAINER_OF(offload, struct scrape, offload);
    buf_free(&scrape->page);
    state_release(scrape->state);
    free(scrape);
    open_scrapes--;
}

static void refuse(struct worker *worker, struct http_exchange *exchange) {
    respond_error(worker, exchange,
                  api_error_of(CODE_OVERLOADED,
                               SPAN("Too many scrapes are open, or pacer is out of memory.")));
}

static void send_piece(struct scrape *scrape) {
    struct span piece = span_head(span_after(buf_span(&scrape->page), scrape->sent), PIECE);
    bool is_last = scrape->sent + piece.len == scrape->page.len;
    if (scrape->sent) {
        http_stream_write(scrape->exchange, piece, is_last);
    } else {
        char id[REQUEST_ID_TEXT_SIZE];
        const struct http_head *head = http_exchange_request(scrape->exchange)->head;
        struct buf *headers =
            respond_start_headers(scrape->worker, request_id_format(request_id_next(), id),
                                  auth_cors_origin(scrape->state->config, head));
        buf_add_text(headers, scrape->headers);
        http_stream_start(scrape->exchange, 200, buf_span(headers), piece, is_last);
    }
    scrape->sent += piece.len;
}

/* A long page goes out a piece for each turn of the loop. True once there is no more to do. */
static bool send_on(struct scrape *scrape) {
    if (!http_exchange_backlog(scrape->exchange))
        send_piece(scrape);
    int64_t now = clock_now();
    if (scrape->sent == scrape->page.len || http_exchange_is_gone(scrape->exchange))
        return true;
    if (now >= scrape->give_up_at) {
        http_exchange_abort(scrape->exchange);
        return true;
    }
    timer_wake_by(scrape->worker->loop, &scrape->timer,
                  http_exchange_backlog(scrape->exchange) ? scrape->give_up_at
                                                          : now + 50 * NS_PER_US);
    return false;
}

static void advance(struct task *task) {
    struct scrape *scrape = CONTAINER_OF(task, struct scrape, task);
    if (!scrape->offload.done)
        return;
    if (scrape->page.failed)
        refuse(scrape->worker, scrape->exchange);
    else if (send_on(scrape))
        http_exchange_release(scrape->exchange);
    else
        return;
    timer_stop(scrape->worker->loop, &scrape->timer);
    task_cancel(&scrape->task);
    offload_release(&scrape->offload);
}

void long_page_serve(struct worker *worker, struct http_exchange *exchange, long_page_writer *write,
                     const char *headers) {
    struct scrape *scrape = ++open_scrapes <= SCRAPES_MAX ? malloc(sizeof *scrape) : NULL;
    if (!scrape) {
        open_scrapes--;
        refuse(worker, exchange);
        return;
    }
    *scrape = (struct scrape){
        .offload = {.work = write_page, .discard = discard},
        .task.run = advance,
        .timer.wake = &scrape->task,
        .worker = worker,
        .exchange = exchange,
        .write = write,
        .headers = headers,
        .state = state_hold(worker->state),
        .sources = {worker->state, worker->monitor, worker->store, worker->cache, worker->engines},
        .page = buf_with_limit(PAGE_LIMIT),
        .give_up_at = clock_after_ms(clock_now(), READ_TIMEOUT_MS)};
    if (offload_start(&scrape->offload, worker->loop, &scrape->task)) {
        http_exchange_watch(exchange, &scrape->task);
        return;
    }
    refuse(worker, exchange);
    offload_release(&scrape->offload);
}
