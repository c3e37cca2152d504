/* /pacer/runs/{id} and POST /pacer/feedback. */
#include <math.h>
#include <stdlib.h>

#include "app/admin/routes.h"
#include "app/admin/run_handler.h"
#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "services/experiments/board.h"
#include "services/runs/run_rows.h"
#include "services/runs/run_view.h"
#include "services/store/amendments.h"
#include "services/store/traces.h"

/* What has just ended reaches the database a little later. */
enum { WAIT_MS_MAX = 2500, SEARCH_EVERY_MS = 150 };

static bool answer_with_run(struct run_handler *r) {
    if (r->link.lacked_room)
        return REFUSE(
            r, CODE_RUN_BUDGET_EXCEEDED,
            "The run has %d calls and spans, which is the most that it can hold. Start a new run.",
            RUN_PARTS_MAX);
    struct run *run = r->link.run;
    struct buf *out = &r->handler.body;
    struct run_summary summary;
    int64_t now_us = clock_unix_us();
    run_lock(run);
    if (run_log_summarize(&run->log, now_us, &summary)) {
        summary.id = r->id;
        summary.tenant = r->tenant;
        buf_add_char(out, '{');
        run_view_add_figures(out, &summary, now_us);
        if (span_is(r->handler.request->method, "GET"))
            run_view_add_steps(out, &summary, &run->log);
    } else {
        out->failed = true;
    }
    run_unlock(run);
    buf_add_text(out, ",\"events_url\":\"");
    run_events_add_url(out, r);
    buf_add_text(out, "\"}");
    return false;
}

static bool exchange_then(struct run_handler *r, run_step *next) {
    run_link_exchange(&r->link);
    r->step = next;
    return true;
}

static bool open_link(struct run_handler *r) {
    return (!r->handler.arena.failed && run_link_open(&r->link, &r->handler.worker->runs, r->tenant,
                                                      r->id, &r->handler.wake)) ||
           handler_out_of_memory(&r->handler);
}

static size_t count_parts(struct run_handler *r) {
    run_lock(r->link.run);
    size_t count = r->link.run->log.count;
    run_unlock(r->link.run);
    return count;
}

static run_step search, take_call, take_run;
static handler_step advance;

static bool refuse_unknown(struct run_handler *r) {
    if (r->call_id != NONE)
        return REFUSE(r, CODE_NOT_FOUND,
                      "There is no such call. A call can be judged from its end, for as long as "
                      "retention.traces keeps it.");
    return REFUSE(r, CODE_NOT_FOUND, "The tenant \"%s\" has no run \"%s\"%s.", r->tenant.at,
                  r->id.at, r->limited_key ? " in the workflows of this key" : "");
}

static bool check_key(struct run_handler *r) {
    struct run *run = r->link.run;
    run_lock(run);
    bool is_allowed = !r->limited_key || run_key_allows(r->handler.config, r->limited_key,
                                                        run_log_workflow(&run->log));
    run_unlock(run);
    r->step = r->once_found;
    return is_allowed || refuse_unknown(r);
}

/* For a search that found nothing. */
static bool search_again(struct run_handler *r) {
    int64_t now = clock_now();
    if (r->may_create)
        return check_key(r);
    if (now >= r->search_until)
        return refuse_unknown(r);
    timer_wake_by(r->handler.worker->loop, &r->handler.timer, clock_after_ms(now, SEARCH_EVERY_MS));
    r->step = search;
    return r->is_idle = true;
}

static bool note_call(void *context, const struct record *record) {
    struct run_handler *r = context;
    const struct trace *trace = &record->trace;
    /* A request id is unique, and a backend could name any tenant anyway. */
    r->is_found = !r->names_tenant || span_equal(trace->tenant, r->tenant);
    r->call_workflow = arena_copy(&r->handler.arena, trace->workflow);
    if (r->is_found && trace->in_run) {
        r->tenant = arena_copy(&r->handler.arena, trace->tenant);
        r->id = arena_copy(&r->handler.arena, trace->run);
    }
    return false;
}

static bool note_run(void *context, int64_t row, const struct run_summary *run) {
    struct run_handler *r = context;
    (void)run;
    runs_load(r->handler.db, row, &r->stored);
    r->is_found = r->stored.count > 0;
    return false;
}

static void find_stored(struct handler *h) {
    struct run_handler *r = (struct run_handler *)h;
    if (r->call_id == NONE)
        runs_find(h->db, r->tenant, r->id, note_run, r);
    else
        traces_fetch(h->db, &r->call_id, 1, note_call, r);
}

