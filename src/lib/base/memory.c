#include "lib/base/memory.h"

#include <jansson.h>
#include <stdlib.h>

#include "lib/base/log.h"

static _Thread_local bool lacked;

void memory_note_lack(void) {
    static _Atomic int64_t logged_at;
    lacked = true;
    if (log_is_due(&logged_at))
        log_line(LOG_ERROR, "out of memory; the work that needed it fails, and the rest goes on");
}

bool memory_lacked(void) {
    return lacked;
}

void memory_forget(void) {
    lacked = false;
}

static void *allocate(size_t size) {
    return memory_noted(malloc(size));
}

__attribute__((constructor)) static void watch_jansson(void) {
    json_set_alloc_funcs(allocate, free);
}

void *memory_grow(void *items, size_t *capacity, size_t count, size_t most, size_t size) {
    if (count <= *capacity)
        return items;
    size_t grown = MIN(MAX(2 * *capacity, count), most);
    if (count > most || !(items = memory_noted(reallocarray(items, grown, size))))
        return NULL;
    *capacity = grown;
    return items;
}
