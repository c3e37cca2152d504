#include "app/bench/feed.h"

#include <math.h>

#include "app/bench/prompts.h"

enum { DEFAULT_CALLS = 100, DEFAULT_INPUT_TOKENS = 512, DEFAULT_OUTPUT_TOKENS = 128 };
#define FARTHEST 1e18

static double normal(struct random *random) {
    double radius = sqrt(-2 * log(1 - random_unit(random)));
    return radius * cos(2 * M_PI * random_unit(random));
}

/* With a scale of 1, by the method of Marsaglia and Tsang. */
static double gamma_variate(struct random *random, double shape) {
    if (shape < 1) {
        double shrink = pow(1 - random_unit(random), 1 / shape);
        return gamma_variate(random, shape + 1) * shrink;
    }
    for (double d = shape - 1.0 / 3;;) {
        double x = normal(random), v = pow(1 + x / sqrt(9 * d), 3);
        if (v > 0 && log(1 - random_unit(random)) < x * x / 2 + d - d * v + d * log(v))
            return d * v;
    }
}

/* Log-normal: it has that mean and deviation, and is never negative. */
static int64_t draw_length(struct random *random, int64_t mean, int64_t stddev) {
    if (stddev <= 0)
        return mean;
    double variance = log1p(pow((double)stddev / (double)mean, 2));
    double length = (double)mean * exp(sqrt(variance) * normal(random) - variance / 2);
    return llround(fmin(fmax(length, 1), BENCH_TOKENS_MAX));
}

static int64_t default_limit(const struct bench_group *g) {
    if (g->is_replay)
        return MAX((int64_t)g->shapes.count - g->warmup.calls, 0);
    if (g->duration_ms != NONE)
        return NONE;
    if (g->prompts || g->shapes.count)
        return (int64_t)(g->prompts ? g->prompts->count : g->shapes.count);
    return MAX(DEFAULT_CALLS, g->concurrency);
}

static double replay_time(const struct feed *feed) {
    const struct bench_group *g = feed->group;
    if (feed->taken == (int64_t)g->shapes.count)
        return FARTHEST;
    return (double)g->shapes.items[feed->taken].at_us * 1e3 / group_speed(g);
}

void feed_init(struct feed *feed, const struct bench_group *group, int64_t seed) {
    struct random seeds = {(uint64_t)seed ^ span_hash(span_of(group->name))};
    *feed = (struct feed){
        .group = group,
        .limit = group->num_prompts == NONE ? default_limit(group) : group->num_prompts,
        .measuring_from = group->warmup.calls ? NONE : group->warmup.ms * NS_PER_MS};
    feed->gaps.state = random_next(&seeds);
    feed->sizes.state = random_next(&seeds);
    feed->next = group->is_replay ? replay_time(feed) : 0;
}

static int64_t start_of(const struct feed *feed) {
    return MAX(feed->group->start_ms, 0) * NS_PER_MS;
}

int64_t feed_due(const struct feed *feed, int64_t now) {
    const struct bench_group *g = feed->group;
    if (feed->next >= FARTHEST || feed->measured == feed->limit)
        return NEVER;
    int64_t at = group_is_closed_loop(g) ? MAX(now - start_of(feed), 0) : llround(feed->next);
    if (feed->measuring_from != NONE && at >= clock_after_ms(feed->measuring_from, g->duration_ms))
        return NEVER;
    return start_of(feed) + at;
}

/* The seconds from `feed->next` in which `calls` are expected, while the rate changes evenly. */
static double seconds_for(const struct feed *feed, double calls) {
    const struct bench_group *g = feed->group;
    double into = (feed->next - (double)feed->measuring_from) / 1e9;
    if (isnan(g->ramp_to) || feed->measuring_from == NONE)
        return calls / g->request_rate;
    double level = fmin(fmax(-into, 0), calls / g->request_rate); /* what is left of the warm-up */
    double slope = (g->ramp_to - g->request_rate) / ((double)g->duration_ms / 1e3);
    double rate = g->request_rate + slope * fmax(into, 0), rest = calls - level * g->request_rate;
    double square = rate * rate + 2 * slope * rest;
    return square < 0 ? FARTHEST : level + 2 * rest / (rate + sqrt(square));
}

static void schedule_next(struct feed *feed) {
    const struct bench_group *g = feed->group;
    if (g->is_replay) {
        feed->next = replay_time(feed);
    } else if (isfinite(g->request_rate)) {
        double shape = isnan(g->burstiness) ? 1 : g->burstiness;
        double calls = isinf(shape) ? 1 : gamma_variate(&feed->gaps, shape) / shape;
        feed->next += seconds_for(feed, calls) * 1e9;
    }
}

/* A setting wins over a file's value, which wins over the default. */
static int64_t first_set(int64_t setting, int64_t from_file, int64_t otherwise) {
    return setting != NONE ? setting : from_file != NONE ? from_file : otherwise;
}

static void settle_shape(struct feed *feed, struct order *order) {
    const struct bench_group *g = feed->group;
    struct shape *shape = &order->shape;
    if (order->prompt && order->prompt->max_tokens > 0)
        shape->output_tokens = order->prompt->max_tokens;
    shape->api = (int)first_set(g->api, shape->api, API_CHAT);
    shape->stream = shape->api != API_EMBEDDINGS && first_set(g->stream, shape->stream, true);
    shape->input_tokens = draw_length(
        &feed->sizes, first_set(g->isl, shape->input_tokens, DEFAULT_INPUT_TOKENS), g->isl_stddev);
    shape->output_tokens =
        draw_length(&feed->sizes, first_set(g->osl, shape->output_tokens, DEFAULT_OUTPUT_TOKENS),
                    g->osl_stddev);
    shape->tenant = g->tenant ? g->tenant : shape->tenant;
}

struct order feed_take(struct feed *feed, int64_t due) {
    const struct bench_group *g = feed->group;
    size_t turn = (size_t)feed->taken;
    if (feed->measuring_from == NONE && feed->taken == g->warmup.calls)
        feed->measuring_from = due - start_of(feed);
    struct order order = {
        .group = g,
        .shape = g->shapes.count ? g->shapes.items[turn % g->shapes.count] : SHAPE_UNSET,
        .prompt = g->prompts ? &g->prompts->items[turn % g->prompts->count] : NULL,
        .due = due,
        .is_warmup = feed->measuring_from == NONE || due - start_of(feed) < feed->measuring_from};
    settle_shape(feed, &order);
    feed->taken++;
    feed->measured += !order.is_warmup;
    schedule_next(feed);
    return order;
}

double feed_progress(const struct feed *feed, int64_t ended, int64_t now) {
    double done = feed->limit > 0 ? (double)ended / (double)feed->limit : 0;
    if (feed->group->duration_ms != NONE && feed->measuring_from != NONE)
        done = fmax(done, (double)(now - start_of(feed) - feed->measuring_from) /
                              (double)(feed->group->duration_ms * NS_PER_MS));
    return fmin(done, 1);
}
