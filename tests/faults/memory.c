/* Fails allocations: pacer's own, which include Jansson's, and SQLite's. They are told apart by
 * call stack and not by number, so that other threads cannot make a sweep miss one. */
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "steering.h"

enum { OWN_FRAMES = 3 }; /* read_stack, fails and the wrapper */

extern const char __executable_start[], etext[];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sqlite3_mem_methods sqlite_memory;
static _Atomic bool has_ended;

/* gcov allocates to write its counts, in a later destructor. */
__attribute__((destructor)) static void note_the_end(void) {
    has_ended = true;
}

/* Leaves out the frames inside libraries. */
__attribute__((noinline)) static void read_stack(int64_t frames[STEERING_FRAMES]) {
    void *all[64];
    int count = backtrace(all, COUNT(all));
    for (int i = 0, kept = -OWN_FRAMES; i < count && kept < STEERING_FRAMES; i++) {
        uintptr_t offset = (uintptr_t)all[i] - (uintptr_t)__executable_start;
        if (offset < (uintptr_t)etext - (uintptr_t)__executable_start && kept++ >= 0)
            frames[kept - 1] = (int64_t)offset - 1;
    }
}

static struct site *site_of(const int64_t *frames) {
    uint64_t hash = 0;
    for (int i = 0; i < MIN(steering->depth, STEERING_FRAMES); i++)
        hash = (hash ^ (uint64_t)frames[i]) * UINT64_C(0x9e3779b97f4a7c15);
    int64_t stack = (int64_t)(hash >> 1 | 1);
    for (size_t i = 0;; i++) {
        INVARIANT(i < STEERING_SITES);
        struct site *site = &steering->sites[((hash >> 40) + i) % STEERING_SITES];
        if (!site->stack || site->stack == stack) {
            site->stack = stack;
            return site;
        }
    }
}

static bool takes_its_turn(int64_t round, const int64_t *frames) {
    struct site *site = site_of(frames);
    site->met = site->round == round ? site->met + 1 : 1;
    site->round = round;
    if (site->met <= site->failed || site->failed >= steering->repeats)
        return false;
    site->failed++;
    memcpy(steering->frames, frames, sizeof steering->frames);
    steering->struck = round;
    return true;
}

__attribute__((noinline)) static bool fails(void) {
    int64_t round = steering->round, frames[STEERING_FRAMES] = {0};
    if (!round || has_ended)
        return false;
    if (steering->struck != round)
        read_stack(frames);
    pthread_mutex_lock(&lock);
    bool failing = round == steering->round &&
                   (steering->struck == round ? steering->lasting : takes_its_turn(round, frames));
    pthread_mutex_unlock(&lock);
    if (failing)
        errno = ENOMEM;
    return failing;
}

WRAPPED(void *, malloc, size_t size) {
    return fails() ? NULL : __real_malloc(size);
}

WRAPPED(void *, calloc, size_t count, size_t size) {
    return fails() ? NULL : __real_calloc(count, size);
}

WRAPPED(void *, realloc, void *old, size_t size) {
    return fails() ? NULL : __real_realloc(old, size);
}

WRAPPED(void *, reallocarray, void *old, size_t count, size_t size) {
    return fails() ? NULL : __real_reallocarray(old, count, size);
}

WRAPPED(void *, aligned_alloc, size_t alignment, size_t size) {
    return fails() ? NULL : __real_aligned_alloc(alignment, size);
}

WRAPPED(char *, strdup, const char *text) {
    return fails() ? NULL : __real_strdup(text);
}

int __wrap_asprintf(char **out, const char *format, ...) PRINTF_LIKE(2, 3);
int __wrap_asprintf(char **out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int len = fails() ? -1 : vasprintf(out, format, arguments);
    va_end(arguments);
    return len;
}

static void *sqlite_malloc(int size) {
    return fails() ? NULL : sqlite_memory.xMalloc(size);
}

static void *sqlite_realloc(void *old, int size) {
    return fails() ? NULL : sqlite_memory.xRealloc(old, size);
}

void memory_hook_libraries(void) {
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &sqlite_memory);
    sqlite3_mem_methods failing = sqlite_memory;
    failing.xMalloc = sqlite_malloc;
    failing.xRealloc = sqlite_realloc;
    INVARIANT(sqlite3_config(SQLITE_CONFIG_MALLOC, &failing) == SQLITE_OK);
}
