/* slow_tool, which shows in runs. A run is measured like a call, with tools as the app's part. */
#include <math.h>
#include <stdlib.h>

#include "features/diagnose/why_study.h"
#include "services/runs/run_rows.h"

/* A period with more runs than WHOLE_MAX gives the last few of each slice. */
enum { WHOLE_MAX = 10000, SLICES = 400, SLICE_MAX = 25, LOADED_MAX = 100, TOOLS_MAX = 32 };
/* Tools may well take most of a run. With nothing to compare with, only this much is a fault. */
#define STANDING_SHARE 0.8
enum { STANDING_MS = 1000 };

struct reading {
    struct why_sample *sample;
    struct database *db;
    size_t left;
    int64_t stopped_us; /* at the first run that was not read, or 0 */
};

static float ms_of(const struct run_summary *run, enum run_time time) {
    return (float)MAX(run->time_us[time], 0) / 1000;
}

static bool keep_run(void *context, int64_t row, const struct run_summary *run) {
    struct reading *reading = context;
    if (reading->left-- == 0) {
        reading->stopped_us = run->end_us;
        return false;
    }
    if (run_has(run, RUN_EMPTY) || run_has(run, RUN_EXCLUDED_FROM_SLO))
        return true;
    struct why_call *item = why_calls_add(&reading->sample->runs, run->end_us, reading->db);
    if (!item)
        return false;
    float *m = item->measures;
    memset(m, 0, PART_COUNT * sizeof *m);
    item->id = row;
    item->labels[L_WORKFLOW] = why_sample_label(reading->sample, run->workflow);
    item->labels[L_TENANT] = why_sample_label(reading->sample, run->tenant);
    item->labels[L_TIER] = why_sample_label(reading->sample, run->tier);
    m[M_TOTAL] = ms_of(run, TIME_END_TO_END);
    m[PART_APP] = ms_of(run, TIME_TOOL) + ms_of(run, TIME_RETRIEVAL);
    m[PART_QUEUE] = ms_of(run, TIME_QUEUE);
    m[PART_WHOLE_REPLY] = ms_of(run, TIME_MODEL);
    m[PART_CLIENT] = fmaxf(m[M_TOTAL] - m[PART_APP] - m[PART_QUEUE] - m[PART_WHOLE_REPLY], 0);
    m[M_COST] = (float)run->cost_usd;
    m[M_FAILED] = !run_has(run, RUN_SUCCEEDED);
    m[M_MISSED] = !run_has(run, RUN_WITHIN_BUDGET);
    return true;
}

/* False if there were more than `most`. */
static bool take(struct why_sample *sample, struct database *db, enum run_stage stage,
                 struct period period, size_t most) {
    struct reading reading = {sample, db, most, 0};
    size_t first = sample->runs.count;
    runs_scan_last(db, stage, period, most + 1, keep_run, &reading);
    for (size_t i = first; reading.stopped_us && i < sample->runs.count; i++)
        sample->runs.items[i].weight = (float)(period.to_us - period.from_us) /
                                       (float)MAX(period.to_us - reading.stopped_us, 1);
    return !reading.stopped_us;
}

void why_take_runs(struct why_sample *sample, struct database *db, struct period period) {
    size_t first = sample->runs.count;
    if (!take(sample, db, RUN_STAGE_SETTLED, period, WHOLE_MAX) && sample->runs.count > first) {
        period.to_us = sample->runs.items[first].at_us + 1;
        if (sample->calls.count)
            period.from_us = MAX(period.from_us, sample->calls.items[0].at_us);
        sample->runs.count = first;
        sample->thinned = true;
        int64_t slice_us = (period.to_us - period.from_us) / SLICES + 1;
        for (int64_t from_us = period.from_us; from_us < period.to_us; from_us += slice_us)
            take(sample, db, RUN_STAGE_SETTLED, (struct period){from_us, from_us + slice_us},
                 SLICE_MAX);
        return;
    }
    first = sample->runs.count;
    take(sample, db, RUN_STAGE_RESTING, period, WHOLE_MAX);
    for (size_t i = first; i < sample->runs.count; i++)
        sample->runs.items[i].weight = 1;
}

