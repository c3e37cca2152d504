/* rate_headers.h: reads the rate limits that a provider reports with a reply. Pure function. */
#pragma once
#include "lib/net/http/http_parser.h"

/* A provider limits either all tokens together, or input and output apart. */
enum rate_unit { RATE_REQUESTS, RATE_TOKENS, RATE_INPUT, RATE_OUTPUT, RATE_UNIT_COUNT };

/* Each is NONE where the provider did not say. */
struct reported_rates {
    int64_t per_minute[RATE_UNIT_COUNT], remaining[RATE_UNIT_COUNT];
};

#define RATES_UNREPORTED                                                                           \
    ((struct reported_rates){{NONE, NONE, NONE, NONE}, {NONE, NONE, NONE, NONE}})

/* Returns whether there are any. */
bool rate_headers_read(const struct http_head *head, struct reported_rates *rates);
