#include "app/bench/estimate.h"

#include <math.h>
#include <stdlib.h>

enum { STRETCHES = 20, PER_STRETCH_MIN = 5, CALLS_MIN = 5 };
/* Independent calls stay under this variance ratio 19 times in 20. */
#define CHANCE_RATIO 1.59

static struct term attained(const struct bench_record *r) {
    return (struct term){r->within_budget, !r->excluded_from_slo};
}

static struct term failed(const struct bench_record *r) {
    return (struct term){r->status == CALL_ERROR || r->status == CALL_REJECTED,
                         !r->excluded_from_slo};
}

static struct term timed_out(const struct bench_record *r) {
    return (struct term){r->status == CALL_TIMEOUT, !r->excluded_from_slo};
}

static struct term was_right(const struct bench_record *r) {
    return (struct term){r->correct == true, r->correct != NONE};
}

static struct term served(const struct bench_record *r) {
    return (struct term){r->status == CALL_OK ? (double)MAX(r->output_tokens, 0) : 0, 1};
}

static struct term paid_for_success(const struct bench_record *r) {
    return (struct term){r->cost_usd, r->status == CALL_OK};
}

static struct term paid_for_right(const struct bench_record *r) {
    return (struct term){r->correct == NONE ? 0 : r->cost_usd, r->correct == true};
}

// clang-format off
#define TIMING(name, which)                                                                        \
    {name ".p50", METRIC_PERCENTILE, .measure = (which), .rank = 0.5},                             \
    {name ".p95", METRIC_PERCENTILE, .measure = (which), .rank = 0.95},                            \
    {name ".p99", METRIC_PERCENTILE, .measure = (which), .rank = 0.99},                            \
    {name ".mean", METRIC_MEAN, .measure = (which)}
// clang-format on

const struct metric metrics[METRIC_COUNT] = {
    TIMING("ttft_ms", MEASURE_TTFT),
    TIMING("first_answer_ms", MEASURE_FIRST_ANSWER),
    TIMING("tpot_ms", MEASURE_TPOT),
    TIMING("total_ms", MEASURE_TOTAL),
    {"attainment", METRIC_SHARE, true, .term = attained},
    {"error_rate", METRIC_SHARE, .term = failed},
    {"timeout_rate", METRIC_SHARE, .term = timed_out},
    {"goodput", METRIC_RATE, true, .term = attained},
    {"output_tokens_per_s", METRIC_RATE, true, .term = served},
    {"cost_per_success", METRIC_RATIO, .term = paid_for_success},
    {"accuracy", METRIC_SHARE, true, .term = was_right},
    {"cost_per_correct", METRIC_RATIO, .term = paid_for_right},
};

double estimate_z(double chance) {
    double low = 0, high = 10;
    for (int i = 0; i < 50; i++) {
        double middle = (low + high) / 2;
        *(erfc(middle / M_SQRT2) > chance ? &low : &high) = middle;
    }
    return low;
}

/* Student's t in place of z, by the first terms of its expansion. */
static double widened(double z, double count) {
    double freedom = count - 1, z2 = z * z;
    return z *
           (1 + (z2 + 1) / (4 * freedom) + (5 * z2 * z2 + 16 * z2 + 3) / (96 * freedom * freedom));
}

/* For a percentile, which is `cut`, the term tells on which side of it the call lies. */
static struct term term_of(const struct metric *metric, const struct bench_record *record,
                           double cut) {
    if (metric->term)
        return metric->term(record);
    double value = record_measure(record, &measures[metric->measure]);
    if (isnan(value))
        return (struct term){0, 0};
    return (struct term){metric->kind == METRIC_MEAN ? value : value > cut, 1};
}

struct ratio {
    double value, weight, count;
    double squares;   /* of the calls' residuals */
    double inflation; /* of the variance, by dependence among calls */
};

/* `stretches` sums the residuals of consecutive calls, and `squares` sums all their squares. */
static double inflation_of(const double *stretches, double squares) {
    double between = 0;
    for (size_t i = 0; i < STRETCHES; i++)
        between += stretches[i] * stretches[i] * STRETCHES / (STRETCHES - 1);
    return between > CHANCE_RATIO * squares ? between / squares : 1;
}

static struct ratio ratio_of(const struct bench_result *result, const struct metric *metric,
                             double cut) {
    struct ratio ratio = {0};
    const struct bench_record *end = result->records + result->count;
    for (const struct bench_record *record = result->records; record < end; record++) {
        struct term term = term_of(metric, record, cut);
        ratio.value += term.amount;
        ratio.weight += term.weight;
        ratio.count += term.amount || term.weight;
    }
    ratio.value /= ratio.weight;
    double stretches[STRETCHES] = {0}, seen = 0;
    for (const struct bench_record *record = result->records; record < end; record++) {
        struct term term = term_of(metric, record, cut);
        double residual = term.amount - ratio.value * term.weight;
        ratio.squares += residual * residual;
        if (term.amount || term.weight)
            stretches[(size_t)(seen++ * STRETCHES / ratio.count)] += residual;
    }
    ratio.inflation = inflation_of(stretches, ratio.squares);
    return ratio;
}

/* Wilson's interval, which stays sound at 0% and 100%. */
static struct estimate share_interval(double share, double count, double z) {
    double pull = z * z / count, centre = (share + pull / 2) / (1 + pull);
    double reach = sqrt(pull * share * (1 - share) + pull * pull / 4) / (1 + pull);
    return (struct estimate){share, centre - reach, centre + reach};
}

