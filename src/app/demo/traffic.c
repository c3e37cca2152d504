#include "app/demo/traffic.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "app/demo/script.h"
#include "lib/net/http/background_loop.h"
#include "lib/net/http/fetch.h"

enum { OPEN_CALLS_MAX = 256, WAIT_MS_MAX = 10000 };

struct demo_traffic {
    struct background_loop thread;
    struct origin *gateway;

    struct task tick;
    struct timer timer;
    struct random random;
    int64_t open, began_at;
    int64_t acts_begun; /* over all rounds */

    struct demo_outcome outcome;
};

struct user {
    struct demo_traffic *traffic;
    struct task task;
    struct timer timer;
    struct fetch fetch;
    struct demo_call call;
    int step;
    struct demo_request request;
    struct buf line;
    struct span parts[3];
    int64_t sends_at, leaves_at;
};

static void leave(struct user *user) {
    struct demo_traffic *traffic = user->traffic;
    fetch_close(&user->fetch);
    timer_stop(traffic->thread.loop, &user->timer);
    task_cancel(&user->task);
    buf_free(&user->line);
    buf_free(&user->request.headers);
    buf_free(&user->request.body);
    free(user);
    if (--traffic->open == 0 && traffic->thread.stop_asked_at)
        loop_post(traffic->thread.loop, &traffic->tick);
}

static void note_head(struct user *user) {
    struct demo_outcome *outcome = &user->traffic->outcome;
    outcome->answered++;
    if (user->call.is_showcase)
        snprintf(outcome->showcase_id, sizeof outcome->showcase_id, "%.*s",
                 SPAN_ARG(http_header(fetch_head(&user->fetch), "x-pacer-request-id")));
}

/* False if the user has nothing more to ask. */
static bool prepare_step(struct user *user) {
    struct demo_traffic *traffic = user->traffic;
    struct demo_request *request = &user->request;
    user->line.len = request->headers.len = request->body.len = 0;
    if (!demo_write_request(&user->call, user->step++, request))
        return false;
    fetch_add_request_line(&user->line, traffic->gateway, SPAN("POST"), span_of(request->path),
                           SPAN_NONE);
    buf_printf(&request->headers, "content-length: %zu\r\n\r\n", request->body.len);
    user->parts[0] = buf_span(&user->line);
    user->parts[1] = buf_span(&request->headers);
    user->parts[2] = buf_span(&request->body);
    user->sends_at = clock_after_ms(clock_now(), request->after_ms);
    user->leaves_at = clock_after_ms(
        user->sends_at, user->call.leave_after_ms ? user->call.leave_after_ms : WAIT_MS_MAX);
    fetch_init(&user->fetch, traffic->thread.pool,
               &(struct fetch_request){traffic->gateway, user->parts, COUNT(user->parts),
                                       .connect_timeout_ms = WAIT_MS_MAX},
               &user->task);
    loop_post(traffic->thread.loop, &user->task);
    return !user->line.failed && !request->headers.failed && !request->body.failed;
}

/* What a reply says is of no interest here: the gateway's traces tell how each call went. */
static void advance(struct task *task) {
    struct user *user = CONTAINER_OF(task, struct user, task);
    if (clock_now() < user->sends_at) {
        timer_wake_by(user->traffic->thread.loop, &user->timer, user->sends_at);
        return;
    }
    struct error error;
    enum fetch_event event;
    while ((event = fetch_next(&user->fetch, &error)) == FETCH_HEAD || event == FETCH_DATA)
        if (event == FETCH_HEAD && user->step == 1)
            note_head(user);
    if (event == FETCH_WAIT && clock_now() < user->leaves_at)
        timer_wake_by(user->traffic->thread.loop, &user->timer, user->leaves_at);
    else if (event != FETCH_END || !prepare_step(user))
        leave(user);
}

static void start_user(struct demo_traffic *traffic, struct demo_call call) {
    struct user *user = malloc(sizeof *user);
    if (!user)
        return;
    *user = (struct user){
        .traffic = traffic,
        .task.run = advance,
        .timer.wake = &user->task,
        .call = call,
        .line = buf_with_limit(KIB),
        .request = {.headers = buf_with_limit(4 * KIB), .body = buf_with_limit(8 * MIB)},
    };
    traffic->open++;
    if (!prepare_step(user))
        leave(user);
}

static void begin_due_act(struct demo_traffic *traffic, int64_t elapsed_ms) {
    int64_t round = traffic->acts_begun / ACT_COUNT, act = traffic->acts_begun % ACT_COUNT;
    if (elapsed_ms < round * DEMO_ROUND_MS + demo_acts[act].from_ms)
        return;
    traffic->acts_begun++;
    fprintf(stderr, "%4d s  %s\n", (int)(elapsed_ms / 1000), demo_acts[act].told);
    if (act == ACT_BULK)
        start_user(traffic, demo_bulk_job(&traffic->random));
}

static void tick(struct task *task) {
    struct demo_traffic *traffic = CONTAINER_OF(task, struct demo_traffic, tick);
    if (traffic->thread.stop_asked_at && traffic->outcome.calls) { /* a report needs one */
        timer_stop(traffic->thread.loop, &traffic->timer);
        if (traffic->open == 0)
            background_loop_finish(&traffic->thread);
        return;
    }
    int64_t elapsed_ms = (clock_now() - traffic->began_at) / NS_PER_MS;
    begin_due_act(traffic, elapsed_ms);
    if (traffic->open < OPEN_CALLS_MAX)
        start_user(traffic, demo_choose_call(traffic->outcome.calls++, elapsed_ms % DEMO_ROUND_MS,
                                             &traffic->random));
    double gap_ms = -log(1 - random_unit(&traffic->random)) * DEMO_CALL_GAP_MS;
    timer_wake_by(traffic->thread.loop, &traffic->timer,
                  clock_now() + (int64_t)(gap_ms * NS_PER_MS));
}

struct demo_traffic *demo_traffic_start(const char *url, struct error *error) {
    struct demo_traffic *traffic = malloc(sizeof *traffic);
    if (!traffic)
        return FAIL_NULL(error, "cannot start the traffic: out of memory");
    *traffic = (struct demo_traffic){.gateway = origin_new(url, NULL, error),
                                     .tick.run = tick,
                                     .timer.wake = &traffic->tick,
                                     .began_at = clock_now()};
    if (traffic->gateway &&
        background_loop_start(&traffic->thread, "pacer-demo", &traffic->tick, error))
        return traffic;
    demo_traffic_finish(traffic);
    return NULL;
}

struct demo_outcome demo_traffic_finish(struct demo_traffic *traffic) {
    background_loop_free(&traffic->thread);
    struct demo_outcome outcome = traffic->outcome;
    origin_free(traffic->gateway);
    free(traffic);
    return outcome;
}
