/* dispatch.h: decides a call's attempts: route, queue, retry, hedge, fail over or give up.
 * Events go in and actions come out. It reads no clock, and sees shared state only through the
 * fleet, so the same code runs on sockets (call/attempts) and in virtual time. One thread. */
#pragma once
#include "core/api/provider_error.h"
#include "core/policy/budget/budget.h"
#include "core/policy/routing/route.h"
#include "core/policy/scheduler/queue_timeout.h"

enum { OPEN_ATTEMPTS_MAX = 3 };

enum outcome {
    OUTCOME_OPEN,
    OUTCOME_OK,
    OUTCOME_UNREACHABLE, /* nothing was written */
    OUTCOME_REFUSED,     /* the upstream reported an error */
    OUTCOME_BROKEN,
    /* The rest are pacer's doing. */
    OUTCOME_TRUNCATED,
    OUTCOME_TIMEOUT,
    OUTCOME_STALLED,
    OUTCOME_CANCELLED,
    OUTCOME_LOST,     /* to a hedge, or as one */
    OUTCOME_REJECTED, /* whole, but it failed the accept checks */
    OUTCOME_PREEMPTED,
    OUTCOME_COUNT
};

struct attempt_failure {
    enum outcome outcome;
    enum error_class class; /* with OUTCOME_REFUSED, like the status */
    int status;
    int64_t retry_after_ms; /* or NONE */
    bool forbids_retry;
    bool met_idle_close; /* a kept connection was closing as the request went out */
    bool may_have_acted; /* through a hosted tool */
    bool can_resend;     /* without an edit that was refused */
    bool was_relayed;    /* the client has part of its answer */
    bool can_resume;     /* and another attempt could repeat that */
    bool can_continue;   /* the same model could go on from where it ended */
};

enum dispatch_event_type {
    EVENT_BEGIN,
    EVENT_TIMER,
    /* One of these four must follow ACTION_SEND or ACTION_ENQUEUE at once, with its `target`. */
    EVENT_SENT,
    EVENT_QUEUED,
    EVENT_QUEUE_FULL,
    EVENT_INELIGIBLE,
    /* Of the queued target. */
    EVENT_FORECAST,
    EVENT_GRANTED,
    /* Of an `attempt`. */
    EVENT_READY, /* it has something for the client: content, or a clean end */
    EVENT_FAILED,
    EVENT_PREEMPTED, /* it has given its place back; of `failure`, the last three count */
    EVENT_ABORT,     /* the call ends, with `failure.outcome` */
};

struct dispatch_event {
    enum dispatch_event_type type;
    void *attempt; /* the caller's handle, from EVENT_SENT on */
    struct target target;
    bool streams;                    /* SENT */
    bool is_too_expensive;           /* INELIGIBLE: for the money that open attempts leave */
    struct forecast forecast;        /* FORECAST */
    size_t replica;                  /* GRANTED */
    bool has_content, passed_accept; /* READY */
    struct attempt_failure failure;
};

enum action_type {
    ACTION_SEND,
    ACTION_ENQUEUE,
    ACTION_RELEASE,  /* the target's place in a queue, or its permit */
    ACTION_TIME_OUT, /* end the attempt, and report EVENT_FAILED */
    ACTION_CANCEL,   /* end it with `outcome`, and report nothing */
    ACTION_COMMIT,   /* the attempt is the one that answers */
    ACTION_GIVE_UP,
};

enum give_up {
    GIVE_UP_EXHAUSTED, /* nothing is left to ask */
    GIVE_UP_LATE,      /* `limit` has been reached */
    GIVE_UP_HOPELESS,  /* no first token has lately come in under `least_wait` */
};

struct action {
    enum action_type type;
    struct target target;
    void *attempt;
    enum outcome outcome;
    bool was_overtaken; /* it lost to one that started later */
    bool may_linger;    /* a probe that lost may go on for the news that it was sent for: its first
                           token */
    enum give_up why;
    enum budget_key limit;
    int64_t least_wait;
};

/* One that needs an answer comes last. */
struct actions {
    size_t count;
    struct action at[OPEN_ATTEMPTS_MAX + 1];
};

struct open_attempt {
    void *attempt;
    struct target target;
    int64_t started_at;
    bool streams, is_ready, has_content;
};

struct dispatch {
    /* The caller sets these before EVENT_BEGIN, and zeroes the rest. */
    const struct budget *budget;
    struct candidates candidates; /* in the budget's order; some replicas may be barred */
    int64_t start_time;
    bool streams;    /* the upstream is asked to */
    bool has_choice; /* false if the request refers to what one replica holds */
    bool may_probe, may_hedge, high_risk;

    struct open_attempt open[OPEN_ATTEMPTS_MAX]; /* oldest first */
    size_t open_count;
    struct open_attempt committed; /* has no attempt until one has won */
    int64_t hedge_at, retries, preemptions;
    bool out_of_retry_budget;
    bool has_had_content;         /* before a preemption, or a break that is being mended */
    bool was_relayed, can_resume; /* as of the latest attempt to end */
    struct {
        struct target target;
        int64_t at;            /* 0 unless that target is waiting for its time */
        enum reason otherwise; /* for the next model, if it cannot go */
    } next;
    struct {
        struct target target;
        bool waits, has_forecast;
        bool was_refused; /* the queue was full, or too slow */
        struct forecast forecast;
        struct queue_timeout timeout;
    } queue;
    /* A look for another target, which goes on until one is sent or queued, or none is left. */
    struct {
        enum { SEARCH_OFF, SEARCH_ANY, SEARCH_WITH_ROOM, SEARCH_HEDGE } kind;
        enum reason reason;
        size_t index; /* of the next candidate, with SEARCH_WITH_ROOM */
        bool is_paid; /* from the retry budget, with SEARCH_HEDGE */
    } search;
};

/* Returns when to send EVENT_TIMER: 0 for at once, or NEVER. */
int64_t dispatch_step(struct dispatch *dispatch, const struct dispatch_event *event,
                      const struct fleet *fleet, int64_t now, struct actions *out);

/* When a probe that lingers is given up. */
int64_t dispatch_linger_until(const struct dispatch *dispatch, int64_t started_at);

/* Whether an attempt is open, queued or still to come. */
static inline bool dispatch_goes_on(const struct dispatch *d) {
    return d->open_count || d->queue.waits || d->next.at || d->search.kind;
}
