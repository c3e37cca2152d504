#include "app/bench/runner.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "app/bench/answer.h"
#include "app/bench/prompts.h"
#include "app/bench/request.h"
#include "lib/net/http/fetch.h"
#include "lib/net/io/listener.h"

enum {
    DEFAULT_TIMEOUT_MS = 600000,
    CONNECT_TIMEOUT_MS = 30000,
    STARTS_PER_TURN = 8, /* so that a burst does not hold up the reading of other streams */
    REST_MS = 100,       /* for a closed loop after a failure, or it would spin on refusals */
    UNREACHABLE_MAX = 10,
    SPARE_DESCRIPTORS = 32,
    WATCH_MS = 200,
};

/* A group while it runs. */
struct group_run {
    struct feed feed;
    int64_t open, limit, ended;
    int64_t freed_at; /* when its own limit last stopped holding calls back */
};

struct runner {
    const struct origin *origin;
    struct loop *loop;
    struct pool *pool;
    uv_signal_t signals[2];
    struct task turn, watch_task;
    struct timer turn_timer, watch_timer;
    run_watcher *watch;
    struct jdoc doc;
    int64_t open_max;
    bool interrupted;

    /* Of one run. */
    struct bench_result *result;
    struct group_run *groups;
    struct link calls;
    struct text_seed text_seed;
    struct run_progress progress;
    int64_t began, open, unreachable;
    bool was_answered;
};

struct bench_call {
    struct link link;
    struct runner *runner;
    struct group_run *run;
    struct task task;
    struct timer timer;
    struct order order;
    struct fetch fetch;
    struct buf head, body;
    struct span parts[2];
    struct bench_answer answer;
    int64_t lag, deadline, input_estimate;
    bool is_resting;
};

static void release(struct bench_call *call) {
    struct runner *runner = call->runner;
    if (call->run->open-- == call->run->limit)
        call->run->freed_at = clock_now() - runner->began;
    runner->open--;
    link_remove(&call->link);
    task_cancel(&call->task);
    timer_stop(runner->loop, &call->timer);
    answer_free(&call->answer);
    buf_free(&call->head);
    buf_free(&call->body);
    free(call);
    timer_wake_by(runner->loop, &runner->turn_timer, clock_now());
}

static void add_progress(struct run_progress *progress, const struct bench_record *record) {
    progress->ended++;
    progress->failed += record->status != CALL_OK;
    histogram_add(&progress->total_us, record->total_us);
    if (record->ttft_us != NONE)
        histogram_add(&progress->ttft_us, record->ttft_us);
    if (record->tpot_ns != NONE)
        histogram_add(&progress->tpot_ns, record->tpot_ns);
}

static void keep_record(struct bench_call *call, int64_t now) {
    struct runner *runner = call->runner;
    struct bench_result *result = runner->result;
    const struct order *order = &call->order;
    struct bench_record *record = &result->records[result->count++];
    *record = (struct bench_record){
        .group = (size_t)(call->run - runner->groups),
        .tenant = order->shape.tenant,
        .error = *call->answer.code ? result_code(result, span_of(call->answer.code)) : NULL,
        .line = order->prompt ? order->prompt->line : order->shape.line,
        .start_us = order->due / NS_PER_US,
        .end_us = (now - runner->began) / NS_PER_US,
        .lag_us = call->lag / NS_PER_US};
    int64_t start_time = runner->began + order->due - order->shape.app_us * NS_PER_US;
    answer_report(&call->answer, start_time, now, call->input_estimate, record,
                  &result->gaps[record->group]);
    result->short_answers += !order->prompt && record->status == CALL_OK &&
                             order->shape.api != API_EMBEDDINGS &&
                             record->output_tokens * 10 < order->shape.output_tokens * 9;
    call->run->ended++;
    add_progress(&runner->progress, record);
}

static void conclude(struct bench_call *call, int64_t now) {
    bool succeeded = call->answer.status == CALL_OK;
    if (succeeded)
        fetch_finish(&call->fetch);
    else
        fetch_close(&call->fetch);
    if (!call->order.is_warmup)
        keep_record(call, now);
    call->is_resting = !succeeded && group_is_closed_loop(call->order.group);
    call->deadline = now + REST_MS * NS_PER_MS;
}

static void fail_on_network(struct bench_call *call, const struct error *error) {
    struct runner *runner = call->runner;
    struct bench_result *result = runner->result;
    if (!*result->first_network_error.message)
        result->first_network_error = *error;
    bool was_sent = call->fetch.wrote_any;
    if (call->answer.reply.all_finished) /* only the stream's last words are missing */
        answer_read_end(&call->answer, clock_now());
    answer_fail(&call->answer, CALL_ERROR, was_sent ? "connection_lost" : "unreachable");
    if (!was_sent && !runner->was_answered && ++runner->unreachable == UNREACHABLE_MAX)
        snprintf(result->stopped_because, sizeof result->stopped_because,
                 "the endpoint could not be reached, %d times in a row", UNREACHABLE_MAX);
}

