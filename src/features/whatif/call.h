/* call.h: the parts of a replay that stand in for a gateway's sockets, locks and clock. Each
 * decision is made by the code that makes it for a live call. Private to this folder; one thread.
 * A call frees itself once it has ended. Times are nanoseconds of virtual time. */
#pragma once

#include "features/whatif/replay.h"
#include "services/quota/ledger.h"
#include "services/runtime/pressure.h"
#include "services/runtime/terms.h"
#include "services/upstream/admission.h"
#include "services/upstream/health.h"

enum { OPEN_CALLS_MAX = 100000 };

/* A scheduler, in place of an admission. */
struct queue {
    struct scheduler scheduler;
    struct replay *replay; /* NULL in one that is not used */
    const struct upstream *upstream;
    const struct site *site; /* or NULL */
    struct link running;     /* the attempts that it granted */
    struct wakeup tick;
    int64_t changed_at, published_at, polled_at;
};

struct model_state {
    const struct source *source; /* NULL if it has no history */
    struct health *health;
    struct queue *queue;
};

struct upstream_state {
    struct queue queue; /* for all its models, if they share one */
    int64_t in_flight, replica_in_flight[CONFIG_REPLICAS_MAX];
};

/* What the calls under one configuration share. Like a live one, it takes over the state of the
 * upstreams that it has in common with the one before. */
struct gateway {
    struct replay *replay;
    const struct config *config;
    struct model_state *models;           /* by model.index */
    struct queue *queues;                 /* likewise, for a model that has its own */
    struct upstream_state *own_upstreams; /* those of the next that it did not take over */
    struct upstream_state **upstreams;    /* by upstream.index */
    struct pressure **pressures;          /* by workflow.index */

    struct map unlisted; /* models that callers have named */
    struct arena memory;
};

/* One replica of an upstream that is an engine. */
struct replica_engine {
    struct engine engine; /* whose times are by the clock */
    const struct engine_clock *clock;
    struct wakeup wakeup;
    struct site_use *use;
    bool is_ready;
};

/* A call's permit. */
struct place {
    struct permit permit;
    struct queue *queue;
    struct replayed_call *call;
    struct replayed_attempt *attempt; /* NULL until it is sent */
};

struct replayed_attempt {
    struct wakeup wakeup;
    struct link link; /* in its queue's `running` */
    struct replayed_call *call;
    struct target target;
    const struct source *source;
    struct replica_engine *engine; /* NULL where its fate gives its times */
    struct sequence sequence;
    int64_t reaches_engine_at; /* 0 unless it is on its way there */
    struct fate fate;
    struct max_cost max_cost;
    int64_t cached;
    int64_t earlier_tokens; /* of the answer that it continues */
    bool hits_cap, was_overtaken, is_committed;
    enum outcome outcome;
    int64_t started_at, content_at, ended_at; /* 0 until then */
    /* The scheduler sees the tokens of a reply that the call takes whole. */
    bool is_watched;
    int64_t watched_from;
    int64_t first_token_at, last_token_at; /* NEVER until they are known */
    struct usage usage;                    /* once it has ended */
    double cost_usd;
};

enum limit_answer { LIMIT_FITS, LIMIT_WAITS, LIMIT_REFUSES };

enum call_phase { PHASE_RUN, PHASE_LIMITS, PHASE_DISPATCH, PHASE_RELAY, PHASE_ENDED };

struct replayed_call {
    struct wakeup wakeup;
    struct link held;
    struct replay *replay;
    struct gateway *gateway;
    struct recorded *recorded;
    enum call_phase phase;
    struct random random;
    uint64_t seed, workload;
    int64_t start_time, leaves_at;

    const struct workflow *workflow;
    struct span tier;
    struct tier limits; /* that tier's, or the tenant's own */
    struct budget budget;
    const struct model *named;
    struct request_facts facts;
    struct terms terms;
    struct length length; /* of its answer if nothing cuts it */
    struct reservation reservation;
    bool wraps_up;
    struct references prefixes;

    struct dispatch dispatch;
    struct candidate candidates[CONFIG_CANDIDATES_MAX];
    int64_t due;
    struct replayed_attempt *attempt, *probe; /* the latest to win or fail; one that lost */
    unsigned used_own;                        /* a bit for each of the recorded attempts */
    size_t attempt_count;
    int64_t prepared_at, admitted_at, content_at;
    int64_t wasted_input, wasted_output;
    bool was_relayed, was_too_expensive;
    double spent_usd, preempted_usd; /* the second is outside its limits */

    enum call_status status;
    unsigned missed;
    bool is_excluded;
    bool is_unknown;
    const struct source *drawn_from;
};

/* gateway.c */
/* Made at first use. NULL without memory. */
struct gateway *gateway_for(struct replay *replay, const struct recorded *call);
void gateway_free(struct gateway *gateway); /* accepts NULL */
/* As call_named_model. */
const struct model *gateway_named_model(struct gateway *gateway, struct span name);
uint64_t gateway_pressure(struct gateway *gateway, const struct workflow *workflow);
struct fleet gateway_fleet(struct replayed_call *call);

