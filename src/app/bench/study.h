/* study.h: one run, or the runs of a sweep, with their summary. On the runner's thread.
 * Owns the results and the summary. Borrows the plan, whose one group a sweep changes. */
#pragma once
#include <jansson.h>

#include "app/bench/runner.h"
#include "app/bench/sweep.h"

struct study_options {
    int sweep;         /* an enum sweep_kind, or NONE */
    double ceiling;    /* or NAN */
    double attainment; /* that a step must reach to hold the budget */
    /* Called with each step's figures as it ends. May be NULL. */
    void (*on_step)(const json_t *step);
};

struct study {
    struct bench_result results[SWEEP_STEPS_MAX];
    size_t count;
    size_t chosen; /* the result that the summary's own figures are of */
    json_t *summary;
};

/* Whether a plan can be swept as asked. */
MUST_USE bool study_check(const struct bench_plan *plan, const struct study_options *options,
                          struct error *error);
/* False without memory. Free the study either way. */
MUST_USE bool study_run(struct study *study, struct runner *runner, struct bench_plan *plan,
                        const struct url *url, const struct study_options *options);
void study_free(struct study *study);
