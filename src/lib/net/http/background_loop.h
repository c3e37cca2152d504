/* background_loop.h: an event loop on a thread of its own, for work beside the calls. It serves no
 * client, so its owner may block on it. It lives in that owner, and owns the loop and the pool.
 * Start, call and stop it from one other thread. */
#pragma once
#include "lib/net/http/pool.h"

struct sideline {
    struct loop *loop;
    struct pool *pool;
    struct task *wake;
    _Atomic int64_t stop_asked_at; /* 0 until then */

    pthread_t thread;
    bool running;
    _Atomic bool is_mailed;
    bool is_finished; /* the thread's own */
    struct task mail;
};

/* Posts `wake` there first. `name` is the thread's. After a failure, free it all the same. */
MUST_USE bool sideline_start(struct sideline *s, const char *name, struct task *wake,
                             struct error *error);
/* Posts `wake`. */
void sideline_call(struct sideline *s);
/* Sets `stop_asked_at` and posts `wake`. The owner winds up, and calls sideline_finish. */
void sideline_ask_to_stop(struct sideline *s);
/* On its own thread, once the owner's fetches and timers are gone. `wake` never runs again. */
void sideline_finish(struct sideline *s);
/* Asks, and waits for the thread. Accepts a zeroed sideline. */
void sideline_free(struct sideline *s);
