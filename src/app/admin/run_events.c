/* GET /pacer/runs/{id}/events */
#include <ctype.h>

#include "app/admin/run_handler.h"
#include "call/auth.h"
#include "core/trace/request_id.h"
#include "lib/json/write.h"
#include "services/auth/signed_link.h"

enum { LISTENERS_MAX = 64, LINK_LASTS_S = 3600, KEEP_ALIVE_MS = 15000, LOOK_EVERY_MS = 1000 };

void run_events_add_url(struct buf *out, const struct run_visit *v) {
    buf_add_text(out, RUNS_PATH);
    for (size_t i = 0; i < v->id.len; i++) {
        unsigned char c = (unsigned char)v->id.at[i];
        buf_printf(out, c < 0x80 && (isalnum(c) || strchr("-_.~", c)) ? "%c" : "%%%02X", c);
    }
    buf_add_text(out, "/events?token=");
    signed_link_add_token(out, commons_secret(v->worker->state->commons),
                          &(struct signed_link){RUN_LINK_KIND, v->id, v->tenant,
                                                clock_unix_us() / 1000000 + LINK_LASTS_S});
}

/* Adds what the listener has not had, and returns whether the run has closed. */
static bool add_news(struct run_visit *v, struct buf *out, int64_t now_us) {
    struct run *run = v->link.run;
    run_lock(run);
    for (const char *message; (message = run_next_status(run, &v->statuses_seen));) {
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
static bool flow(struct run_visit *v) {
    struct buf *out = &v->worker->output;
    int64_t now = clock_now(), now_us = clock_unix_us();
    bool must_end = now_us >= v->expires_us || http_exchange_is_draining(v->exchange);
    v->is_idle = true;
    timer_wake_by(v->worker->loop, &v->timer, clock_after_ms(now, LOOK_EVERY_MS));
    if (http_exchange_backlog(v->exchange))
        return !must_end;
    buf_clear(out);
    bool is_last = add_news(v, out, now_us) || must_end;
    if (!out->len && now >= clock_after_ms(v->wrote_at, KEEP_ALIVE_MS))
        buf_add_text(out, ": keep-alive\n\n");
    if (out->len || is_last) {
        http_stream_write(v->exchange, buf_span(out), is_last);
        v->wrote_at = now;
    }
    return !is_last;
}

bool run_events_start(struct run_visit *v) {
    struct run *run = v->link.run;
    run_lock(run);
    v->is_listener = run->listeners < LISTENERS_MAX;
    run->listeners += v->is_listener;
    v->statuses_seen = MAX(run->status_count - 1, 0); /* a newcomer gets the latest */
    run_unlock(run);
    if (!v->is_listener)
        return RUN_REFUSE(v, CODE_OVERLOADED,
                          "This run has %d listeners, which is the most. Close one.",
                          LISTENERS_MAX);
    run_link_listen(&v->link);
    char id[REQUEST_ID_TEXT_SIZE];
    struct buf *headers =
        respond_start_headers(v->worker, request_id_format(request_id_next(), id),
                              auth_cors_origin(v->worker->state->config, v->request->head));
    buf_add_text(headers, "content-type: text/event-stream\r\ncache-control: no-store\r\n"
                          "x-accel-buffering: no\r\n");
    http_stream_start(v->exchange, 200, buf_span(headers), SPAN(": listening\n\n"), false);
    v->wrote_at = clock_now();
    v->step = flow;
    return true;
}

void run_events_end(struct run_visit *v) {
    if (!v->is_listener)
        return;
    run_lock(v->link.run);
    v->link.run->listeners--;
    run_unlock(v->link.run);
}
