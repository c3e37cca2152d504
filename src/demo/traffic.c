#include "demo/traffic.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "demo/scenario.h"
#include "net/fetch.h"

enum { OPEN_CALLS_MAX = 256, PATIENCE_MS = 10000 };

struct demo_traffic {
    struct loop *loop;
    struct pool *pool;
    struct origin *gateway;
    pthread_t thread;
    struct task tick, finish;
    struct timer timer;
    struct random random;
    int64_t open;
    bool finishing;
    struct demo_outcome outcome;
};

struct user {
    struct demo_traffic *traffic;
    struct task task;
    struct timer timer;
    struct fetch fetch;
    struct buf head, body;
    struct span parts[2];
    int64_t leaves_at;
    bool is_showcase;
};

static void stop_if_done(struct demo_traffic *traffic) {
    if (traffic->finishing && traffic->open == 0)
        loop_stop(traffic->loop);
}

static void leave(struct user *user) {
    struct demo_traffic *traffic = user->traffic;
    fetch_close(&user->fetch);
    timer_stop(traffic->loop, &user->timer);
    task_cancel(&user->task);
    buf_free(&user->head);
    buf_free(&user->body);
    free(user);
    traffic->open--;
    stop_if_done(traffic);
}

static void note_head(struct user *user) {
    struct demo_outcome *outcome = &user->traffic->outcome;
    outcome->answered++;
    if (user->is_showcase)
        snprintf(outcome->showcase_id, sizeof outcome->showcase_id, "%.*s",
                 SPAN_ARG(http_header(fetch_head(&user->fetch), "x-pacer-request-id")));
}

/* What the reply says is of no interest here: the gateway's traces tell how each call went. */
static void read_reply(struct task *task) {
    struct user *user = CONTAINER_OF(task, struct user, task);
    struct error error;
    enum fetch_event event;
    while ((event = fetch_next(&user->fetch, &error)) == FETCH_HEAD || event == FETCH_DATA)
        if (event == FETCH_HEAD)
            note_head(user);
    if (event == FETCH_WAIT && clock_now() < user->leaves_at)
        timer_wake_by(user->traffic->loop, &user->timer, user->leaves_at);
    else
        leave(user);
}

static void start_call(struct demo_traffic *traffic) {
    struct user *user = malloc(sizeof *user);
    if (!user)
        return;
    struct demo_call call = demo_choose_call(traffic->outcome.calls++, &traffic->random);
    *user = (struct user){
        .traffic = traffic,
        .task.run = read_reply,
        .timer.wake = &user->task,
        .head = buf_with_limit(4 * KIB),
        .body = buf_with_limit(MIB),
        .leaves_at =
            clock_after_ms(clock_now(), call.leave_after_ms ? call.leave_after_ms : PATIENCE_MS),
        .is_showcase = call.is_showcase,
    };
    traffic->open++;
    fetch_add_request_line(&user->head, traffic->gateway, SPAN("POST"),
                           span_of(route_paths[call.route]), SPAN_NONE);
    demo_write_call(&call, &traffic->random, &user->head, &user->body);
    buf_printf(&user->head, "content-length: %zu\r\n\r\n", user->body.len);
    if (user->head.failed || user->body.failed) {
        leave(user);
        return;
    }
    user->parts[0] = buf_span(&user->head);
    user->parts[1] = buf_span(&user->body);
    struct fetch_request request = {traffic->gateway, user->parts, COUNT(user->parts),
                                    .connect_timeout_ms = PATIENCE_MS};
    fetch_init(&user->fetch, traffic->pool, &request, &user->task);
    loop_post(traffic->loop, &user->task);
}

static void tick(struct task *task) {
    struct demo_traffic *traffic = CONTAINER_OF(task, struct demo_traffic, tick);
    if (traffic->open < OPEN_CALLS_MAX)
        start_call(traffic);
    double gap_ms = -log(1 - random_unit(&traffic->random)) * DEMO_CALL_GAP_MS;
    timer_wake_by(traffic->loop, &traffic->timer, clock_now() + (int64_t)(gap_ms * NS_PER_MS));
}

static void finish(struct task *task) {
    struct demo_traffic *traffic = CONTAINER_OF(task, struct demo_traffic, finish);
    timer_stop(traffic->loop, &traffic->timer);
    task_cancel(&traffic->tick);
    traffic->finishing = true;
    stop_if_done(traffic);
}

static void *run(void *traffic) {
    loop_run(((struct demo_traffic *)traffic)->loop);
    return NULL;
}

static void destroy(struct demo_traffic *traffic) {
    pool_free(traffic->pool);
    loop_free(traffic->loop);
    origin_free(traffic->gateway);
    free(traffic);
}

static bool launch(struct demo_traffic *traffic, const char *url, struct error *error) {
    traffic->gateway = origin_new(url, NULL, error);
    traffic->loop = traffic->gateway ? loop_new(error) : NULL;
    if (!traffic->loop)
        return false;
    traffic->pool = pool_new(traffic->loop);
    if (!traffic->pool)
        return FAIL(error, "cannot start the traffic: out of memory");
    loop_post(traffic->loop, &traffic->tick);
    int problem = pthread_create(&traffic->thread, NULL, run, traffic);
    return !problem || FAIL(error, "cannot start a thread: %s", strerror(problem));
}

struct demo_traffic *demo_traffic_start(const char *url, struct error *error) {
    struct demo_traffic *traffic = malloc(sizeof *traffic);
    if (!traffic) {
        error_format(error, "cannot start the traffic: out of memory");
        return NULL;
    }
    *traffic =
        (struct demo_traffic){.tick.run = tick, .finish.run = finish, .timer.wake = &traffic->tick};
    if (launch(traffic, url, error))
        return traffic;
    destroy(traffic);
    return NULL;
}

struct demo_outcome demo_traffic_finish(struct demo_traffic *traffic) {
    loop_send(traffic->loop, &traffic->finish);
    pthread_join(traffic->thread, NULL);
    struct demo_outcome outcome = traffic->outcome;
    destroy(traffic);
    return outcome;
}