/* Reads all that has come, and returns the time of the last of it. */
static int64_t pull(struct bench_call *call) {
    struct bench_answer *answer = &call->answer;
    struct error error;
    int64_t now;
    enum fetch_event event;
    do {
        event = fetch_next(&call->fetch, &error);
        now = clock_now();
        call->runner->was_answered |= event == FETCH_HEAD;
        if (event == FETCH_HEAD)
            answer_read_head(answer, fetch_head(&call->fetch));
        else if (event == FETCH_DATA)
            answer_read(answer, call->fetch.data, now);
        else if (event == FETCH_END)
            answer_read_end(answer, now);
        else if (event == FETCH_FAILED)
            fail_on_network(call, &error);
    } while (event != FETCH_WAIT && !answer->ended);
    if (call->fetch.has_head && call->fetch.written_at && call->body.data) {
        buf_free(&call->head);
        buf_free(&call->body);
    }
    return now;
}

static void advance(struct task *task) {
    struct bench_call *call = CONTAINER_OF(task, struct bench_call, task);
    int64_t now = call->answer.ended ? clock_now() : pull(call);
    if (call->is_resting) {
        call->is_resting = now < call->deadline;
    } else {
        if (now >= call->deadline)
            answer_fail(&call->answer, CALL_TIMEOUT, "timeout");
        if (call->answer.ended)
            conclude(call, now);
    }
    if (call->answer.ended && !call->is_resting)
        release(call);
    else
        timer_wake_by(call->runner->loop, &call->timer, call->deadline);
}

static bool start_call(struct runner *runner, struct group_run *run, int64_t due, int64_t now) {
    struct bench_result *result = runner->result;
    const struct bench_group *group = run->feed.group;
    bool has_room = result_reserve(result, result->count + (size_t)runner->open + 1);
    struct bench_call *call = has_room ? malloc(sizeof *call) : NULL;
    if (!call)
        return false;
    result->repeated_prompts += group->prompts && (size_t)run->feed.taken >= group->prompts->count;
    int64_t timeout_ms = group->timeout_ms == NONE ? DEFAULT_TIMEOUT_MS : group->timeout_ms;
    *call = (struct bench_call){.runner = runner,
                                .run = run,
                                .task.run = advance,
                                .timer.wake = &call->task,
                                .order = feed_take(&run->feed, due),
                                .head = buf_with_limit(MIB),
                                .body = buf_with_limit(256 * MIB),
                                .lag = MAX(now - MAX(due, run->freed_at), 0),
                                .deadline = clock_after_ms(runner->began + now, timeout_ms)};
    answer_init(&call->answer, &call->order, &runner->doc);
    runner->text_seed.serial++;
    call->input_estimate =
        request_write(runner->origin, &call->order, runner->text_seed, &call->head, &call->body);
    if (call->head.failed || call->body.failed)
        answer_fail(&call->answer, CALL_ERROR, "request_too_large");
    call->parts[0] = buf_span(&call->head);
    call->parts[1] = buf_span(&call->body);
    struct fetch_request request = {runner->origin, call->parts, COUNT(call->parts),
                                    .connect_timeout_ms = CONNECT_TIMEOUT_MS};
    fetch_init(&call->fetch, runner->pool, &request, &call->task);
    list_append(&runner->calls, &call->link);
    run->open++;
    runner->open++;
    result->peak_open = MAX(result->peak_open, runner->open);
    loop_post(runner->loop, &call->task);
    return true;
}

/* Starts what is due, and returns when to look again; `*has_more` tells if any call is left. */
static int64_t serve_group(struct runner *runner, struct group_run *run, bool *has_more) {
    struct bench_result *result = runner->result;
    for (int started = 0; !*result->stopped_because; started++) {
        int64_t now = clock_now() - runner->began, due = feed_due(&run->feed, now);
        *has_more |= due != NEVER;
        if (due == NEVER || run->open == run->limit || runner->open == runner->open_max)
            break;
        if (due > now || started == STARTS_PER_TURN)
            return runner->began + due;
        if (!start_call(runner, run, due, now))
            snprintf(result->stopped_because, sizeof result->stopped_because,
                     "no more calls fit: a run holds at most %d", BENCH_CALLS_MAX);
    }
    return NEVER;
}

static void cancel_calls(struct runner *runner) {
    int64_t now = clock_now();
    for (struct link *link; (link = list_shift(&runner->calls));) {
        struct bench_call *call = CONTAINER_OF(link, struct bench_call, link);
        answer_fail(&call->answer, CALL_CANCELLED, "interrupted");
        if (!call->is_resting)
            conclude(call, now);
        release(call);
    }
}

