/* why_sample.h: a bounded sample of calls and runs, each cut down to the measures that tell causes
 * apart. Private to the why_ files. On the connection's thread. It owns its items and names. */
#pragma once
#include "core/trace/record.h"
#include "features/diagnose/why.h"
#include "lib/base/map.h"

/* The first PART_COUNT are the parts of enum why_part. Times are milliseconds, and what holds or
 * does not is 1 or 0. One that was not seen, or does not apply, is NAN. */
enum measure_of_call {
    M_TOTAL = PART_COUNT,
    M_TTFT,
    M_COST,
    M_FAILED,
    M_MISSED,
    M_REFUSED, /* by pacer's queue */
    M_WAIT,    /* for the model to begin, wherever it was spent */
    M_HIT,     /* in the response cache */
    M_FAILED_ATTEMPTS,
    M_RETRYING, /* lost to attempts that failed */
    M_SILENCE,  /* lost to attempts that said nothing */
    M_WASTED_USD,
    M_DIVERTED, /* to another model than the first */
    /* These are of the answering model. */
    M_MODEL_TIME,
    M_START, /* to the first token */
    M_TPOT,  /* without stalls, or waits for the client */
    M_WHOLE,
    M_STALLED,
    M_BUFFERED,
    M_INPUT,
    M_CACHED,
    M_OUTPUT,
    M_REASONING,
    M_NEW_HEAD, /* no earlier system prompt began like this one */
    M_UNSTABLE, /* and yet one ended like it */
    M_SHARED,   /* the share of the prompt that an earlier one began with too */
    M_UPLOAD,   /* the part of PART_CLIENT before the call */
    M_IN_FLIGHT,
    M_QUEUE_DEPTH,
    /* These are of its engine, as it arrived. */
    M_ENGINE_WAITING,
    M_ENGINE_RUNNING,
    M_ENGINE_QUEUE,
    M_ENGINE_HITS,
    M_KV_USE,
    M_PREEMPTIONS,
    M_SCRATCH, /* for whoever needs one more */
    M_COUNT
};

enum label_of_call {
    L_WORKFLOW,
    L_TENANT,
    L_TIER,
    L_MODEL,
    L_UPSTREAM,
    L_REPLICA,
    L_RULES,
    L_DETAIL, /* how an attempt failed, or the code of a refusal */
    L_COUNT
};

/* A label is a position among the sample's names. 0 stands for none, or for one too many. */
enum { WHY_NAMES_MAX = UINT16_MAX, WHY_BLOCKS_REMEMBERED = 1 << 18 };

struct why_call {
    int64_t at_us;
    int64_t system_head, system_tail;
    int64_t id;   /* a call's request id, or a run's row */
    uint16_t run; /* a hash of the run that a call is part of, below WHY_NAMES_MAX; or 0 */
    float weight; /* how many calls it stands for */
    float measures[M_COUNT];
    uint16_t labels[L_COUNT];
    bool background, is_refusal, is_replayed;
    signed char side; /* an enum why_side, or NONE: set by the comparison in hand */
};

struct why_calls {
    struct why_call *items; /* calls are oldest first */
    size_t count, capacity;
};

struct why_sample {
    struct why_calls calls, runs;
    struct why_calls refusals; /* of the window; they have labels and no measures */
    int64_t window_from_us;
    bool thinned;
    int64_t slice_us; /* a gap this long may be the sampling's own doing */
    struct arena *memory;
    size_t name_count;
    struct map by_name;
    struct map_node names[WHY_NAMES_MAX];
    uint32_t blocks[WHY_BLOCKS_REMEMBERED]; /* of prompts; a newer id replaces an older */
};

/* Reads the baseline, which may be empty, and the window after it. Names go in `memory`.
 * NULL without memory. */
struct why_sample *why_sample_take(struct database *db, struct period baseline,
                                   struct period window, struct arena *memory);
void why_sample_free(struct why_sample *sample);
/* The first adds a name that is new, and the second gives 0 for it. */
uint16_t why_sample_label(struct why_sample *sample, struct span name);
uint16_t why_sample_known(const struct why_sample *sample, struct span name);
/* A new last item of weight 1 with nothing measured, or NULL, which fails the database. */
struct why_call *why_calls_add(struct why_calls *calls, int64_t at_us, struct database *db);

/* why_measure.c */
void why_measure_call(struct why_sample *sample, const struct record *record,
                      struct why_call *call);
/* Sets M_NEW_HEAD and M_UNSTABLE, over calls in order of time. False without memory. */
MUST_USE bool why_measure_prompts(struct why_call *const *calls, size_t count);

/* why_engines.c: gives each call the state of its engine. */
void why_join_engines(struct why_sample *sample, struct database *db);

/* why_runs.c */
void why_take_runs(struct why_sample *sample, struct database *db, struct period period);
