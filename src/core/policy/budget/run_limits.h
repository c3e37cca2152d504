/* run_limits.h: whether a run can afford one more call. Pure functions.
 * A call is logged first, and then judged by the calls that stand before it. So loops and nodes
 * that agree on that order never grant the same call or dollar twice. */
#pragma once
#include "core/trace/run_log.h"

struct run_ask {
    int64_t id; /* of its open part */
    int64_t now_us;
    double least_usd;     /* for an answer of any use */
    double needed_usd;    /* for the longest answer; its part may set aside more, for retries */
    bool is_cut_off;      /* from the other nodes, so it will not hear their calls end */
    struct span workflow; /* the call's */
};

enum run_limit {
    RUN_LIMIT_TIME,
    RUN_LIMIT_CALLS,
    RUN_LIMIT_COST,
    RUN_LIMIT_REPEATS,
    RUN_LIMIT_TOOL,
    RUN_LIMIT_COUNT
};
/* "max_total_ms" and so on. */
extern const char *const run_limit_names[RUN_LIMIT_COUNT];

struct run_ruling {
    enum {
        RUN_GO,
        RUN_WAIT, /* the money that it needs is set aside for calls that are under way */
        RUN_WRAP_UP,
        RUN_REFUSE,
    } verdict;
    enum run_limit limit; /* this and the next five explain the last two verdicts */
    double used, allowed;
    bool has_wrapped_up;
    struct span workflow; /* whose limit that is; it borrows from the log */
    bool is_own_limit;    /* that is the call's workflow, and not the run's first */
    int64_t deadline_us;  /* or NONE */
    int64_t max_total_ms; /* that sets it, in this workflow: */
    struct span timed_by;
    int64_t wait_until_us; /* at the latest */
    double granted_usd;    /* NAN for no limit */
};

bool run_has_limits(const struct run_owner *owner);
/* By the limits of the run's first workflow, over all calls; and by those of the call's own
 * workflow, over the calls in that. */
struct run_ruling run_judge(const struct run_log *log, const struct run_ask *ask);

enum { RUN_WITHDRAWN_MAX = 32 };
/* The tools that have failed too often for a call in that workflow. The names borrow the log. */
size_t run_withdrawn_tools(const struct run_log *log, struct span workflow,
                           struct span names[RUN_WITHDRAWN_MAX]);
