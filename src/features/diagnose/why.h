/* why.h: names the causes of slowness or rising cost, from stored traces, runs and engine samples.
 * On the connection's thread; failures are left in the database. It reads a bounded sample, however
 * much is stored. A result owns its text, which is UTF-8 and holds callers' names as they are.
 * docs/guides/why.md gives the method. */
#pragma once
#include <jansson.h>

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
};

struct why_finding {
    enum why_cause cause;
    const char *workflow;
    const char *evidence, *affected, *advice; /* sentences */
    const char *config;                       /* YAML to try, or NULL */
    const char *model, *upstream, *tenant;    /* that it points to; each may be NULL */
    double added_ms, added_usd;               /* to the mean suspect call; each may be NAN */
    double score;                             /* for ranking only */
    const struct why_subject *subject;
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
};

struct why {
    enum why_verdict verdict;
    const char *summary;          /* a sentence */
    struct why_finding *findings; /* the weightiest first */
    size_t finding_count;
    struct why_subject *subjects;
    size_t subject_count;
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
