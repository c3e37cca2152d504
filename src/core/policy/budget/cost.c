#include "core/policy/budget/cost.h"

#include "core/config/models.h"

/* What Anthropic and OpenAI ask, for a model whose own fee is not listed. */
#define USUAL_WEB_SEARCH_USD 0.01
#define USUAL_FILE_SEARCH_USD 0.0025

bool cost_is_free(const struct price *price) {
    return price->input + price->cached_input + price->cache_write + price->cache_write_1h +
               fmax(price->output, 0) ==
           0;
}

/* Takes up to `count` tokens out of `*rest`, so that counts which don't add up cost no more. */
static int64_t take(int64_t *rest, int64_t count) {
    count = MIN(MAX(count, 0), *rest);
    *rest -= count;
    return count;
}

/* A long prompt sets the rates of its whole pass. */
static void add_tokens(struct cost *cost, const struct price *price, struct occasion occasion,
                       const struct usage *usage, const struct media_tokens *media) {
    int64_t counts[RATE_KINDS];
    int64_t *input = &counts[RATE_OF_INPUT], *output = &counts[RATE_OF_OUTPUT];
    occasion.input = *input = MAX(usage->input, 0);
    *output = MAX(usage->output, 0);
    counts[RATE_OF_CACHED_INPUT] = take(input, usage->cached);
    counts[RATE_OF_CACHE_WRITE] = take(input, usage->cache_write);
    counts[RATE_OF_CACHE_WRITE_1H] = take(&counts[RATE_OF_CACHE_WRITE], usage->cache_write_1h);
    counts[RATE_OF_AUDIO_INPUT] = take(input, media->audio_input);
    counts[RATE_OF_IMAGE_INPUT] = take(input, media->image_input);
    counts[RATE_OF_AUDIO_OUTPUT] = take(output, media->audio_output);
    counts[RATE_OF_IMAGE_OUTPUT] = take(output, media->image_output);
    counts[RATE_OF_REASONING] = take(output, usage->reasoning);

    struct rates rates = price_rates(price, &occasion);
    double millionths = 0;
    for (int rate = 0; rate < RATE_KINDS; rate++) {
        millionths += (double)counts[rate] * rates.of[rate];
        cost->estimated |= counts[rate] && rates.guessed >> rate & 1;
    }
    cost->usd += millionths / 1e6;
    /* No reply tells how much of the audio came from the cache. */
    cost->estimated |= media->audio_input && counts[RATE_OF_CACHED_INPUT];
}

static void add_fee(struct cost *cost, int64_t count, double listed, double usual) {
    cost->usd += (double)count * (isnan(listed) ? usual : listed);
    cost->estimated |= count && isnan(listed);
}

static void add_searches(struct cost *cost, const struct price *price, int64_t web, int64_t files) {
    const struct price_details *details = price->details;
    if (cost_is_free(price))
        return;
    if (!web && details && details->always_searches) {
        web = 1;
        cost->estimated = true; /* the fee depends on how much context it fetched */
    }
    add_fee(cost, web, details ? details->web_search : NAN, USUAL_WEB_SEARCH_USD);
    add_fee(cost, files, details ? details->file_search : NAN, USUAL_FILE_SEARCH_USD);
}

double cost_of_usage(const struct price *price, const struct usage *usage) {
    struct cost cost = {0};
    add_tokens(&cost, price, (struct occasion){0}, usage, &(struct media_tokens){0});
    return cost.usd;
}

/* A pass at a model without a price is taken to cost what the call's own does. */
static void add_pass(struct cost *cost, const struct config *config, const struct model *model,
                     const struct price *own, struct occasion occasion,
                     const struct model_pass *pass) {
    struct price other = pass->model.at ? model_other_price(config, model, pass->model) : *own;
    cost->estimated |= isnan(other.input);
    occasion.is_off_peak = price_is_off_peak(&other, occasion.unix_s);
    add_tokens(cost, isnan(other.input) ? own : &other, occasion, &pass->usage, &pass->media);
}

/* OpenAI, Google and Bedrock all ask half for that tier. Groq asks its ordinary price. */
static double unlisted_flex_share(const struct model *model, const struct price *price) {
    for (size_t i = 0; price->details && i < price->details->adjustment_count; i++)
        if (price->details->adjustments[i].when.service.tier == SERVICE_FLEX)
            return 1;
    return span_is(span_of(model->upstream->provider), "groq") ? 1 : 0.5;
}

