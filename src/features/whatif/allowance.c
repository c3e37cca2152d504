#include "features/whatif/allowance.h"

#define UNIT_EACH(unit) for (int(unit) = 0; (unit) < RATE_UNIT_COUNT; (unit)++)
#define LOW_SHARE 0.15

void allowance_note_limits(struct allowance *allowance, const int64_t per_minute[RATE_UNIT_COUNT]) {
    UNIT_EACH(unit) {
        if (per_minute[unit] <= 0)
            continue;
        allowance->buckets[unit].per_minute = per_minute[unit];
        allowance->has_limits = true;
    }
}

int64_t allowance_take(struct allowance *allowance, int64_t input, int64_t output, int64_t now) {
    const int64_t amounts[] = {[RATE_REQUESTS] = 1,
                               [RATE_TOKENS] = input + output,
                               [RATE_INPUT] = input,
                               [RATE_OUTPUT] = output};
    int64_t passed = MAX(now - allowance->updated_at, 0), longest_ms = 0;
    allowance->updated_at += passed;
    UNIT_EACH(unit) {
        struct rate_bucket *bucket = &allowance->buckets[unit];
        int64_t wait_ms =
            bucket->per_minute ? rate_bucket_wait_ms(bucket, passed, amounts[unit]) : 0;
        longest_ms = wait_ms == NONE || longest_ms == NONE ? NONE : MAX(longest_ms, wait_ms);
    }
    UNIT_EACH(unit)
        if (!longest_ms && allowance->buckets[unit].per_minute)
            allowance->buckets[unit].used += (double)amounts[unit];
    return longest_ms;
}

bool allowance_is_low(const struct allowance *allowance) {
    bool any = false;
    UNIT_EACH(unit)
        any |= allowance->buckets[unit].used >
               (1 - LOW_SHARE) * (double)allowance->buckets[unit].per_minute;
    return any;
}

struct reported_rates allowance_report(const struct allowance *allowance) {
    struct reported_rates rates = RATES_UNREPORTED;
    UNIT_EACH(unit) {
        if (!allowance->buckets[unit].per_minute)
            continue;
        rates.per_minute[unit] = allowance->buckets[unit].per_minute;
        rates.remaining[unit] = rate_bucket_remaining(&allowance->buckets[unit]);
    }
    return rates;
}
