#include "policy/cost.h"

#include <math.h>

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

bool cost_is_free(const struct price *price) {
    return price->input + price->cached_input + price->cache_write + price->cache_write_1h +
               price->output ==
           0;
}

bool cost_fit(const struct purse *purse, const struct price *price, struct purchase *purchase,
              struct exposure *exposure) {
    *exposure = (struct exposure){0};
    if (isnan(purse->limit_usd))
        return true;
    exposure->input_usd = (double)purchase->input_tokens * price->input / 1e6;
    double left = purse->limit_usd - purse->spent_usd - exposure->input_usd, largest_output = 0;
    for (size_t i = 0; i < purse->open_count; i++) {
        left -= purse->open[i].input_usd + (purse->streams ? 0 : purse->open[i].output_usd);
        largest_output = fmax(largest_output, purse->streams ? purse->open[i].output_usd : 0);
    }
    if (!(left >= largest_output)) /* written so that a missing price fails too */
        return false;
    double per_token = (double)purchase->choices * price->output / 1e6;
    if (per_token == 0)
        return true;
    int64_t affordable = (int64_t)fmin(left / per_token + 1e-6, 1e9);
    if (affordable < tighter_limit(purchase->cap, COST_USEFUL_TOKENS))
        return false;
    exposure->is_capped = tighter_limit(purchase->cap, affordable) != purchase->cap;
    purchase->cap = tighter_limit(purchase->cap, affordable);
    exposure->output_usd = (double)purchase->cap * per_token;
    return true;
}
