#include "features/whatif/engine_clock.h"

#include <math.h>

enum { STREAMS_SAMPLED = 256 /* of a stretch */, SLICE_STREAMS = 5, SLOWNESS_MAX = 20 };
/* The deviation of the logarithm of slowness below which an engine has one speed. */
#define STEADY 0.04

static int64_t first_token_at(const struct observation *seen) {
    return seen->at + MAX(seen->wait, 0);
}

/* The other call's part of the engine's work in that time. Its tokens are taken to come evenly. */
static void add_share(struct work *work, const struct observation *other, int64_t from,
                      int64_t to) {
    int64_t began = first_token_at(other), ended = other->at + other->duration;
    if (ended <= from || began > to || (other->streams && other->wait == NONE))
        return;
    double output = (double)source_output(other);
    double decoded =
        (output - 1) * (double)(MIN(ended, to) - MAX(began, from)) / (double)MAX(ended - began, 1);
    work->of[WORK_DECODED_TOKENS] += decoded;
    work->of[WORK_CONTEXT_TOKENS] +=
        decoded * ((double)(other->input + other->cached) + output / 2);
    /* First tokens of one step arrive a moment apart. */
    if (began > from + 2 * NS_PER_MS) {
        work->of[WORK_PROMPT_TOKENS] += (double)other->input;
        work->of[WORK_SECOND_PROMPT_TOKENS]++;
    }
}

static void merge_pairs(struct engine_clock *clock) {
    clock->doublings++;
    clock->count /= 2;
    for (size_t i = 0; i < clock->count; i++) {
        struct clock_slice both = clock->slices[2 * i], *second = &clock->slices[2 * i + 1];
        for (int unit = 0; unit < WORK_UNIT_COUNT; unit++)
            both.work.of[unit] += second->work.of[unit];
        both.took += second->took;
        both.streams += second->streams;
        clock->slices[i] = both;
    }
}

static struct clock_slice *slice_for(struct engine_clock *clock, const struct observation *seen) {
    if (clock->count == CLOCK_SLICES)
        merge_pairs(clock);
    struct clock_slice *last = clock->count ? &clock->slices[clock->count - 1] : NULL;
    if (last &&
        (last->streams < SLICE_STREAMS << clock->doublings || first_token_at(seen) <= last->from))
        return last;
    clock->slices[clock->count] =
        (struct clock_slice){.from = last ? first_token_at(seen) : seen->at};
    return &clock->slices[clock->count++];
}

/* Only the time between a stream's first and last tokens counts: there it waits in no queue. */
void engine_clock_add(struct engine_clock *clock, const struct stretch *stretch) {
    const struct observation *end = stretch->calls + stretch->count;
    for (size_t i = 0; i < stretch->count; i += 1 + stretch->count / STREAMS_SAMPLED) {
        const struct observation *seen = &stretch->calls[i];
        if (seen->pace <= 0 || seen->pause || !observation_is_timed(seen))
            continue;
        struct clock_slice *slice = slice_for(clock, seen);
        int64_t from = first_token_at(seen), to = seen->at + seen->duration;
        for (const struct observation *other = stretch->calls; other < end && other->at < to;
             other++)
            if (other->replica == seen->replica)
                add_share(&slice->work, other, from, to);
        slice->work.of[WORK_STEPS] += (double)(seen->output - 1);
        slice->took += (double)(to - from);
        slice->streams++;
        clock->until = MAX(clock->until, to);
    }
}

static int64_t read_in(const struct clock_slice *slice, int64_t time) {
    return slice->engine_from + (int64_t)((double)(time - slice->from) / slice->slowness);
}

bool engine_clock_set(struct engine_clock *clock, const struct engine_options *options) {
    struct clock_slice *first = clock->slices, *end = first + clock->count;
    double count = (double)clock->count, sum = 0, squares = 0;
    for (struct clock_slice *slice = first; slice < end; slice++) {
        double slowness = slice->took / (double)MAX(engine_time_of(options, &slice->work), 1);
        slice->slowness = fmin(fmax(slowness, 1.0 / SLOWNESS_MAX), SLOWNESS_MAX);
        sum += log(slice->slowness);
        squares += pow(log(slice->slowness), 2);
    }
    *end = (struct clock_slice){.from = clock->until, .slowness = 1};
    first->engine_from = first->from;
    for (struct clock_slice *slice = first; slice < end; slice++) {
        slice->slowness /= exp(sum / count); /* so that 1 is usual, and fits the time outside */
        slice[1].engine_from = read_in(slice, slice[1].from);
    }
    return clock->is_set = count > 1 && squares / count - pow(sum / count, 2) > STEADY * STEADY;
}

/* NULL where the clock has kept real time so far. */
static const struct clock_slice *find_slice(const struct engine_clock *clock, int64_t value,
                                            bool is_reading) {
    size_t low = 0;
    for (size_t high = clock->is_set && value != NEVER ? clock->count + 1 : 0; low < high;) {
        size_t middle = (low + high) / 2;
        if ((is_reading ? clock->slices[middle].engine_from : clock->slices[middle].from) <= value)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &clock->slices[low - 1] : NULL;
}

int64_t engine_clock_read(const struct engine_clock *clock, int64_t time) {
    const struct clock_slice *slice = find_slice(clock, time, false);
    return slice ? read_in(slice, time) : time;
}

int64_t engine_clock_reaches(const struct engine_clock *clock, int64_t reading) {
    const struct clock_slice *slice = find_slice(clock, reading, true);
    if (!slice)
        return reading;
    int64_t time =
        slice->from + (int64_t)((double)(reading - slice->engine_from) * slice->slowness);
    while (read_in(slice, time) < reading) /* by rounding */
        time++;
    return time;
}

struct observation engine_clock_retime(const struct engine_clock *clock, struct observation seen) {
    int64_t at = engine_clock_read(clock, seen.at);
    if (seen.wait != NONE)
        seen.wait = engine_clock_read(clock, seen.at + seen.wait) - at;
    seen.duration = engine_clock_read(clock, seen.at + seen.duration) - at;
    seen.at = at;
    return seen;
}
