/* condition.h: a condition variable whose waits end at a time of clock_now. Any thread. */
#pragma once
#include <pthread.h>

#include "lib/base/clock.h"

static inline void condition_init(pthread_cond_t *condition) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

/* False once `until` has come. */
static inline bool condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t until) {
    struct timespec deadline = {until / NS_PER_S, until % NS_PER_S};
    return pthread_cond_timedwait(condition, lock, &deadline) == 0;
}
