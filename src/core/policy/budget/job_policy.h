/* job_policy.h: when a job's item or message is tried again, and when the job will end.
 * Pure functions. Times are Unix microseconds, since they are stored. */
#pragma once
#include "lib/base/base.h"

/* What a failed call says about trying again. Each of the first three has its own bound. */
enum setback {
    SETBACK_OUTAGE,  /* it was not served: no service, a rate limit, a refused key, a reload */
    SETBACK_UNCLEAR, /* it was served badly, and each try may be billed */
    SETBACK_SPENT,   /* a limit on spend or storage, which frees up only after days */
    SETBACK_NONE,    /* its outcome is final */
};

struct setback_facts {
    enum setback kind;
    int64_t tries;          /* of this item, with this one */
    int64_t waited_us;      /* by the job on this kind, since its last answer */
    int64_t retry_after_ms; /* or NONE */
    double jitter;          /* in [0, 1) */
};

/* How long the item rests before its next try, or NONE if the job has waited long enough. */
int64_t job_item_rest_ms(const struct setback_facts *facts);
/* How much of the time between two setbacks counts as waiting: pacer may have been stopped. */
int64_t job_wait_counted_us(enum setback kind, int64_t gap_us);

/* A failure that the item may have caused is a strike if the job's other items fare better. */
enum { JOB_STRIKES = 4 };

struct strike_facts {
    int64_t first_sent_us, first_failed_us; /* of this item */
    int64_t answered_sent_us;               /* when the latest answered item was sent, or NONE */
    bool is_last;                           /* all others are done */
};

bool job_is_strike(const struct strike_facts *facts);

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
