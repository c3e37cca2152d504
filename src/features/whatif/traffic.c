/* Makes more or less traffic. A workflow's calls are split into groups that each came at one rate,
 * as far as chance lets that be told, and each copy arrives at a random time within its group. So
 * calls that came at random still do, and a burst stays a burst. */
#include <math.h>
#include <stdlib.h>

#include "features/whatif/call.h"

enum { LONE_CALL_MS = 10000 };
/* Times the root of their number, how far calls at one rate stray from an even spacing in 98 cases
 * of 100 (Kolmogorov). */
#define STRAY_MAX 1.5

static struct random random_for(const struct replay *replay, int64_t id) {
    return (struct random){~(uint64_t)id * 31 + replay->plan.run};
}

uint64_t traffic_copies(const struct replay *replay, int64_t id, double factor) {
    struct random random = random_for(replay, id);
    return (uint64_t)(factor + random_unit(&random));
}

static int64_t time_of(const struct recorded *call) {
    return call->arrival.node.key;
}

static int by_feature_and_time(const void *a, const void *b) {
    const struct recorded *one = *(struct recorded *const *)a,
                          *other = *(struct recorded *const *)b;
    int order = COMPARE(one->feature->index, other->feature->index);
    return order ? order : COMPARE(time_of(one), time_of(other));
}

/* Where the rate changes; or 0 if it does not. */
static size_t find_split(struct recorded *const *calls, size_t count) {
    double span = (double)MAX(time_of(calls[count - 1]) - time_of(calls[0]), 1);
    double most = STRAY_MAX * sqrt((double)count);
    size_t split = 0;
    for (size_t i = 1; i + 1 < count; i++) {
        double ahead = (double)i -
                       (double)(time_of(calls[i]) - time_of(calls[0])) / span * (double)(count - 1);
        if (fabs(ahead) > most) {
            most = fabs(ahead);
            split = ahead > 0 ? i + 1 : i;
        }
    }
    return time_of(calls[count - 1]) > time_of(calls[0]) ? split : 0;
}

static void start(struct replay *replay, struct recorded *call, int64_t at) {
    replay->lacks_memory |= !call;
    if (!call)
        return;
    call->arrival.run = call_arrive;
    if (call->run_name.at)
        run_calls_add(replay, call, at);
    else if (call->loop)
        loops_add(replay, call);
    else
        replay_wake_at(replay, &call->arrival, at);
}

static void start_group(struct replay *replay, struct recorded **calls, size_t size,
                        double factor) {
    int64_t first = time_of(calls[0]);
    double span =
        size > 1 ? (double)(time_of(calls[size - 1]) - first) * (double)size / (double)(size - 1)
                 : LONE_CALL_MS * NS_PER_MS;
    for (size_t i = 0; i < size; i++) {
        struct span run = calls[i]->run_name; /* which is copied or dropped whole */
        uint64_t copies =
            traffic_copies(replay, run.at ? (int64_t)span_hash(run) : calls[i]->id, factor);
        struct random random = random_for(replay, ~calls[i]->id);
        for (uint64_t copy = 1; copy < copies; copy++)
            start(replay, recorded_copy(calls[i], copy),
                  first + llround(span * random_unit(&random)));
        if (copies)
            start(replay, calls[i], time_of(calls[i]));
        else
            free(calls[i]);
    }
}

void traffic_start(struct replay *replay, struct recorded **calls, size_t count, double factor) {
    if (factor > 1)
        qsort(calls, count, sizeof(void *), by_feature_and_time);
    for (size_t size, split; count; calls += size, count -= size) {
        for (size = 1; factor > 1 && size < count && calls[size]->feature == calls[0]->feature;)
            size++;
        while ((split = find_split(calls, size)))
            size = split;
        start_group(replay, calls, size, factor);
    }
}
