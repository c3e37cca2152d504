/* Makes more or less traffic. A workflow's calls fall into groups that follow each other at about
 * one rate, and each copy arrives at a random time within its group. So calls that came at random
 * still do, and a burst stays a burst. */
#include <math.h>
#include <stdlib.h>

#include "features/whatif/call.h"

enum { GROUP_CALLS = 64, GAP_FACTOR = 12, LONE_CALL_MS = 10000 };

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

/* A gap ends the group if it is far longer than those before it, or than the few after it. */
static size_t group_size(struct recorded *const *calls, size_t count) {
    enum { FEW = 4 };
    size_t size = 1;
    for (; size < MIN(count, (size_t)GROUP_CALLS) && calls[size]->feature == calls[0]->feature;
         size++) {
        int64_t gap = (time_of(calls[size]) - time_of(calls[size - 1])) / GAP_FACTOR;
        bool has_more = size + FEW < count && calls[size + FEW]->feature == calls[0]->feature;
        if ((size > FEW &&
             gap > (time_of(calls[size - 1]) - time_of(calls[0])) / (int64_t)(size - 1)) ||
            (has_more && gap > (time_of(calls[size + FEW]) - time_of(calls[size]))))
            break;
    }
    return size;
}

static void start(struct replay *replay, struct recorded *call, int64_t at) {
    replay->lacks_memory |= !call;
    if (!call)
        return;
    call->arrival = (struct wakeup){.run = call_arrive};
    replay_wake_at(replay, &call->arrival, at);
}

static void start_group(struct replay *replay, struct recorded **calls, size_t size,
                        double factor) {
    int64_t first = time_of(calls[0]);
    double span =
        size > 1 ? (double)(time_of(calls[size - 1]) - first) * (double)size / (double)(size - 1)
                 : LONE_CALL_MS * NS_PER_MS;
    for (size_t i = 0; i < size; i++) {
        uint64_t copies = traffic_copies(replay, calls[i]->id, factor);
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
    for (size_t size; count; calls += size, count -= size) {
        size = factor > 1 ? group_size(calls, count) : 1;
        start_group(replay, calls, size, factor);
    }
}
