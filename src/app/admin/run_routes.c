#include "app/admin/run_routes.h"

#include <stdlib.h>

#include "app/admin/run_handler.h"
#include "call/auth.h"
#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "services/runs/run_view.h"
#include "services/store/amendments.h"

#define FEEDBACK_PATH "/pacer/feedback"
#define ANSWER_MAX (16 * MIB)
#define ARENA_MAX (64 * KIB)
/* What has just ended reaches the database a little later. */
enum { WAIT_MS_MAX = 2500, SEARCH_EVERY_MS = 150 };

static bool lack_memory(struct run_visit *v) {
    return RUN_REFUSE(v, CODE_OVERLOADED, "pacer is out of memory.");
}

static bool send_json(struct run_visit *v, struct buf *out) {
    if (out->failed) {
        lack_memory(v);
    } else {
        respond_whole(v->worker, v->exchange, 200,
                      SPAN("content-type: application/json\r\ncache-control: no-store\r\n"),
                      buf_span(out));
        v->exchange = NULL;
    }
    buf_free(out);
    return false;
}

static bool answer_with_run(struct run_visit *v) {
    if (v->link.lacked_room)
        return RUN_REFUSE(
            v, CODE_RUN_BUDGET_EXCEEDED,
            "The run has %d calls and spans, which is the most that it can hold. Start a new run.",
            RUN_PARTS_MAX);
    struct run *run = v->link.run;
    struct buf out = buf_with_limit(ANSWER_MAX);
    struct run_summary summary;
    int64_t now_us = clock_unix_us();
    run_lock(run);
    if (run_log_summarize(&run->log, now_us, &summary)) {
        summary.id = v->id;
        summary.tenant = v->tenant;
        buf_add_char(&out, '{');
        run_view_add_figures(&out, &summary, now_us);
        if (span_is(v->request->method, "GET"))
            run_view_add_steps(&out, &summary, &run->log);
    } else {
        out.failed = true;
    }
    run_unlock(run);
    buf_add_text(&out, ",\"events_url\":\"");
    run_events_add_url(&out, v);
    buf_add_text(&out, "\"}");
    return send_json(v, &out);
}

static bool exchange_then(struct run_visit *v, run_step_fn *next) {
    run_link_exchange(&v->link);
    v->step = next;
    return true;
}

static bool open_link(struct run_visit *v) {
    return (!v->arena.failed && run_link_open(&v->link, v->worker, v->tenant, v->id, &v->task)) ||
           lack_memory(v);
}

static size_t count_parts(struct run_visit *v) {
    run_lock(v->link.run);
    size_t count = v->link.run->log.count;
    run_unlock(v->link.run);
    return count;
}

static run_step_fn search, take_call, take_run;

static bool refuse_unknown(struct run_visit *v) {
    if (v->call_id != NONE)
        return RUN_REFUSE(
            v, CODE_NOT_FOUND,
            "There is no such call. A call can be judged from its end, for as long as "
            "retention.traces keeps it.");
    return RUN_REFUSE(v, CODE_NOT_FOUND, "The tenant \"%s\" has no run \"%s\"%s.", v->tenant.at,
                      v->id.at, v->key ? " in the workflows of this key" : "");
}

static bool check_key(struct run_visit *v) {
    struct run *run = v->link.run;
    run_lock(run);
    bool is_allowed = !v->key || run_key_allows(v->config, v->key, run_log_workflow(&run->log));
    run_unlock(run);
    v->step = v->once_found;
    return is_allowed || refuse_unknown(v);
}

/* For a search that found nothing. */
static bool search_again(struct run_visit *v) {
    int64_t now = clock_now();
    if (v->search->has_failed)
        return RUN_REFUSE(v, CODE_OVERLOADED, "The stored data cannot be read: %s.",
                          v->search->error.message);
    if (v->may_create)
        return check_key(v);
    if (now >= v->search_until)
        return refuse_unknown(v);
    timer_wake_by(v->worker->loop, &v->timer, clock_after_ms(now, SEARCH_EVERY_MS));
    v->step = search;
    return v->is_idle = true;
}

static bool search(struct run_visit *v) {
    v->step = v->call_id == NONE ? take_run : take_call;
    return run_search_start(v, v->call_id);
}

static bool take_run(struct run_visit *v) {
    if (!v->search->is_found || v->search->has_failed)
        return search_again(v);
    run_lock(v->link.run);
    run_adopt(v->link.run, &v->search->log);
    run_unlock(v->link.run);
    return check_key(v);
}

