#include "features/diagnose/why_stats.h"

#include <math.h>
#include <stdlib.h>

/* A shift must pass two tests. The first takes calls as independent. They are not: one hiccup
 * delays all that are open. So the second compares the means of BLOCKS stretches of time on each
 * side, and fails a shift that fewer than about half of them show. */
#define CALLS_Z 3.3
#define BLOCKS_T 2.4
enum { BLOCKS = 8, VALUES_MIN = 8, BOUNDARIES = 256 };
/* Values are cut down to this highest one, so that one or two calls cannot move a mean. */
enum { CEILING_RANK = 3 };

struct moments {
    double weight, weight_squares, sum, squares;
    size_t count;
};

static void add(struct moments *m, double value, double weight) {
    m->count++;
    m->weight += weight;
    m->weight_squares += weight * weight;
    m->sum += weight * value;
    m->squares += weight * value * value;
}

static double mean_of(const struct moments *m) {
    return m->count ? m->sum / m->weight : NAN;
}

static double variance_of(const struct moments *m) {
    return fmax(m->squares / m->weight - mean_of(m) * mean_of(m), 0);
}

/* The variance of the mean. Unequal weights count as fewer values. */
static double error_of(const struct moments *m) {
    if (m->count == 0)
        return 0;
    return variance_of(m) / fmax(m->weight * m->weight / m->weight_squares - 1, 0.5);
}

static bool has(const struct why_call *call, int measure, enum why_side side) {
    return call->side == (int)side && !isnan(call->measures[measure]);
}

double cohort_mean(const struct cohort *cohort, int measure, enum why_side side) {
    struct moments m = {0};
    for (size_t i = 0; i < cohort->count; i++)
        if (has(cohort->calls[i], measure, side))
            add(&m, cohort->calls[i]->measures[measure], cohort->calls[i]->weight);
    return mean_of(&m);
}

double cohort_weight(const struct cohort *cohort, enum why_side side) {
    double weight = 0;
    for (size_t i = 0; i < cohort->count; i++)
        weight += cohort->calls[i]->side == (int)side ? cohort->calls[i]->weight : 0;
    return weight;
}

static int compare_floats(const void *a, const void *b) {
    return COMPARE(*(const float *)a, *(const float *)b);
}

/* Into the scratch space. Returns how many there are. */
static size_t sort_values(const struct cohort *cohort, int measure, enum why_side side) {
    size_t count = 0;
    for (size_t i = 0; i < cohort->count; i++)
        if (has(cohort->calls[i], measure, side))
            cohort->scratch[count++] = cohort->calls[i]->measures[measure];
    qsort(cohort->scratch, count, sizeof *cohort->scratch, compare_floats);
    return count;
}

double cohort_quantile(const struct cohort *cohort, int measure, enum why_side side, double rank) {
    size_t count = sort_values(cohort, measure, side);
    return count ? cohort->scratch[lround(rank * (double)(count - 1))] : NAN;
}

double cohort_middle_of_excess(const struct cohort *cohort, int measure, double floor) {
    size_t count = sort_values(cohort, measure, SUSPECT), i = 0;
    double left = 0;
    for (size_t j = 0; j < count; j++)
        left += fmax(cohort->scratch[j] - floor, 0) / 2;
    for (; i + 1 < count && left > cohort->scratch[i] - floor; i++)
        left -= fmax(cohort->scratch[i] - floor, 0);
    return count ? cohort->scratch[i] : NAN;
}

static void clear_run_sums(const struct cohort *cohort) {
    for (size_t i = 0; i < cohort->count; i++)
        cohort->sums[cohort->calls[i]->run] = 0;
}

size_t cohort_independent(const struct cohort *cohort, enum why_side side) {
    size_t count = 0;
    clear_run_sums(cohort);
    for (size_t i = 0; i < cohort->count; i++) {
        const struct why_call *call = cohort->calls[i];
        count += call->side == (int)side && (!call->run || cohort->sums[call->run]++ == 0);
    }
    return count;
}

