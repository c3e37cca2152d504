/* run_log.h: the parts of one run in the order of their coming, and the figures that follow.
 * One thread at a time. Owns copies of its parts; a zeroed one is empty. Nothing here reads a
 * clock. Taking a part twice changes nothing, and the figures do not depend on the order. */
#pragma once
#include "core/trace/run.h"

enum { RUN_PARTS_MAX = 4096 };
/* Spans may trail a finish by this much, as apps report them in the background. */
#define RUN_GRACE_US INT64_C(2000000)

struct run_entry {
    struct run_part part;
    struct span bytes;    /* its stored form */
    struct span workflow; /* that its part names, or absent */
    bool is_own;          /* this node made it */
    bool is_shared;       /* the other nodes can read it */
    int64_t sent_at;      /* when it last left for them, or 0 */
};

struct run_log {
    struct run_entry *entries;
    size_t count, capacity, bytes;
    int64_t since_us; /* when the run before it of the same id closed, or 0 */
};

/* Whether a part is too late for a run that closes then, and so starts a new one of the same id. */
bool run_part_starts_anew(const struct run_part *part, int64_t closes_us);

enum run_taking {
    RUN_TAKEN,
    RUN_KNOWN,
    RUN_ELSEWHERE, /* it belongs to a run that this log does not hold */
    RUN_NO_ROOM,   /* or it is damaged */
};
/* Sets `*entry` for the first two. It is valid until the next change. */
enum run_taking run_log_take(struct run_log *log, struct span bytes, struct run_entry **entry);
/* For parts that are known to be distinct, and of this run. False without memory, or if damaged. */
MUST_USE bool run_log_append(struct run_log *log, struct span bytes);
void run_log_free(struct run_log *log);

/* NULL if there is none. */
const struct run_part *run_log_find(const struct run_log *log, int64_t id);
/* Borrows from the log. The workflow is "default" while no part has named one. */
struct run_owner run_log_owner(const struct run_log *log);
/* The same for one of its workflows, as the first part in that has it; absent means any. */
struct run_owner run_log_settings(const struct run_log *log, struct span workflow);
/* The workflow that owns it; absent while no part has named one. */
struct span run_log_workflow(const struct run_log *log);
/* The call that came first, or NULL. */
const struct run_part *run_log_first_call(const struct run_log *log);
/* As trace.run_anchor. All that hold a log of the run agree on it. */
int64_t run_log_anchor(const struct run_log *log);
/* Whether a call of it carried a trace id, so that the app's spans may follow. */
bool run_log_is_traced(const struct run_log *log);
/* When the user began to wait. */
int64_t run_log_start_us(const struct run_log *log);
/* When it was finished, or else when it counts as abandoned. */
int64_t run_log_closes_us(const struct run_log *log);
/* When no part is to be expected any more, so that its figures can be counted. */
int64_t run_log_settles_us(const struct run_log *log);

/* run_figures.c. A call, a span, or tool time that was inferred. */
struct run_step {
    const struct run_part *part; /* NULL if inferred */
    struct span name;            /* a model, a span's name or a tool; may be absent */
    enum run_time time;          /* TIME_MODEL for a call */
    int64_t start_us, end_us;    /* the same while it is open */
};

struct run_steps {
    struct run_step *all; /* by start; they borrow from the log */
    size_t count;
};

/* False without memory. Free `steps->all`. */
MUST_USE bool run_log_steps(const struct run_log *log, struct run_steps *steps);
/* Sets all but the id and the tenant, and borrows from the log. False without memory. */
MUST_USE bool run_log_summarize(const struct run_log *log, int64_t now_us, struct run_summary *run);
