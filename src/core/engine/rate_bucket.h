/* rate_bucket.h: one of a hosted API's limits, as its provider keeps it: a bucket that holds a
 * minute's worth and refills evenly. Plain data, in virtual time. */
#pragma once
#include <math.h>

#include "lib/base/clock.h"

#define MINUTE_MS 60000.0

struct rate_bucket {
    const char *unit;   /* such as "requests" */
    int64_t per_minute; /* or NONE */
    double used;
};

static inline int64_t rate_bucket_refill_ms(const struct rate_bucket *bucket, double amount) {
    return (int64_t)ceil(amount * MINUTE_MS / (double)bucket->per_minute);
}

static inline int64_t rate_bucket_remaining(const struct rate_bucket *bucket) {
    return MAX(bucket->per_minute - (int64_t)ceil(bucket->used), 0);
}

/* Refills it for the nanoseconds that have `passed`. Gives the wait until it has that amount: 0 for
 * none, or NONE if no wait would help. */
static inline int64_t rate_bucket_wait_ms(struct rate_bucket *bucket, int64_t passed,
                                          int64_t amount) {
    if (bucket->per_minute == NONE)
        return 0;
    double minutes = (double)passed / (MINUTE_MS * NS_PER_MS);
    bucket->used = fmax(bucket->used - minutes * (double)bucket->per_minute, 0);
    double excess = bucket->used + (double)(amount - bucket->per_minute);
    return amount > bucket->per_minute ? NONE : rate_bucket_refill_ms(bucket, fmax(excess, 0));
}
