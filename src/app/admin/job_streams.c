/* A job's events and results, and a file's content. Each piece is fetched from the job runner only
 * once the client has taken the last, so a stream holds one piece at most, and works on any node.
 */
#include "app/admin/batch_handler.h"
#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "features/jobs/view.h"

enum { LOOK_EVERY_MS = 200, KEEP_ALIVE_MS = 15000 };
#define PAGE_BYTES (256 * KIB)

enum job_stream { JOB_EVENTS, JOB_RESULTS, JOB_WITHHELD, FILE_CONTENT };

struct stream {
    struct job_handler base;
    enum job_stream kind;
    bool is_last, only_failed;
    char tenant[IDENTIFIER_MAX + 1]; /* whose stream slot it has, once begun */
    int64_t last_item, offset;
    struct stored_file file;
    uint64_t last_shown;
    int64_t ask_at, wrote_at;
    size_t backlog;
};

static void read_event(struct stream *s, int64_t now_us) {
    struct job_handler *j = &s->base;
    const struct job *job = &j->job;
    const int64_t facts[] = {job->state, job->done, job->cost_nanos,
                             (int64_t)span_hash(span_of(view_waiting_on(job)))};
    uint64_t shown = span_hash((struct span){(const char *)facts, sizeof facts});
    if (j->handler.is_streaming && shown == s->last_shown)
        return;
    s->last_shown = shown;
    s->is_last = job_has_ended(job);
    buf_printf(&j->handler.body, "data: {\"type\":\"%s\"", s->is_last ? "done" : "progress");
    size_t brace = j->handler.body.len;
    view_add_job(&j->handler.body, job, now_us, &(struct view_extras){0});
    buf_add_text(&j->handler.body, "\n\n");
    if (!j->handler.body.failed)
        j->handler.body.data[brace] = ',';
}

static void read_page(struct stream *s, struct job_runner *runner) {
    struct job_handler *j = &s->base;
    struct statement *rows =
        job_results_query(&runner->db, &j->job, s->last_item, s->kind == JOB_WITHHELD, PAGE_BYTES);
    s->is_last = true;
    for (struct job_result result; job_results_step(rows, &result);) {
        s->is_last = false;
        s->last_item = result.item;
        if (s->only_failed && result.status == 200 && !view_is_denied(&j->job, &result))
            continue;
        if (s->kind == JOB_RESULTS) {
            view_add_result(&j->handler.body, &j->job, &result);
        } else {
            view_add_withheld(&j->handler.body, &result);
            buf_add_char(&j->handler.body, '\n');
        }
    }
    statement_free(rows);
}

static void read_file(struct stream *s, struct job_runner *runner) {
    struct job_handler *j = &s->base;
    if (batch_handler_find_file(j, runner, j->handler.id, &s->file) &&
        !file_read_part(&runner->db, &s->file, &s->offset, &j->handler.body))
        REFUSE(j, CODE_NOT_FOUND, "The file has just been deleted.");
    s->is_last = s->offset >= s->file.bytes;
}

static void read_piece(struct job_handler *j, struct job_runner *runner) {
    struct stream *s = (struct stream *)j;
    if (s->kind == FILE_CONTENT)
        read_file(s, runner);
    if (s->kind == FILE_CONTENT || !job_handler_find(j, runner))
        return;
    if (s->kind == JOB_WITHHELD && !j->is_approver)
        REFUSE(j, CODE_FORBIDDEN, "This route needs a key with approver: true.");
    else if (s->kind == JOB_RESULTS && j->job.is_batch)
        REFUSE(j, CODE_JOB_CONFLICT,
               "This job is a batch, whose results go to the files that GET " BATCHES_PATH
               "/" BATCH_ID_PREFIX "%s names.",
               job_id_digits(&j->job));
    else if (s->kind == JOB_EVENTS)
        read_event(s, runner->now_us);
    else
        read_page(s, runner);
}

static void leave_slot(struct handler *h) {
    jobs_leave_stream_slot(h->worker->jobs, span_of(((struct stream *)h)->tenant));
}

