/* clock.h: the two clocks. Every measurement and deadline uses clock_now. Any thread. */
#pragma once
#include "lib/base/base.h"

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)
/* A deadline that never comes. */
#define NEVER INT64_MAX

/* Monotonic nanoseconds. */
int64_t clock_now(void);
/* Microseconds since 1970. When the system's clock jumps by more than 10 s, this runs on evenly,
 * and follows only once the new time has held for five minutes. */
int64_t clock_unix_us(void);
/* The system's clock as it is, for times that another program compares with its own. */
int64_t clock_system_us(void);
/* For a day after clock_unix_us has followed a jump forward, how far that went; else 0.
 * Take it off the time before deleting anything for its age. */
int64_t clock_doubt_us(void);

/* `ms` after `start`, or NEVER when `ms` is NONE. */
static inline int64_t clock_after_ms(int64_t start, int64_t ms) {
    return ms == NONE ? NEVER : start + ms * NS_PER_MS;
}

/* RFC 3339 in UTC, to the millisecond. */
enum { CLOCK_TEXT_SIZE = 32 };
void clock_format(int64_t unix_us, char out[CLOCK_TEXT_SIZE]);
