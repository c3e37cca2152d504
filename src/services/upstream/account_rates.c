#include "services/upstream/account_rates.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base/clock.h"
#include "lib/base/lock.h"

#define MINUTE (60.0 * NS_PER_S)

struct report {
    double per_minute, remaining; /* 0 a minute until it has told */
    int64_t at;
};

struct account_rates {
    pthread_mutex_t lock;
    size_t count;
    struct report reports[][RATE_UNIT_COUNT];
};

struct account_rates *account_rates_new(size_t replica_count) {
    struct account_rates *accounts =
        calloc(1, sizeof *accounts + replica_count * sizeof *accounts->reports);
    if (accounts) {
        pthread_mutex_init(&accounts->lock, NULL);
        accounts->count = replica_count;
    }
    return accounts;
}

void account_rates_free(struct account_rates *accounts) {
    if (accounts)
        pthread_mutex_destroy(&accounts->lock);
    free(accounts);
}

/* One that has not told is taken to be unused, and as large as this one. */
static struct report sum(const struct account_rates *accounts, const struct report *own, int unit) {
    struct report all = {0};
    for (size_t i = 0; i < accounts->count; i++) {
        const struct report *one = &accounts->reports[i][unit];
        double refill = one->per_minute * (double)MAX(own->at - one->at, 0) / MINUTE;
        all.per_minute += one->per_minute ? one->per_minute : own->per_minute;
        all.remaining +=
            one->per_minute ? fmin(one->remaining + refill, one->per_minute) : own->per_minute;
    }
    return all;
}

int64_t account_rates_note(struct account_rates *accounts, size_t replica,
                           struct reported_rates *rates, int64_t input_tokens, int64_t now) {
    HOLD_LOCK(&accounts->lock);
    double wait = 0;
    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++) {
        if (rates->per_minute[unit] <= 0)
            continue;
        struct report *own = &accounts->reports[replica][unit];
        *own =
            (struct report){(double)rates->per_minute[unit], (double)rates->remaining[unit], now};
        double needed = unit == RATE_TOKENS || unit == RATE_INPUT ? (double)input_tokens : 1;
        wait =
            fmax(wait, (fmin(needed, own->per_minute) - own->remaining) / own->per_minute * MINUTE);
        struct report all = sum(accounts, own, unit);
        rates->per_minute[unit] = (int64_t)fmin(all.per_minute, 0x1p53);
        rates->remaining[unit] = (int64_t)fmin(all.remaining, 0x1p53);
    }
    return wait > 0 ? now + (int64_t)wait : 0;
}