/* Fills the scratch space with the measure, and NAN for calls that have no side. */
static void load_values(const struct cohort *cohort, int measure) {
    float highest[CEILING_RANK] = {0};
    for (size_t i = 0; i < cohort->count; i++) {
        const struct why_call *call = cohort->calls[i];
        float value = cohort->scratch[i] = call->side == NONE ? NAN : call->measures[measure];
        for (size_t rank = 0; rank < CEILING_RANK && value > highest[CEILING_RANK - 1]; rank++) {
            float lower = fminf(value, highest[rank]);
            highest[rank] = fmaxf(value, highest[rank]);
            value = lower;
        }
    }
    for (size_t i = 0; i < cohort->count; i++)
        if (cohort->scratch[i] > highest[CEILING_RANK - 1])
            cohort->scratch[i] = highest[CEILING_RANK - 1];
}

struct side {
    struct moments calls, blocks;
};

static struct side sum_up(const struct cohort *cohort, enum why_side side) {
    struct side sums = {0};
    struct moments blocks[BLOCKS] = {0};
    for (size_t i = 0; i < cohort->count; i++)
        if (cohort->calls[i]->side == (int)side && !isnan(cohort->scratch[i]))
            add(&sums.calls, cohort->scratch[i], cohort->calls[i]->weight);
    for (size_t i = 0, seen = 0; i < cohort->count && seen < sums.calls.count; i++)
        if (cohort->calls[i]->side == (int)side && !isnan(cohort->scratch[i]))
            add(&blocks[seen++ * BLOCKS / sums.calls.count], cohort->scratch[i],
                cohort->calls[i]->weight);
    for (size_t i = 0; i < BLOCKS; i++)
        if (blocks[i].count)
            add(&sums.blocks, mean_of(&blocks[i]), 1);
    return sums;
}

/* Of the values in the scratch space. */
static struct shift test_shift(const struct cohort *cohort, bool from_zero) {
    struct side usual = from_zero ? (struct side){0} : sum_up(cohort, USUAL);
    struct side suspect = sum_up(cohort, SUSPECT);
    struct shift shift = {.before = from_zero ? 0 : mean_of(&usual.calls),
                          .after = mean_of(&suspect.calls)};
    if (suspect.calls.count < VALUES_MIN || (!from_zero && usual.calls.count < VALUES_MIN))
        return shift;
    shift.change = shift.after - shift.before;
    shift.coverage = suspect.calls.weight / cohort_weight(cohort, SUSPECT);
    double needed = fmax(CALLS_Z * sqrt(error_of(&usual.calls) + error_of(&suspect.calls)),
                         BLOCKS_T * sqrt(error_of(&usual.blocks) + error_of(&suspect.blocks)));
    shift.rose = shift.change > needed;
    shift.fell = shift.change < -needed;
    return shift;
}

struct shift cohort_shift(const struct cohort *cohort, int measure) {
    load_values(cohort, measure);
    return test_shift(cohort, false);
}

struct shift cohort_shift_from_zero(const struct cohort *cohort, int measure) {
    load_values(cohort, measure);
    return test_shift(cohort, true);
}

/* The two sums that are kept for a call's name. */
static double *sums_of(const struct cohort *cohort, size_t i, enum label_of_call label) {
    return &cohort->sums[(size_t)2 * cohort->calls[i]->labels[label]];
}

static void clear_sums(const struct cohort *cohort, enum label_of_call label) {
    for (size_t i = 0; i < cohort->count; i++)
        memset(sums_of(cohort, i, label), 0, 2 * sizeof(double));
}

struct shift cohort_shift_by_model(const struct cohort *cohort, int measure) {
    struct moments expected = {0};
    load_values(cohort, measure);
    clear_sums(cohort, L_MODEL);
    for (size_t i = 0; i < cohort->count; i++) {
        if (cohort->calls[i]->side == USUAL && !isnan(cohort->scratch[i])) {
            sums_of(cohort, i, L_MODEL)[0] += cohort->calls[i]->weight;
            sums_of(cohort, i, L_MODEL)[1] += cohort->calls[i]->weight * cohort->scratch[i];
        }
    }
    for (size_t i = 0; i < cohort->count; i++) {
        const struct why_call *call = cohort->calls[i];
        const double *sums = sums_of(cohort, i, L_MODEL);
        double usual = sums[0] >= VALUES_MIN * call->weight ? sums[1] / sums[0] : NAN;
        cohort->scratch[i] -= (float)usual;
        if (call->side == SUSPECT && !isnan(cohort->scratch[i]))
            add(&expected, usual, call->weight);
    }
    struct shift shift = test_shift(cohort, false);
    shift.before = mean_of(&expected);
    shift.after += shift.before;
    return shift;
}

