#include "core/policy/budget/job_policy.h"

enum {
    FIRST_REST_MS = 500,
    USUAL_REST_MS = 15000,
    LONGEST_REST_MS = 300000,
    LEAST_TRIES = 3,
    PACE_SAMPLES = 200,
};
#define HOUR_MS INT64_C(3600000)

static const int64_t wait_ms_max[SETBACK_NONE] = {
    [SETBACK_OUTAGE] = 24 * HOUR_MS,
    [SETBACK_UNCLEAR] = HOUR_MS,
    [SETBACK_SPENT] = 32 * (24 * HOUR_MS),
};

static int64_t spread(int64_t ms, double jitter) {
    return (int64_t)((double)ms * (0.75 + jitter / 2));
}

int64_t job_item_rest_ms(const struct setback_facts *facts) {
    int64_t waited_ms = facts->waited_us / 1000;
    if (facts->tries >= LEAST_TRIES && waited_ms >= wait_ms_max[facts->kind])
        return NONE;
    int64_t most = MIN(MAX(waited_ms / 20, USUAL_REST_MS), LONGEST_REST_MS);
    int64_t usual = MIN((int64_t)FIRST_REST_MS << MIN(facts->tries - 1, 10), most);
    /* A spend limit may be raised long before it resets. */
    int64_t asked = facts->kind == SETBACK_SPENT ? NONE : facts->retry_after_ms;
    return MAX(spread(usual, facts->jitter), MIN(asked, HOUR_MS));
}

int64_t job_wait_counted_us(enum setback kind, int64_t gap_us) {
    return MIN(MAX(gap_us, 0), MIN(wait_ms_max[kind] / 4, 2 * HOUR_MS) * 1000);
}

/* An answer to what was sent before the failure may be the last before an outage. Only the last
 * item has nothing better to go by. */
bool job_is_strike(const struct strike_facts *facts) {
    return facts->answered_sent_us >=
           (facts->is_last ? facts->first_sent_us : facts->first_failed_us);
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
