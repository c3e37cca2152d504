/* why.h: names the causes of slowness or rising cost, from stored traces, runs and engine samples,
 * and replays the changes that may ease them.
 * On the connection's thread; failures are left in the database. It reads a bounded sample, however
 * much is stored. A result owns its text, which is UTF-8 and holds callers' names as they are.
 * docs/internals/methods.md gives the method. */
#pragma once
#include <jansson.h>

#include "features/diagnose/trial.h"
#include "lib/base/arena.h"
#include "services/store/schema.h"

enum why_cause {
    CAUSE_GATEWAY_QUEUE,
    CAUSE_NOISY_TENANT,
    CAUSE_OVER_CAPACITY,
    CAUSE_ENGINE_QUEUE,
    CAUSE_KV_PRESSURE,
    CAUSE_CONTEXT_BLOAT,
    CAUSE_PROVIDER_SLOW,
    CAUSE_SLOW_DECODE,
    CAUSE_LONG_OUTPUTS,
    CAUSE_STALLS,
    CAUSE_BUFFERED_STREAM,
    CAUSE_RETRY_LOOP,
    CAUSE_ROUTING_SHIFT,
    CAUSE_CACHE_DROP,
    CAUSE_UNSTABLE_PREFIX,
    CAUSE_SLOW_TOOL,
    CAUSE_SLOW_CLIENT,
    CAUSE_REFUSED,
    CAUSE_COUNT
};
extern const char *const why_cause_names[CAUSE_COUNT];

/* From least to most to say. */
enum why_verdict { WHY_TOO_LITTLE_DATA, WHY_HEALTHY, WHY_FOUND, WHY_VERDICT_COUNT };
extern const char *const why_verdict_names[WHY_VERDICT_COUNT];

/* What the suspect calls were set against. */
enum why_comparison {
    WHY_BASELINE,   /* the time before the window */
    WHY_CHANGE,     /* the rest of the window */
    WHY_SLOW_CALLS, /* the calls that were not slow */
    WHY_STANDING,   /* nothing: all along, much of the time went to waste */
    WHY_COMPARISON_COUNT
};
extern const char *const why_comparison_names[WHY_COMPARISON_COUNT];

/* The parts of a call's time, which add up to all of it. */
enum why_part {
    PART_APP, /* before the call; for a run, its tools and retrieval */
    PART_GATEWAY,
    PART_QUEUE,
    PART_RETRY,
    PART_FIRST_TOKEN,
    PART_DECODE,
    PART_STALL,
    PART_WHOLE_REPLY, /* the model's time, where no first token could be seen */
    PART_CLIENT,
    PART_COUNT
};
extern const char *const why_part_names[PART_COUNT];

enum why_side { USUAL, SUSPECT, SIDE_COUNT };

/* Means over one side of a comparison. What is not known is NAN. */
struct why_figures {
    double calls; /* an estimate where the traces were sampled */
    double total_ms, ttft_ms, cost_usd, failure_rate;
    double part_ms[PART_COUNT];
};

enum { WHY_OTHER_MODELS_MAX = 2, WHY_OTHER_WORKFLOWS_MAX = 4, WHY_OUTPUT_CAPS = 2 };

/* What the values of changes are taken from. What is not known is NAN. */
struct why_facts {
    double start_p90_ms; /* the usual wait for a model to begin */
    double input_cap;    /* that nearly all usual calls are within */
    /* Likewise, and three in four of the period's answers too. The looser one comes first. */
    struct why_cap {
        double tokens;
        double share_over; /* of the period's answers */
    } output_caps[WHY_OUTPUT_CAPS];
    double pause_ms, in_flight;
    bool has_other_clients; /* that reach the engine past pacer */
    int64_t lead_us;        /* how long before the suspect calls a queue began to build */
    /* That wrote answers for any workflow and none for this one, the most used first; or NULL. */
    const char *other_models[WHY_OTHER_MODELS_MAX];
    /* Whose attempts failed at the same upstream in that period, the most first; or NULL. */
    const char *failing_workflows[WHY_OTHER_WORKFLOWS_MAX];
};

/* What was seen of one workflow's calls, or of its runs. */
struct why_subject {
    const char *workflow;
    bool of_runs;
    enum why_verdict verdict;
    double calls; /* in the window */
    /* The rest is set for WHY_FOUND. */
    enum why_comparison comparison;
    struct period period; /* of the suspect calls */
    const char *summary;  /* a sentence on what changed */
    const char *compared; /* and one on what was set against what */
    struct why_figures sides[SIDE_COUNT];
    struct why_facts facts;
};

enum why_outcome { WHY_HELPS, WHY_NO_GAIN, WHY_HARMS, WHY_NO_FIGURE, WHY_OUTCOME_COUNT };
extern const char *const why_outcome_names[WHY_OUTCOME_COUNT];

