/* histogram.h: a sparse distribution of whole numbers, whose percentiles are within 1% of exact.
 * One thread at a time. Owns its buckets; a zeroed one is empty.
 * Values under 128 are exact. Above that each doubling has 64 buckets, so there are at most 3,712.
 * The encoded form is stored on disk: it must stay readable. */
#pragma once
#include "lib/base/buf.h"

struct histogram {
    uint64_t *buckets; /* ascending: the bucket's index in the top 16 bits, its count below */
    uint32_t used, capacity;
    int64_t count, min, max;
    double sum;
};

/* A negative value counts as 0. Without memory for a new bucket, the value is left out. */
void histogram_add(struct histogram *h, int64_t value);
void histogram_merge(struct histogram *into, const struct histogram *from);
/* `rank` is in [0, 1], interpolated between neighbours as NumPy does. NAN when empty. */
double histogram_percentile(const struct histogram *h, double rank);
/* NAN when empty. */
double histogram_mean(const struct histogram *h);
/* Sorts the values among `count` ascending `bounds`: counts[i] grows by those that are at most
 * bounds[i] and above the one before, and counts[count] by the rest. A value that shares a bucket
 * with a bound, and so is within 2% of it, counts as at most that bound. */
void histogram_split(const struct histogram *h, const int64_t *bounds, size_t count,
                     int64_t *counts);
/* Adds a self-delimiting form to `out`. */
void histogram_encode(const struct histogram *h, struct buf *out);
/* Merges the encoded histogram at the front of `*bytes`, and steps past it. False if damaged. */
MUST_USE bool histogram_merge_encoded(struct histogram *into, struct span *bytes);
void histogram_free(struct histogram *h);
