#include "core/policy/scheduler/cost_model.h"

#include <math.h>
#include <string.h>

#define UNIT_EACH(unit) for (int(unit) = 0; (unit) < WORK_UNIT_COUNT; (unit)++)

/* A small price on each unit's share of the time, which breaks ties between fits. */
static const double penalties[WORK_UNIT_COUNT] = {
    [WORK_STEPS] = 2e-4, [WORK_DECODED_TOKENS] = 1e-4};

void cost_model_add(struct cost_model *model, const struct work *work, double took, double weight) {
    double rates[WORK_UNIT_COUNT], per_time = 1 / took;
    UNIT_EACH(unit)
        rates[unit] = work->of[unit] * per_time;
    UNIT_EACH(row) {
        double weighted = weight * rates[row];
        model->sums[row] += weighted;
        UNIT_EACH(column)
            model->products[row][column] += weighted * rates[column];
    }
}

/* Least squares over the units in `chosen`, by elimination. False if a time comes out negative, or
 * the samples do not determine it. */
static bool solve(const struct cost_model *model, unsigned chosen, const double *sums,
                  double *times) {
    double rows[WORK_UNIT_COUNT][WORK_UNIT_COUNT];
    UNIT_EACH(row) {
        times[row] = chosen >> row & 1 ? sums[row] : 0;
        UNIT_EACH(column)
            rows[row][column] =
                chosen >> row & chosen >> column & 1 ? model->products[row][column] : row == column;
    }
    UNIT_EACH(pivot) {
        if (chosen >> pivot & 1 && rows[pivot][pivot] <= 1e-9 * model->products[pivot][pivot])
            return false;
        UNIT_EACH(row) {
            double factor = row == pivot ? 0 : rows[row][pivot] / rows[pivot][pivot];
            times[row] -= factor * times[pivot];
            UNIT_EACH(column)
                rows[row][column] -= factor * rows[pivot][column];
        }
    }
    UNIT_EACH(unit)
        if ((times[unit] /= rows[unit][unit]) < 0)
            return false;
    return true;
}

/* With so few units, trying each set of them is quicker than a general non-negative solver. */
void cost_model_fit(struct cost_model *model) {
    double sums[WORK_UNIT_COUNT], times[WORK_UNIT_COUNT], best = 0;
    UNIT_EACH(unit)
        sums[unit] = model->sums[unit] * (1 - penalties[unit]);
    for (unsigned chosen = 1; chosen < 1U << WORK_UNIT_COUNT; chosen++) {
        double explained = 0;
        if (!solve(model, chosen, sums, times))
            continue;
        UNIT_EACH(unit)
            explained += times[unit] * sums[unit];
        if (explained > best)
            memcpy(model->time_of, times, sizeof times);
        best = fmax(best, explained);
    }
}

double cost_model_time(const struct cost_model *model, const struct work *work) {
    double time = 0;
    UNIT_EACH(unit)
        time += model->time_of[unit] * work->of[unit];
    return time;
}
