/* schema.h: the numbered migrations, and the three resolutions at which the database keeps calls.
 * On the connection's thread. */
#pragma once
#include "lib/db/database.h"

#define US_PER_MINUTE INT64_C(60000000)
#define US_PER_HOUR (60 * US_PER_MINUTE)
#define US_PER_DAY (24 * US_PER_HOUR)

/* Stored on disk. */
enum resolution { RESOLUTION_TRACE, RESOLUTION_MINUTE, RESOLUTION_HOUR, RESOLUTION_COUNT };

static inline int64_t resolution_us(enum resolution resolution) {
    return resolution == RESOLUTION_HOUR     ? US_PER_HOUR
           : resolution == RESOLUTION_MINUTE ? US_PER_MINUTE
                                             : 1;
}

/* Unix microseconds, from `from_us` up to but not including `to_us`. */
struct period {
    int64_t from_us, to_us;
};

static inline int64_t period_overlap_us(struct period a, struct period b) {
    return MAX(MIN(a.to_us, b.to_us) - MAX(a.from_us, b.from_us), 0);
}

/* Later than any call, on a whole day, and still within the range of a request id. */
#define END_OF_TIME_US (100000 * US_PER_DAY)
#define ALL_TIME ((struct period){0, END_OF_TIME_US})

extern const struct layout traces_layout;
