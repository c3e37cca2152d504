#include "policy/cost.h"

/* Takes up to `count` tokens out of `*rest`, so that counts which don't add up cost nothing extra.
 */
static double take(int64_t *rest, int64_t count) {
    count = MIN(MAX(count, 0), *rest);
    *rest -= count;
    return (double)count;
}

double cost_of_usage(const struct price *price, const struct usage *usage) {
    int64_t input = MAX(usage->input, 0);
    double cached = take(&input, usage->cached);
    int64_t written = (int64_t)take(&input, usage->cache_write);
    double written_for_an_hour = take(&written, usage->cache_write_1h);
    double millionths = (double)input * price->input + cached * price->cached_input +
                        (double)written * price->cache_write +
                        written_for_an_hour * price->cache_write_1h +
                        (double)MAX(usage->output, 0) * price->output;
    return millionths / 1e6;
}
