/* offload.h: runs long computations away from the event loops, on a few threads that the whole
 * process shares and that exist only while there is work.
 * A task lives on the heap inside its owner's struct, which also owns all that `work` reads, since
 * the work may outlast whoever asked for it. Call these on the thread of the task's loop. */
#pragma once
#include "lib/net/io/loop.h"

/* Each kind has threads of its own, so that a slow query holds up no call. */
enum offload_task_kind { OFFLOAD_TASK_COMPUTES, OFFLOAD_TASK_READS };

struct offload_task {
    enum offload_task_kind kind;
    void (*work)(struct offload_task *offload);    /* on another thread */
    void (*discard)(struct offload_task *offload); /* frees it, on any thread */
    size_t bytes;                                  /* about how much memory it holds */
    bool done; /* set just before the wake: the results may be read */

    /* The rest is the pool's. */
    enum { OFFLOAD_IDLE, OFFLOAD_QUEUED, OFFLOAD_RUNNING, OFFLOAD_ABANDONED } stage;
    struct link queued;
    struct task report, *wake;
    struct loop *loop;
};

/* Runs `work`, then posts `wake`. False if too much is waiting, or no thread can be had. */
MUST_USE bool offload_start(struct offload_task *offload, struct loop *loop, struct task *wake);
/* Gives a task up, whether done, under way or never started. `wake` is not posted after
 * this, and `discard` is called now or when the work ends. Accepts NULL. */
void offload_release(struct offload_task *offload);
