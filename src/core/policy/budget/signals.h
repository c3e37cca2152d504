/* signals.h: one workflow's recent calls, as the figures that pressure rules watch.
 * Plain data of a fixed size, for one thread at a time. Zeroed, it is empty. It reads no clock. */
#pragma once
#include "core/policy/budget/hysteresis.h"
#include "core/trace/trace.h"

enum {
    SIGNALS_MIN_CALLS = 20, /* with fewer, a single slow call would be the 95th percentile */
    SIGNALS_MINUTE_SLOTS = 12,
    SIGNALS_DAY_SLOTS = 96,
    SIGNALS_TTFT_BUCKETS = 26 * 32, /* 32 to each doubling, up to 2^30 ms */
};

struct call_counts {
    int64_t calls, bad;
};

/* Each ring of slots has its sum beside it. */
struct signals {
    int64_t now;
    struct call_counts minute, minute_slots[SIGNALS_MINUTE_SLOTS]; /* bad: failed */
    struct call_counts day, day_slots[SIGNALS_DAY_SLOTS];          /* bad: outside its budget */
    uint32_t ttft[SIGNALS_TTFT_BUCKETS], ttft_slots[SIGNALS_MINUTE_SLOTS][SIGNALS_TTFT_BUCKETS];
    int64_t ttft_count, ttft_above; /* samples: all, and those above `ttft_p95_bucket` */
    size_t ttft_p95_bucket;
};

/* Counts a call as ending at `signals->now`, unless it is excluded from the SLO. */
void signals_add(struct signals *signals, const struct trace *trace);
/* The next moment at which old calls may leave a window, or NEVER. */
int64_t signals_next_change(const struct signals *signals);
/* Moves on to `now`, which is neither in the past nor beyond signals_next_change. */
void signals_advance(struct signals *signals, int64_t now);

/* Over the last minute. Never above the exact value, and at most about 3% below it. */
struct reading signals_ttft_p95_ms(const struct signals *signals);
struct reading signals_failure_rate(const struct signals *signals);
/* The last 24 hours' calls outside their budget, over the number allowed, which is at least 1. */
struct reading signals_error_budget_spent(const struct signals *signals, double error_budget);
