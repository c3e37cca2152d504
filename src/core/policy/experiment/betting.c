#include "core/policy/experiment/betting.h"

#include <math.h>

/* Parts of the largest stake that cannot lose all. The wealth is spread evenly over them, as the
 * best one depends on the variance. The first keeps a part of it safe. */
static const double stakes[] = {0, 0.004, 0.015, 0.05, 0.13, 0.3, 0.5, 0.7, 0.87, 0.98};

#define TINY 1e-9
/* Of a logarithm of wealth. The search for the least one need not be finer. */
#define TOLERANCE 0.03
enum { DEPTH_MAX = 30 };

void bet_sample_add(struct bet_sample *sample, double value, double weight) {
    value = fmin(fmax(value, 0), 1);
    double place = value * (SAMPLE_KNOTS - 1);
    int below = MIN((int)place, SAMPLE_KNOTS - 2);
    sample->count += weight;
    sample->sum += weight * value;
    sample->squares += weight * value * value;
    sample->mass[below] += weight * (below + 1 - place);
    sample->mass[below + 1] += weight * (place - below);
}

double bet_sample_mean(const struct bet_sample *sample) {
    return bet_sample_is_empty(sample) ? NAN : sample->sum / sample->count;
}

static double log_wealth(const struct bet_sample *sample, enum direction direction, double mean) {
    double logs[COUNT(stakes)] = {0}, largest = 0, sum = 0;
    double price = fmax(direction == ABOVE ? mean : 1 - mean, TINY);
    for (int knot = 0; knot < SAMPLE_KNOTS; knot++) {
        double mass = sample->mass[knot];
        if (mass < TINY)
            continue;
        double value = (double)knot / (SAMPLE_KNOTS - 1);
        double gain = (direction == ABOVE ? value : 1 - value) / price - 1;
        for (size_t i = 1; i < COUNT(stakes); i++)
            logs[i] += mass * log(1 + stakes[i] * gain);
    }
    for (size_t i = 0; i < COUNT(stakes); i++)
        largest = MAX(largest, logs[i]);
    for (size_t i = 0; i < COUNT(stakes); i++)
        sum += exp(logs[i] - largest);
    size_t count = COUNT(stakes);
    return largest + log(sum / (double)count);
}

static double variance_of_mean(const struct bet_sample *sample) {
    double mean = sample->sum / sample->count;
    return (sample->squares / sample->count - mean * mean) / sample->count;
}

/* Spares the logarithms where the normal approximation is far from enough. */
static bool is_promising(double gap, double variance, double odds) {
    return gap > 0 && gap * gap > 2 * variance * log(odds);
}

bool bet_sample_shows(const struct bet_sample *sample, enum direction direction, double bound,
                      double odds) {
    return !bet_sample_is_empty(sample) &&
           is_promising(direction * (bet_sample_mean(sample) - bound), variance_of_mean(sample),
                        odds) &&
           log_wealth(sample, direction, bound) >= log(odds);
}

/* That `high` is above `low` by more than `bound` takes enough wealth from both bets together,
 * whatever the mean of `low` is. As that mean rises, one bet wins less and the other more. */
struct search {
    const struct bet_sample *high, *low;
    double bound, needed;
};

struct point {
    double mean, falling, rising;
};

static struct point point_at(const struct search *s, double mean) {
    return (struct point){mean, log_wealth(s->high, ABOVE, mean + s->bound),
                          log_wealth(s->low, BELOW, mean)};
}

static bool is_enough(const struct search *s, struct point point) {
    return point.falling + point.rising >= s->needed + TOLERANCE;
}

static bool is_enough_between(const struct search *s, struct point left, struct point right,
                              int depth) {
    if (right.falling + left.rising >= s->needed)
        return true;
    struct point middle = point_at(s, (left.mean + right.mean) / 2);
    return depth < DEPTH_MAX && is_enough(s, middle) &&
           is_enough_between(s, left, middle, depth + 1) &&
           is_enough_between(s, middle, right, depth + 1);
}

bool bet_samples_show(const struct bet_sample *a, const struct bet_sample *b,
                      enum direction direction, double bound, double odds) {
    if (bet_sample_is_empty(a) || bet_sample_is_empty(b) ||
        !is_promising(direction * (bet_sample_mean(a) - bet_sample_mean(b) - bound),
                      variance_of_mean(a) + variance_of_mean(b), odds))
        return false;
    struct search s = {direction == ABOVE ? a : b, direction == ABOVE ? b : a, direction * bound,
                       log(odds)};
    double least = fmax(0, -s.bound), most = fmin(1, 1 - s.bound);
    double pooled = (s.high->sum - s.high->count * s.bound + s.low->sum) / (a->count + b->count);
    struct point likely = point_at(&s, fmin(fmax(pooled, least), most));
    return is_enough(&s, likely) && is_enough_between(&s, point_at(&s, least), likely, 0) &&
           is_enough_between(&s, likely, point_at(&s, most), 0);
}