static void take_turn(struct task *task) {
    struct runner *runner = CONTAINER_OF(task, struct runner, turn);
    bool has_more = false;
    if (runner->interrupted)
        cancel_calls(runner);
    for (size_t i = 0; !runner->interrupted && i < runner->result->group_count; i++)
        timer_wake_by(runner->loop, &runner->turn_timer,
                      serve_group(runner, &runner->groups[i], &has_more));
    if (runner->open == 0 && (!has_more || *runner->result->stopped_because))
        loop_stop(runner->loop);
}

static void show_progress(struct task *task) {
    struct runner *runner = CONTAINER_OF(task, struct runner, watch_task);
    struct run_progress *progress = &runner->progress;
    int64_t now = clock_now();
    size_t count = runner->result->group_count;
    progress->done = 0;
    for (const struct group_run *run = runner->groups; run < runner->groups + count; run++)
        progress->done +=
            feed_progress(&run->feed, run->ended, now - runner->began) / (double)count;
    progress->elapsed_us = (now - runner->began) / NS_PER_US;
    progress->open = runner->open;
    runner->watch(progress);
    timer_wake_by(runner->loop, &runner->watch_timer, clock_after_ms(now, WATCH_MS));
}

static void on_signal(uv_signal_t *handle, int number) {
    (void)number;
    struct runner *runner = handle->data;
    runner->interrupted = true;
    timer_wake_by(runner->loop, &runner->turn_timer, clock_now());
}

static bool catch_signals(struct runner *runner) {
    static const int numbers[COUNT(runner->signals)] = {SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT(numbers); i++) {
        runner->signals[i].data = runner;
        if (uv_signal_init(&runner->loop->uv, &runner->signals[i]) ||
            uv_signal_start(&runner->signals[i], on_signal, numbers[i]))
            return false;
    }
    return true;
}

struct runner *runner_new(const struct origin *origin, run_watcher *watch, struct error *error) {
    listener_prepare_process();
    struct runner *runner = malloc(sizeof *runner);
    error_format(error, "cannot start: out of memory or descriptors");
    if (!runner)
        return NULL;
    *runner = (struct runner){.origin = origin,
                              .loop = loop_new(error),
                              .turn.run = take_turn,
                              .turn_timer.wake = &runner->turn,
                              .watch_task.run = show_progress,
                              .watch_timer.wake = &runner->watch_task,
                              .watch = watch,
                              .doc = {.max_depth = 128, .skip_array_numbers = true},
                              .open_max = MAX(sysconf(_SC_OPEN_MAX) - SPARE_DESCRIPTORS, 1)};
    list_init(&runner->calls);
    if (runner->loop && (runner->pool = pool_new(runner->loop)) && catch_signals(runner))
        return runner;
    runner_free(runner);
    return NULL;
}

void runner_free(struct runner *runner) {
    if (!runner)
        return;
    for (size_t i = 0; i < COUNT(runner->signals); i++)
        if (runner->signals[i].loop)
            uv_close((uv_handle_t *)&runner->signals[i], NULL);
    pool_free(runner->pool);
    loop_free(runner->loop);
    jdoc_free(&runner->doc);
    free(runner);
}

static int64_t cpu_us(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (used.tv_sec * NS_PER_S + used.tv_nsec) / NS_PER_US;
}

static void begin_run(struct runner *runner, const struct bench_plan *plan) {
    for (size_t i = 0; i < plan->group_count; i++) {
        const struct bench_group *group = &plan->groups[i];
        feed_init(&runner->groups[i].feed, group, plan->seed);
        runner->groups[i].limit =
            group_is_closed_loop(group) ? MAX(group->concurrency, 1) : group->concurrency;
    }
    runner->result->started_unix_us = clock_unix_us();
    struct random salts = {(uint64_t)runner->result->started_unix_us};
    runner->text_seed = (struct text_seed){.salt = random_next(&salts)};
    runner->unreachable = 0;
    loop_post(runner->loop, &runner->turn);
    runner->began = clock_now();
    if (runner->watch)
        timer_wake_by(runner->loop, &runner->watch_timer, clock_after_ms(runner->began, WATCH_MS));
}

static void end_run(struct runner *runner) {
    timer_stop(runner->loop, &runner->turn_timer);
    timer_stop(runner->loop, &runner->watch_timer);
    histogram_free(&runner->progress.ttft_us);
    histogram_free(&runner->progress.tpot_ns);
    histogram_free(&runner->progress.total_us);
    runner->progress = (struct run_progress){0};
    free(runner->groups);
    runner->result->wall_us = (clock_now() - runner->began) / NS_PER_US;
    runner->result->interrupted = runner->interrupted;
    result_sort(runner->result);
}

bool runner_run(struct runner *runner, const struct bench_plan *plan, struct bench_result *result) {
    if (!result_init(result, plan->group_count) ||
        !(runner->groups = calloc(plan->group_count, sizeof *runner->groups)))
        return false;
    runner->result = result;
    int64_t cpu_before_us = cpu_us();
    begin_run(runner, plan);
    loop_run(runner->loop);
    result->cpu_us = cpu_us() - cpu_before_us;
    end_run(runner);
    return true;
}
