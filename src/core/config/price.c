#include "core/config/price.h"

#define BIT(rate) (1U << (rate))
#define ALL_RATES (BIT(RATE_KINDS) - 1)

enum rate price_parent(enum rate rate) {
    static const enum rate parents[RATE_KINDS] = {[RATE_OF_OUTPUT] = RATE_OF_OUTPUT,
                                                  [RATE_OF_CACHE_WRITE_1H] = RATE_OF_CACHE_WRITE,
                                                  [RATE_OF_AUDIO_OUTPUT] = RATE_OF_OUTPUT,
                                                  [RATE_OF_IMAGE_OUTPUT] = RATE_OF_OUTPUT,
                                                  [RATE_OF_REASONING] = RATE_OF_OUTPUT};
    return parents[rate];
}

/* `listed` and `listed_anchor` are the same two rates in the catalogue. */
static void follow(double *rate, double anchor, double listed, double listed_anchor) {
    if (isnan(*rate) && listed_anchor > 0)
        *rate = anchor * (listed / listed_anchor);
}

static void stand_in(struct price *price, double *rate, enum rate which, double value) {
    if (!isnan(*rate))
        return;
    *rate = value;
    price->guessed |= BIT(which);
}

void price_complete(struct price *typed, const struct price *listed, bool is_self_hosted) {
    typed->is_typed = true;
    if (listed) {
        typed->guessed =
            listed->guessed & ((isnan(typed->cached_input) ? BIT(RATE_OF_CACHED_INPUT) : 0) |
                               (isnan(typed->cache_write) ? BIT(RATE_OF_CACHE_WRITE) : 0) |
                               (isnan(typed->cache_write_1h) ? BIT(RATE_OF_CACHE_WRITE_1H) : 0));
        follow(&typed->output, typed->input, listed->output, listed->input);
        follow(&typed->cached_input, typed->input, listed->cached_input, listed->input);
        follow(&typed->cache_write, typed->input, listed->cache_write, listed->input);
        follow(&typed->cache_write_1h, typed->cache_write, listed->cache_write_1h,
               listed->cache_write);
        typed->details = listed->details;
    }
    stand_in(typed, &typed->cached_input, RATE_OF_CACHED_INPUT, typed->input);
    stand_in(typed, &typed->cache_write, RATE_OF_CACHE_WRITE, typed->input);
    stand_in(typed, &typed->cache_write_1h, RATE_OF_CACHE_WRITE_1H, typed->cache_write);
    if (is_self_hosted)
        typed->guessed = 0;
}

void price_scale(struct price *price, double factor) {
    double *rates[] = {&price->input, &price->cached_input, &price->cache_write,
                       &price->cache_write_1h, &price->output};
    for (size_t i = 0; i < COUNT(rates); i++)
        *rates[i] *= factor;
}

static bool holds(const struct occasion *when, const struct occasion *now) {
    return (!when->service.tier || when->service.tier == now->service.tier) &&
           (!when->service.is_fast || now->service.is_fast) &&
           (!when->service.is_in_us || now->service.is_in_us) &&
           (!when->is_off_peak || now->is_off_peak) && (!when->input || now->input > when->input) &&
           now->unix_s >= when->unix_s;
}

struct rates price_rates(const struct price *price, const struct occasion *occasion) {
    const struct price_details *details = price->details;
    struct rates rates = {{price->input, price->output, price->cached_input, price->cache_write,
                           price->cache_write_1h},
                          price->guessed};
    if (isnan(price->output) && !isnan(price->input)) {
        rates.of[RATE_OF_OUTPUT] = 0;
        rates.guessed |= BIT(RATE_OF_OUTPUT);
    }
    for (enum rate rate = RATE_OF_AUDIO_INPUT; rate < RATE_KINDS; rate++) {
        double ratio = details ? details->ratios[rate] : NAN;
        /* Images that are read, and reasoning, cost what text does nearly everywhere. */
        bool is_like_text = rate == RATE_OF_IMAGE_INPUT || rate == RATE_OF_REASONING;
        rates.of[rate] = rates.of[price_parent(rate)] * (isnan(ratio) ? 1 : ratio);
        if ((isnan(ratio) && !is_like_text) || (rates.guessed & BIT(price_parent(rate))))
            rates.guessed |= BIT(rate);
    }
    struct service unpriced = occasion->service;
    for (size_t i = 0; details && i < details->adjustment_count; i++) {
        const struct adjustment *adjustment = &details->adjustments[i];
        const struct occasion *when = &adjustment->when;
        if (!holds(when, occasion))
            continue;
        if (price->is_typed && (when->is_off_peak || when->unix_s)) {
            rates.guessed |= when->is_off_peak ? ALL_RATES : 0; /* it may be either hour's price */
            continue;
        }
        for (int rate = 0; rate < RATE_KINDS; rate++)
            rates.of[rate] *= adjustment->factors[rate];
        unpriced.tier = when->service.tier ? SERVICE_STANDARD : unpriced.tier;
        unpriced.is_fast &= !when->service.is_fast;
        unpriced.is_in_us &= !when->service.is_in_us;
    }
    if (unpriced.tier > SERVICE_STANDARD || unpriced.is_fast || unpriced.is_in_us)
        rates.guessed = ALL_RATES;
    return rates;
}

bool price_is_off_peak(const struct price *price, int64_t unix_s) {
    enum { DAY_S = 86400, THURSDAY = 3 }; /* the first day of 1970 */
    return price->details &&
           price->details->off_peak[(unix_s / DAY_S + THURSDAY) % 7] >> (unix_s % DAY_S / 1800) & 1;
}

double price_of_plain_tokens(const struct price *price, int64_t input, int64_t output) {
    struct rates rates = price_rates(price, &(struct occasion){.input = input});
    return ((double)input * rates.of[RATE_OF_INPUT] + (double)output * rates.of[RATE_OF_OUTPUT]) /
           1e6;
}