static bool check_memory(struct run_visit *v) {
    const struct valkey *valkey = v->worker->valkey;
    bool may_be_elsewhere =
        v->worker->first_config->cluster.postgres && !(valkey && valkey_is_up(valkey));
    v->search_until = may_be_elsewhere ? clock_after_ms(clock_now(), WAIT_MS_MAX) : 0;
    v->step = count_parts(v) ? check_key : search;
    return true;
}

static bool find_then(struct run_visit *v, run_step_fn *next) {
    v->once_found = next;
    return open_link(v) && exchange_then(v, check_memory);
}

/* Only a key that is kept to some workflows has to know first whose the run is. */
static bool open_then(struct run_visit *v, run_step_fn *next) {
    v->may_create = true;
    return v->key ? find_then(v, next) : open_link(v) && next(v);
}

static void queue_mark(struct run_visit *v) {
    struct run_part mark = run_part_new(RUN_PART_MARK);
    mark.owner = v->owner;
    run_link_queue(&v->link, &mark);
}

/* A status opens a run and keeps it open. One that trails the finish is too late for anyone. */
static bool post_status(struct run_visit *v) {
    const struct run_log *log = &v->link.run->log;
    int64_t now_us = clock_unix_us();
    run_lock(v->link.run);
    int64_t left_us = run_log_closes_us(log) - now_us;
    bool trails = run_log_find(log, RUN_FINISH_ID) && left_us > -RUN_GRACE_US;
    bool needs_mark = log->count == 0 || left_us < run_log_owner(log).idle_ms * 750;
    run_unlock(v->link.run);
    if (trails)
        return answer_with_run(v);
    if (needs_mark)
        queue_mark(v);
    run_link_queue(&v->link, &v->part);
    return exchange_then(v, answer_with_run);
}

static bool finish(struct run_visit *v) {
    run_lock(v->link.run);
    bool is_repeat = run_log_find(&v->link.run->log, RUN_FINISH_ID) != NULL;
    v->part.parts_before = (int64_t)v->link.run->log.count;
    run_unlock(v->link.run);
    if (is_repeat)
        return answer_with_run(v);
    run_link_queue(&v->link, &v->part);
    return exchange_then(v, answer_with_run);
}

static bool answer_with_verdict(struct run_visit *v) {
    struct buf out = buf_with_limit(4 * KIB);
    char id[REQUEST_ID_TEXT_SIZE];
    buf_printf(&out, "{\"%s\":", v->call_id == NONE ? "run" : "request_id");
    form_add_string(&out, v->call_id == NONE ? v->id : request_id_format(v->call_id, id));
    buf_printf(&out, ",\"correct\":%s}", run_part_is(&v->part, PART_FAILED) ? "false" : "true");
    return send_json(v, &out);
}

static bool judge_run(struct run_visit *v) {
    run_link_queue(&v->link, &v->part);
    return exchange_then(v, answer_with_verdict);
}

static bool take_call(struct run_visit *v) {
    if (!v->search->is_found || v->search->has_failed)
        return search_again(v);
    if (v->key && !run_key_allows(v->config, v->key, span_of(v->search->workflow)))
        return refuse_unknown(v);
    struct buf note = buf_with_limit(KIB);
    feedback_write_note(&note, v->call_id,
                        run_part_is(&v->part, PART_FAILED) ? VERDICT_WRONG : VERDICT_CORRECT);
    bool is_taken = !note.failed && store_add_note(v->worker->store, v->worker->shard,
                                                   NOTE_FEEDBACK, buf_span(&note));
    buf_free(&note);
    if (!is_taken)
        return RUN_REFUSE(v, CODE_OVERLOADED, "The store is behind. Try again shortly.");
    if (!v->search->run[0])
        return answer_with_verdict(v);
    v->tenant = arena_copy(&v->arena, span_of(v->search->tenant));
    v->id = arena_copy(&v->arena, span_of(v->search->run));
    return open_link(v) && judge_run(v);
}

static bool serve_feedback(struct run_visit *v) {
    if (!run_read_feedback(v))
        return false;
    if (v->call_id == NONE)
        return find_then(v, judge_run);
    int64_t age_us = clock_unix_us() - request_id_unix_us(v->call_id);
    v->search_until = llabs(age_us) < US_PER_DAY ? clock_after_ms(clock_now(), WAIT_MS_MAX) : 0;
    return search(v);
}

static bool serve_get(struct run_visit *v) {
    return find_then(v, answer_with_run);
}

