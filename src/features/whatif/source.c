#include "features/whatif/source.h"

#include <math.h>
#include <stdlib.h>

#include "features/whatif/site.h"

enum { SLOW_FACTOR = 3, LANE_ENOUGH = 5, CLEAR_ERRORS = 2 };
/* Of a whole reply's time, where no call shows how it splits. */
#define DECODE_SHARE 0.8
/* In the share of attempts that fared badly, between two replicas that are not alike. */
#define LANE_GAP 0.3
/* And between their median times for a token. */
#define PACE_GAP 1.4

static void serial_add(struct serial *serial, double value) {
    serial->products += serial->count ? value * serial->last : 0;
    serial->count++;
    serial->sum += value;
    serial->squares += value * value;
    serial->last = value;
}

static bool serial_is_correlated(const struct serial *serial) {
    double count = serial->count, mean = serial->sum / count;
    double variance = serial->squares / count - mean * mean;
    return count > 2 && variance > 1e-9 &&
           (serial->products / (count - 1) - mean * mean) / variance > fmax(3 / sqrt(count), 0.1);
}

static int64_t time_of(const struct observation *seen) {
    return seen->wait != NONE ? seen->wait : seen->duration;
}

bool source_add(struct source *source, const struct observation *seen) {
    if (observation_is_callers(seen))
        return true;
    if (!source->sample && !(source->sample = malloc(SOURCE_SAMPLE * sizeof *seen)))
        return false;
    serial_add(&source->failures, !observation_has_answer(seen));
    if (observation_has_answer(seen))
        serial_add(&source->times, log((double)MAX(time_of(seen), 1) / NS_PER_S));
    source->streamed += seen->wait != NONE;
    source->has_cache |= seen->cached > 0;
    uint64_t place = source->seen++ < SOURCE_SAMPLE
                         ? source->sample_count++
                         : random_below(&source->random, (uint64_t)source->seen);
    if (place < SOURCE_SAMPLE)
        source->sample[place] = *seen;
    return true;
}

static bool is_rate_limited(const struct observation *seen) {
    return seen->outcome == OUTCOME_REFUSED && seen->class == ERROR_RATE_LIMIT;
}

void source_note_limits(struct source *source, const struct observation *seen,
                        const int64_t per_minute[RATE_UNIT_COUNT]) {
    allowance_note_limits(&source->allowance, per_minute);
    if (!source->allowance.has_limits)
        return;
    if (is_rate_limited(seen)) {
        source->rate_limited++;
        source->self_limited += allowance_is_low(&source->allowance);
    } else {
        allowance_take(&source->allowance, seen->input, MAX(seen->output, 0), seen->at);
    }
}

/* Otherwise other clients used up the limits, and those 429s come by chance. */
bool source_limits_explain(const struct observation *seen) {
    return is_rate_limited(seen) && 2 * seen->source->self_limited > seen->source->rate_limited;
}

struct point {
    double x, y;
};

static int by_x(const void *a, const void *b) {
    return COMPARE(((const struct point *)a)->x, ((const struct point *)b)->x);
}

static int by_y(const void *a, const void *b) {
    return COMPARE(((const struct point *)a)->y, ((const struct point *)b)->y);
}

static struct point median_of(struct point *points, size_t count) {
    qsort(points, count, sizeof *points, by_y);
    double y = points[count / 2].y;
    qsort(points, count, sizeof *points, by_x);
    return (struct point){points[count / 2].x, y};
}

/* Through the medians of the outer thirds, which a long tail does not move. NAN where the points
 * are too few, or too close together. Sets `*middle` either way. */
static double slope_of(struct point *points, size_t count, struct point *middle) {
    *middle = count ? median_of(points, count) : (struct point){1, NS_PER_MS};
    size_t third = count / 3;
    if (third < 3)
        return NAN;
    struct point low = median_of(points, third), high = median_of(points + count - third, third);
    return high.x > 1.3 * low.x ? fmax((high.y - low.y) / (high.x - low.x), 0) : NAN;
}

/* The standard error of their median, from their middle half. They get sorted by y. */
static double median_error(struct point *points, size_t count) {
    qsort(points, count, sizeof *points, by_y);
    return (points[count * 3 / 4].y - points[count / 4].y) / sqrt((double)count);
}

/* Whether chance is unlikely to explain the slope that slope_of has just found. */
static bool slope_is_clear(struct point *points, size_t count) {
    size_t third = count / 3;
    struct point *high = points + count - third;
    double error = hypot(median_error(points, third), median_error(high, third));
    return high[third / 2].y - points[third / 2].y > CLEAR_ERRORS * error;
}

static void fit_pace(struct source *source, struct point *points) {
    const struct observation *end = source->sample + source->sample_count;
    struct point middle;
    size_t count = 0;
    for (const struct observation *seen = source->sample; seen < end; seen++)
        if (seen->pace > 0)
            points[count++] = (struct point){(double)seen->output, seen->pace};
    if (count) {
        middle = median_of(points, count);
        source->pace = middle.y;
        source->usual_output = middle.x;
        return;
    }
    for (const struct observation *seen = source->sample; seen < end; seen++)
        if (seen->is_complete && seen->wait == NONE && seen->output > 1)
            points[count++] = (struct point){(double)seen->output, (double)seen->duration};
    double slope = slope_of(points, count, &middle);
    source->pace_is_guess = isnan(slope);
    source->usual_output = middle.x;
    source->pace = count ? fmin(isnan(slope) ? INFINITY : slope,
                                (isnan(slope) ? DECODE_SHARE : 0.98) * middle.y / middle.x)
                         : 0;
}

