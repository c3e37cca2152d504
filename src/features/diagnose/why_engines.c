/* Gives each sampled call the figures of the first scrape of its replica after it arrived. */
#include <math.h>
#include <stdio.h>

#include "features/diagnose/why_sample.h"
#include "services/store/engine_samples.h"

/* A later scrape says little about the call. */
#define LATEST_US INT64_C(5000000)
enum { STRETCHES_MAX = 1000, SCRAPES_READ_MAX = 1000000, SCRAPES_PER_STRETCH_MIN = 256 };

struct stretch {
    struct why_sample *sample;
    struct why_call *next, *end; /* calls before `next` are too old for any scrape to come */
};

static void join(void *context, const struct engine_sample *scrape) {
    static const int measures[][2] = {
        {M_ENGINE_WAITING, ENGINE_WAITING}, {M_ENGINE_RUNNING, ENGINE_RUNNING},
        {M_ENGINE_QUEUE, ENGINE_QUEUE_MS},  {M_ENGINE_HITS, ENGINE_PREFIX_HIT_RATE},
        {M_KV_USE, ENGINE_KV_USE},          {M_PREEMPTIONS, ENGINE_PREEMPTIONS}};
    struct stretch *stretch = context;
    char number[16];
    snprintf(number, sizeof number, "%d", scrape->replica);
    uint16_t upstream = why_sample_known(stretch->sample, scrape->upstream);
    uint16_t replica = why_sample_known(stretch->sample, span_of(number));
    while (stretch->next < stretch->end && stretch->next->at_us < scrape->unix_us - LATEST_US)
        stretch->next++;
    for (struct why_call *call = stretch->next;
         upstream && call < stretch->end && call->at_us <= scrape->unix_us; call++) {
        if (call->labels[L_UPSTREAM] != upstream || call->labels[L_REPLICA] != replica ||
            !isnan(call->measures[M_ENGINE_WAITING]))
            continue;
        for (size_t i = 0; i < COUNT(measures); i++)
            call->measures[measures[i][0]] = (float)scrape->figures[measures[i][1]];
    }
}

void why_join_engines(struct why_sample *sample, struct database *db) {
    if (sample->calls.count == 0)
        return;
    struct why_call *first = sample->calls.items, *end = first + sample->calls.count;
    struct period all = {first->at_us, end[-1].at_us + LATEST_US};
    if (engine_samples_scan(db, all, 1, join, &(struct stretch){sample, first, first}) == 0)
        return;
    /* Stretches of equal numbers of calls, which share what may be read. */
    size_t length = MAX(sample->calls.count / STRETCHES_MAX + 1, (size_t)64);
    int64_t most =
        MAX((int64_t)(SCRAPES_READ_MAX * length / sample->calls.count), SCRAPES_PER_STRETCH_MIN);
    while (first < end && !db->failed) {
        struct stretch stretch = {sample, first, first + MIN(length, (size_t)(end - first))};
        engine_samples_scan(db, (struct period){first->at_us, stretch.end[-1].at_us + LATEST_US},
                            most, join, &stretch);
        first = stretch.end;
    }
}
