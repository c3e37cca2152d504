#include "lib/base/histogram.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base/random.h"
#include "unit.h"

static int ascending(const void *a, const void *b) {
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static double exact_percentile(const int64_t *sorted, size_t count, double rank) {
    double position = rank * (double)(count - 1);
    size_t below = (size_t)position, above = MIN(below + 1, count - 1);
    return (double)sorted[below] +
           (double)(sorted[above] - sorted[below]) * (position - (double)below);
}

static int64_t draw(struct random *random, int most_bits) {
    return (int64_t)(random_next(random) >> (63 - random_below(random, (uint64_t)most_bits)));
}

static void assert_same(const struct histogram *a, const struct histogram *b) {
    assert_int_equal(a->count, b->count);
    assert_int_equal(a->min, b->min);
    assert_int_equal(a->max, b->max);
    assert_true(a->sum == b->sum);
    assert_int_equal(a->used, b->used);
    assert_memory_equal(a->buckets, b->buckets, a->used * sizeof *a->buckets);
}

static void percentiles_are_within_one_percent(void **state) {
    (void)state;
    static int64_t values[2000];
    struct random random = {1};
    for (int round = 0; round < 200; round++) {
        struct histogram h = {0};
        size_t count = 1 + random_below(&random, round % 2 ? 10 : COUNT(values));
        for (size_t i = 0; i < count; i++)
            histogram_add(&h, values[i] = draw(&random, 1 + round % 63));
        qsort(values, count, sizeof *values, ascending);
        for (int percent = 0; percent <= 100; percent++) {
            double exact = exact_percentile(values, count, percent / 100.0);
            assert_true(fabs(histogram_percentile(&h, percent / 100.0) - exact) <= exact / 100);
        }
        histogram_free(&h);
    }
}

static void empty_negative_and_largest(void **state) {
    (void)state;
    struct histogram h = {0};
    assert_true(isnan(histogram_percentile(&h, 0.5)) && isnan(histogram_mean(&h)));
    histogram_add(&h, -5);
    histogram_add(&h, 10);
    assert_true(histogram_mean(&h) == 5 && histogram_percentile(&h, 0) == 0);
    histogram_add(&h, INT64_MAX);
    assert_true(histogram_percentile(&h, 1) == (double)INT64_MAX);
    histogram_free(&h);
}

static void merging_equals_adding(void **state) {
    (void)state;
    struct random random = {2};
    struct histogram whole = {0}, merged = {0}, decoded = {0};
    struct buf encoded = buf_with_limit(MIB);
    for (int round = 0; round < 50; round++) {
        struct histogram part = {0};
        for (int i = 0; i < round * 7; i++) {
            int64_t value = draw(&random, 36);
            histogram_add(&part, value);
            histogram_add(&whole, value);
        }
        histogram_merge(&merged, &part);
        histogram_encode(&part, &encoded);
        histogram_free(&part);
    }
    for (struct span rest = buf_span(&encoded); rest.len;)
        assert_true(histogram_merge_encoded(&decoded, &rest));
    assert_same(&merged, &whole);
    assert_same(&decoded, &whole);
    histogram_free(&whole);
    histogram_free(&merged);
    histogram_free(&decoded);
    buf_free(&encoded);
}

static bool decodes(struct span bytes) {
    struct histogram h = {0};
    bool whole = histogram_merge_encoded(&h, &bytes);
    double median = histogram_percentile(&h, 0.5);
    assert_true(h.count == 0 || (median >= (double)h.min && median <= (double)h.max));
    histogram_free(&h);
    return whole;
}

static void damage_is_refused_or_harmless(void **state) {
    (void)state;
    struct random random = {3};
    struct histogram h = {0};
    struct buf encoded = buf_with_limit(MIB);
    for (int i = 0; i < 100; i++)
        histogram_add(&h, draw(&random, 40));
    histogram_encode(&h, &encoded);
    for (size_t len = 0; len < encoded.len; len++)
        assert_false(decodes(span_head(buf_span(&encoded), len)));
    assert_true(decodes(SPAN("\x01\x05\x05\x05\x05\x01")));
    assert_false(decodes(SPAN("\x01\x06\x05\x05\x05\x01")));     /* min above max */
    assert_false(decodes(SPAN("\x01\x05\x05\x05\x05\x00")));     /* an empty bucket */
    assert_false(decodes(SPAN("\x01\x05\x05\x05\xff\x7f\x01"))); /* no such bucket */
    for (int round = 0; round < 5000; round++) {
        char *byte = &encoded.data[random_below(&random, encoded.len)], was = *byte;
        *byte = (char)random_next(&random);
        decodes(buf_span(&encoded));
        *byte = was;
    }
    histogram_free(&h);
    buf_free(&encoded);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(percentiles_are_within_one_percent),
        cmocka_unit_test(empty_negative_and_largest),
        cmocka_unit_test(merging_equals_adding),
        cmocka_unit_test(damage_is_refused_or_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
