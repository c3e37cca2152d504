#include "dialect/rate_headers.h"

#include "base/units.h"

/* The limit, the remainder, and OpenAI's time until the limit is whole again. */
static const char *const names[][RATE_UNIT_COUNT][3] = {
    {{"x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"},
     {"x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"}},
    {{"anthropic-ratelimit-requests-limit", "anthropic-ratelimit-requests-remaining", ""},
     {"anthropic-ratelimit-tokens-limit", "anthropic-ratelimit-tokens-remaining", ""}},
};

/* Some providers put a day's limit under the same names, which shows in how slowly it refills. */
static bool is_per_minute(struct span reset, int64_t limit, int64_t remaining) {
    int64_t reset_ms;
    return !units_parse_duration(reset, &reset_ms) ||
           (double)reset_ms <= 61000 + 120000 * (double)(limit - remaining) / (double)limit;
}

bool rate_headers_read(const struct http_head *head, struct reported_rates *rates) {
    bool any = false;
    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++) {
        rates->per_minute[unit] = rates->remaining[unit] = NONE;
        for (size_t provider = 0; provider < COUNT(names); provider++) {
            const char *const *name = names[provider][unit];
            int64_t limit, remaining;
            if (!span_to_count(http_header(head, name[0]), &limit) || limit == 0 ||
                !span_to_count(http_header(head, name[1]), &remaining) ||
                !is_per_minute(http_header(head, name[2]), limit, remaining))
                continue;
            rates->per_minute[unit] = limit;
            rates->remaining[unit] = MIN(remaining, limit);
            any = true;
        }
    }
    return any;
}