static bool post_mark(struct run_visit *v) {
    queue_mark(v);
    return exchange_then(v, answer_with_run);
}

static bool serve_open(struct run_visit *v) {
    return open_then(v, post_mark);
}

static bool post_spans(struct run_visit *v) {
    v->link.latest_only = v->key != NULL; /* the others have not been checked */
    if (!run_read_spans(v))
        return false;
    if (v->link.pending.len == 0)
        queue_mark(v);
    return exchange_then(v, answer_with_run);
}

static bool serve_spans(struct run_visit *v) {
    return open_then(v, post_spans);
}

static bool serve_status(struct run_visit *v) {
    v->may_create = true;
    return run_read_status(v) &&
           (v->key ? find_then(v, post_status) : open_link(v) && exchange_then(v, post_status));
}

static bool serve_finish(struct run_visit *v) {
    return run_read_finish(v) && find_then(v, finish);
}

static bool serve_events(struct run_visit *v) {
    return find_then(v, run_events_start);
}

/* NULL for a request that is not for these routes. */
static run_step_fn *first_step(const struct http_request *request, struct span *id) {
    static const struct {
        const char *method, *tail;
        run_step_fn *step;
    } routes[] = {{"GET", "", serve_get},           {"POST", "", serve_open},
                  {"POST", "spans", serve_spans},   {"POST", "status", serve_status},
                  {"POST", "finish", serve_finish}, {"GET", "events", serve_events}};
    *id = SPAN_NONE;
    if (span_is(request->path, FEEDBACK_PATH))
        return span_is(request->method, "POST") ? serve_feedback : NULL;
    if (!span_starts(request->path, RUNS_PATH))
        return NULL;
    struct span tail = span_after(request->path, strlen(RUNS_PATH));
    *id = span_cut(&tail, '/');
    for (size_t i = 0; i < COUNT(routes); i++)
        if (span_is(request->method, routes[i].method) && span_is(tail, routes[i].tail))
            return routes[i].step;
    return NULL;
}

bool run_routes_match(const struct http_request *request) {
    return first_step(request, &(struct span){0}) != NULL;
}

bool run_routes_is_link(const struct http_request *request) {
    return span_starts(request->query, "token=") &&
           first_step(request, &(struct span){0}) == serve_events;
}

static void end(struct run_visit *v) {
    run_events_end(v);
    run_link_close(&v->link);
    offload_release(v->search ? &v->search->offload : NULL);
    struct api_error api_error = api_error_of(v->code, span_of(v->why.message));
    api_error.retry_after_s = v->retry_after_s;
    if (v->is_refused)
        respond_error(v->worker, v->exchange, api_error);
    else if (v->exchange)
        http_exchange_release(v->exchange);
    timer_stop(v->worker->loop, &v->timer);
    task_cancel(&v->task);
    config_release(v->config);
    arena_free(&v->arena);
    free(v);
}

/* What a client has posted counts even if it does not wait for the answer. */
static void advance(struct task *task) {
    struct run_visit *v = CONTAINER_OF(task, struct run_visit, task);
    bool goes_on = !http_exchange_is_gone(v->exchange) || span_is(v->request->method, "POST");
    v->is_idle = false;
    while (goes_on && !v->is_idle && (v->is_listener || !run_link_waits(&v->link)) &&
           (!v->search || v->search->offload.done))
        goes_on = v->step(v);
    if (!goes_on)
        end(v);
}

void run_routes_serve(struct worker *worker, struct http_exchange *exchange,
                      const struct access_key *key) {
    const struct http_request *request = http_exchange_request(exchange);
    struct run_visit *v = calloc(1, sizeof *v);
    if (!v) {
        respond_error(worker, exchange,
                      api_error_of(CODE_OVERLOADED, SPAN("pacer is out of memory.")));
        return;
    }
    struct span id;
    *v = (struct run_visit){.task.run = advance,
                            .timer.wake = &v->task,
                            .step = first_step(request, &id),
                            .worker = worker,
                            .exchange = exchange,
                            .request = request,
                            .arena = arena_with_limit(ARENA_MAX),
                            .call_id = NONE};
    if ((id.at && !run_read_id(v, id)) ||
        !(run_routes_is_link(request) ? run_read_link(v) : run_read_caller(v, key)) ||
        (span_is(request->method, "POST") && !run_keep_pace(v, 1))) {
        end(v);
        return;
    }
    http_exchange_watch(exchange, &v->task);
    loop_post(worker->loop, &v->task);
}
