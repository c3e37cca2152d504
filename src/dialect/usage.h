/* usage.h: token counts, in one convention whatever the provider's habit. Plain data.
 * Input includes both cache counts, and output includes reasoning. What is not known is NONE. */
#pragma once
#include "base/base.h"

struct usage {
    int64_t input, cached, cache_write;
    int64_t cache_write_1h; /* the part of cache_write that is kept for an hour */
    int64_t output, reasoning;
    bool estimated; /* input or output is pacer's estimate, not the provider's count */
};

#define USAGE_UNKNOWN ((struct usage){NONE, NONE, NONE, NONE, NONE, NONE, false})
