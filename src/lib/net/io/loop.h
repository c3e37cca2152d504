/* loop.h: one event loop, with its run queue, timers and mailbox.
 * All of it belongs to the thread that runs it, but for loop_send.
 * Events never call an owner: they post its task, and tasks run one after another, never nested.
 * Tasks and timers live inside their owners, who cancel them before going away. */
#pragma once
#include <pthread.h>
#include <uv.h>

#include "lib/base/clock.h"
#include "lib/base/error.h"
#include "lib/base/heap.h"
#include "lib/base/list.h"

struct task {
    struct link link;
    void (*run)(struct task *task);
};

/* Posts `wake` when due. Zeroed, with `wake` set, it is ready for use. */
struct timer {
    struct task *wake;
    struct heap_node due; /* its key is 0 while stopped */
};

#define LOOP_INPUT_BYTES (64 * KIB)

struct loop {
    uv_loop_t uv;
    struct link ready;
    struct heap_node *timers;
    int timer_fd; /* libuv's own timers count whole milliseconds */
    uv_poll_t timer_poll;
    int64_t timer_due;
    uv_check_t after_poll;
    size_t events; /* since tasks last ran */
    uv_async_t wakeup;
    pthread_mutex_t mailbox_lock;
    struct link mailbox;
    /* Every read lands here, so that an idle connection holds no buffer. Valid within one task. */
    char input[LOOP_INPUT_BYTES];
};

struct loop *loop_new(struct error *error);
/* Returns after loop_stop. */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);
/* Every socket must be closed by now. Accepts NULL. */
void loop_free(struct loop *loop);

/* Posting a task that is already waiting does nothing. */
static inline void loop_post(struct loop *loop, struct task *task) {
    list_append_once(&loop->ready, &task->link);
}

static inline void task_cancel(struct task *task) {
    link_remove(&task->link);
}

/* Posts from any thread. The task must not be sent again, posted or cancelled until it has run. */
void loop_send(struct loop *loop, struct task *task);
/* Takes back a task that may have been sent, once nobody can send it any more. */
void loop_recall(struct loop *loop, struct task *task);
/* For libuv callbacks, once they have posted. */
void loop_run_ready(struct loop *loop);
/* Posts for a socket's event. The tasks of one poll's events run together. */
void loop_post_event(struct loop *loop, struct task *task);
/* Posts the running task behind those that wait. False, and it should go on, if none does.
 * Tasks that yield at the same points run the same code in turn, while that is in the processor's
 * caches, and their writes come in bursts, which wake each peer less often. */
MUST_USE bool loop_yield(struct loop *loop, struct task *task);

/* Wakes the owner at `due` or earlier: a timer that is already set sooner stays. Owners check the
 * time when woken and ask again, which makes moving a deadline later free. NEVER does nothing. */
void timer_wake_by(struct loop *loop, struct timer *timer, int64_t due);
void timer_stop(struct loop *loop, struct timer *timer);
