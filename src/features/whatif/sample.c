#include "features/whatif/sample.h"

#include <math.h>
#include <stdlib.h>

#define Z 1.96
#define RESOLUTION 0.01 /* of a replayed time or size: a histogram's, and a real timer's */

const char *const whatif_figure_names[] = {"calls",
                                           "offered",
                                           "attainment",
                                           "goodput",
                                           "ttft_ms.p50",
                                           "ttft_ms.p95",
                                           "ttft_ms.p99",
                                           "ttft_ms.mean",
                                           "tpot_ms.p50",
                                           "tpot_ms.p95",
                                           "tpot_ms.p99",
                                           "tpot_ms.mean",
                                           "queue_ms.p50",
                                           "queue_ms.p95",
                                           "queue_ms.p99",
                                           "queue_ms.mean",
                                           "total_ms.p50",
                                           "total_ms.p95",
                                           "total_ms.p99",
                                           "total_ms.mean",
                                           "input_tokens.mean",
                                           "output_tokens.mean",
                                           "error_rate",
                                           "timeout_rate",
                                           "retry_rate",
                                           "refused",
                                           "refusal_rate",
                                           "cut_rate",
                                           "cache_hit_rate",
                                           "preemptions",
                                           "cost_usd",
                                           "wasted_usd",
                                           "cost_per_success"};
const size_t whatif_figure_count = COUNT(whatif_figure_names);

bool sample_init(struct whatif_sample *sample, size_t run_count) {
    *sample = (struct whatif_sample){.runs = calloc(run_count, sizeof *sample->runs)};
    sample->run_count = sample->runs ? run_count : 0;
    return sample->runs != NULL;
}

void sample_add(struct whatif_sample *sample, size_t run, const struct trace *trace) {
    struct record record; /* with no gaps, which cost more to add than all the rest */
    record.trace = *trace;
    record.gaps = SPAN_NONE;
    record.trace.first_answer_us = NONE; /* no figure needs it */
    (void)!aggregate_add_record(&sample->runs[run], &record);
    sample->cost_squares += isfinite(trace->cost_usd) ? trace->cost_usd * trace->cost_usd : 0;
}

void sample_conclude(struct whatif_sample *sample) {
    for (size_t i = 0; i < sample->run_count; i++)
        aggregate_merge(&sample->all, &sample->runs[i]);
}

void sample_free(struct whatif_sample *sample) {
    for (size_t i = 0; i < sample->run_count; i++)
        aggregate_free(&sample->runs[i]);
    aggregate_free(&sample->all);
    free(sample->runs);
}

struct figure {
    const struct column *column;
    size_t part;
};

static bool is_part(struct figure figure, const char *name) {
    return figure.column->kind == COLUMN_SPREAD &&
           strcmp(column_part_name(figure.column, figure.part), name) == 0;
}

static double value_in(const struct aggregate *aggregate, size_t run_count, struct figure figure) {
    const struct column *column = figure.column;
    double seconds = (double)(aggregate->last_us - aggregate->first_us) / 1e6;
    bool is_sum = column->kind == COLUMN_SPREAD
                      ? is_part(figure, "n")
                      : column->kind == COLUMN_SUM_IF_ANY ||
                            (column->over == NONE && column->kind != COLUMN_SPREAD_INVERSE);
    return column_value(column, figure.part, aggregate, seconds) / (is_sum ? (double)run_count : 1);
}

static double value_of(const struct whatif_sample *sample, struct figure figure) {
    return value_in(&sample->all, sample->run_count, figure);
}

/* How many independent calls a count over all replays is worth: those that were drawn from a few
 * attempts are worth no more than these. */
static double worth(const struct whatif_sample *sample, double count) {
    double calls = sample->all.sums[SUM_CALLS] / (double)sample->run_count;
    double shared = sample_share(sample, sample->drawn) * sample_share(sample, sample->rarity);
    return fmax(count / (double)sample->run_count / (1 + calls * shared), 1e-9);
}

static struct interval wilson(double share, double count) {
    double pull = Z * Z / count, middle = (share + pull / 2) / (1 + pull);
    double reach = Z * sqrt(share * (1 - share) / count + pull / count / 4) / (1 + pull);
    return (struct interval){share, fmin(middle - reach, share), fmax(middle + reach, share)};
}

static struct interval around(double value, double reach) {
    return (struct interval){value, value - reach, value + reach};
}

