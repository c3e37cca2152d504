/* Pages about the gateway's state that may be long. Each is written on another thread, and sent a
 * piece for each turn of the loop. A drain waits for that thread, so the sources stay. */
#include <stdlib.h>

#include "app/admin/routes.h"
#include "features/telemetry/metrics.h"
#include "lib/base/memory.h"

#define PAGE_LIMIT (256 * MIB)
#define PIECE (64 * KIB)
enum { SCRAPES_MAX = 16, READ_TIMEOUT_MS = 30000 };

struct scrape {
    struct handler handler;
    size_t sent;
    int64_t give_up_at;
};

static _Atomic int open_scrapes;

static bool refuse(struct handler *h) {
    return handler_refuse(h, CODE_OVERLOADED,
                          "Too many scrapes are open, or pacer is out of memory.");
}

static void send_piece(struct scrape *scrape) {
    struct handler *h = &scrape->handler;
    struct span piece = span_head(span_after(buf_span(&h->body), scrape->sent), PIECE);
    scrape->sent += piece.len;
    if (h->is_streaming)
        http_stream_write(h->exchange, piece, scrape->sent == h->body.len);
    else
        handler_start_stream(h, piece, scrape->sent == h->body.len);
}

static bool send_page(struct handler *h) {
    struct scrape *scrape = (struct scrape *)h;
    if (h->body.failed)
        return refuse(h);
    if (!http_exchange_backlog(h->exchange))
        send_piece(scrape);
    int64_t now = clock_now();
    if (scrape->sent == h->body.len || http_exchange_is_gone(h->exchange))
        return false;
    if (now >= scrape->give_up_at) {
        http_exchange_abort(h->exchange);
        return false;
    }
    timer_wake_by(h->worker->loop, &h->timer,
                  http_exchange_backlog(h->exchange) ? scrape->give_up_at : now + 50 * NS_PER_US);
    return true;
}

static void end_scrape(struct handler *h) {
    (void)h;
    open_scrapes--;
}

static bool start_scrape(struct handler *h, handler_work *write) {
    ((struct scrape *)h)->give_up_at = clock_after_ms(clock_now(), READ_TIMEOUT_MS);
    h->body.limit = PAGE_LIMIT;
    h->on_end = end_scrape;
    return (++open_scrapes <= SCRAPES_MAX && handler_offload(h, write, send_page)) || refuse(h);
}

static void write_metrics(struct handler *h) {
    const struct worker *w = h->worker;
    h->headers = "content-type: text/plain; version=0.0.4; charset=utf-8\r\n";
    metrics_write(&h->body, &(struct metrics_sources){h->state, w->monitor, w->store, w->cache,
                                                      w->idempotent_answers, w->engines, w->jobs,
                                                      &h->admin->alerts});
    h->body.failed |= memory_lacked();
}

static void write_alerts(struct handler *h) {
    struct alert_board *board = &h->admin->alerts;
    json_t *page =
        json_pack("{so sb}", "alerts", alert_board_get(board), "stale", (int)board->failing);
    char *text = json_dumps(page, JSON_COMPACT | JSON_REAL_PRECISION(12));
    buf_add_text(&h->body, text);
    h->body.failed |= !text || memory_lacked();
    free(text);
    json_decref(page);
}

static bool serve_metrics(struct handler *h) {
    return start_scrape(h, write_metrics);
}

static bool serve_alerts(struct handler *h) {
    return start_scrape(h, write_alerts);
}

const struct route metric_routes[] = {
    {"GET HEAD", "/metrics", ACCESS_ADMIN, serve_metrics, .size = sizeof(struct scrape)},
    {"GET HEAD", "/pacer/alerts", ACCESS_ADMIN, serve_alerts, .size = sizeof(struct scrape)},
    {0},
};
