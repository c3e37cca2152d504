/* A job's events and results. Each piece is fetched from the job runner only once the client has
 * taken the last, so a stream holds one piece however large the job, and works from any node. */
#include "app/admin/job_handler.h"
#include "call/auth.h"
#include "core/trace/request_id.h"
#include "features/jobs/view.h"

enum { LOOK_EVERY_MS = 200, KEEP_ALIVE_MS = 15000 };
#define PAGE_BYTES (256 * KIB)

struct stream {
    struct job_visit visit;
    enum job_stream kind;
    bool is_asking, has_begun, is_last;
    char tenant[IDENTIFIER_MAX + 1]; /* whose stream slot it has, once begun */
    int64_t last_item;
    uint64_t last_shown;
    int64_t ask_at, wrote_at;
    size_t backlog;
    struct task task;
    struct timer timer;
};

static void read_event(struct stream *s, int64_t now_us) {
    struct job_visit *v = &s->visit;
    const struct job *job = &v->job;
    const int64_t facts[] = {job->state, job->done, job->cost_nanos,
                             (int64_t)span_hash(span_of(view_waiting_on(job)))};
    uint64_t shown = span_hash((struct span){(const char *)facts, sizeof facts});
    if (s->has_begun && shown == s->last_shown)
        return;
    s->last_shown = shown;
    s->is_last = job_has_ended(job);
    buf_printf(&v->out, "data: {\"type\":\"%s\"", s->is_last ? "done" : "progress");
    size_t brace = v->out.len;
    view_add_job(&v->out, job, now_us, &(struct view_extras){0});
    buf_add_text(&v->out, "\n\n");
    if (!v->out.failed)
        v->out.data[brace] = ',';
}

static void read_page(struct stream *s, struct job_runner *runner) {
    struct job_visit *v = &s->visit;
    struct statement *rows =
        job_results_query(&runner->db, &v->job, s->last_item, s->kind == JOB_WITHHELD, PAGE_BYTES);
    s->is_last = true;
    for (struct job_result result; job_results_step(rows, &result);) {
        s->is_last = false;
        s->last_item = result.item;
        if (s->kind == JOB_RESULTS) {
            view_add_result(&v->out, &v->job, &result);
        } else {
            view_add_withheld(&v->out, &result);
            buf_add_char(&v->out, '\n');
        }
    }
    statement_free(rows);
}

static void read_piece(struct job_command *command, struct job_runner *runner) {
    struct stream *s = CONTAINER_OF(command, struct stream, visit.command);
    struct job_visit *v = &s->visit;
    if (!visit_find_job(v, runner))
        return;
    if (s->kind == JOB_WITHHELD && !v->is_approver)
        visit_refuse(v, CODE_FORBIDDEN, "This route needs a key with approver: true.");
    else if (s->kind == JOB_EVENTS)
        read_event(s, runner->now_us);
    else
        read_page(s, runner);
}

/* Unless its last piece was written, the client sees the stream cut. */
static void end(struct stream *s) {
    struct job_visit *v = &s->visit;
    jobs_leave_stream_slot(v->worker->jobs, span_of(s->tenant));
    timer_stop(v->worker->loop, &s->timer);
    task_cancel(&s->task);
    http_exchange_release(v->exchange);
    visit_free(v);
}

/* False if it was refused, and is gone. */
static bool begin(struct stream *s) {
    struct job_visit *v = &s->visit;
    struct worker *worker = v->worker;
    memcpy(s->tenant, v->job.tenant, sizeof s->tenant);
    if (!v->is_refused && !v->command.failed && !v->out.failed &&
        !jobs_take_stream_slot(worker->jobs, span_of(s->tenant)))
        visit_refuse(v, CODE_OVERLOADED, "Too many streams of jobs are open. Close some.");
    if (visit_end_if_refused(v))
        return false;
    char id[REQUEST_ID_TEXT_SIZE];
    struct buf *headers =
        respond_start_headers(worker, request_id_format(request_id_next(), id),
                              auth_cors_origin(v->state->config, v->request->head));
    buf_printf(headers,
               "content-type: %s\r\ncache-control: no-store\r\nx-accel-buffering: no\r\n"
               "x-content-type-options: nosniff\r\nx-pacer-job-state: %s\r\n",
               s->kind == JOB_EVENTS ? "text/event-stream" : "application/jsonl",
               job_state_names[v->job.state]);
    http_stream_start(v->exchange, 200, buf_span(headers), SPAN(""), false);
    http_exchange_watch(v->exchange, &s->task);
    return s->has_begun = true;
}

static void write_piece(struct task *done) {
    struct stream *s = CONTAINER_OF(visit_of_done(done), struct stream, visit);
    struct job_visit *v = &s->visit;
    s->is_asking = false;
    if (!s->has_begun && !begin(s))
        return;
    int64_t now = clock_now();
    if (v->command.failed && s->kind == JOB_EVENTS) { /* the job goes on after an outage */
        buf_clear(&v->out);
        s->is_last = v->is_refused = false;
        s->last_shown = 0;
    } else if (v->command.failed || v->is_refused || v->out.failed) {
        end(s);
        return;
    }
    if (s->kind == JOB_EVENTS && !v->out.len && now >= clock_after_ms(s->wrote_at, KEEP_ALIVE_MS))
        buf_add_text(&v->out, ": keep-alive\n\n");
    if (v->out.len)
        s->wrote_at = now;
    http_stream_write(v->exchange, buf_span(&v->out), s->is_last);
    buf_clear(&v->out);
    /* Many listeners look less often, so that they cannot keep the job runner from its work. */
    if (s->kind == JOB_EVENTS)
        s->ask_at = clock_after_ms(now, LOOK_EVERY_MS + jobs_stream_slots_taken(v->worker->jobs));
    if (s->is_last)
        end(s);
    else
        loop_post(v->worker->loop, &s->task);
}

static void ask(struct stream *s) {
    s->is_asking = true;
    visit_job_command(&s->visit, read_piece, write_piece);
}

static void go_on(struct task *task) {
    struct stream *s = CONTAINER_OF(task, struct stream, task);
    struct job_visit *v = &s->visit;
    if (s->is_asking)
        return;
    int64_t now = clock_now();
    size_t backlog = http_exchange_backlog(v->exchange);
    if (backlog != s->backlog)
        s->wrote_at = now;
    s->backlog = backlog;
    int64_t due =
        backlog ? clock_after_ms(s->wrote_at, v->state->config->limits.head_timeout_ms) : s->ask_at;
    if (s->kind == JOB_EVENTS && http_exchange_is_draining(v->exchange)) {
        http_stream_write(v->exchange, SPAN(""), true);
        end(s);
    } else if (http_exchange_is_gone(v->exchange) || (backlog && now >= due)) {
        end(s);
    } else if (now < due) {
        timer_wake_by(v->worker->loop, &s->timer, due);
    } else {
        ask(s);
    }
}

void visit_stream(struct worker *worker, struct http_exchange *exchange, struct span id,
                  enum job_stream kind) {
    struct stream *s = visit_new(worker, exchange, sizeof *s);
    if (!s)
        return;
    s->visit.id = id;
    s->kind = kind;
    s->last_item = NONE;
    s->task.run = go_on;
    s->timer.wake = &s->task;
    if (visit_identify(&s->visit))
        ask(s);
    else
        visit_end_if_refused(&s->visit);
}
