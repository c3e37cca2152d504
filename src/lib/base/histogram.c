#include "lib/base/histogram.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base/memory.h"
#include "lib/base/varint.h"

enum { STEP_BITS = 6, STEPS = 1 << STEP_BITS, INDEX_END = 58 * STEPS, COUNT_BITS = 48 };
#define COUNT_MASK ((UINT64_C(1) << COUNT_BITS) - 1)

static uint64_t index_of(int64_t value) {
    if (value < 2 * STEPS)
        return (uint64_t)value;
    int shift = 63 - __builtin_clzll((uint64_t)value) - STEP_BITS;
    return (uint64_t)shift * STEPS + (uint64_t)(value >> shift);
}

static double middle_of(uint64_t index) {
    if (index < 2 * STEPS)
        return (double)index;
    int shift = (int)(index / STEPS) - 1;
    return ldexp((double)(index % STEPS + STEPS) + 0.5, shift) - 0.5;
}

/* Where the bucket of that index is, or belongs, among `left` from `low` on. */
static inline uint32_t position_in(const struct histogram *h, uint32_t low, uint32_t left,
                                   uint64_t index) {
    uint64_t key = index << COUNT_BITS;
    for (; left > 1; left -= left / 2)
        low += h->buckets[low + left / 2 - 1] < key ? left / 2 : 0;
    return low + (left && h->buckets[low] < key);
}

/* The same among all, given a position that exists. Where no bucket between the two is missing, as
 * in the middle of a large histogram, they are as far apart as their indexes. */
static inline uint32_t position_near(const struct histogram *h, uint32_t known, uint64_t index) {
    int64_t reach = known + (int64_t)index - (int64_t)(h->buckets[known] >> COUNT_BITS);
    uint32_t far = (uint32_t)MIN(MAX(reach, 0), (int64_t)h->used - 1);
    if (h->buckets[far] >> COUNT_BITS == index)
        return far;
    return position_in(h, MIN(known, far), MAX(known, far) - MIN(known, far) + 1, index);
}

static inline uint32_t position_of(const struct histogram *h, uint64_t index) {
    return h->used > 2 * STEPS ? position_near(h, h->used / 2, index)
                               : position_in(h, 0, h->used, index);
}

/* The same for ascending indexes, where the next bucket is usually near the last. */
static inline uint32_t position_from(const struct histogram *h, uint32_t at, uint64_t index) {
    return at == 0 || at == h->used ? position_of(h, index) : position_near(h, at, index);
}

static bool insert_bucket(struct histogram *h, uint32_t at, uint64_t index) {
    if (h->used == h->capacity) {
        uint32_t capacity = MAX(h->capacity * 2, 8U);
        uint64_t *buckets = memory_noted(realloc(h->buckets, capacity * sizeof *buckets));
        if (!buckets)
            return false;
        h->buckets = buckets;
        h->capacity = capacity;
    }
    memmove(h->buckets + at + 1, h->buckets + at, (h->used++ - at) * sizeof *h->buckets);
    h->buckets[at] = index << COUNT_BITS;
    return true;
}

static inline bool add_to_bucket(struct histogram *h, uint32_t at, uint64_t index, uint64_t count) {
    if ((at == h->used || h->buckets[at] >> COUNT_BITS != index) && !insert_bucket(h, at, index))
        return false;
    count = MIN(count, COUNT_MASK - (h->buckets[at] & COUNT_MASK));
    h->buckets[at] += count;
    h->count += (int64_t)count;
    return true;
}

static void add_totals(struct histogram *h, bool first, int64_t min, int64_t max, double sum) {
    h->min = first ? min : MIN(h->min, min);
    h->max = first ? max : MAX(h->max, max);
    h->sum += sum;
}

void histogram_add(struct histogram *h, int64_t value) {
    value = MAX(value, 0);
    uint64_t index = index_of(value);
    if (add_to_bucket(h, position_of(h, index), index, 1))
        add_totals(h, h->count == 1, value, value, (double)value);
}

