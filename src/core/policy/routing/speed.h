/* speed.h: how fast a model has been lately, and whether that fits a budget. Pure: the caller does
 * the locking. Times are nanoseconds. A zeroed series is empty. */
#pragma once
#include "core/config/config.h"

enum { SERIES_LENGTH = 15, SERIES_ENOUGH = 3 };

struct series {
    int64_t samples[SERIES_LENGTH];
    uint8_t count, next;
    bool is_in_doubt; /* the last restart was unlike what came before it */
    int64_t settled;  /* the median when it was last full before a restart; or 0 */
};

void series_add(struct series *series, int64_t sample);
/* Forgets the past. A probe's one sample is all the news there is of a model that gets no calls. */
void series_restart(struct series *series, int64_t sample);
/* Both are NONE until there are enough samples. */
int64_t series_median(const struct series *series);
int64_t series_least(const struct series *series);

/* The median, but after a restart no more than it used to be, until a second restart agrees or the
 * series is full again. One slow probe must not hold back the hedges that would protect calls. */
int64_t series_usual(const struct series *series);

/* Medians, each NONE where unknown. `wait` is for first content, or for a whole reply. */
struct speed {
    int64_t wait, least_wait, tpot;
};

/* What is known of a model now. */
struct health_view {
    uint64_t down;      /* a bit for each replica whose breaker is open */
    uint64_t busy;      /* and for each that has asked for a pause */
    struct speed speed; /* for this workload */
    int64_t usual_wait; /* the same, or else over all workloads */
};

/* Ascending: candidates are tried in this order, and then in the workflow's. */
enum health_status {
    HEALTH_FITS,
    HEALTH_TIGHT, /* it fits the target, but not what is left of it */
    HEALTH_SLOW,
    HEALTH_DOWN, /* every replica's breaker is open */
};

/* Of a stream, `elapsed` after its start. */
enum health_status speed_health_status(const struct speed *speed, const struct budget *budget,
                                       int64_t elapsed);
