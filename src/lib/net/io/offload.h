/* offload.h: runs long computations away from the event loops, on a few threads that the whole
 * process shares and that exist only while there is work.
 * A chore lives on the heap inside its owner's struct, which also owns all that `work` reads, since
 * the work may outlast whoever asked for it. Call these on the thread of the chore's loop. */
#pragma once
#include "lib/net/io/loop.h"

/* Each kind has threads of its own, so that a slow query holds up no call. */
enum chore_kind { CHORE_COMPUTES, CHORE_READS };

struct chore {
    enum chore_kind kind;
    void (*work)(struct chore *chore);    /* on another thread */
    void (*discard)(struct chore *chore); /* frees it, on any thread */
    size_t bytes;                         /* about how much memory it holds */
    bool done;                            /* set just before the wake: the results may be read */

    /* The rest is the pool's. */
    enum { CHORE_IDLE, CHORE_QUEUED, CHORE_RUNNING, CHORE_ABANDONED } stage;
    struct link queued;
    struct task report, *wake;
    struct loop *loop;
};

/* Runs `work`, then posts `wake`. False if too much is waiting, or no thread can be had. */
MUST_USE bool offload_start(struct chore *chore, struct loop *loop, struct task *wake);
/* Gives a chore up, whether done, under way or never started. `wake` is not posted after this, and
 * `discard` is called now or when the work ends. Accepts NULL. */
void offload_release(struct chore *chore);
