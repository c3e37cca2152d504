/* account_rates.h: the rate limits that one model's replicas report, where each has an account of
 * its own. The scheduler meters their sum, and routing avoids a replica whose own has run out.
 * Any thread, behind a short lock. The time is passed in. */
#pragma once
#include "core/api/rate_headers.h"

struct account_rates;

struct account_rates *account_rates_new(size_t replica_count); /* NULL without memory */
void account_rates_free(struct account_rates *accounts);       /* accepts NULL */

/* Takes what one replica has reported, and turns `rates` into those of all together. Returns until
 * when that replica lacks room for another request of so many input tokens, or 0 if it has some. */
int64_t account_rates_note(struct account_rates *accounts, size_t replica,
                           struct reported_rates *rates, int64_t input_tokens, int64_t now);
