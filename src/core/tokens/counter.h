/* counter.h: how one model's tokens are counted: exactly, or by a calibrated estimate. A small
 * value that may be copied and used on any thread; tokenizers last as long as the process.
 * NULL, or a zeroed counter, gives the plain estimate. Sizes are in hundredths of a token. */
#pragma once
#include "core/tokens/estimate.h"

struct tokenizer;

struct counter {
    struct tokenizer *tokenizer; /* NULL to estimate */
    int64_t per_mille;           /* what the estimate is scaled by; 0 leaves it alone */
};

static inline bool counter_is_exact(const struct counter *counter) {
    return counter && counter->tokenizer;
}

/* Corrects a plain estimate. It rounds up, so parts never add up to less than the whole. */
static inline int64_t counter_scale(const struct counter *counter, int64_t estimate) {
    return counter && counter->per_mille ? (estimate * counter->per_mille + 999) / 1000 : estimate;
}

/* Falls back on the estimate if memory runs out. */
int64_t counter_text(const struct counter *counter, struct span utf8);
/* False if counting that much would hold up an event loop: use lib/net/io/offload.h. */
bool counter_is_quick(const struct counter *counter, size_t bytes);