struct tools {
    size_t count;
    double runs[SIDE_COUNT];
    struct tool {
        uint16_t name;
        double ms[SIDE_COUNT], uses[SIDE_COUNT];
    } all[TOOLS_MAX];
};

static void add_step(const struct study *study, struct tools *tools, const struct run_step *step,
                     enum why_side side) {
    uint16_t name = why_sample_label(study->sample, step->name);
    size_t i = 0;
    while (i < tools->count && tools->all[i].name != name)
        i++;
    if (!name || i == TOOLS_MAX)
        return;
    tools->count = MAX(tools->count, i + 1);
    tools->all[i].name = name;
    tools->all[i].ms[side] += (double)(step->end_us - step->start_us) / 1000;
    tools->all[i].uses[side]++;
}

/* Reads the steps of some runs, spread evenly over the side. */
static void add_up_tools(const struct study *study, struct tools *tools, enum why_side side) {
    size_t count = 0, seen = 0;
    for (size_t i = 0; i < study->cohort.count; i++)
        count += study->cohort.calls[i]->side == (int)side;
    for (size_t i = 0; i < study->cohort.count; i++) {
        if (study->cohort.calls[i]->side != (int)side || seen++ % (count / LOADED_MAX + 1))
            continue;
        struct run_log log = {0};
        struct run_steps steps = {0};
        runs_load(study->db, study->cohort.calls[i]->id, &log);
        if (log.count && !run_log_steps(&log, &steps))
            database_fail(study->db, DATABASE_NO_MEMORY);
        for (size_t j = 0; j < steps.count; j++)
            if (steps.all[j].time == TIME_TOOL || steps.all[j].time == TIME_RETRIEVAL)
                add_step(study, tools, &steps.all[j], side);
        tools->runs[side]++;
        free(steps.all);
        run_log_free(&log);
    }
}

static struct why_tool slowest_tool(const struct study *study) {
    struct tools tools = {0};
    const struct tool *worst = NULL;
    double most = 0;
    add_up_tools(study, &tools, USUAL);
    add_up_tools(study, &tools, SUSPECT);
    for (const struct tool *tool = tools.all; tool < tools.all + tools.count; tool++) {
        double added =
            tool->ms[SUSPECT] / tools.runs[SUSPECT] - tool->ms[USUAL] / fmax(tools.runs[USUAL], 1);
        worst = added > most ? tool : worst;
        most = fmax(most, added);
    }
    if (!worst)
        return (struct why_tool){0};
    return (struct why_tool){study_name(study, worst->name), worst->ms[USUAL] / worst->uses[USUAL],
                             worst->ms[SUSPECT] / worst->uses[SUSPECT]};
}

static const char *describe_tool(const struct study *study, struct why_tool tool) {
    if (!tool.name)
        return "";
    return study_say(study, " Most of that is %s, which takes %s%s.", tool.name,
                     MS(tool.suspect_ms),
                     isnan(tool.usual_ms) ? "" : study_against(study, MS(tool.usual_ms)));
}

void why_find_tools(struct study *study) {
    struct shift tools = study_waste(study, PART_APP);
    struct effect effect = {.ms = shift_excess(tools)};
    if (study->comparison == WHY_STANDING &&
        effect.ms < fmax(STANDING_MS, STANDING_SHARE * study->sides[SUSPECT].total_ms))
        return;
    struct why_finding *f = study_find(study, CAUSE_SLOW_TOOL, effect, PART_APP, tools.before);
    if (!f)
        return;
    f->tool = slowest_tool(study);
    f->evidence = study_say(study, "Tools and retrieval take %s of a run%s.%s", MS(tools.after),
                            study_against(study, MS(tools.before)), describe_tool(study, f->tool));
    f->check = "Look at that tool, at tools that could run side by side, and for repeated results "
               "that /pacer/memo could keep.";
}