void histogram_merge(struct histogram *into, const struct histogram *from) {
    if (from->count)
        add_totals(into, into->count == 0, from->min, from->max, from->sum);
    for (uint32_t i = 0, at = 0; i < from->used; i++) {
        uint64_t index = from->buckets[i] >> COUNT_BITS;
        at = position_from(into, at, index);
        add_to_bucket(into, at, index, from->buckets[i] & COUNT_MASK);
    }
}

/* The value that would stand at `position` if all were sorted. */
static double value_at(const struct histogram *h, int64_t position) {
    if (position <= 0)
        return (double)h->min;
    if (position >= h->count - 1)
        return (double)h->max;
    uint32_t i = 0;
    while ((position -= (int64_t)(h->buckets[i] & COUNT_MASK)) >= 0)
        i++;
    return fmin(fmax(middle_of(h->buckets[i] >> COUNT_BITS), (double)h->min), (double)h->max);
}

double histogram_percentile(const struct histogram *h, double rank) {
    if (h->count == 0)
        return NAN;
    double position = rank * (double)(h->count - 1);
    int64_t below = (int64_t)position;
    double low = value_at(h, below);
    return low + (value_at(h, below + 1) - low) * (position - (double)below);
}

double histogram_mean(const struct histogram *h) {
    return h->count ? h->sum / (double)h->count : NAN;
}

void histogram_split(const struct histogram *h, const int64_t *bounds, size_t count,
                     int64_t *counts) {
    size_t at = 0;
    for (uint32_t i = 0; i < h->used; i++) {
        while (at < count && index_of(bounds[at]) < h->buckets[i] >> COUNT_BITS)
            at++;
        counts[at] += (int64_t)(h->buckets[i] & COUNT_MASK);
    }
}

/* Varints: buckets; then, unless that is 0: min, max, sum, and each bucket's index (as a step from
 * the one before) and count. */
void histogram_encode(const struct histogram *h, struct buf *out) {
    varint_add(out, h->used);
    if (h->used == 0)
        return;
    varint_add(out, (uint64_t)h->min);
    varint_add(out, (uint64_t)h->max);
    varint_add(out, (uint64_t)fmin(h->sum, 0x1p63));
    uint64_t previous = 0;
    for (uint32_t i = 0; i < h->used; i++) {
        uint64_t index = h->buckets[i] >> COUNT_BITS;
        varint_add(out, index - previous);
        varint_add(out, h->buckets[i] & COUNT_MASK);
        previous = index;
    }
}

bool histogram_merge_encoded(struct histogram *into, struct span *bytes) {
    uint64_t used, min, max, sum, index = 0;
    if (!varint_take(bytes, &used))
        return false;
    if (used == 0)
        return true;
    if (!varint_take(bytes, &min) || !varint_take(bytes, &max) || !varint_take(bytes, &sum) ||
        min > max || max > INT64_MAX)
        return false;
    add_totals(into, into->count == 0, (int64_t)min, (int64_t)max, (double)sum);
    /* Among thousands of groups the buckets are seldom in the cache, and a search waits for each.
     */
    for (uint32_t i = 0; i < into->used; i += 64 / sizeof *into->buckets)
        __builtin_prefetch(into->buckets + i);
    struct span rest = *bytes; /* which the compiler can keep in registers */
    for (uint32_t at = 0; used; used--) {
        uint64_t step, count;
        if (!varint_take(&rest, &step) || !varint_take(&rest, &count) || count == 0 ||
            step >= INDEX_END - index)
            return false;
        index += step;
        at = position_from(into, at, index);
        add_to_bucket(into, at, index, count);
    }
    *bytes = rest;
    return true;
}

void histogram_free(struct histogram *h) {
    free(h->buckets);
    *h = (struct histogram){0};
}
