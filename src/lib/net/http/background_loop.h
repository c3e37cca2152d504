/* background_loop.h: an event loop on a thread of its own, for work beside the calls. It serves no
 * client, so its owner may block on it. It lives in that owner, and owns the loop and the pool.
 * Start, call and stop it from one other thread. */
#pragma once
#include "lib/base/thread.h"
#include "lib/net/http/pool.h"

struct background_loop {
    struct loop *loop;
    struct pool *pool;
    struct task *wake;
    _Atomic int64_t stop_asked_at; /* 0 until then */

    struct thread thread;
    _Atomic bool is_mailed;
    bool is_finished; /* the thread's own */
    struct task mail;
};

/* Posts `wake` there first. `name` is the thread's. After a failure, free it all the same. */
MUST_USE bool background_loop_start(struct background_loop *s, const char *name, struct task *wake,
                                    struct error *error);
/* Posts `wake`. */
void background_loop_call(struct background_loop *s);
/* Sets `stop_asked_at` and posts `wake`. The owner winds up, and calls background_loop_finish. */
void background_loop_ask_to_stop(struct background_loop *s);
/* On its own thread, once the owner's fetches and timers are gone. `wake` never runs again. */
void background_loop_finish(struct background_loop *s);
/* Asks, and waits for the thread. Accepts a zeroed background loop. */
void background_loop_free(struct background_loop *s);
