/* rate_limit.h: a hosted API's limits on requests and tokens a minute, in virtual time.
 * One thread at a time. */
#pragma once
#include "core/engine/rate_bucket.h"
#include "lib/base/buf.h"

struct rate_limit {
    struct rate_bucket requests, tokens;
    int64_t updated_at;
};

struct rate_verdict {
    const struct rate_bucket *exceeded; /* NULL if the call was let in, and charged */
    int64_t retry_after_ms;             /* NONE if no wait would help */
};

struct rate_limit rate_limit_of(int64_t requests_per_minute, int64_t tokens_per_minute);
struct rate_verdict rate_limit_take(struct rate_limit *limit, int64_t tokens, int64_t now);
/* Header lines that give the state after the last take, as OpenAI or Anthropic words it. */
void rate_limit_add_headers(const struct rate_limit *limit, bool anthropic, int64_t unix_us,
                            struct buf *out);
