#include "app/bench/result.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base/memory.h"

#define AT(member) offsetof(struct bench_record, member)

const struct measure measures[MEASURE_COUNT] = {
    {"ttft_ms", AT(ttft_us), 1e3},         {"first_answer_ms", AT(first_answer_us), 1e3},
    {"tpot_ms", AT(tpot_ns), 1e6},         {"total_ms", AT(total_us), 1e3},
    {"input_tokens", AT(input_tokens), 1}, {"output_tokens", AT(output_tokens), 1},
    {"lag_ms", AT(lag_us), 1e3},
};

bool result_init(struct bench_result *result, size_t group_count) {
    *result = (struct bench_result){.gaps = calloc(group_count, sizeof *result->gaps),
                                    .memory = arena_with_limit(MIB)};
    result->group_count = result->gaps ? group_count : 0;
    return result->gaps;
}

void result_free(struct bench_result *result) {
    for (size_t i = 0; i < result->group_count; i++) {
        histogram_free(&result->gaps[i].icl);
        histogram_free(&result->gaps[i].itl);
    }
    free(result->gaps);
    free(result->records);
    arena_free(&result->memory);
    *result = (struct bench_result){0};
}

bool result_reserve(struct bench_result *result, size_t count) {
    struct bench_record *records =
        memory_grow(result->records, &result->capacity, count, BENCH_CALLS_MAX, sizeof *records);
    return records && (result->records = records);
}

const char *result_code(struct bench_result *result, struct span code) {
    int known = span_index(code, result->codes, result->code_count);
    if (known != NONE)
        return result->codes[known];
    const char *copy =
        result->code_count < RESULT_CODES_MAX ? arena_copy(&result->memory, code).at : NULL;
    return copy ? result->codes[result->code_count++] = copy : "other";
}

static int by_start(const void *one, const void *other) {
    const struct bench_record *a = one, *b = other;
    return a->start_us != b->start_us ? COMPARE(a->start_us, b->start_us)
                                      : COMPARE(a->lag_us, b->lag_us);
}

void result_sort(struct bench_result *result) {
    if (result->count)
        qsort(result->records, result->count, sizeof *result->records, by_start);
}

double record_measure(const struct bench_record *record, const struct measure *measure) {
    int64_t value;
    memcpy(&value, (const char *)record + measure->offset, sizeof value);
    return value < 0 || record->excluded_from_slo ? NAN : (double)value / measure->divisor;
}

static int ascending(const void *one, const void *other) {
    return COMPARE(*(const double *)one, *(const double *)other);
}

void sample_sort(struct sample *sample) {
    if (sample->count)
        qsort(sample->values, sample->count, sizeof *sample->values, ascending);
}

struct sample result_sample(const struct bench_result *result, int group,
                            const struct measure *measure) {
    struct sample sample = {malloc((result->count + 1) * sizeof *sample.values), 0};
    for (size_t i = 0; sample.values && i < result->count; i++) {
        double value = record_measure(&result->records[i], measure);
        if (record_is_in(&result->records[i], group) && !isnan(value))
            sample.values[sample.count++] = value;
    }
    sample_sort(&sample);
    return sample;
}

double sample_percentile(const struct sample *sample, double rank) {
    if (sample->count == 0)
        return NAN;
    double position = fmin(fmax(rank, 0), 1) * (double)(sample->count - 1);
    size_t below = (size_t)position, above = MIN(below + 1, sample->count - 1);
    return sample->values[below] +
           (sample->values[above] - sample->values[below]) * (position - (double)below);
}
