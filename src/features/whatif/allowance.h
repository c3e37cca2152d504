/* allowance.h: the rate limits that a provider reported for a model, as the provider keeps them.
 * Plain data, for one thread at a time. Zeroed, it has none. Times are nanoseconds. */
#pragma once
#include "core/api/rate_headers.h"
#include "core/engine/rate_bucket.h"

struct allowance {
    struct rate_bucket buckets[RATE_UNIT_COUNT];
    int64_t updated_at;
    bool has_limits;
};

/* Takes those above 0. */
void allowance_note_limits(struct allowance *allowance, const int64_t per_minute[RATE_UNIT_COUNT]);
/* Charges a request and gives 0; or gives how many milliseconds it must wait, which may be NONE. */
int64_t allowance_take(struct allowance *allowance, int64_t input, int64_t output, int64_t now);
/* Whether so little is left of a limit that the provider's own count may have run out. */
bool allowance_is_low(const struct allowance *allowance);
/* What a reply's head would say. */
struct reported_rates allowance_report(const struct allowance *allowance);
