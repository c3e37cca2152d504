/* GET /pacer/runs/{id}/events */
#include "app/admin/run_handler.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

enum { LISTENERS_MAX = 64, LINK_LASTS_S = 3600, KEEP_ALIVE_MS = 15000, LOOK_EVERY_MS = 1000 };

void run_events_add_url(struct buf *out, const struct run_handler *r) {
    buf_add_text(out, RUNS_PATH);
    text_add_percent_encoded(out, r->id, URL_RESERVED);
    buf_add_text(out, "/events?token=");
    signed_link_add_token(out, commons_secret(r->handler.state->commons),
                          &(struct signed_link){RUN_LINK_KIND, r->id, r->tenant,
                                                clock_unix_us() / 1000000 + LINK_LASTS_S,
                                                r->handler.stored_key});
}

/* Adds what the listener has not had, and returns whether the run has closed. */
static bool add_news(struct run_handler *r, struct buf *out, int64_t now_us) {
    struct run *run = r->link.run;
    run_lock(run);
    for (const char *message; (message = run_next_status(run, &r->statuses_seen));) {
        buf_add_text(out, "data: {\"type\":\"status\",\"stage\":\"app\",\"message\":");
        jwrite_string(out, span_of(message));
        buf_add_text(out, "}\n\n");
    }
    const struct run_part *finish = run_log_find(&run->log, RUN_FINISH_ID);
    int64_t closes_us = run_log_closes_us(&run->log);
    const char *success = !finish ? "null" : run_part_is(finish, PART_FAILED) ? "false" : "true";
    run_unlock(run);
    if (!finish && now_us < closes_us)
        return false;
    buf_printf(
        out,
        "data: {\"type\":\"status\",\"stage\":\"done\",\"message\":\"Done.\",\"success\":%s}\n\n",
        success);
    return true;
}

/* Nothing announces a drain, an expiry or an abandoned run, so it looks for those now and then. */
static bool flow(struct run_handler *r) {
    struct buf *out = &r->handler.worker->output;
    int64_t now = clock_now(), now_us = clock_unix_us();
    bool must_end = now_us >= r->expires_us || http_exchange_is_draining(r->handler.exchange);
    r->is_idle = true;
    timer_wake_by(r->handler.worker->loop, &r->handler.timer, clock_after_ms(now, LOOK_EVERY_MS));
    if (http_exchange_backlog(r->handler.exchange))
        return !must_end;
    buf_clear(out);
    bool is_last = add_news(r, out, now_us) || must_end;
    if (!out->len && now >= clock_after_ms(r->wrote_at, KEEP_ALIVE_MS))
        buf_add_text(out, ": keep-alive\n\n");
    if (out->len || is_last) {
        http_stream_write(r->handler.exchange, buf_span(out), is_last);
        r->wrote_at = now;
    }
    return !is_last;
}

bool run_events_start(struct run_handler *r) {
    struct run *run = r->link.run;
    run_lock(run);
    r->is_listener = run->listeners < LISTENERS_MAX;
    run->listeners += r->is_listener;
    r->statuses_seen = MAX(run->status_count - 1, 0); /* a newcomer gets the latest */
    run_unlock(run);
    if (!r->is_listener)
        return REFUSE(r, CODE_OVERLOADED,
                      "This run has %d listeners, which is the most. Close one.", LISTENERS_MAX);
    run_link_listen(&r->link);
    r->handler.headers = "content-type: text/event-stream\r\ncache-control: no-store\r\n"
                         "x-accel-buffering: no\r\n";
    handler_start_stream(&r->handler, SPAN(": listening\n\n"), false);
    r->wrote_at = clock_now();
    r->step = flow;
    return true;
}
