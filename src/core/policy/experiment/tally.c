#include "core/policy/experiment/tally.h"

#include <math.h>

const char *const criterion_names[CRITERION_COUNT] = {"checks", "runs", "feedback", "judge",
                                                      "budget"};

static void merge(double *into, const double *from, size_t size, double weight) {
    for (size_t i = 0; i < size / sizeof *into; i++)
        into[i] += weight * from[i];
}

void unit_merge(struct unit *into, const struct unit *from) {
    merge((double *)into, (const double *)from, sizeof *into, 1);
}

void tally_merge(struct tally *into, const struct tally *from, double weight) {
    merge((double *)into, (const double *)from, sizeof *into, weight);
}

static bool has_any(const struct scores *scores) {
    return scores->count > 0.5;
}

static double mean_of(const struct scores *scores) {
    return scores->sum / scores->count;
}

static void add_side(struct tally_side *side, const struct unit_side *unit, double weight) {
    const struct scores *feedback = &unit->of[CRITERION_FEEDBACK];
    double successes = fmax(unit->of[CRITERION_CHECKS].sum - (feedback->count - feedback->sum), 0);
    side->units += weight;
    side->calls += weight * unit->calls;
    side->calls_squared += weight * unit->calls * unit->calls;
    side->unpriced_calls += weight * unit->unpriced_calls;
    side->usd += weight * unit->usd;
    side->successes += weight * successes;
    side->usd_squared += weight * unit->usd * unit->usd;
    side->successes_squared += weight * successes * successes;
    side->usd_by_successes += weight * unit->usd * successes;
    for (int criterion = 0; criterion < CRITERION_COUNT; criterion++) {
        const struct scores *scores = &unit->of[criterion];
        if (!has_any(scores))
            continue;
        side->coverage[criterion] += weight * fmin(scores->count / unit->calls, 1);
        bet_sample_add(&side->of[criterion], mean_of(scores), weight);
    }
}

void tally_add(struct tally *tally, const struct unit *unit, double weight) {
    const struct unit_side *baseline = &unit->sides[SIDE_BASELINE],
                           *candidate = &unit->sides[SIDE_CANDIDATE];
    for (int side = 0; side < SIDE_COUNT; side++)
        if (unit->sides[side].calls > 0)
            add_side(&tally->sides[side], &unit->sides[side], weight);
    for (int m = 0; baseline->calls > 0 && candidate->calls > 0 && m < CRITERION_COUNT; m++)
        if (has_any(&baseline->of[m]) && has_any(&candidate->of[m]))
            bet_sample_add(&tally->differences[m],
                           (mean_of(&candidate->of[m]) - mean_of(&baseline->of[m]) + 1) / 2,
                           weight);
}

double tally_reports(const struct tally *tally) {
    double count = 0;
    for (int side = 0; side < SIDE_COUNT; side++)
        count += tally->sides[side].of[CRITERION_RUNS].count +
                 tally->sides[side].of[CRITERION_FEEDBACK].count;
    return count;
}

bool tally_shows(const struct tally *tally, enum criterion criterion, enum direction direction,
                 double bound, double odds) {
    const struct bet_sample *paired = &tally->differences[criterion];
    return bet_sample_is_empty(paired)
               ? bet_samples_show(&tally->sides[SIDE_CANDIDATE].of[criterion],
                                  &tally->sides[SIDE_BASELINE].of[criterion], direction, bound,
                                  odds)
               : bet_sample_shows(paired, direction, (bound + 1) / 2, odds);
}

double tally_difference(const struct tally *tally, enum criterion criterion) {
    return bet_sample_mean(&tally->sides[SIDE_CANDIDATE].of[criterion]) -
           bet_sample_mean(&tally->sides[SIDE_BASELINE].of[criterion]);
}
