#include "core/policy/experiment/contrast.h"

#include <math.h>

#include "core/policy/experiment/verdict.h"

#define PRECISION 1e-4
#define RANK 0.95
/* With fewer, a spread says too little. */
enum { UNITS_LEAST = 5 };

/* The nearest bound that the difference is shown to be on that side of. */
static double nearest_bound(const struct tally *tally, enum criterion criterion,
                            enum direction direction) {
    double shown = -direction, open = tally_difference(tally, criterion);
    while (fabs(shown - open) > PRECISION) {
        double middle = (shown + open) / 2;
        *(tally_shows(tally, criterion, direction, middle, VERDICT_ODDS) ? &shown : &open) = middle;
    }
    return shown;
}

struct contrast contrast_of_scores(const struct tally *tally, enum criterion criterion) {
    bool has_both = !isnan(tally_difference(tally, criterion));
    return (struct contrast){{bet_sample_mean(&tally->sides[SIDE_BASELINE].of[criterion]),
                              bet_sample_mean(&tally->sides[SIDE_CANDIDATE].of[criterion])},
                             has_both ? nearest_bound(tally, criterion, ABOVE) : NAN,
                             has_both ? nearest_bound(tally, criterion, BELOW) : NAN};
}

/* Standard errors in Robbins's normal-mixture confidence sequence, tightest near 100 units. */
static double width_at(double units) {
    double grown = units / 10;
    return units < UNITS_LEAST ? NAN : sqrt((1 + 1 / grown) * log(400 * (1 + grown)));
}

/* `below` and `above` are each side's distances to the ends of its own interval. */
static void join(struct contrast *c, const double *below, const double *above) {
    double difference = c->sides[SIDE_CANDIDATE] - c->sides[SIDE_BASELINE];
    c->low = difference - hypot(below[SIDE_CANDIDATE], above[SIDE_BASELINE]);
    c->high = difference + hypot(above[SIDE_CANDIDATE], below[SIDE_BASELINE]);
}

struct contrast contrast_of_cost_per_success(const struct tally *tally) {
    struct contrast c;
    double reach[SIDE_COUNT];
    for (int i = 0; i < SIDE_COUNT; i++) {
        const struct tally_side *side = &tally->sides[i];
        bool is_known = side->successes > 1e-6 && side->unpriced_calls < 0.5;
        double ratio = c.sides[i] = is_known ? side->usd / side->successes : NAN;
        double residuals = side->usd_squared - 2 * ratio * side->usd_by_successes +
                           ratio * ratio * side->successes_squared;
        reach[i] = width_at(side->units) * sqrt(fmax(residuals, 0)) / side->successes;
    }
    join(&c, reach, reach);
    return c;
}

struct contrast contrast_of_p95(const struct tally *tally, const struct histogram *times) {
    struct contrast c;
    double below[SIDE_COUNT], above[SIDE_COUNT];
    for (int i = 0; i < SIDE_COUNT; i++) {
        const struct tally_side *side = &tally->sides[i];
        /* One user's calls are alike, so they count as Kish's effective number. */
        double units = side->calls * side->calls / fmax(side->calls_squared, 1);
        double reach = width_at(fmax(units, UNITS_LEAST)) * sqrt(RANK * (1 - RANK) / units);
        c.sides[i] = histogram_percentile(&times[i], RANK);
        below[i] = c.sides[i] - histogram_percentile(&times[i], fmax(RANK - reach, 0));
        above[i] = histogram_percentile(&times[i], fmin(RANK + reach, 1)) - c.sides[i];
        if (side->units < UNITS_LEAST)
            below[i] = above[i] = NAN;
    }
    join(&c, below, above);
    return c;
}
