/* route.h: which of a call's models, and which replica, to ask next. Pure: what all calls share is
 * reached through a `struct fleet`. Times are monotonic nanoseconds. */
#pragma once
#include "core/policy/routing/speed.h"
#include "lib/base/random.h"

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
    /* After a preemption. */
    REASON_CONTINUE,
    REASON_RESTART,
    /* The rest are subrequests. */
    REASON_CLASSIFY,
    REASON_SUMMARY,
    REASON_EMBED,
    REASON_COUNT
};
extern const char *const reason_names[REASON_COUNT];

#define REPLICA_BIT(replica) (UINT64_C(1) << (replica))
#define ALL_REPLICAS UINT64_MAX

struct candidate {
    const struct model *model;
    size_t preference; /* its place in the budget's list */
    enum health_status health_status;
    int64_t usual_wait; /* or NONE */
    uint64_t tried;     /* the replicas that have been asked */
    uint64_t barred;    /* those that must not be: they were silent, or are not the pinned one */
    uint64_t favoured;  /* those to ask first, while they are up: they issued its signatures */
    bool is_ineligible; /* it cannot serve this call */
    bool too_expensive_to_hedge;
    bool was_rejected; /* its answer failed the accept checks */
};

struct candidates {
    struct candidate *at; /* in the order to try them */
    size_t count;
};
#define CANDIDATE_EACH(one, list)                                                                  \
    for (struct candidate * (one) = (list)->at; (one) < (list)->at + (list)->count; (one)++)

struct target {
    const struct model *model;
    struct candidate *candidate; /* NULL for a subrequest */
    size_t replica;
    enum reason reason;
    bool has_affinity;     /* its replica holds the prompt's prefix */
    bool continues;        /* from the partial answer of the attempt before */
    uint64_t replicas;     /* those that would do as well */
    struct permit *permit; /* the fleet's, where its scheduler asks for one */
};

/* The state that calls share, as one call sees it: locked when live, plain in virtual time. */
struct fleet {
    const void *context;
    struct random *random;
    struct health_view (*health)(const struct fleet *, const struct model *, int64_t now);
    /* At one replica, or with NONE at the model's whole upstream. */
    int64_t (*in_flight)(const struct fleet *, const struct model *, int replica);
    /* The replica that was last sent this prompt's prefix, or NONE. */
    int (*warm_replica)(const struct fleet *, const struct model *);
    /* These two grant one call in each cooldown. The first returns a replica, or NONE. */
    int (*claim_replica_probe)(const struct fleet *, const struct model *, int64_t now);
    bool (*claim_speed_probe)(const struct fleet *, const struct model *, int64_t now);
    /* True if the target may go now. It may set the permit, and choose another of `replicas`. */
    bool (*try_admit)(const struct fleet *, struct target *, int64_t now);
    /* Takes one from the retry budget. */
    bool (*spend_retry)(const struct fleet *, int64_t now);
};

/* Draws the order of those that have a weight, within their places. None of them is preferred. */
void route_draw(const struct candidates *list, const struct budget *budget, struct random *random);
/* Sets each candidate's health. `elapsed` is the call's time so far. Returns the least wait for
 * first content that any has had lately, or NONE. */
int64_t route_judge(const struct candidates *list, const struct budget *budget, bool streams,
                    int64_t elapsed, const struct fleet *fleet, int64_t now);
/* Whether this call is the one to try a preferred model or replica that is under suspicion. */
MUST_USE bool route_claim_probe(const struct candidates *list, const struct fleet *fleet,
                                int64_t now, struct target *target);
/* By health, and among equals as they were. `target`, if not NULL, keeps its candidate. */
void route_sort(const struct candidates *list, struct target *target);

/* A replica that has not been asked if there is one, else any that is not barred. For a hedge or a
 * spill, only one that is unasked, up and not busy. */
MUST_USE bool route_to(struct candidate *candidate, enum reason reason, const struct fleet *fleet,
                       int64_t now, struct target *target);
/* The same, at the first model that has not been asked. */
MUST_USE bool route_to_next(const struct candidates *list, enum reason reason,
                            const struct fleet *fleet, int64_t now, struct target *target);
/* Moves a target to replicas that are still up. False if its own is as good as any. */
bool route_avoid_down_replica(struct target *target, const struct fleet *fleet, int64_t now);
/* Whether a model that the workflow prefers to this one could have served the call. */
bool route_is_failover(const struct candidates *list, const struct candidate *candidate);