static inline struct model_state *state_of(const struct replayed_call *call,
                                           const struct model *model) {
    return &call->gateway->models[model->index];
}

/* queue.c */
MUST_USE bool queue_init(struct queue *queue, struct replay *replay,
                         const struct upstream *upstream);
void queue_configure(struct queue *queue, const struct config *config,
                     const struct upstream *upstream);
bool queue_try(struct replayed_call *call, struct target *target);
MUST_USE bool queue_enqueue(struct replayed_call *call, struct target *target);
/* With what its reply will report. */
void queue_note_sent(struct replayed_attempt *attempt, const struct reported_rates *rates);
void queue_note_first_token(struct replayed_attempt *attempt);
/* `end` is NULL if nothing was sent. Accepts a NULL permit. */
void queue_leave(struct permit *permit, const struct queue_entry_end *end);

static inline struct place *place_of(struct permit *permit) {
    return CONTAINER_OF(permit, struct place, permit);
}

/* engines.c */
/* False without memory. */
bool engines_send(struct replayed_attempt *attempt, int64_t prompt_tokens);
void engines_cancel(struct replayed_attempt *attempt);
/* Brings one replica up to the present. NULL if nothing was ever sent there. */
const struct engine *engines_look(struct replay *replay, const struct site *site, size_t index);
void engines_free(struct replay *replay);

/* rates.c */
/* May turn its fate into a 429. Gives what its reply reports. */
struct reported_rates rates_charge(struct replayed_attempt *attempt);
void rates_free(struct replay *replay);

/* run_calls.c */
/* Has a call with a `run` arrive in its turn; `at` is the time for a run's first. */
void run_calls_add(struct replay *replay, struct recorded *call, int64_t at);
/* Lowers the call's budget to what its run has left. */
enum limit_answer run_calls_judge(struct replayed_call *call);
/* `call` is NULL if it was never made. */
void run_calls_end_call(struct replay *replay, struct recorded *recorded,
                        const struct replayed_call *call);
void run_calls_free(struct replay *replay);

/* prefixes.c */
void prefixes_mark(struct replayed_call *call);
int prefixes_warm_replica(const struct replayed_call *call, const struct upstream *upstream);
/* Returns how many of the prompt's tokens that replica has cached, and notes that it has them all.
 */
int64_t prefixes_send(const struct replayed_attempt *attempt);
void prefixes_free(struct prefixes *prefixes); /* accepts NULL */

/* loops.c */
/* Finds the call's closed loop, if it is part of one. In order of arrival. */
void loops_note(struct replay *replay, struct recorded *call, const struct trace *trace);
/* Has it arrive in its turn. */
void loops_add(struct replay *replay, struct recorded *call);
void loops_end_call(struct replay *replay, const struct recorded *call);

/* limits.c */
enum limit_answer limits_reserve(struct replayed_call *call, bool is_free);
void limits_settle(struct replayed_call *call);
double limits_spend_share(const struct replayed_call *call);

/* attempt.c */
/* Whether its tokens come one by one, as pacer asks for a stream from an engine that it schedules.
 */
bool replayed_attempt_is_watched(const struct replayed_call *call, const struct model *model);
/* What would become of one that has not been sent yet. */
enum preemption replayed_attempt_first_preemption(const struct replayed_call *call,
                                                  const struct model *model);
/* Takes the target's permit. `cap` may be NONE. NULL without memory. */
struct replayed_attempt *replayed_attempt_new(struct replayed_call *call,
                                              const struct target *target, int64_t cap);
/* Those that it has written so far. */
int64_t replayed_attempt_tokens(const struct replayed_attempt *attempt);
enum preemption replayed_attempt_preemption(const struct replayed_attempt *attempt);
void replayed_attempt_end(struct replayed_attempt *attempt, enum outcome outcome);
void replayed_attempt_free(struct replayed_attempt *attempt); /* accepts NULL */

/* With those of the answer that it continues. */
static inline int64_t replayed_attempt_all_tokens(const struct replayed_attempt *attempt) {
    return attempt->earlier_tokens + replayed_attempt_tokens(attempt);
}

static inline bool replayed_attempt_is_ready(const struct replayed_attempt *attempt) {
    return attempt->outcome == OUTCOME_OK || attempt->content_at;
}

/* learn.c */
void replayed_attempt_learn_start(const struct replayed_attempt *attempt);
/* Returns whether it should slow the whole upstream. */
bool replayed_attempt_learn_refusal(const struct replayed_attempt *attempt);
void replayed_attempt_learn_end(const struct replayed_attempt *attempt);

/* attempts.c. Each moves the call's phase on, and gives the time at which it is next due. */
int64_t replayed_attempts_start(struct replayed_call *call);
int64_t replayed_attempts_advance(struct replayed_call *call);
void replayed_attempts_end(struct replayed_call *call, enum outcome outcome);

/* call.c */
void call_arrive(struct replay *replay, struct wakeup *arrival);
/* Ends its phases. `key` is the limit that it broke, or NONE. */
void call_finish(struct replayed_call *call, enum call_status status, int key, bool is_excluded);

/* outcome.c */
void call_report(struct replayed_call *call);
