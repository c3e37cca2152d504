/* betting.h: tests of the mean of values from 0 to 1, which stay valid however often they are made.
 * A bettor stakes a fixed part of its wealth on each value being above the mean under test. If that
 * mean is right, its wealth ever grows `odds` times with a chance of at most 1 / odds (Ville's
 * inequality). The order of the values does not matter, so one can be taken back and replaced.
 * Plain data and pure functions. */
#pragma once
#include "lib/base/base.h"

enum { SAMPLE_KNOTS = 41 };

/* Zeroed, it is empty. A value is split between the two knots around it. That keeps the mean, and
 * can only lower the wealth. */
struct bet_sample {
    double count, sum, squares;
    double mass[SAMPLE_KNOTS];
};

/* A `weight` of -1 takes the value back. */
void bet_sample_add(struct bet_sample *sample, double value, double weight);
static inline bool bet_sample_is_empty(const struct bet_sample *sample) {
    return sample->count < 0.5;
}
/* NAN when empty. */
double bet_sample_mean(const struct bet_sample *sample);

enum direction { BELOW = -1, ABOVE = 1 };

/* Whether the mean is shown to be on that side of `bound`. */
bool bet_sample_shows(const struct bet_sample *sample, enum direction direction, double bound,
                      double odds);
/* The same for the mean of `a` less that of `b`, which are independent. */
bool bet_samples_show(const struct bet_sample *a, const struct bet_sample *b,
                      enum direction direction, double bound, double odds);
