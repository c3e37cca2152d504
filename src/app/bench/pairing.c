#include "app/bench/pairing.h"

#include <stdlib.h>

static int compare_rows(const struct bench_record *a, const struct bench_record *b) {
    return a->group != b->group ? COMPARE(a->group, b->group) : COMPARE(a->line, b->line);
}

static int by_row_then_time(const void *left, const void *right) {
    const struct bench_record *a = *(const struct bench_record *const *)left;
    const struct bench_record *b = *(const struct bench_record *const *)right;
    int order = compare_rows(a, b);
    return order ? order : COMPARE(a, b);
}

static int64_t start_of(const struct pair *pair) {
    return pair->calls[!pair->calls[0]]->start_us;
}

static int by_time(const void *left, const void *right) {
    return COMPARE(start_of(left), start_of(right));
}

static const struct bench_record **sorted_by_row(const struct bench_result *run) {
    const struct bench_record **sorted = calloc(run->count + 1, sizeof(struct bench_record *));
    for (size_t i = 0; sorted && i < run->count; i++)
        sorted[i] = &run->records[i];
    if (sorted)
        qsort(sorted, run->count, sizeof(struct bench_record *), by_row_then_time);
    return sorted; /* NULL ends it */
}

static void merge(struct pairing *pairing, const struct bench_record **a,
                  const struct bench_record **b) {
    while (*a || *b) {
        int order = !*a ? 1 : !*b || !(*a)->line ? -1 : compare_rows(*a, *b);
        pairing->pairs[pairing->count++] =
            (struct pair){{order <= 0 ? *a++ : NULL, order >= 0 ? *b++ : NULL}};
        pairing->matched += order == 0;
    }
    qsort(pairing->pairs, pairing->count, sizeof *pairing->pairs, by_time);
}

bool pairing_build(struct pairing *pairing, const struct bench_result *before,
                   const struct bench_result *after) {
    *pairing = (struct pairing){
        {before, after}, .pairs = calloc(before->count + after->count + 1, sizeof(struct pair))};
    const struct bench_record **a = sorted_by_row(before), **b = sorted_by_row(after);
    bool has_memory = pairing->pairs && a && b;
    if (has_memory)
        merge(pairing, a, b);
    free(a);
    free(b);
    return has_memory;
}

void pairing_free(struct pairing *pairing) {
    free(pairing->pairs);
}
