/* lock.h: holds a mutex until the end of the enclosing block, however that is left. */
#pragma once
#include <pthread.h>

static inline void lock_release(pthread_mutex_t *const *mutex) {
    pthread_mutex_unlock(*mutex);
}

#define HOLD_LOCK(mutex)                                                                           \
    __attribute__((cleanup(lock_release), unused)) pthread_mutex_t *const held_lock =              \
        (pthread_mutex_lock(mutex), (mutex))
