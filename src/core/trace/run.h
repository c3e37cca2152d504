/* run.h: what a run is made of, and what it comes to. It holds no prompt, answer or credential.
 * Plain data that borrows its text. Any thread. What was not observed is NONE, NAN or absent.
 * Times are Unix microseconds, as the parts of one run can come from several nodes.
 * Enum values and bits are stored: add at the end only. docs/reference/runs.md defines the figures.
 */
#pragma once
#include "core/trace/trace.h"

/* A span has one of the kinds from TIME_APPROVAL on, and an app may give those after it. */
enum run_time {
    TIME_END_TO_END,
    TIME_FIRST_VISIBLE,
    TIME_MODEL,
    TIME_APPROVAL,
    TIME_QUEUE,
    TIME_RETRIEVAL,
    TIME_TOOL,
    TIME_VALIDATION,
    TIME_PERSISTENCE,
    TIME_OTHER,
    RUN_TIME_COUNT
};
/* "end_to_end" and so on. */
extern const char *const run_time_names[RUN_TIME_COUNT];

/* What a workflow gives a run. The first one's holds for all calls, and any other's for its own. */
struct run_owner {
    struct span workflow, tier, user;
    int64_t target_ms, max_total_ms, max_calls, max_repeats, max_tool_failures, idle_ms;
    int64_t wraps_up; /* 0 or 1 */
    double max_cost_usd, error_budget;
};

enum run_part_kind {
    RUN_PART_MARK, /* the app is at work on it */
    RUN_PART_CALL,
    RUN_PART_SPAN,
    RUN_PART_FINISH,
    RUN_PART_VERDICT,
    RUN_PART_STATUS, /* passed to listeners, but never logged or stored */
};

enum run_part_flag {
    PART_OPEN = 1 << 0,    /* its length is the most that it may take; a later part replaces it */
    PART_FAILED = 1 << 1,  /* for a verdict: wrong */
    PART_REFUSED = 1 << 2, /* a call that never got as far as a model or the cache */
    PART_EXCLUDED_FROM_SLO = 1 << 3,
    PART_ASKED_FOR_TOOL = 1 << 4,
    PART_WRAPS_UP = 1 << 5,
    PART_UNPRICED = 1 << 6,
    PART_EMBEDS = 1 << 7,
    PART_MET_OWN_LIMIT = 1 << 8, /* one of its workflow, which is not the run's first */
    PART_JOINED = 1 << 9,        /* its trace id put it in the run: see services/runs/run_join.h */
    PART_SAMPLED = 1 << 10,      /* as the call's traceparent says */
};

enum { RUN_HASH_BYTES = 8, RUN_FINISH_ID = 1 };

struct run_part {
    int64_t kind, flags;
    int64_t id; /* a call's request id, or another from that series; but see the two below */
    int64_t start_us, duration_us;
    struct span name;  /* a span's name, a call's model, or a status message */
    struct span owner; /* an encoded run_owner, or absent */
    double cost_usd;   /* of an open call: what is set aside for it */
    int64_t time;      /* a span's enum run_time */

    int64_t status;                         /* this and the next five are a call's */
    int64_t app_us;                         /* before its start */
    int64_t prepare_us, queue_us, model_us; /* one after another, from its start */
    struct span tool;                       /* whose result it brought */
    struct span exchanges; /* RUN_HASH_BYTES for each tool call and result that it brought */
    struct span limit;     /* as trace.run_limit */

    int64_t first_visible_us, end_to_end_us; /* of a finish */
    int64_t parts_before;                    /* likewise: how many its node knew of */

    int64_t first_call;     /* of a call that named no run: the call that its run is named after */
    struct span keys;       /* likewise: those of its answer (services/runs/run_turns.h) */
    struct span asked;      /* on Responses, two hashes for each call in its answer: id and call */
    struct span asked_tool; /* and their name, if they have the same */

    struct span trace_id, parent_span_id; /* of a call, from its traceparent */
    int64_t anchor;                       /* of a call that has ended: as trace.run_anchor */
    int64_t parent;                       /* of a joined span: the id that its parent would have */
};

/* A new verdict on a call, or on the run itself (0), takes the place of the old one.
 * Given a verdict's id, this returns its call's. */
static inline int64_t run_verdict_id(int64_t call_id) {
    return -call_id - 2;
}

static inline bool run_part_is(const struct run_part *part, int flag) {
    return part->flags & flag;
}

static inline int64_t run_part_end_us(const struct run_part *part) {
    return part->start_us + MAX(part->duration_us, 0);
}

enum run_flag {
    RUN_SUCCEEDED = 1 << 0, /* as reported, or else as its last call suggests */
    RUN_WITHIN_BUDGET = 1 << 1,
    RUN_EXCLUDED_FROM_SLO = 1 << 2,
    RUN_AT_REST = 1 << 3, /* finished, or with nothing open and no tool asked for */
    RUN_EMPTY = 1 << 4,   /* no call, span or finish, so no report counts it */
    RUN_FULL = 1 << 5,    /* later parts were left out */
    RUN_TOOL_INFERRED = 1 << 6,
    RUN_WRAPPED_UP = 1 << 7, /* a limit cut it short, so it has neither failed nor succeeded */
    RUN_ANNOUNCED = 1 << 8,  /* upkeep has told its listener that the run is over */
};

struct run_summary {
    struct span id, tenant;
    struct span workflow, tier, user, model;
    struct span limit; /* the last key of `run` that it met */
    int64_t flags, status;
    int64_t start_us, end_us;
    int64_t closes_us; /* when it was finished, or when it counts as abandoned */
    int64_t time_us[RUN_TIME_COUNT];
    int64_t calls, unpriced_calls;
    int64_t last_call; /* its request id */
    int64_t success;   /* 0 or 1, as reported */
    int64_t verdict;   /* its own, or else what those on its calls come to */
    int64_t own_verdict;
    int64_t target_ms;
    double cost_usd, error_budget;
};

static inline bool run_has(const struct run_summary *run, enum run_flag flag) {
    return run->flags & flag;
}

static inline bool run_is_success(const struct run_summary *run) {
    return run_has(run, RUN_SUCCEEDED) && !run_has(run, RUN_WRAPPED_UP) &&
           run->verdict != VERDICT_WRONG;
}

/* A trace that has only the run's labels. */
void run_labels(const struct run_summary *run, struct trace *labels);

/* A part with a new id, that starts now and has nothing else. */
struct run_part run_part_new(enum run_part_kind kind);

/* Sets a call's length and its three times, from those of its stages. */
void run_part_set_times(struct run_part *call, const int64_t stage_us[STAGE_COUNT]);

/* The stored forms are tagged values (wire.h). Decoding borrows the bytes, and is false if they are
 * damaged. No bytes give a value in which nothing was observed. */
enum { RUN_RECORD_MAX = 8192 };
void run_owner_encode(const struct run_owner *owner, struct buf *out);
void run_part_encode(const struct run_part *part, struct buf *out);
void run_summary_encode(const struct run_summary *run, struct buf *out);
bool run_owner_decode(struct run_owner *owner, struct span bytes);
bool run_part_decode(struct run_part *part, struct span bytes);
bool run_summary_decode(struct run_summary *run, struct span bytes);