struct cost cost_of_reply(const struct config *config, const struct model *model,
                          struct span served, const struct billing *billing,
                          const struct usage *usage, int64_t unix_s) {
    if (!isnan(billing->stated_usd))
        return (struct cost){billing->stated_usd, false};
    struct price price = model_served_price(config, model, served);
    struct cost cost = {0, usage->estimated || billing->lacks_a_part};
    /* With an estimate the tier may only have been asked for, and many servers ignore it. */
    if (billing->service.tier == SERVICE_FLEX && !cost.estimated)
        price_scale(&price, unlisted_flex_share(model, &price));
    struct occasion occasion = {.service = billing->service,
                                .is_off_peak = price_is_off_peak(&price, unix_s),
                                .unix_s = unix_s};
    if (!billing->passes)
        add_tokens(&cost, &price, occasion, usage, &billing->media);
    for (struct model_pass *next = billing->passes; next; next = next->next) {
        struct model_pass pass = *next;
        pass.model = span_equal(pass.model, served) ? SPAN_NONE : pass.model;
        add_pass(&cost, config, model, &price, occasion, &pass);
    }
    if (billing->drawing)
        add_pass(&cost, config, model, &price, (struct occasion){.unix_s = unix_s},
                 billing->drawing);
    add_searches(&cost, &price, billing->web_searches, billing->file_searches);
    cost.estimated &= !isnan(cost.usd) && (cost.usd > 0 || !cost_is_free(&price));
    return cost;
}

double cost_estimate(const struct price *price, const struct request_extras *extras, int64_t unix_s,
                     int64_t input, int64_t output) {
    bool writes = extras->marks_cache || (price->details && price->details->writes_cache_unasked);
    struct usage usage = {.input = input,
                          .cache_write = writes && price->cache_write > price->input ? input : 0,
                          .cache_write_1h = extras->marks_cache_for_long ? input : 0,
                          .output = output};
    int32_t spoken = extras->wants_audio ? (int32_t)MIN(output, INT32_MAX) : 0;
    struct occasion occasion = {.service = extras->service, .unix_s = unix_s};
    if (occasion.service.tier < SERVICE_PRIORITY) /* a cheaper tier may be full */
        occasion.service.tier = SERVICE_STANDARD;
    struct cost cost = {0};
    add_tokens(&cost, price, occasion, &usage, &(struct media_tokens){.audio_output = spoken});
    add_searches(&cost, price, extras->may_search, 0);
    return cost.usd;
}

bool cost_fit(const struct remaining_cost *remaining, const struct price *price,
              struct purchase *purchase, struct max_cost *max_cost) {
    enum { MANY = 1000000 }; /* so that taking the input's cost away loses no precision */
    *max_cost = (struct max_cost){0};
    if (isnan(remaining->limit_usd))
        return true;
    const struct request_extras *extras = &purchase->extras;
    max_cost->input_usd = cost_estimate(price, extras, purchase->unix_s, purchase->input_tokens, 0);
    double left = remaining->limit_usd - remaining->spent_usd - max_cost->input_usd,
           largest_output = 0;
    for (size_t i = 0; i < remaining->open_count; i++) {
        left -=
            remaining->open[i].input_usd + (remaining->streams ? 0 : remaining->open[i].output_usd);
        largest_output =
            fmax(largest_output, remaining->streams ? remaining->open[i].output_usd : 0);
    }
    if (!(left >= largest_output)) /* written so that a missing price fails too */
        return false;
    if (purchase->choices && isnan(price->output))
        return false;
    double with_many = cost_estimate(price, extras, purchase->unix_s, purchase->input_tokens, MANY);
    double per_token = (double)purchase->choices * (with_many - max_cost->input_usd) / MANY;
    if (per_token == 0)
        return true;
    int64_t affordable = (int64_t)fmin(left / per_token + 1e-6, 1e9);
    if (affordable < tighter_limit(purchase->cap, COST_USEFUL_TOKENS))
        return false;
    max_cost->is_capped = tighter_limit(purchase->cap, affordable) != purchase->cap;
    purchase->cap = tighter_limit(purchase->cap, affordable);
    max_cost->output_usd = (double)purchase->cap * per_token;
    return true;
}