struct line cohort_fit(const struct cohort *cohort, int x, int y, enum why_side side) {
    struct moments xs = {0}, ys = {0}, products = {0};
    for (size_t i = 0; i < cohort->count; i++) {
        const struct why_call *call = cohort->calls[i];
        if (!has(call, x, side) || !has(call, y, side))
            continue;
        add(&xs, call->measures[x], call->weight);
        add(&ys, call->measures[y], call->weight);
        add(&products, (double)call->measures[x] * call->measures[y], call->weight);
    }
    if (xs.count < VALUES_MIN || variance_of(&xs) < 1e-6 || variance_of(&ys) < 1e-6)
        return (struct line){0};
    double covariance = mean_of(&products) - mean_of(&xs) * mean_of(&ys);
    return (struct line){covariance / variance_of(&xs),
                         covariance / sqrt(variance_of(&xs) * variance_of(&ys))};
}

bool cohort_moves_in_step(const struct cohort *cohort, int x, int y) {
    struct moments up = {0}, down = {0};
    const float *last = NULL;
    for (size_t i = 0; i < cohort->count; i++) {
        const struct why_call *call = cohort->calls[i];
        if (!has(call, x, SUSPECT) || !has(call, y, SUSPECT))
            continue;
        if (last && call->measures[x] != last[x])
            add(call->measures[x] > last[x] ? &up : &down, call->measures[y] > last[y], 1);
        last = call->measures;
    }
    return MIN(up.count, down.count) >= VALUES_MIN &&
           mean_of(&up) - mean_of(&down) > CALLS_Z * sqrt(error_of(&up) + error_of(&down));
}

struct leader cohort_leader(const struct cohort *cohort, enum label_of_call label, int measure,
                            double floor) {
    struct leader leader = {0};
    double all = 0, most = 0, calls = cohort_weight(cohort, SUSPECT) + cohort_weight(cohort, USUAL);
    clear_sums(cohort, label);
    for (size_t i = 0; i < cohort->count; i++) {
        const struct why_call *call = cohort->calls[i];
        double *sums = sums_of(cohort, i, label);
        if (call->side != SUSPECT)
            continue;
        double excess = measure == NONE ? 1 : fmax(call->measures[measure] - floor, 0);
        leader.names += sums[0] == 0 && call->labels[label];
        sums[0] += call->weight;
        sums[1] += call->weight * excess;
        all += call->weight * excess;
    }
    for (size_t i = 0; i < cohort->count; i++) {
        const double *sums = sums_of(cohort, i, label);
        if (sums[1] > most && cohort->calls[i]->labels[label]) {
            most = sums[1];
            leader.name = cohort->calls[i]->labels[label];
            leader.share = most / all;
        }
    }
    for (size_t i = 0; i < cohort->count; i++)
        if (cohort->calls[i]->side != NONE && cohort->calls[i]->labels[label] == leader.name)
            leader.call_share += cohort->calls[i]->weight / calls;
    return leader;
}

/* Leaves standard scores in the scratch space, and 0 for a call without the measure. They are of
 * logarithms, so that a long tail does not pass for an episode. */
static bool load_scores(const struct cohort *cohort, int measure) {
    struct moments raw = {0}, logs = {0};
    for (size_t i = 0; i < cohort->count; i++)
        if (!isnan(cohort->calls[i]->measures[measure]))
            add(&raw, cohort->calls[i]->measures[measure], 1);
    if (!(raw.sum > 0))
        return false;
    for (size_t i = 0; i < cohort->count; i++) {
        cohort->scratch[i] =
            logf(cohort->calls[i]->measures[measure] / (float)mean_of(&raw) + 0.1F);
        if (!isnan(cohort->scratch[i]))
            add(&logs, cohort->scratch[i], 1);
    }
    double mean = mean_of(&logs), deviation = sqrt(variance_of(&logs));
    for (size_t i = 0; i < cohort->count && deviation > 1e-3; i++)
        cohort->scratch[i] =
            isnan(cohort->scratch[i]) ? 0 : (float)((cohort->scratch[i] - mean) / deviation);
    return deviation > 1e-3;
}

