/* attempts.h: carries out dispatch's actions on sockets, and tells it what happens there.
 * Loop thread only. Lives in its call, and owns the open attempts until the call adopts one. */
#pragma once
#include "call/attempts/attempt.h"
#include "call/attempts/marks.h"
#include "call/attempts/plan.h"
#include "core/api/prefix.h"

struct attempts {
    struct dispatch dispatch;
    int64_t due;           /* for EVENT_TIMER */
    struct attempt *probe; /* it lost to a hedge, and is left to reach its first token */
    bool has_started, ended_in_queue;
    unsigned degraded;                /* DEGRADED_BITs of the call's attempt */
    int64_t told_position, tell_at;   /* of the `queued` status */
    int64_t prepared_at, admitted_at; /* 0 until then */
    int64_t requeued_ns;              /* that it waited after preemptions */
    int64_t continued_ns;             /* that attempts took whose answer another went on with */
    int64_t in_flight, queue_depth;   /* at its first choice, or NONE */
    struct kept_marks prompt;
};

enum attempts_news { ATTEMPTS_WAIT, ATTEMPTS_WON, ATTEMPTS_FAILED /* after call_fail */ };

/* Starts the first attempt, or queues for it. False, after call_fail, if no model can serve. */
MUST_USE bool attempts_start(const struct call *call, int64_t now);
/* Takes in what has arrived, and does what is due. With ATTEMPTS_WAIT, call it again by `*due`. */
enum attempts_news attempts_advance(const struct call *call, int64_t *due);
/* For a winner that has failed. ATTEMPTS_WON if another attempt continues its stream. */
enum attempts_news attempts_recover(const struct call *call, int64_t now);
/* Notes how the answer of the call's attempt falls short, by what is known of it so far. */
void attempts_mark_degraded(const struct call *call);
/* Records an attempt that has ended, and learns from it. */
void attempts_retire(struct attempt *attempt);
/* Ends all that is open. */
void attempts_end(const struct call *call, enum outcome outcome);
/* Follows the probe that lost. Returns when to be woken, or NEVER once there is none. */
int64_t attempts_watch_probe(const struct call *call);

/* learn.c: tells the model's health what an attempt shows. */
void learn_first_content(struct attempt *attempt);
void learn_end(struct attempt *attempt);
void learn_subrequest(const struct attempt *attempt, bool had_its_time);
