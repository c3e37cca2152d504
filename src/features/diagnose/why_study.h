/* why_study.h: one comparison of a workflow's suspect calls with its usual ones, and the causes
 * that it shows. Private to the why_ files. It borrows the sample; its text goes in the sample's
 * memory. */
#pragma once
#include "features/diagnose/why_stats.h"
#include "lib/base/human.h"

enum { WHY_SUBJECTS_MAX = 256, WHY_INCIDENTS_MAX = 256 };
/* An episode is the best of many stretches, so it must stand out more than one test would ask. */
#define EPISODE_STRENGTH 5.2

struct study {
    struct why_sample *sample;
    struct database *db;
    const struct why_query *query;
    struct cohort cohort; /* the baseline's calls too */
    size_t first;         /* of the window's calls */
    bool of_runs;
    const char *workflow;
    uint16_t upstream; /* that most suspect calls went to */
    enum why_comparison comparison;
    struct period period;
    struct why_figures sides[SIDE_COUNT];
    double scale_ms; /* what a call takes when all is well */
    /* Larger prompts and answers, other models and fewer hits can be causes. They cannot where they
     * are only the traffic's own variety, or the state before an improvement. */
    bool judges_mix;
    /* Added to the mean suspect call by the model, and not yet put down to a cause. */
    double start_ms, pace_ms, whole_ms, stall_ms;
    struct why_finding findings[CAUSE_COUNT]; /* by cause; a score of 0 means not found */
    struct symptom {
        int measure; /* or NONE */
        double floor;
    } symptoms[CAUSE_COUNT]; /* as given to study_find */
};

/* What a cause adds to the mean suspect call. */
struct effect {
    double ms;
    bool is_early;     /* the time comes before the first token */
    double usd;        /* or 0 */
    double cost_share; /* of the usual cost, or without prices of the usual tokens */
    double failures;
    bool is_plain; /* it is worth telling, however little time it adds */
};

/* Of a measure that is 0 when all is well. */
struct shift study_waste(const struct study *study, int measure);
/* Of a measure that the answering model decides. Nothing shifts in a standing comparison. */
struct shift study_model(const struct study *study, int measure);
/* What a rise adds to the mean suspect call, or 0 if there is none. */
double shift_excess(struct shift shift);

/* Opens a finding, or returns NULL if the effect is too small to matter. `measure` and `floor` show
 * who is affected. The caller adds the evidence and what to check. */
struct why_finding *study_find(struct study *study, enum why_cause cause, struct effect effect,
                               int measure, double floor);

/* Opens a finding that lies behind `symptom`, and so ranks above it. */
struct why_finding *study_find_behind(struct study *study, enum why_cause cause,
                                      const struct why_finding *symptom);
/* Whether a call of any workflow is load on the study's upstream. */
bool study_shares_upstream(const struct study *study, const struct why_call *call);

/* why_load.c: whether its upstream is sent clearly more tokens a second than usual. */
bool study_has_more_work(const struct study *study);
/* Whether the engine holds clearly more requests than pacer has sent to its upstream. */
bool study_has_other_clients(const struct study *study);

/* Text that lasts as long as the result; "" without memory. */
const char *study_say(const struct study *study, const char *format, ...) PRINTF_LIKE(2, 3);
const char *study_name(const struct study *study, uint16_t label);
/* ", against `usual` before" or the like; "" in a standing comparison. */
const char *study_against(const struct study *study, const char *usual);
/* A line of YAML that puts `keys` under one entry of a section, or NULL if that has no name
 * that the file can hold. */
const char *study_config(const struct study *study, const char *section, const char *name,
                         const char *keys);
/* A name as YAML reads it back, or NULL if the file cannot hold it. */
const char *study_yaml_name(const struct study *study, const char *name);
/* "A to B". Unless local times are asked for, both are in RFC 3339, which the dashboard rewrites.
 */
const char *study_times(const struct study *study, struct period period);
/* Rounded up to two digits, for a setting. */
double round_setting(double value);

#define MS(ms) (human_ms(ms).text)
#define NUMBER(count) (human_count(count).text)
#define RATE(rate) (human_rate(rate).text)
#define SHARE(fraction) (human_share(fraction).text)

/* Each looks for some of the causes, in this order. The first two take what they explain from the
 * study's unexplained times. */
void why_find_sizes(struct study *study);  /* why_sizes.c */
void why_find_engine(struct study *study); /* why_delays.c */
void why_find_delays(struct study *study);
void why_find_mix(struct study *study);   /* why_mix.c */
void why_find_load(struct study *study);  /* why_load.c */
void why_find_tools(struct study *study); /* why_runs.c: the only one for runs */

/* why_refusals.c: adds its findings to the result itself, after all others, and counts the
 * window's refused and replayed calls. */
void why_find_refusals(struct why *why, struct study *study);
/* The items of two lists from `from_us` on, by workflow and then by time. A NULL follows the last.
 * The caller frees the result, which is NULL without memory. `more` may be NULL. */
struct why_call **why_by_workflow(const struct why_calls *calls, const struct why_calls *more,
                                  int64_t from_us);

/* why_capacity.c: looks behind a queue that was found. */
void why_find_over_capacity(struct study *study, const struct why_finding *queue);

/* why_compare.c: tries each kind of comparison, and leaves in `study` the first with a cause. */
bool why_compare(struct study *study);
/* Each leaves in `study` the findings of one comparison: of a stretch of the window with the rest,
 * and of the whole window with nothing. True if there are any. */
bool why_compare_episode(struct study *study, struct episode episode);
bool why_compare_standing(struct study *study);
/* Whether a queue or a full engine is among the findings. */
bool study_found_crowding(const struct study *study);

/* why_incidents.c: adds the workflow's to the result, and takes their calls out of the cohort. */
void why_find_incidents(struct why *why, struct study *study);

/* why_examples.c: gives a finding of the comparison in hand its period and its examples. */
void why_illustrate(const struct study *study, struct why_finding *finding);
void why_add_example(const struct study *study, struct why_finding *finding,
                     const struct why_call *call);
/* Whether `calls` calls in `period`, which take `total_ms` each, go on to the window's end. */
bool why_is_ongoing(const struct study *study, struct period period, double calls, double total_ms);

/* why_facts.c: of the comparison in hand. */
struct why_facts why_gather_facts(const struct study *study);
/* why_fixes.c: replays changes if the query asks for that, and words each finding's advice. */
void why_find_fixes(struct why *why, struct study *study);
