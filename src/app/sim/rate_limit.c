#include "app/sim/rate_limit.h"

#include <inttypes.h>

struct rate_limit rate_limit_of(int64_t requests_per_minute, int64_t tokens_per_minute) {
    return (struct rate_limit){.requests = {"requests", requests_per_minute, 0},
                               .tokens = {"tokens", tokens_per_minute, 0}};
}

/* Makes the bucket the verdict's cause if it needs the longest wait so far. */
static void weigh(struct rate_bucket *bucket, int64_t passed, int64_t amount,
                  struct rate_verdict *verdict) {
    int64_t wait_ms = rate_bucket_wait_ms(bucket, passed, amount);
    if (wait_ms == NONE || wait_ms > MAX(verdict->retry_after_ms, 0))
        *verdict = (struct rate_verdict){bucket, wait_ms};
}

struct rate_verdict rate_limit_take(struct rate_limit *limit, int64_t tokens, int64_t now) {
    int64_t passed = now - limit->updated_at;
    struct rate_verdict verdict = {0};
    limit->updated_at = now;
    weigh(&limit->requests, passed, 1, &verdict);
    weigh(&limit->tokens, passed, tokens, &verdict);
    if (!verdict.exceeded) {
        limit->requests.used += 1;
        limit->tokens.used += (double)tokens;
    }
    return verdict;
}

static void add_bucket(const struct rate_bucket *bucket, bool anthropic, int64_t unix_us,
                       struct buf *out) {
    if (bucket->per_minute == NONE)
        return;
    const char *unit = bucket->unit;
    int64_t limit = bucket->per_minute, remaining = rate_bucket_remaining(bucket);
    int64_t full_in_ms = rate_bucket_refill_ms(bucket, bucket->used);
    if (anthropic) {
        char full_at[CLOCK_TEXT_SIZE];
        clock_format(unix_us + full_in_ms * 1000, full_at);
        buf_printf(out, "anthropic-ratelimit-%s-limit: %" PRId64 "\r\n", unit, limit);
        buf_printf(out, "anthropic-ratelimit-%s-remaining: %" PRId64 "\r\n", unit, remaining);
        buf_printf(out, "anthropic-ratelimit-%s-reset: %s\r\n", unit, full_at);
        return;
    }
    buf_printf(out, "x-ratelimit-limit-%s: %" PRId64 "\r\n", unit, limit);
    buf_printf(out, "x-ratelimit-remaining-%s: %" PRId64 "\r\n", unit, remaining);
    if (full_in_ms < 1000)
        buf_printf(out, "x-ratelimit-reset-%s: %" PRId64 "ms\r\n", unit, full_in_ms);
    else
        buf_printf(out, "x-ratelimit-reset-%s: %gs\r\n", unit, (double)full_in_ms / 1000);
}

void rate_limit_add_headers(const struct rate_limit *limit, bool anthropic, int64_t unix_us,
                            struct buf *out) {
    add_bucket(&limit->requests, anthropic, unix_us, out);
    add_bucket(&limit->tokens, anthropic, unix_us, out);
}
