/* job_policy.h: when a job's item or notice is tried again, and when the job will end.
 * Pure functions. Times are Unix microseconds, since they are stored. */
#pragma once
#include "base/base.h"

/* What a failed call says about trying again. */
enum setback {
    SETBACK_NONE,    /* its outcome is final */
    SETBACK_OUTAGE,  /* a rate limit, or no service: not the item's doing */
    SETBACK_UNCLEAR, /* a server error, which the item itself may cause */
};

struct setback_facts {
    enum setback kind;
    int64_t tries;          /* of this item, with this one */
    int64_t strikes;        /* its unclear failures at times when other items were answered */
    int64_t stalled_us;     /* for how long the job has had nothing but setbacks */
    int64_t retry_after_ms; /* or NONE */
    double jitter;          /* in [0, 1) */
};

/* How long the item rests before its next try, or NONE if the failure is to be its result. */
int64_t job_item_rest_ms(const struct setback_facts *facts);

/* The same for a webhook message that has had `tries`. */
int64_t job_notice_rest_ms(int64_t tries, int64_t retry_after_ms, double jitter);

/* The time between finished items. Each item that took over a freed place gives a sample: its own
 * time over the items that were under way with it. That holds whether they end together or in turn,
 * and whatever limits them, and it leaves out the time that the gateway was stopped. */
struct job_pace {
    int64_t us, samples;
};

void job_pace_add(struct job_pace *pace, int64_t item_us, int64_t under_way);

struct job_progress {
    int64_t total, done, under_way;
    int64_t started_us, last_done_us;
    struct job_pace pace;
};

/* The time left, or NONE before the first item is done. */
int64_t job_time_left_us(const struct job_progress *progress, int64_t now_us);