/* For a run or a call that is no longer in memory. */
static bool search(struct run_handler *r) {
    r->step = r->call_id == NONE ? take_run : take_call;
    return handler_read(&r->handler, find_stored, advance);
}

static bool take_run(struct run_handler *r) {
    if (!r->is_found)
        return search_again(r);
    run_lock(r->link.run);
    run_adopt(r->link.run, &r->stored);
    run_unlock(r->link.run);
    return check_key(r);
}

static bool check_memory(struct run_handler *r) {
    const struct valkey *valkey = r->handler.worker->valkey;
    bool may_be_elsewhere =
        r->handler.worker->first_config->cluster.postgres && !(valkey && valkey_is_up(valkey));
    r->search_until = may_be_elsewhere ? clock_after_ms(clock_now(), WAIT_MS_MAX) : 0;
    r->step = count_parts(r) ? check_key : search;
    return true;
}

static bool find_then(struct run_handler *r, run_step *next) {
    r->once_found = next;
    return open_link(r) && exchange_then(r, check_memory);
}

/* Only a key that is kept to some workflows has to know first whose the run is. */
static bool open_then(struct run_handler *r, run_step *next) {
    r->may_create = true;
    return r->limited_key ? find_then(r, next) : open_link(r) && next(r);
}

static void queue_mark(struct run_handler *r) {
    struct run_part mark = run_part_new(RUN_PART_MARK);
    mark.owner = r->owner;
    run_link_queue(&r->link, &mark);
}

/* A status opens a run and keeps it open. One that trails the finish is too late for anyone. */
static bool post_status(struct run_handler *r) {
    const struct run_log *log = &r->link.run->log;
    int64_t now_us = clock_unix_us();
    run_lock(r->link.run);
    int64_t left_us = run_log_closes_us(log) - now_us;
    bool trails = run_log_find(log, RUN_FINISH_ID) && left_us > -RUN_GRACE_US;
    bool needs_mark = log->count == 0 || left_us < run_log_owner(log).idle_ms * 750;
    run_unlock(r->link.run);
    if (trails)
        return answer_with_run(r);
    if (needs_mark)
        queue_mark(r);
    run_link_queue(&r->link, &r->part);
    return exchange_then(r, answer_with_run);
}

static void tell_experiments(struct run_handler *r, enum criterion criterion, double score) {
    int64_t subject = r->call_id == NONE ? experiments_run_subject(r->tenant, r->id) : r->call_id;
    experiments_report(r->handler.state->commons->experiments, subject, criterion, score);
}

static bool finish(struct run_handler *r) {
    run_lock(r->link.run);
    bool is_repeat = run_log_find(&r->link.run->log, RUN_FINISH_ID) != NULL;
    r->part.parts_before = (int64_t)r->link.run->log.count;
    run_unlock(r->link.run);
    if (is_repeat)
        return answer_with_run(r);
    tell_experiments(r, CRITERION_RUNS, !run_part_is(&r->part, PART_FAILED));
    run_link_queue(&r->link, &r->part);
    return exchange_then(r, answer_with_run);
}

static bool answer_with_verdict(struct run_handler *r) {
    struct buf *out = &r->handler.body;
    char id[REQUEST_ID_TEXT_SIZE];
    buf_printf(out, "{\"%s\":", r->call_id == NONE ? "run" : "request_id");
    form_add_string(out, r->call_id == NONE ? r->id : request_id_format(r->call_id, id));
    bool is_correct = !run_part_is(&r->part, PART_FAILED);
    if (!isnan(r->score))
        buf_printf(out, ",\"score\":%.9g", r->score);
    buf_printf(out, ",\"correct\":%s}", is_correct ? "true" : "false");
    tell_experiments(r, CRITERION_FEEDBACK, isnan(r->score) ? is_correct : r->score);
    return false;
}

static bool judge_run(struct run_handler *r) {
    run_link_queue(&r->link, &r->part);
    return exchange_then(r, answer_with_verdict);
}

static bool take_call(struct run_handler *r) {
    if (!r->is_found)
        return search_again(r);
    if (r->limited_key && !run_key_allows(r->handler.config, r->limited_key, r->call_workflow))
        return refuse_unknown(r);
    struct buf note = buf_with_limit(KIB);
    feedback_write_note(&note, r->call_id,
                        run_part_is(&r->part, PART_FAILED) ? VERDICT_WRONG : VERDICT_CORRECT);
    bool is_taken =
        !note.failed && store_add_note(r->handler.worker->store, r->handler.worker->shard,
                                       NOTE_FEEDBACK, buf_span(&note));
    buf_free(&note);
    if (!is_taken)
        return REFUSE(r, CODE_OVERLOADED, "The store is behind. Try again shortly.");
    return r->id.len ? open_link(r) && judge_run(r) : answer_with_verdict(r);
}

