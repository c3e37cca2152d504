/* plan.h: which models a call may ask, in what order, and what it has asked so far.
 * Private to gateway/. Loop thread only. Lives in its call, with its list in the call's arena. */
#pragma once
#include "core/api/references.h"
#include "services/upstream/health.h"

struct call;
struct attempt;

/* Why an attempt starts. */
enum reason {
    REASON_FIRST,
    REASON_RETRY,
    REASON_FAILOVER,
    REASON_HEDGE,
    REASON_ESCALATION,
    REASON_RESUME,
    REASON_PROBE,
    REASON_SPILL, /* the queue for a preferred model is too slow */
    REASON_CLASSIFY,
    REASON_SUMMARY,
    REASON_EMBED,
    REASON_COUNT
};
extern const char *const reason_names[REASON_COUNT];

struct candidate {
    const struct model *model;
    size_t preference; /* its place in the budget's list */
    enum health_status health_status;
    int64_t usual_wait; /* or NONE */
    uint64_t tried;     /* a bit for each replica that has been asked */
    uint64_t barred;    /* and for each that must not be: it was silent, or is not the pinned one */
    bool passed_over;   /* it cannot serve this call */
    bool too_dear_to_hedge;
    bool was_rejected; /* its answer failed the accept checks */
};

struct target {
    const struct model *model;
    struct candidate *candidate; /* NULL for a subrequest */
    size_t replica;
    enum reason reason;
    uint64_t replicas;     /* a bit for each that would do as well */
    bool has_affinity;     /* its replica holds the prompt's prefix */
    struct permit *permit; /* its leave to go, where admission asks for one */
};

/* A target in its upstream's queue. */
struct waiting {
    struct target target; /* whose pass is NULL unless it waits */
    bool has_forecast;
    int64_t look_elsewhere_at, give_up_at, tell_at, due;
    int64_t position; /* as last seen; 0 if the queue was full */
    bool was_refused;
    bool was_in_vain; /* the call ended here */
    int64_t retry_after_s;
};

struct plan {
    struct candidate *candidates; /* in the order to try them */
    size_t count;
    uint64_t workload;          /* see health.h */
    struct references prefixes; /* of the prompt, if any candidate has replicas */
    struct affinity *affinity;  /* NULL unless an issuer had to be looked up */
    int64_t retries;
    bool out_of_retry_budget; /* the retry budget refused a repeat */
    struct waiting waiting;
    struct target retry;
    int64_t retry_at; /* 0 unless that retry is waiting for its time */
    int64_t hedge_at; /* or NEVER */
};

/* Orders the candidates and names the first target. False, after call_fail, if there is none. */
MUST_USE bool plan_make(struct call *call, int64_t now, struct target *first);
/* The first model that has not been asked. For a hedge or a spill, only one that is up and not
 * busy.
 */
MUST_USE bool plan_next_model(struct call *call, enum reason reason, int64_t now,
                              struct target *target);
/* The same model again: another replica if there is one, else any that is not barred. */
MUST_USE bool plan_same_model(struct call *call, struct candidate *candidate, enum reason reason,
                              int64_t now, struct target *target);
/* Notes that the target is being asked. */
void plan_note_asked(struct call *call, const struct target *target);
/* Narrows a target to replicas that are still up. False if its own is as good as any. */
bool plan_avoid_down_replica(struct call *call, struct target *target, int64_t now);
/* Whether a model that the workflow prefers to this one could have served the call. */
bool plan_is_failover(const struct plan *plan, const struct candidate *candidate);
#define DEGRADED_BY_ATTEMPT (DEGRADED_BIT(DEGRADED_FAILOVER) | DEGRADED_BIT(DEGRADED_COST))
/* Marks the trace with how an answer from that attempt falls short of the workflow's terms. */
void plan_mark_degraded(struct call *call, const struct attempt *attempt);
struct health *plan_health(const struct call *call, const struct model *model);