/* Between two order statistics, which assumes nothing of the distribution. */
static struct estimate percentile_of(const struct bench_result *result, const struct metric *metric,
                                     double z) {
    struct sample sample = result_sample(result, NONE, &measures[metric->measure]);
    double rank = metric->rank, value = sample_percentile(&sample, rank);
    double inflation = ratio_of(result, metric, value).inflation;
    double reach = z * sqrt(inflation * rank * (1 - rank) / (double)sample.count);
    bool is_bounded = rank + z * sqrt(rank * (1 - rank) / (double)sample.count) <= 1;
    struct estimate estimate = {value, sample_percentile(&sample, rank - reach),
                                is_bounded ? sample_percentile(&sample, rank + reach) : INFINITY};
    free(sample.values);
    return estimate;
}

/* From how the rate varies between equal stretches of time. */
static struct estimate rate_of(const struct bench_result *result, const struct metric *metric,
                               double z) {
    int64_t first_us = INT64_MAX, last_us = 0;
    for (size_t i = 0; i < result->count; i++) {
        first_us = MIN(first_us, result->records[i].start_us);
        last_us = MAX(last_us, result->records[i].end_us);
    }
    if (last_us <= first_us)
        return (struct estimate){NAN, NAN, NAN};
    size_t count = MAX(MIN(result->count / PER_STRETCH_MIN, STRETCHES), 1);
    double rates[STRETCHES] = {0}, mean = 0, squares = 0;
    double stretch_us = (double)(last_us - first_us) / (double)count;
    for (size_t i = 0; i < result->count; i++) {
        size_t at = (size_t)((double)(result->records[i].end_us - first_us) / stretch_us);
        rates[MIN(at, count - 1)] += metric->term(&result->records[i]).amount / stretch_us * 1e6;
    }
    for (size_t i = 0; i < count; i++)
        mean += rates[i] / (double)count;
    for (size_t i = 0; i < count; i++)
        squares += (rates[i] - mean) * (rates[i] - mean);
    double reach = count < CALLS_MIN
                       ? INFINITY
                       : widened(z, (double)count) * sqrt(squares / (double)(count * (count - 1)));
    return (struct estimate){mean, mean - reach, mean + reach};
}

struct estimate estimate_of(const struct bench_result *result, const struct metric *metric,
                            double z) {
    if (metric->kind == METRIC_PERCENTILE)
        return percentile_of(result, metric, z);
    if (metric->kind == METRIC_RATE)
        return rate_of(result, metric, z);
    struct ratio r = ratio_of(result, metric, NAN);
    if (!isfinite(r.value))
        return (struct estimate){NAN, NAN, NAN};
    if (metric->kind == METRIC_SHARE)
        return share_interval(r.value, r.weight / r.inflation, z);
    if (r.weight < CALLS_MIN)
        return (struct estimate){r.value, -INFINITY, INFINITY};
    double reach = widened(z, r.inflation > 1 ? fmin(r.count, STRETCHES) : r.count) *
                   sqrt(r.inflation * r.squares * r.count / (r.count - 1)) / r.weight;
    return (struct estimate){r.value, r.value - reach, r.value + reach};
}

/* Each bound joins the two one-sided reaches that push it, so lopsided intervals stay so. */
struct estimate estimate_difference(struct estimate before, struct estimate after) {
    double change = after.value - before.value;
    return (struct estimate){change,
                             change - hypot(after.value - after.low, before.high - before.value),
                             change + hypot(after.high - after.value, before.value - before.low)};
}

/* What a pair adds to the error of the difference. A call that has no partner adds its own. */
static double paired_residual(const struct pair *pair, const struct metric *metric,
                              const struct ratio *ratios, bool *counts) {
    double residual = 0;
    *counts = false;
    for (size_t side = 0; side < 2; side++) {
        struct term term =
            pair->calls[side] ? term_of(metric, pair->calls[side], NAN) : (struct term){0, 0};
        residual += (side ? 1 : -1) * (term.amount - ratios[side].value * term.weight) /
                    ratios[side].weight;
        *counts |= term.amount || term.weight;
    }
    return residual;
}

struct estimate estimate_paired(const struct pairing *pairing, const struct metric *metric,
                                double z) {
    struct ratio ratios[2] = {ratio_of(pairing->runs[0], metric, NAN),
                              ratio_of(pairing->runs[1], metric, NAN)};
    double change = ratios[1].value - ratios[0].value;
    double least = fmin(ratios[0].weight, ratios[1].weight);
    if (!isfinite(change))
        return (struct estimate){NAN, NAN, NAN};
    if (least < CALLS_MIN)
        return (struct estimate){change, -INFINITY, INFINITY};
    double stretches[STRETCHES] = {0}, squares = 0, count = 0;
    for (size_t i = 0; i < pairing->count; i++) {
        bool counts;
        double residual = paired_residual(&pairing->pairs[i], metric, ratios, &counts);
        squares += residual * residual;
        stretches[i * STRETCHES / pairing->count] += residual;
        count += counts;
    }
    double inflation = inflation_of(stretches, squares), variance = inflation * squares;
    /* Bonett and Price: one more pair that differs each way, as a few calls that all agree show
     * little. */
    double reach = metric->kind == METRIC_SHARE
                       ? z * sqrt(variance + 2 / (least * least))
                       : widened(z, inflation > 1 ? fmin(count, STRETCHES) : count) *
                             sqrt(variance * count / (count - 1));
    return (struct estimate){change, change - reach, change + reach};
}