static bool begin(struct stream *s) {
    struct handler *h = &s->base.handler;
    if (h->is_refused || h->body.failed)
        return false;
    bool is_file = s->kind == FILE_CONTENT;
    memcpy(s->tenant, is_file ? s->file.tenant : s->base.job.tenant, sizeof s->tenant);
    if (!jobs_take_stream_slot(h->worker->jobs, span_of(s->tenant)))
        return handler_refuse(h, CODE_OVERLOADED, "Too many streams of jobs are open. Close some.");
    h->on_end = leave_slot;
    handler_format_headers(
        h,
        "content-type: %s\r\ncache-control: no-store\r\nx-accel-buffering: no\r\n"
        "x-content-type-options: nosniff\r\n%s: %s\r\n",
        s->kind == JOB_EVENTS ? "text/event-stream"
        : is_file             ? "application/octet-stream"
                              : "application/jsonl",
        is_file ? "content-disposition" : "x-pacer-job-state",
        is_file ? "attachment" : job_state_names[s->base.job.state]);
    if (!h->arena.failed)
        handler_start_stream(h, SPAN(""), false);
    return h->is_streaming;
}

static handler_step write_piece;

static bool await_client(struct handler *h) {
    struct stream *s = (struct stream *)h;
    int64_t now = clock_now();
    size_t backlog = http_exchange_backlog(h->exchange);
    if (backlog != s->backlog)
        s->wrote_at = now;
    s->backlog = backlog;
    int64_t due =
        backlog ? clock_after_ms(s->wrote_at, h->config->limits.head_timeout_ms) : s->ask_at;
    if (s->kind == JOB_EVENTS && http_exchange_is_draining(h->exchange)) {
        http_stream_write(h->exchange, SPAN(""), true);
        return false;
    }
    if (http_exchange_is_gone(h->exchange) || (backlog && now >= due))
        return false;
    if (now >= due)
        return job_handler_ask(&s->base, read_piece, write_piece);
    timer_wake_by(h->worker->loop, &h->timer, due);
    return true;
}

static bool write_piece(struct handler *h) {
    struct stream *s = (struct stream *)h;
    if (!h->is_streaming && !begin(s))
        return false;
    int64_t now = clock_now();
    if (s->base.command.failed && s->kind == JOB_EVENTS) { /* the job goes on after an outage */
        buf_clear(&h->body);
        s->is_last = h->is_refused = false;
        s->last_shown = 0;
    } else if (h->is_refused || h->body.failed) {
        return false;
    }
    if (s->kind == JOB_EVENTS && !h->body.len && now >= clock_after_ms(s->wrote_at, KEEP_ALIVE_MS))
        buf_add_text(&h->body, ": keep-alive\n\n");
    if (h->body.len)
        s->wrote_at = now;
    http_stream_write(h->exchange, buf_span(&h->body), s->is_last);
    buf_clear(&h->body);
    /* Many listeners look less often, so that they cannot keep the job runner from its work. */
    if (s->kind == JOB_EVENTS)
        s->ask_at = clock_after_ms(now, LOOK_EVERY_MS + jobs_stream_slots_taken(h->worker->jobs));
    h->step = await_client;
    return !s->is_last && await_client(h);
}

static bool serve(struct handler *h) {
    struct stream *s = (struct stream *)h;
    s->kind = *(const enum job_stream *)h->route->variant;
    s->last_item = NONE;
    if (s->kind == JOB_RESULTS && !query_either(h, "only", "all", "failed", &s->only_failed))
        return false;
    return (s->kind == FILE_CONTENT ? batch_handler_identify(&s->base)
                                    : job_handler_identify(&s->base)) &&
           job_handler_ask(&s->base, read_piece, write_piece);
}

#define STREAM(kind)                                                                               \
    serve, .size = sizeof(struct stream), .variant = &(const enum job_stream) {                    \
        kind                                                                                       \
    }

const struct route job_stream_routes[] = {
    {"GET", JOBS_PATH "/*/events", ACCESS_LINK, STREAM(JOB_EVENTS)},
    {"GET", JOBS_PATH "/*/results", ACCESS_KEY, STREAM(JOB_RESULTS)},
    {"GET", JOBS_PATH "/*/withheld", ACCESS_KEY, STREAM(JOB_WITHHELD)},
    {"GET", FILES_PATH "/*/content", ACCESS_KEY, STREAM(FILE_CONTENT)},
    {0},
};
