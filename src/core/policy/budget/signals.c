#include "core/policy/budget/signals.h"

#define MINUTE_SLOT_NS (60 * NS_PER_S / SIGNALS_MINUTE_SLOTS)
#define DAY_SLOT_NS (86400 * NS_PER_S / SIGNALS_DAY_SLOTS)
_Static_assert(DAY_SLOT_NS % MINUTE_SLOT_NS == 0, "a day's slot starts with a minute's slot");

static size_t bucket_of(int64_t ms) {
    if (ms < 64)
        return (size_t)ms;
    int shift = 58 - __builtin_clzll((uint64_t)ms);
    return MIN((size_t)(32 * shift + (ms >> shift)), SIGNALS_TTFT_BUCKETS - 1);
}

static int64_t bucket_floor(size_t bucket) {
    return bucket < 64 ? (int64_t)bucket : (int64_t)(32 + bucket % 32) << (bucket / 32 - 1);
}

static size_t minute_slot(int64_t now) {
    return (size_t)(now / MINUTE_SLOT_NS % SIGNALS_MINUTE_SLOTS);
}

static size_t day_slot(int64_t now) {
    return (size_t)(now / DAY_SLOT_NS % SIGNALS_DAY_SLOTS);
}

/* Finds the lowest bucket with at most 5% of samples above it. It seldom moves far. */
static void settle_p95(struct signals *s) {
    int64_t allowed = s->ttft_count / 20;
    while (s->ttft_above > allowed)
        s->ttft_above -= s->ttft[++s->ttft_p95_bucket];
    while (s->ttft_p95_bucket > 0 && s->ttft_above + s->ttft[s->ttft_p95_bucket] <= allowed)
        s->ttft_above += s->ttft[s->ttft_p95_bucket--];
}

static void add_ttft(struct signals *s, int64_t us) {
    size_t bucket = bucket_of(us / 1000);
    s->ttft[bucket]++;
    s->ttft_slots[minute_slot(s->now)][bucket]++;
    s->ttft_count++;
    s->ttft_above += bucket > s->ttft_p95_bucket;
    settle_p95(s);
}

static void expire_ttft(struct signals *s, uint32_t *slot) {
    for (size_t bucket = 0; bucket < SIGNALS_TTFT_BUCKETS; bucket++) {
        s->ttft[bucket] -= slot[bucket];
        s->ttft_count -= slot[bucket];
        s->ttft_above -= bucket > s->ttft_p95_bucket ? slot[bucket] : 0;
        slot[bucket] = 0;
    }
    settle_p95(s);
}

static void count(struct call_counts *sum, struct call_counts *slot, bool bad) {
    sum->calls++;
    sum->bad += bad;
    slot->calls++;
    slot->bad += bad;
}

static void expire(struct call_counts *sum, struct call_counts *slot) {
    sum->calls -= slot->calls;
    sum->bad -= slot->bad;
    *slot = (struct call_counts){0};
}

/* A fallback reply hides the failure from the client, not from the rules. */
static bool has_failed(const struct trace *trace) {
    return trace->status == CALL_ERROR || trace->status == CALL_TIMEOUT ||
           trace->status == CALL_REJECTED ||
           (trace->degraded & DEGRADED_BIT(DEGRADED_FALLBACK_REPLY));
}

void signals_add(struct signals *signals, const struct trace *trace) {
    if (trace->excluded_from_slo)
        return;
    count(&signals->minute, &signals->minute_slots[minute_slot(signals->now)], has_failed(trace));
    count(&signals->day, &signals->day_slots[day_slot(signals->now)], !trace->within_budget);
    int64_t ttft_us = trace_ttft_sample_us(trace);
    if (ttft_us >= 0)
        add_ttft(signals, ttft_us);
}

int64_t signals_next_change(const struct signals *signals) {
    int64_t step = signals->minute.calls ? MINUTE_SLOT_NS : DAY_SLOT_NS;
    return signals->day.calls ? (signals->now / step + 1) * step : NEVER;
}

void signals_advance(struct signals *signals, int64_t now) {
    INVARIANT(now >= signals->now && now <= signals_next_change(signals));
    if (now / MINUTE_SLOT_NS != signals->now / MINUTE_SLOT_NS) {
        expire(&signals->minute, &signals->minute_slots[minute_slot(now)]);
        expire_ttft(signals, signals->ttft_slots[minute_slot(now)]);
    }
    if (now / DAY_SLOT_NS != signals->now / DAY_SLOT_NS)
        expire(&signals->day, &signals->day_slots[day_slot(now)]);
    signals->now = now;
}

struct reading signals_ttft_p95_ms(const struct signals *signals) {
    return (struct reading){(double)bucket_floor(signals->ttft_p95_bucket),
                            signals->ttft_count >= SIGNALS_MIN_CALLS};
}

struct reading signals_failure_rate(const struct signals *signals) {
    struct call_counts minute = signals->minute;
    return (struct reading){(double)minute.bad / (double)MAX(minute.calls, 1),
                            minute.calls >= SIGNALS_MIN_CALLS};
}

struct reading signals_error_budget_spent(const struct signals *signals, double error_budget) {
    struct call_counts day = signals->day;
    return (struct reading){(double)day.bad / MAX(error_budget * (double)day.calls, 1),
                            day.calls >= SIGNALS_MIN_CALLS};
}