static bool serve_feedback(struct run_handler *r) {
    if (!run_read_body(r, run_body_feedback))
        return false;
    if (r->call_id == NONE)
        return find_then(r, judge_run);
    int64_t age_us = clock_unix_us() - request_id_unix_us(r->call_id);
    r->search_until = llabs(age_us) < US_PER_DAY ? clock_after_ms(clock_now(), WAIT_MS_MAX) : 0;
    return search(r);
}

static bool take_joined(struct run_handler *r) {
    run_lock(r->link.run);
    run_take_joined(r->link.run, &r->stored);
    run_unlock(r->link.run);
    return answer_with_run(r);
}

/* An app's span that came before its run's calls, or to another node, may be only stored. */
static bool look_for_joined(struct run_handler *r) {
    run_lock(r->link.run);
    bool is_traced = run_log_is_traced(&r->link.run->log);
    run_unlock(r->link.run);
    if (!is_traced || r->is_found || store_counts(r->handler.worker->store).failing)
        return answer_with_run(r);
    r->step = take_joined;
    return handler_read(&r->handler, find_stored, advance);
}

static bool serve_get(struct run_handler *r) {
    return find_then(r, look_for_joined);
}

static bool post_mark(struct run_handler *r) {
    queue_mark(r);
    return exchange_then(r, answer_with_run);
}

static bool serve_open(struct run_handler *r) {
    return open_then(r, post_mark);
}

static bool post_spans(struct run_handler *r) {
    r->link.latest_only = r->limited_key != NULL; /* the others have not been checked */
    if (!run_read_body(r, run_body_spans))
        return false;
    if (r->link.pending.len == 0)
        queue_mark(r);
    return exchange_then(r, answer_with_run);
}

static bool serve_spans(struct run_handler *r) {
    return open_then(r, post_spans);
}

static bool serve_status(struct run_handler *r) {
    r->may_create = true;
    return run_read_body(r, run_body_status) &&
           (r->limited_key ? find_then(r, post_status)
                           : open_link(r) && exchange_then(r, post_status));
}

static bool serve_finish(struct run_handler *r) {
    return run_read_body(r, run_body_finish) && find_then(r, finish);
}

static bool serve_events(struct run_handler *r) {
    return find_then(r, run_events_start);
}

/* What a client has posted counts even if it does not wait for the answer. */
static bool advance(struct handler *h) {
    struct run_handler *r = (struct run_handler *)h;
    bool goes_on = !h->is_refused &&
                   (!http_exchange_is_gone(h->exchange) || span_is(h->request->method, "POST"));
    r->is_idle = false;
    while (goes_on && !h->is_away && !r->is_idle && (r->is_listener || !run_link_waits(&r->link)))
        goes_on = r->step(r);
    return goes_on;
}

static void let_go(struct handler *h) {
    struct run_handler *r = (struct run_handler *)h;
    if (r->is_listener) {
        run_lock(r->link.run);
        r->link.run->listeners--;
        run_unlock(r->link.run);
    }
    run_link_close(&r->link);
}

static void free_stored(struct handler *h) {
    run_log_free(&((struct run_handler *)h)->stored);
}

static bool serve(struct handler *h) {
    struct run_handler *r = (struct run_handler *)h;
    r->step = *(run_step *const *)h->route->variant;
    r->call_id = NONE;
    h->step = advance;
    h->on_end = let_go;
    h->on_free = free_stored;
    return run_read_caller(r) && (!span_is(h->request->method, "POST") || run_check_rate(r, 1)) &&
           advance(h);
}

#define SERVE(first_step)                                                                          \
    serve, .size = sizeof(struct run_handler), .variant = &(run_step *const) {                     \
        first_step                                                                                 \
    }

const struct route run_routes[] = {
    {"GET", RUNS_PATH "*/?", ACCESS_KEY, SERVE(serve_get)},
    {"POST", RUNS_PATH "*/?", ACCESS_KEY, SERVE(serve_open)},
    {"POST", RUNS_PATH "*/spans", ACCESS_KEY, SERVE(serve_spans)},
    {"POST", RUNS_PATH "*/status", ACCESS_KEY, SERVE(serve_status)},
    {"POST", RUNS_PATH "*/finish", ACCESS_KEY, SERVE(serve_finish)},
    {"GET", RUNS_PATH "*/events", ACCESS_LINK, SERVE(serve_events)},
    {"POST", "/pacer/feedback", ACCESS_KEY, SERVE(serve_feedback)},
    {0},
};
