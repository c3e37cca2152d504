#include "core/policy/routing/speed.h"

#include <stdlib.h>

#include "lib/base/clock.h"

enum { AGREES_DIVISOR = 4 };

void series_add(struct series *series, int64_t sample) {
    series->samples[series->next] = sample;
    series->next = (uint8_t)((series->next + 1) % SERIES_LENGTH);
    series->count = (uint8_t)MIN(series->count + 1, SERIES_LENGTH);
}

void series_restart(struct series *series, int64_t sample) {
    int64_t before = series_median(series);
    *series = (struct series){.is_in_doubt = llabs(sample - before) > before / AGREES_DIVISOR,
                              .settled = series->count == SERIES_LENGTH ? before : series->settled};
    while (series->count < SERIES_ENOUGH)
        series_add(series, sample);
}

/* Counting needs no branches, unlike sorting. Each count rules out the samples on one side. */
int64_t series_median(const struct series *series) {
    int64_t above = INT64_MIN, under = INT64_MAX;
    for (int i = 0; series->count >= SERIES_ENOUGH && i < series->count; i++) {
        int64_t sample = series->samples[i];
        int below = 0, equal = 0;
        if (sample < above || sample > under)
            continue;
        for (int j = 0; j < series->count; j++) {
            below += series->samples[j] < sample;
            equal += series->samples[j] == sample;
        }
        if (below > series->count / 2)
            under = sample - 1;
        else if (below + equal <= series->count / 2)
            above = sample + 1;
        else
            return sample;
    }
    return NONE;
}

int64_t series_usual(const struct series *series) {
    bool is_held = series->is_in_doubt && series->settled && series->count < SERIES_LENGTH;
    int64_t median = series_median(series);
    return is_held ? MIN(median, series->settled) : median;
}

int64_t series_least(const struct series *series) {
    int64_t least = NEVER;
    for (int i = 0; i < series->count; i++)
        least = MIN(least, series->samples[i]);
    return series->count >= SERIES_ENOUGH ? least : NONE;
}

enum health_status speed_health_status(const struct speed *speed, const struct budget *budget,
                                       int64_t elapsed) {
    int64_t target = clock_after_ms(0, tighter_limit(budget->max_ttft_ms, budget->max_total_ms));
    if (speed->wait > target || speed->tpot > clock_after_ms(0, budget->max_tpot_ms))
        return HEALTH_SLOW;
    return speed->wait != NONE && speed->wait > target - elapsed ? HEALTH_TIGHT : HEALTH_FITS;
}
