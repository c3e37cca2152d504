#include "core/tokens/counter.h"

#include "core/tokens/tokenizer.h"

/* A fraction of a millisecond for prose. */
#define QUICK_BYTES (8 * KIB)

int64_t counter_text(const struct counter *counter, struct span utf8) {
    if (!utf8.len)
        return 0;
    int64_t tokens = counter_is_exact(counter) ? tokenizer_count(counter->tokenizer, utf8) : NONE;
    return tokens == NONE ? counter_scale(counter, estimate_text(utf8)) : 100 * tokens;
}

bool counter_is_quick(const struct counter *counter, size_t bytes) {
    return !counter_is_exact(counter) ||
           (bytes <= QUICK_BYTES && tokenizer_is_loaded(counter->tokenizer));
}
