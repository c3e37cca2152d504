#include "policy/job_policy.h"

enum {
    FIRST_REST_MS = 500,
    LONGEST_REST_MS = 15000,
    LEAST_TRIES = 3,
    STRIKES = 4,
    NOTICE_TRIES = 12,
    PACE_SAMPLES = 200,
};
#define HOUR_MS INT64_C(3600000)

static int64_t spread(int64_t ms, double jitter) {
    return (int64_t)((double)ms * (0.75 + jitter / 2));
}

int64_t job_item_rest_ms(const struct setback_facts *facts) {
    int64_t patience_ms = facts->kind == SETBACK_OUTAGE ? 24 * HOUR_MS : HOUR_MS;
    if (facts->kind == SETBACK_NONE ||
        (facts->kind == SETBACK_UNCLEAR && facts->strikes >= STRIKES) ||
        (facts->tries >= LEAST_TRIES && facts->stalled_us / 1000 >= patience_ms))
        return NONE;
    int64_t usual = MIN((int64_t)FIRST_REST_MS << MIN(facts->tries - 1, 8), LONGEST_REST_MS);
    return MAX(spread(usual, facts->jitter), MIN(facts->retry_after_ms, HOUR_MS));
}

int64_t job_notice_rest_ms(int64_t tries, int64_t retry_after_ms, double jitter) {
    int64_t usual = 1000;
    for (int64_t i = 1; i < tries && usual < HOUR_MS; i++)
        usual *= 3;
    return tries >= NOTICE_TRIES ? NONE : MAX(spread(MIN(usual, HOUR_MS), jitter), retry_after_ms);
}

void job_pace_add(struct job_pace *pace, int64_t item_us, int64_t under_way) {
    under_way = MAX(under_way, 1);
    pace->samples = MIN(pace->samples + 1, MAX(PACE_SAMPLES, 4 * under_way));
    pace->us += (MAX(item_us, 0) / under_way - pace->us) / pace->samples;
}

int64_t job_time_left_us(const struct job_progress *progress, int64_t now_us) {
    if (progress->done == 0)
        return NONE;
    int64_t pace_us = progress->pace.samples
                          ? progress->pace.us
                          : MAX(progress->last_done_us - progress->started_us, 0) / progress->done;
    /* Items that are overdue must not run the estimate down. */
    int64_t credit_us = MIN(MAX(now_us - progress->last_done_us, 0), pace_us * progress->under_way);
    return MAX((progress->total - progress->done) * pace_us - credit_us, pace_us);
}
