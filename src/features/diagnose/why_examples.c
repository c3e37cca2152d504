/* When a finding held, and real calls or runs that show it. */
#include <math.h>

#include "features/diagnose/why_study.h"
#include "lib/base/clock.h"
#include "services/runs/run_rows.h"

/* A pause this long after the last call, or of this many usual gaps, may still be chance. */
enum { QUIET_MS = 5000, QUIET_GAPS = 5 };

bool why_is_ongoing(const struct study *study, struct period period, double calls,
                    double total_ms) {
    int64_t quiet_us = MIN(study->query->period.to_us, clock_unix_us()) - period.to_us;
    double gap_us = (double)(period.to_us - period.from_us) / calls;
    /* Calls that are still open have no trace yet. */
    return (double)(quiet_us - study->sample->slice_us) <=
           1000 * (QUIET_MS + 2 * total_ms) + QUIET_GAPS * gap_us;
}

struct naming {
    const struct study *study;
    int64_t row;
    struct why_example *example;
};

static bool name_run(void *context, int64_t row, const struct run_summary *run) {
    struct naming *naming = context;
    if (row != naming->row)
        return true;
    naming->example->request_id = run->last_call;
    naming->example->run = study_say(naming->study, "%.*s", SPAN_ARG(run->id));
    naming->example->tenant = study_say(naming->study, "%.*s", SPAN_ARG(run->tenant));
    return false;
}

void why_add_example(const struct study *study, struct why_finding *f,
                     const struct why_call *call) {
    if (f->example_count == WHY_EXAMPLES_MAX)
        return;
    struct why_example *example = &f->examples[f->example_count];
    *example = (struct why_example){call->id, .tenant = study_name(study, call->labels[L_TENANT]),
                                    .at_us = call->at_us, .total_ms = call->measures[M_TOTAL]};
    bool is_run = study->of_runs && !call->is_refusal;
    for (enum run_stage stage = RUN_STAGE_RESTING; is_run && stage <= RUN_STAGE_SETTLED; stage++)
        runs_scan(study->db, stage, (struct period){call->at_us, call->at_us + 1}, name_run,
                  &(struct naming){study, call->id, example});
    f->example_count += !is_run || example->run; /* a run may have gone on since it was read */
}

/* The position of the least value that is not NAN, and of equals the last; or `count`. */
static size_t least_of(const float *values, size_t count) {
    size_t best = count;
    for (size_t i = 0; i < count; i++)
        best = !isnan(values[i]) && (best == count || values[i] <= values[best]) ? i : best;
    return best;
}

/* The worst calls are often odd in some other way, so these are from the middle of the excess. */
void why_illustrate(const struct study *study, struct why_finding *f) {
    const struct cohort *cohort = &study->cohort;
    struct symptom symptom = study->symptoms[f->cause];
    int measure = symptom.measure == NONE ? M_MODEL_TIME : symptom.measure;
    double floor = symptom.measure == NONE ? 0 : fmax(symptom.floor, 0);
    double typical = cohort_middle_of_excess(cohort, measure, floor);
    for (size_t i = 0; i < cohort->count; i++) {
        const struct why_call *call = cohort->calls[i];
        bool shows = call->side == SUSPECT && call->measures[measure] > floor;
        cohort->scratch[i] = shows ? fabsf(call->measures[measure] - (float)typical) : NAN;
    }
    for (size_t round = 0; round < WHY_EXAMPLES_MAX; round++) {
        size_t best = least_of(cohort->scratch, cohort->count);
        if (best == cohort->count)
            break;
        why_add_example(study, f, cohort->calls[best]);
        cohort->scratch[best] = NAN;
    }
    const struct why_figures *suspect = &study->sides[SUSPECT];
    f->period = study->period;
    f->is_ongoing = why_is_ongoing(study, f->period, suspect->calls, suspect->total_ms);
}
