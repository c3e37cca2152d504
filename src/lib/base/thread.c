#include "lib/base/thread.h"

#include <string.h>

bool thread_start(struct thread *thread, const char *name, void *(*run)(void *context),
                  void *context, struct error *error) {
    *thread = (struct thread){.lock = PTHREAD_MUTEX_INITIALIZER, .is_running = true};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&thread->condition, &monotonic);
    int problem = pthread_create(&thread->id, NULL, run, context);
    if (problem) {
        thread->is_running = false;
        return FAIL(error, "cannot start a thread: %s", strerror(problem));
    }
    pthread_setname_np(thread->id, name);
    return true;
}

bool thread_sleep(struct thread *thread, int64_t until) {
    struct timespec end = {until / NS_PER_S, until % NS_PER_S};
    pthread_mutex_lock(&thread->lock);
    while (!thread->is_woken && !pthread_cond_timedwait(&thread->condition, &thread->lock, &end))
        continue;
    thread->is_woken = false;
    bool goes_on = !thread->is_stopping;
    pthread_mutex_unlock(&thread->lock);
    return goes_on;
}

static void wake(struct thread *thread, bool stops) {
    pthread_mutex_lock(&thread->lock);
    thread->is_woken = true;
    thread->is_stopping |= stops;
    pthread_cond_signal(&thread->condition);
    pthread_mutex_unlock(&thread->lock);
}

void thread_wake(struct thread *thread) {
    if (thread->is_running)
        wake(thread, false);
}

void thread_stop(struct thread *thread) {
    if (!thread->is_running)
        return;
    wake(thread, true);
    pthread_join(thread->id, NULL);
    thread->is_running = false;
}
