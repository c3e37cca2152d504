#include "lib/base/clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "lib/base/log.h"

#define US_PER_S INT64_C(1000000)
#define RECHECK_US 1000
#define JUMP_US (10 * US_PER_S)
#define HOLD_US (300 * US_PER_S)
#define DOUBT_US (86400 * US_PER_S)
#define LAST_MS_OF_9999 INT64_C(253402300799999)
#define UNSET (INT64_MIN / 2)

/* An offset is the system's time less its uptime, which changes only when the clock is set. */
static struct {
    pthread_mutex_t lock; /* for all but reading the next two */
    _Atomic int64_t offset;
    atomic_bool has_jumped;
    int64_t new_offset, jumped_at;
    int64_t lowest_offset, doubt_until;
} wall = {.lock = PTHREAD_MUTEX_INITIALIZER, .offset = UNSET};

static int64_t read_ns(clockid_t which) {
    struct timespec now;
    clock_gettime(which, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

int64_t clock_now(void) {
    return read_ns(CLOCK_MONOTONIC);
}

int64_t clock_system_us(void) {
    return read_ns(CLOCK_REALTIME) / NS_PER_US;
}

/* It counts the time that the machine slept, so waking up is no jump. */
static int64_t uptime_us(void) {
    return read_ns(CLOCK_BOOTTIME) / NS_PER_US;
}

/* Returns what to tell the operator, or NULL. */
static const char *weigh(int64_t offset, int64_t uptime) {
    int64_t before = wall.offset;
    if (before == UNSET || llabs(offset - before) <= JUMP_US) {
        wall.offset = offset;
        return atomic_exchange(&wall.has_jumped, false) ? "is back in step" : NULL;
    }
    if (!wall.has_jumped || llabs(offset - wall.new_offset) > JUMP_US) {
        wall.has_jumped = true;
        wall.new_offset = offset;
        wall.jumped_at = uptime;
        return "has jumped; pacer keeps its own time unless the new one holds for 5 minutes";
    }
    if (uptime - wall.jumped_at < HOLD_US)
        return NULL;
    wall.lowest_offset = uptime < wall.doubt_until ? MIN(wall.lowest_offset, before) : before;
    wall.doubt_until = uptime + DOUBT_US;
    wall.offset = offset;
    wall.has_jumped = false;
    return "has kept its new time, which pacer now follows";
}

int64_t clock_unix_us(void) {
    static _Thread_local int64_t checked_at; /* a time so near to that cannot have jumped */
    int64_t system = clock_system_us();
    if (!wall.has_jumped && system > checked_at && system - checked_at < RECHECK_US)
        return system;
    int64_t uptime = uptime_us(), before = wall.offset;
    if (!wall.has_jumped && llabs(system - uptime - before) < US_PER_S)
        return checked_at = system;
    pthread_mutex_lock(&wall.lock);
    const char *news = weigh(system - uptime, uptime);
    int64_t now = uptime + wall.offset;
    pthread_mutex_unlock(&wall.lock);
    if (news)
        log_line(LOG_WARNING, "the system's clock %s (a difference of %+.0f s)", news,
                 (double)(system - uptime - before) / US_PER_S);
    return now;
}

int64_t clock_doubt_us(void) {
    pthread_mutex_lock(&wall.lock);
    int64_t doubt = uptime_us() < wall.doubt_until ? wall.offset - wall.lowest_offset : 0;
    pthread_mutex_unlock(&wall.lock);
    return MAX(doubt, 0);
}

/* Returns where the next number goes. */
static char *put_digits(char *at, int value, int width, char after) {
    for (int i = width; i--; value /= 10)
        at[i] = (char)('0' + value % 10);
    at[width] = after;
    return at + width + 1;
}

/* Without strftime, as replies' headers have times. */
void clock_format(int64_t unix_us, char out[CLOCK_TEXT_SIZE]) {
    int64_t unix_ms = MIN(MAX(unix_us / 1000, 0), LAST_MS_OF_9999);
    static _Thread_local time_t seconds = NONE; /* replies ask for the same one again and again */
    static _Thread_local struct tm parts;
    if (seconds != unix_ms / 1000) {
        seconds = unix_ms / 1000;
        gmtime_r(&seconds, &parts);
    }
    out = put_digits(out, parts.tm_year + 1900, 4, '-');
    out = put_digits(out, parts.tm_mon + 1, 2, '-');
    out = put_digits(out, parts.tm_mday, 2, 'T');
    out = put_digits(out, parts.tm_hour, 2, ':');
    out = put_digits(out, parts.tm_min, 2, ':');
    out = put_digits(out, parts.tm_sec, 2, '.');
    *put_digits(out, (int)(unix_ms % 1000), 3, 'Z') = '\0';
}
