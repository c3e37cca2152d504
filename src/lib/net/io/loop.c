#include "lib/net/io/loop.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "lib/base/memory.h"

/* Events whose tasks run together. More would save little, and make the first wait longer. */
enum { EVENTS_MAX = 32 };

void timer_stop(struct loop *loop, struct timer *timer) {
    if (timer->due.key)
        heap_remove(&loop->timers, &timer->due);
    timer->due.key = 0;
}

static void arm_timer_fd(struct loop *loop, int64_t due) {
    if (due >= loop->timer_due)
        return;
    loop->timer_due = due;
    struct itimerspec when = {.it_value = {due / NS_PER_S, due % NS_PER_S}};
    timerfd_settime(loop->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void timer_wake_by(struct loop *loop, struct timer *timer, int64_t due) {
    if (due == NEVER || (timer->due.key && timer->due.key <= due))
        return;
    timer_stop(loop, timer);
    timer->due.key = MAX(due, 1);
    heap_insert(&loop->timers, &timer->due);
    arm_timer_fd(loop, timer->due.key);
}

void loop_run_ready(struct loop *loop) {
    loop->events = 0;
    for (struct link *next; (next = list_shift(&loop->ready));) {
        memory_forget();
        struct task *task = CONTAINER_OF(next, struct task, link);
        task->run(task);
    }
}

void loop_post_event(struct loop *loop, struct task *task) {
    loop_post(loop, task);
    if (++loop->events == EVENTS_MAX)
        loop_run_ready(loop);
}

bool loop_yield(struct loop *loop, struct task *task) {
    if (list_is_empty(&loop->ready) || memory_lacked()) /* which the next task would forget */
        return false;
    loop_post(loop, task);
    return true;
}

static void after_poll(uv_check_t *handle) {
    loop_run_ready(CONTAINER_OF(handle, struct loop, after_poll));
}

static void on_timer_fd(uv_poll_t *handle, int status, int events) {
    (void)status, (void)events;
    struct loop *loop = CONTAINER_OF(handle, struct loop, timer_poll);
    uint64_t expirations;
    if (read(loop->timer_fd, &expirations, sizeof expirations) < 0)
        return; /* it was set again since it expired */
    loop->timer_due = NEVER;
    for (int64_t now = clock_now(); loop->timers && loop->timers->key <= now;) {
        struct timer *timer = CONTAINER_OF(loop->timers, struct timer, due);
        loop_post(loop, timer->wake);
        timer_stop(loop, timer);
    }
    if (loop->timers)
        arm_timer_fd(loop, loop->timers->key);
    loop_run_ready(loop);
}

static void on_wakeup(uv_async_t *handle) {
    struct loop *loop = CONTAINER_OF(handle, struct loop, wakeup);
    pthread_mutex_lock(&loop->mailbox_lock);
    for (struct link *next; (next = list_shift(&loop->mailbox));)
        list_append(&loop->ready, next);
    pthread_mutex_unlock(&loop->mailbox_lock);
    loop_run_ready(loop);
}

void loop_send(struct loop *loop, struct task *task) {
    pthread_mutex_lock(&loop->mailbox_lock);
    list_append(&loop->mailbox, &task->link);
    uv_async_send(&loop->wakeup);
    pthread_mutex_unlock(&loop->mailbox_lock);
}

void loop_recall(struct loop *loop, struct task *task) {
    pthread_mutex_lock(&loop->mailbox_lock);
    task_cancel(task);
    pthread_mutex_unlock(&loop->mailbox_lock);
}

struct loop *loop_new(struct error *error) {
    struct loop *loop = calloc(1, sizeof *loop);
    int problem = loop ? uv_loop_init(&loop->uv) : UV_ENOMEM;
    if (problem) {
        free(loop);
        return FAIL_NULL(error, "cannot start an event loop: %s", uv_strerror(problem));
    }
    list_init(&loop->ready);
    list_init(&loop->mailbox);
    pthread_mutex_init(&loop->mailbox_lock, NULL);
    uv_check_init(&loop->uv, &loop->after_poll);
    uv_check_start(&loop->after_poll, after_poll);
    loop->timer_due = NEVER;
    loop->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    problem =
        loop->timer_fd < 0 ? -errno : uv_poll_init(&loop->uv, &loop->timer_poll, loop->timer_fd);
    if (!problem)
        problem = uv_poll_start(&loop->timer_poll, UV_READABLE, on_timer_fd);
    if (!problem)
        problem = uv_async_init(&loop->uv, &loop->wakeup, on_wakeup);
    if (!problem)
        return loop;
    loop_free(loop);
    return FAIL_NULL(error, "cannot start an event loop: %s", uv_strerror(problem));
}

void loop_run(struct loop *loop) {
    loop_run_ready(loop);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
}

void loop_stop(struct loop *loop) {
    uv_stop(&loop->uv);
}

void loop_free(struct loop *loop) {
    if (!loop)
        return;
    uv_close((uv_handle_t *)&loop->after_poll, NULL);
    if (loop->timer_poll.loop)
        uv_close((uv_handle_t *)&loop->timer_poll, NULL);
    if (loop->wakeup.loop)
        uv_close((uv_handle_t *)&loop->wakeup, NULL);
    while (uv_run(&loop->uv, UV_RUN_DEFAULT))
        continue; /* a loop_stop that was still pending ended that run early */
    int still_busy = uv_loop_close(&loop->uv);
    INVARIANT(!still_busy);
    if (loop->timer_fd >= 0)
        close(loop->timer_fd);
    pthread_mutex_destroy(&loop->mailbox_lock);
    free(loop);
}