static struct interval chance_of_spread(const struct whatif_sample *sample, struct figure figure,
                                        double value) {
    const struct histogram *spread = &sample->all.spreads[figure.column->of];
    double count = worth(sample, (double)spread->count), factor = figure.column->factor;
    if (is_part(figure, "n"))
        return around(value, 0);
    if (is_part(figure, "mean")) {
        enum { SLICES = 100 };
        double squares = 0;
        for (int i = 0; i < SLICES; i++)
            squares += pow(factor * histogram_percentile(spread, (i + 0.5) / SLICES) - value, 2);
        return around(value, Z * sqrt(squares / SLICES / count));
    }
    double rank = is_part(figure, "p50") ? 0.5 : is_part(figure, "p95") ? 0.95 : 0.99;
    struct interval ranks = wilson(rank, count);
    double guessed = sample_share(sample, sample->guessed);
    return (struct interval){value,
                             factor * histogram_percentile(spread, fmax(ranks.low - guessed, 0)),
                             factor * histogram_percentile(spread, fmin(ranks.high + guessed, 1))};
}

/* What another period of the same kind could have given. */
static struct interval chance_of(const struct whatif_sample *sample, struct figure figure,
                                 double value) {
    const struct column *column = figure.column;
    const double *sums = sample->all.sums;
    double guessed = sample_share(sample, sample->guessed);
    if (column->kind == COLUMN_SPREAD)
        return chance_of_spread(sample, figure, value);
    if (column_is_share(figure.column)) {
        struct interval shares = wilson(value, worth(sample, sums[column->over]));
        return (struct interval){value, shares.low - guessed, shares.high + guessed};
    }
    if (column->of == SUM_CALLS || value == 0)
        return around(value, 0);
    if (column->of != SUM_COST_USD)
        return around(value, value * Z / sqrt(worth(sample, fmin(sums[column->of] + 1, 1e18))));
    double calls = sums[SUM_CALLS], mean = sums[SUM_COST_USD] / calls;
    double variation = sqrt(fmax(sample->cost_squares / calls / mean / mean - 1, 0));
    return around(value, value * (Z * variation / sqrt(worth(sample, calls)) + guessed));
}

/* With how much the replays differ among themselves. */
static struct interval noise_of(const struct whatif_sample *sample, struct figure figure) {
    double value = value_of(sample, figure), squares = 0;
    if (isnan(value))
        return around(NAN, 0);
    for (size_t i = 0; i < sample->run_count; i++)
        squares += fmax(pow(value_in(&sample->runs[i], 1, figure) - value, 2), 0);
    double reach = Z * sqrt(squares / fmax((double)sample->run_count - 1, 1));
    struct interval chance = chance_of(sample, figure, value);
    return (struct interval){value, value - fmax(value - chance.low, reach),
                             value + fmax(chance.high - value, reach)};
}

static double own_error(const struct whatif_sample *sample, struct figure figure, double value) {
    double actual = value_of(sample->actual, figure), replayed = value_of(sample->check, figure);
    double error = fabs(replayed - actual);
    if (!column_is_share(figure.column) && figure.column->kind != COLUMN_SUM)
        error *= value / fmax(actual, replayed);
    return isfinite(error) ? error : 0;
}

static bool find_figure(const char *name, struct figure *figure) {
    return (figure->column = column_in_view(VIEW_MODEL, span_of(name), &figure->part)) != NULL;
}

struct interval whatif_figure(const struct whatif_sample *sample, const char *name) {
    struct figure figure;
    if (!sample || !find_figure(name, &figure))
        return around(NAN, 0);
    struct interval all = noise_of(sample, figure);
    double most = column_is_share(figure.column) ? 1 : INFINITY;
    if (isnan(all.value))
        return all;
    if (!sample->check)
        return (struct interval){all.value, fmax(all.low, 0), fmin(all.high, most)};
    /* A prediction rests on one period's chances, and the period that it is held to has its own. */
    double error = own_error(sample, figure, all.value) +
                   (figure.column->kind == COLUMN_SPREAD ? RESOLUTION * all.value : 0);
    return (struct interval){all.value,
                             fmax(all.value - M_SQRT2 * (all.value - all.low) - error, 0),
                             fmin(all.value + M_SQRT2 * (all.high - all.value) + error, most)};
}

/* Both replay the same calls, so the noise of one stands for that of their difference. */
struct interval whatif_difference(const struct whatif_sample *before,
                                  const struct whatif_sample *after, const char *name) {
    struct figure figure;
    if (!before || !after || !find_figure(name, &figure))
        return around(NAN, 0);
    struct interval was = noise_of(before, figure), is = noise_of(after, figure);
    double change = is.value - was.value;
    return (struct interval){change, change - fmax(is.value - is.low, was.high - was.value),
                             change + fmax(is.high - is.value, was.value - was.low)};
}
