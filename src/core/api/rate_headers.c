#include "core/api/rate_headers.h"

#include "lib/base/units.h"

#define OPENAI(unit)                                                                               \
    "x-ratelimit-limit-" unit, "x-ratelimit-remaining-" unit, "x-ratelimit-reset-" unit,           \
        "x-ratelimit-renewalperiod-" unit
#define ANTHROPIC(unit)                                                                            \
    "anthropic-ratelimit-" unit "-limit", "anthropic-ratelimit-" unit "-remaining", "", ""

/* From recorded replies. `reset` is the time until the limit is whole again, and `period` Azure's
 * seconds that it is for. */
static const struct {
    enum rate_unit unit;
    const char *limit, *remaining, *reset, *period;
} names[] = {
    {RATE_REQUESTS, OPENAI("requests")},     {RATE_TOKENS, OPENAI("tokens")},
    {RATE_REQUESTS, OPENAI("req-minute")},   {RATE_TOKENS, OPENAI("tokens-minute")}, /* Mistral */
    {RATE_REQUESTS, ANTHROPIC("requests")},  {RATE_TOKENS, ANTHROPIC("tokens")},
    {RATE_INPUT, ANTHROPIC("input-tokens")}, {RATE_OUTPUT, ANTHROPIC("output-tokens")},
};

/* Some providers put a day's limit under the same names, which shows in how slowly it refills. */
static bool is_per_minute(struct span reset, int64_t limit, int64_t remaining) {
    int64_t reset_ms;
    return !units_parse_duration(reset, &reset_ms) ||
           (double)reset_ms <= 61000 + 120000 * (double)(limit - remaining) / (double)limit;
}

static bool has_any(const struct http_head *head) {
    for (size_t i = 0; i < head->header_count; i++)
        if (span_starts(head->headers[i].name, "x-ratelimit-") ||
            span_starts(head->headers[i].name, "anthropic-ratelimit-"))
            return true;
    return false;
}

bool rate_headers_read(const struct http_head *head, struct reported_rates *rates) {
    bool any = false;
    *rates = RATES_UNREPORTED;
    for (size_t i = has_any(head) ? 0 : COUNT(names); i < COUNT(names); i++) {
        int64_t limit, remaining, seconds;
        if (!span_to_count(http_header(head, names[i].limit), &limit) || limit == 0 ||
            !span_to_count(http_header(head, names[i].remaining), &remaining) ||
            !is_per_minute(http_header(head, names[i].reset), limit, remaining))
            continue;
        if (!span_to_count(http_header(head, names[i].period), &seconds) || seconds == 0)
            seconds = 60;
        if (seconds > 60)
            continue;
        rates->per_minute[names[i].unit] = MIN(limit, INT64_MAX / 60) * 60 / seconds;
        rates->remaining[names[i].unit] = MIN(remaining, limit);
        any = true;
    }
    /* Beside these two, Anthropic's "tokens" only repeats their sum or the tighter one. */
    if (rates->per_minute[RATE_INPUT] != NONE && rates->per_minute[RATE_OUTPUT] != NONE)
        rates->per_minute[RATE_TOKENS] = rates->remaining[RATE_TOKENS] = NONE;
    return any;
}