static void fit_wait(struct source *source, struct point *points) {
    size_t count = 0;
    for (size_t i = 0; i < source->sample_count; i++) {
        const struct observation *seen = &source->sample[i];
        double whole = (double)seen->duration;
        if (seen->wait != NONE)
            points[count++] = (struct point){(double)seen->input, (double)seen->wait};
        else if (seen->is_complete && seen->output != NONE)
            points[count++] = (struct point){
                (double)seen->input,
                fmax(whole - source->pace * (double)MAX(seen->output - 1, 0), whole / 50)};
    }
    struct point middle;
    double slope = slope_of(points, count, &middle);
    source->wait_per_token = isnan(slope) || !slope_is_clear(points, count)
                                 ? 0
                                 : fmin(slope, 0.95 * middle.y / middle.x);
    source->base_wait = fmax(middle.y - source->wait_per_token * middle.x, NS_PER_US);
}

int64_t source_output(const struct observation *seen) {
    return MAX(seen->output == NONE ? (int64_t)seen->source->usual_output : seen->output, 1);
}

double source_usual_wait(const struct source *source, int64_t input) {
    return source->base_wait + source->wait_per_token * (double)input;
}

double source_usual_time(const struct source *source, int64_t input, int64_t output) {
    double tokens = output == NONE ? source->usual_output : (double)output;
    return source_usual_wait(source, input) + source->pace * fmax(tokens - 1, 0);
}

double source_slowness(const struct source *source, const struct observation *seen) {
    return (double)time_of(seen) / (seen->streams
                                        ? source_usual_wait(source, seen->input)
                                        : source_usual_time(source, seen->input, seen->output));
}

bool source_fared_badly(const struct observation *seen) {
    return observation_is_failure(seen) ||
           seen->slowness > (observation_is_bound(seen) ? 1 : SLOW_FACTOR);
}

/* NAN where too few of its attempts show one. */
static double pace_at(const struct source *source, size_t replica, struct point *points) {
    size_t count = 0;
    for (size_t i = 0; i < source->sample_count; i++)
        if (source->sample[i].replica == replica && source->sample[i].pace > 0)
            points[count++] = (struct point){0, source->sample[i].pace};
    return count >= SOURCE_ENOUGH ? median_of(points, count).y : NAN;
}

/* Load cannot explain a replica that writes far more slowly than the one that is sent the most. */
static bool has_slow_replica(const struct source *source, size_t busiest, struct point *points) {
    double limit = PACE_GAP * pace_at(source, busiest, points);
    for (size_t i = 0; i < CONFIG_REPLICAS_MAX; i++)
        if (pace_at(source, i, points) > limit)
            return true;
    return false;
}

/* A replica that the traces hardly show is taken to be like the best. */
static void find_lanes(struct source *source, struct point *points) {
    double counts[CONFIG_REPLICAS_MAX] = {0}, bad[CONFIG_REPLICAS_MAX] = {0};
    for (size_t i = 0; i < source->sample_count; i++) {
        counts[source->sample[i].replica]++;
        bad[source->sample[i].replica] += source_fared_badly(&source->sample[i]);
    }
    double least = INFINITY, most = 0;
    size_t best = 0, busiest = 0;
    for (size_t i = 0; i < CONFIG_REPLICAS_MAX; i++) {
        if (counts[i] < LANE_ENOUGH)
            continue;
        best = bad[i] / counts[i] < least ? i : best;
        busiest = counts[i] > counts[busiest] ? i : busiest;
        least = fmin(least, bad[i] / counts[i]);
        most = fmax(most, (bad[i] - 1) / counts[i]);
    }
    bool is_uneven = has_slow_replica(source, busiest, points);
    source->site->has_slow_replica |= is_uneven;
    source->has_lanes = is_uneven || most - least > LANE_GAP;
    best = most - least > LANE_GAP ? best : busiest;
    for (size_t i = 0; i < CONFIG_REPLICAS_MAX; i++)
        source->lane_of[i] = (uint8_t)(!source->has_lanes ? 0 : counts[i] < LANE_ENOUGH ? best : i);
}

static int by_lane_and_slowness(const void *a, const void *b) {
    const struct observation *one = a, *other = b;
    const uint8_t *lane_of = one->source->lane_of;
    int order = COMPARE(lane_of[one->replica], lane_of[other->replica]);
    return order ? order : COMPARE(one->slowness, other->slowness);
}

void source_conclude(struct source *source) {
    struct point points[SOURCE_SAMPLE];
    for (size_t i = source->sample_count; i--;)
        if (source_limits_explain(&source->sample[i]))
            source->sample[i] = source->sample[--source->sample_count];
    fit_pace(source, points);
    fit_wait(source, points);
    source->varies =
        serial_is_correlated(&source->times) || serial_is_correlated(&source->failures);
    for (size_t i = 0; i < source->sample_count; i++)
        source->sample[i].slowness = source_slowness(source, &source->sample[i]);
    find_lanes(source, points);
    if (source->sample_count)
        qsort(source->sample, source->sample_count, sizeof *source->sample, by_lane_and_slowness);
    for (size_t lane = 0, i = 0; lane <= CONFIG_REPLICAS_MAX; lane++) {
        while (i < source->sample_count && source->lane_of[source->sample[i].replica] < lane)
            i++;
        source->lane_starts[lane] = i;
    }
}
