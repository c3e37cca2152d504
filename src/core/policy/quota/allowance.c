#include "core/policy/quota/allowance.h"

#include <math.h>

#define MINUTE_US 60e6
#define DAY_US INT64_C(86400000000)

const char *const quota_key_names[QUOTA_KEY_COUNT] = {
    "requests_per_minute", "tokens_per_minute", "max_concurrency", "usd_per_day", "usd_per_month"};

int64_t quota_period_end(enum quota_key key, int64_t day) {
    return key == QUOTA_DAY ? day + 1 : first_day_of_month(first_day_of_month(day) + 31);
}

int64_t quota_spend_limit(const struct quota *quota, enum quota_key key) {
    double usd = key == QUOTA_DAY ? quota->usd_per_day : quota->usd_per_month;
    return isnan(usd) ? NONE : llround(usd * NANOS_PER_USD);
}

static struct allowance of_rate(int64_t per_minute, const struct bucket *bucket, int64_t held,
                                int64_t now_us) {
    double minutes = per_minute > 0 ? bucket->level / (double)per_minute : 0;
    return (struct allowance){per_minute, (int64_t)ceil(bucket->level - 1e-6), .held = held,
                              .reset_us = now_us + (int64_t)ceil(fmin(minutes, 1e6) * MINUTE_US)};
}

static struct allowance of_spend(const struct quota *quota, const struct use *use,
                                 enum quota_key key) {
    int64_t limit = quota_spend_limit(quota, key);
    return (struct allowance){
        limit, key == QUOTA_DAY ? use->spent_today : use->spent_this_month, .held = use->held,
        .reset_us = limit == NONE ? NONE : quota_period_end(key, use->day) * DAY_US};
}

struct allowance quota_allowance(const struct quota *quota, const struct use *use,
                                 enum quota_key key, int64_t now_us) {
    struct allowance allowance;
    if (key == QUOTA_REQUESTS)
        allowance = of_rate(quota->requests_per_minute, &use->requests, 0, now_us);
    else if (key == QUOTA_TOKENS)
        allowance = of_rate(quota->tokens_per_minute, &use->tokens, use->held_tokens, now_us);
    else if (key == QUOTA_CONCURRENCY)
        allowance = (struct allowance){quota->max_concurrency, use->in_flight, .reset_us = NONE};
    else
        allowance = of_spend(quota, use, key);
    allowance.remaining = MAX(allowance.limit - allowance.used, 0);
    return allowance;
}

struct allowance allowance_tighter(struct allowance a, struct allowance b) {
    if (a.limit == NONE || b.limit == NONE)
        return a.limit == NONE ? b : a;
    if (a.remaining != b.remaining)
        return a.remaining < b.remaining ? a : b;
    return a.reset_us >= b.reset_us ? a : b;
}