enum { WHY_CHANGES_MAX = 8, WHY_EFFECTS_MAX = 8 };

/* A change to the configuration, and what a replay of the finding's period made of it. */
struct why_change {
    const char *what;     /* a sentence */
    const char *config;   /* YAML to merge, or NULL */
    const char *upstream; /* that is to have `replicas`, or NULL */
    size_t replicas;
    const char *unseen; /* a sentence on a price that no replay shows, or NULL */
    const char *tenant; /* that it limits, and that the figures leave out; or NULL */
    bool is_doubtful;   /* it rests on what the upstream has not been seen to do, and ranks lower */
    struct trial_terms terms;

    enum why_outcome outcome;
    const char *gain, *price; /* sentences, where it helps */
    const char *reason;       /* and one where it does not */
    double score;
    /* On this workflow, then on others that it moves. */
    struct trial_effect effects[WHY_EFFECTS_MAX];
    size_t effect_count;
};

enum { WHY_EXAMPLES_MAX = 3 };

/* A call or a run that shows a cause. */
struct why_example {
    int64_t request_id;       /* of a run, its last call's; or NONE */
    const char *run, *tenant; /* each may be NULL */
    int64_t at_us;            /* when the call arrived, or the run ended */
    double total_ms;          /* NAN for a refusal */
};

/* The mean times of one use. `usual_ms` may be NAN. */
struct why_tool {
    const char *name; /* or NULL */
    double usual_ms, suspect_ms;
};

struct why_finding {
    enum why_cause cause;
    const char *workflow;
    struct period period; /* of the calls that it is about */
    bool is_ongoing;      /* they go on to the window's end */
    struct why_example examples[WHY_EXAMPLES_MAX];
    size_t example_count;
    struct why_tool tool;            /* that has slowed most */
    const char *evidence, *affected; /* sentences */
    const char *check;               /* likewise: where to look beyond the configuration */
    const char *advice;              /* likewise: the best fix, or else `check` */
    const char *config;              /* the YAML of the best fix that has any, or NULL */
    /* Those that help come first, the best of them first. Findings may share one. */
    const struct why_change *changes[WHY_CHANGES_MAX];
    size_t change_count;
    bool is_replayable;        /* there are changes to try for it */
    struct period replayed;    /* over which they were tried; else empty */
    const char *untried;       /* a sentence on why none could be replayed, or NULL */
    const char *detail, *tier; /* the commonest outcome, code or rules; the tenant's; or NULL */
    double work;               /* by what part it adds to the tokens that an engine computes */
    const char *model, *upstream, *tenant; /* that it points to; each may be NULL */
    double added_ms, added_usd;            /* to the mean suspect call; each may be NAN */
    double score;                          /* for ranking only */
    const struct why_subject *subject;
};

/* A time in which a workflow's calls waited far longer than at others. */
struct why_incident {
    const char *workflow;
    struct period period;
    enum why_cause cause; /* CAUSE_COUNT if none shows */
    double calls;
};

enum why_goal {
    WHY_CAUSES,
    WHY_FIXES,     /* too. That takes a bounded number of replays, and so some seconds at most */
    WHY_INCIDENTS, /* only */
};

#define WHY_DEFAULT_WINDOW_US US_PER_DAY
#define WHY_DEFAULT_BASELINE_US (7 * US_PER_DAY)
/* Each side of a comparison needs this many calls. */
enum { WHY_CALLS_MIN = 20 };

struct why_query {
    struct period period;
    int64_t baseline_us;  /* how far back from the period's start; 0 for none */
    struct span workflow; /* absent for all */
    bool local_times;     /* in sentences, use the process's zone and not UTC */
    enum why_goal goal;
    const struct config *was; /* as in struct whatif_query */
};

struct why {
    enum why_verdict verdict;
    const char *summary;          /* a sentence */
    struct why_finding *findings; /* the most important first */
    size_t finding_count;
    struct why_subject *subjects;
    size_t subject_count;
    struct why_incident *incidents; /* by workflow and then by time, and none overlap */
    size_t incident_count;
    double refused, replayed; /* among the window's calls */
    bool sampled;
    struct arena memory;
};

/* A duration or "off"; NULL gives the default. */
MUST_USE bool why_parse_baseline(const char *text, int64_t *baseline_us, struct error *error);

/* After a failure there are no findings. Free the result either way. */
void why_build(struct why *why, struct database *db, const struct why_query *query);
void why_free(struct why *why);

/* The caller owns the result, which is NULL without memory. */
json_t *why_json(const struct why *why);
json_t *why_finding_json(const struct why_finding *finding);
