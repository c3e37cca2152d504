#include "app/bench/study.h"

#include <math.h>

#include "app/bench/document.h"
#include "app/bench/figures.h"
#include "app/bench/summary.h"

enum { STEP_MS = 20000, RATE_CEILING = 10000, CONCURRENCY_CEILING = 64 };

bool study_check(const struct bench_plan *plan, const struct study_options *options,
                 struct error *error) {
    const struct bench_group *group = plan->groups;
    if (options->sweep == NONE)
        return true;
    if (plan->group_count > 1 || group->is_replay || !isnan(group->ramp_to))
        return FAIL(error, "a sweep sets the load of one group itself, so it takes no replay, ramp "
                           "or second group; --lengths takes the sizes of a trace");
    if (options->sweep == SWEEP_CONCURRENCY)
        return isnan(group->request_rate) ||
               FAIL(error, "--sweep concurrency runs closed loops, so leave out --request-rate");
    if (isinf(group->request_rate))
        return FAIL(error, "--sweep rate needs a finite --request-rate to start from");
    return group_has_budget(group) ||
           FAIL(error, "--sweep rate needs a budget, such as --goodput ttft:1000 tpot:50");
}

static struct sweep begin_sweep(struct bench_group *group, const struct study_options *options) {
    if (group->duration_ms == NONE && group->num_prompts == NONE)
        group->duration_ms = STEP_MS;
    bool has_ceiling = !isnan(options->ceiling);
    if (options->sweep == SWEEP_RATE)
        return sweep_start(SWEEP_RATE, isnan(group->request_rate) ? 1 : group->request_rate,
                           has_ceiling ? options->ceiling : RATE_CEILING);
    double first = (double)MAX(group->concurrency, 1);
    return sweep_start(SWEEP_CONCURRENCY, first,
                       has_ceiling ? ceil(options->ceiling) : fmax(first, CONCURRENCY_CEILING));
}

static void set_load(struct bench_group *group, enum sweep_kind kind, double load) {
    if (kind == SWEEP_RATE)
        group->request_rate = load;
    else
        group->concurrency = (int64_t)load;
}

static json_t *describe_step(const struct bench_plan *plan, const struct bench_result *result,
                             double load, double attainment) {
    json_t *figures = figures_of(result, NONE);
    bool held = !result->interrupted && document_number_at(figures, "attainment") >= attainment;
    json_t *step =
        json_pack("{so sb sb sb}", "load", document_number(load), "held", held, "interrupted",
                  result->interrupted, "fell_behind", summary_fell_behind(plan, result));
    json_object_update(step, figures);
    json_decref(figures);
    return step;
}

static bool run_steps(struct study *study, struct runner *runner, struct bench_plan *plan,
                      const struct study_options *options, struct sweep *sweep, json_t *steps) {
    while (sweep->load) {
        struct bench_result *result = &study->results[study->count++];
        set_load(plan->groups, sweep->kind, sweep->load);
        if (!runner_run(runner, plan, result))
            return false;
        json_t *step = describe_step(plan, result, sweep->load, options->attainment);
        bool held = json_is_true(json_object_get(step, "held"));
        bool is_hopeless = !sweep->held && document_number_at(step, "completed") == 0;
        if (options->on_step)
            options->on_step(step);
        json_array_append_new(steps, step);
        if (result->interrupted || *result->stopped_because)
            break;
        if (held || !sweep->held || !group_has_budget(plan->groups))
            study->chosen = study->count - 1;
        sweep_advance(sweep, held);
        if (is_hopeless)
            break;
    }
    return true;
}

static bool run_sweep(struct study *study, struct runner *runner, struct bench_plan *plan,
                      const struct url *url, const struct study_options *options) {
    struct sweep sweep = begin_sweep(plan->groups, options);
    json_t *steps = json_array();
    if (!run_steps(study, runner, plan, options, &sweep, steps)) {
        json_decref(steps);
        return false;
    }
    const json_t *chosen = json_array_get(steps, study->chosen);
    set_load(plan->groups, sweep.kind, document_number_at(chosen, "load"));
    study->summary = summary_of(plan, url, &study->results[study->chosen]);
    json_object_set_new(study->summary, "interrupted",
                        json_boolean(study->results[study->count - 1].interrupted));
    bool has_best = sweep.held && group_has_budget(plan->groups);
    json_t *outcome = json_pack(
        "{ss sf so so si so}", "by", sweep.kind == SWEEP_RATE ? "rate" : "concurrency",
        "attainment", options->attainment, "best", document_number(has_best ? sweep.held : NAN),
        "broke_at", document_number(sweep.broke ? sweep.broke : NAN), "shown_step",
        (int)study->chosen, "steps", steps);
    return json_object_set_new(study->summary, "sweep", outcome) == 0;
}

bool study_run(struct study *study, struct runner *runner, struct bench_plan *plan,
               const struct url *url, const struct study_options *options) {
    *study = (struct study){0};
    if (options->sweep != NONE)
        return run_sweep(study, runner, plan, url, options);
    study->count = 1;
    return runner_run(runner, plan, study->results) &&
           (study->summary = summary_of(plan, url, study->results));
}

void study_free(struct study *study) {
    for (size_t i = 0; i < study->count; i++)
        result_free(&study->results[i]);
    json_decref(study->summary);
}