/* Sums over a row of calls. */
struct tally {
    double calls, scores;
    double known, ones; /* calls that have the measure, and whose value is 1 */
};

static struct tally tally_less(struct tally all, struct tally part) {
    return (struct tally){all.calls - part.calls, all.scores - part.scores, all.known - part.known,
                          all.ones - part.ones};
}

static double log_likelihood(struct tally t) {
    double share = t.ones / t.known;
    return share > 0 && share < 1 ? t.ones * log(share) + (t.known - t.ones) * log(1 - share) : 0;
}

/* In standard errors. Scores misjudge what seldom happens, so a measure that is 0 or 1 goes by the
 * ratio of likelihoods. It may give 0 for one that is under `least`. */
static double strength_of(struct tally inside, struct tally all, bool is_binary, double least) {
    struct tally rest = tally_less(all, inside);
    if (!is_binary)
        return fabs(inside.scores) / sqrt(inside.calls * rest.calls / all.calls);
    /* The ratio's logarithm is at most Pearson's chi-squared, which needs no logarithm. */
    double excess = inside.ones * all.known - all.ones * inside.known;
    if (2 * all.known * excess * excess <
        least * least * inside.known * rest.known * all.ones * (all.known - all.ones))
        return 0;
    double ratio = log_likelihood(inside) + log_likelihood(rest) - log_likelihood(all);
    return sqrt(fmax(2 * ratio, 0));
}

/* The calls of one run fare alike, and so do neighbours on an engine. So the mean of their scores
 * varies this many times as much as that of independent calls would. */
static double design_effect(const struct cohort *cohort, struct episode episode) {
    struct moments sides[2] = {0};
    double squares = 0, in_runs = 0, of_neighbours = 0, previous = 0;
    clear_run_sums(cohort);
    for (size_t i = 0; i < cohort->count; i++)
        add(&sides[i >= episode.first && i < episode.end], cohort->scratch[i], 1);
    for (size_t i = 0; i < cohort->count; i++) {
        double off = cohort->scratch[i] - mean_of(&sides[i >= episode.first && i < episode.end]);
        double *earlier = &cohort->sums[cohort->calls[i]->run];
        squares += off * off;
        in_runs += off * *earlier;
        of_neighbours += off * previous;
        previous = off;
        *earlier += cohort->calls[i]->run ? off : 0;
    }
    double by_chance = 1 / sqrt((double)cohort->count);
    return fmax(1 + 2 * fmax(in_runs / squares, of_neighbours / squares - by_chance), 1);
}

struct episode cohort_episode(const struct cohort *cohort, int measure, int sign) {
    struct episode best = {0};
    size_t count = cohort->count, steps = MIN(count, (size_t)BOUNDARIES);
    struct tally sums[BOUNDARIES + 1] = {0};
    bool is_binary = true;
    if (count < (size_t)2 * WHY_CALLS_MIN || !load_scores(cohort, measure))
        return best;
    for (size_t step = 1, i = 0; step <= steps; step++) {
        for (sums[step] = sums[step - 1]; i < step * count / steps; i++) {
            float value = cohort->calls[i]->measures[measure];
            is_binary &= isnan(value) || value == 0 || value == 1;
            sums[step].calls++;
            sums[step].scores += cohort->scratch[i];
            sums[step].known += !isnan(value);
            sums[step].ones += value == 1;
        }
    }
    for (size_t from = 0; from < steps; from++) {
        for (size_t to = from + 1; to <= steps; to++) {
            struct tally inside = tally_less(sums[to], sums[from]);
            if (sign * inside.scores <= 0 || inside.calls < WHY_CALLS_MIN ||
                (double)count - inside.calls < WHY_CALLS_MIN)
                continue;
            double strength = strength_of(inside, sums[steps], is_binary, best.strength);
            if (strength > best.strength)
                best = (struct episode){(size_t)sums[from].calls, (size_t)sums[to].calls, strength};
        }
    }
    best.strength /= sqrt(design_effect(cohort, best));
    return best;
}
