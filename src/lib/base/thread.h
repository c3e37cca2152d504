/* thread.h: a thread that works in turns, and sleeps between them. Lives in its owner, zeroed.
 * One thread starts and stops it, and any may wake it in between. */
#pragma once
#include <pthread.h>

#include "lib/base/clock.h"
#include "lib/base/error.h"

struct thread {
    pthread_t id;
    pthread_mutex_t lock;
    pthread_cond_t condition;
    bool is_running, is_woken, is_stopping;
};

MUST_USE bool thread_start(struct thread *thread, const char *name, void *(*run)(void *context),
                           void *context, struct error *error);
/* On the thread itself: until that time of clock_now, or a wake-up. False once it is to stop. */
bool thread_sleep(struct thread *thread, int64_t until);
/* Ends its sleep, or its next one. These two do nothing unless it runs. */
void thread_wake(struct thread *thread);
/* Wakes it, and waits for its end. */
void thread_stop(struct thread *thread);
