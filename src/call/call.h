/* call.h: one call, from its request to its trace. Private to gateway/. Loop thread only.
 * A call owns its attempts and its arena, holds the state that it began with, and borrows the
 * exchange. Events only wake its task: driver.c alone changes its phase, and alone frees it. */
#pragma once
#include "call/attempts/attempt.h"
#include "call/attempts/plan.h"
#include "call/attempts/resend.h"
#include "call/stages/count.h"
#include "core/api/api_error.h"
#include "lib/net/http/http_server.h"

enum phase {
    PHASE_PREPARE,
    PHASE_JOIN,     /* another call with its Idempotency-Key is in flight */
    PHASE_ENTER,    /* its run may have to grant it first */
    PHASE_CLASSIFY, /* a light model is judging its difficulty */
    PHASE_LOOK_UP,  /* in the cache, where the same call may be in flight */
    PHASE_PACK,
    PHASE_COUNT, /* another thread is counting its input; then back to packing */
    PHASE_START,
    PHASE_AWAIT,   /* a place in the queue, first content from any attempt, or the time to retry */
    PHASE_RELAY,   /* one attempt has won; its answer is passed on, or held until whole */
    PHASE_DELIVER, /* all is written, but the client has not taken it yet */
    PHASE_SETTLE,
    PHASE_LINGER, /* only a probe is left */
    PHASE_ENDED,
};

enum { OPEN_ATTEMPTS_MAX = 3 };

struct call {
    struct task task;
    enum phase phase;
    struct worker *worker;
    struct http_exchange *exchange; /* NULL once settled */
    struct attempt *attempt;        /* the one that answers, or the latest to have failed */
    struct attempt *subrequest;     /* a request of pacer's own */
    struct open_subrequest *open_subrequest; /* and what it takes to make that again */
    struct attempt *probe; /* it lost a hedge, and is left to reach its first token */
    struct timer timer;
    int64_t start_time, paused_at;
    int64_t wrote_at; /* the last write to the client, or the request's arrival */
    bool head_sent, head_went_early, committed, wants_status;
    struct budget budget; /* the workflow's, after its rules, tightened by the request */

    struct state *state;
    const struct config *config;
    const struct workflow *workflow;
    const struct http_request *request;
    struct span body; /* absent once no attempt can need it */
    struct arena arena;
    enum api api;
    bool counting;
    bool compacts; /* it is for /v1/responses/compact, whose reply is no answer */
    struct request_facts facts;
    struct count count;
    bool past_is_edited; /* its tools, system prompt or earlier turns, to which signatures are bound
                          */
    const struct model *unlisted; /* the one that it names, if only the catalogue knows that */
    const struct model *requested_model; /* what `budget.models` points to, if the caller chose */

    const struct access_key *key; /* NULL without keys */
    struct reservation reservation;
    bool owes_input;    /* the reservation lacks it, as it may still shrink */
    double spend_share; /* when the call arrived */
    struct span requested_name;
    const char *cors_origin;
    int64_t deadline_ms; /* from the request, or NONE */
    bool has_app_time;
    uint64_t pressed; /* the rules under pressure when the call arrived */
    uint64_t matched_rules;
    int64_t prepared_at, admitted_at, answered_at;

    struct run_call *run; /* NULL outside a run */
    struct packing *packing;
    struct plan plan;
    struct resend resend;
    struct attempt *open_attempts[OPEN_ATTEMPTS_MAX]; /* open and without content, oldest first */
    size_t open_attempt_count;
    struct claim *claim;     /* to its Idempotency-Key, or NULL */
    struct buf recorded;     /* the answer, while the claim leads */
    struct caching *caching; /* NULL while the cache is off */
    struct link lingering;

    struct api_error api_error; /* why it failed; the text is in the arena */
    bool passes_error_on;       /* that is the latest attempt's own error */
    struct trace_attempt *booked;
    struct trace trace;
};

/* call.c */
struct call *call_new(struct worker *worker, struct http_exchange *exchange, enum api api);
void call_free(struct call *call);
/* The scanned body, valid within this task. NULL, with the reason in the worker's document. */
const struct jnode *call_request_json(struct call *call);
/* A JSON string's inner text, unescaped and cut to `limit` bytes, in the arena. */
struct span call_keep_text(struct call *call, struct span inner, size_t limit);
/* These record why the call fails, in the trace too. call_fail returns false. */
void call_refuse(struct call *call, struct api_error api_error);
bool call_fail(struct call *call, enum code code, const char *format, ...) PRINTF_LIKE(3, 4);
/* Sets what a purchase depends on, but for its tokens. */
struct purchase call_purchase(const struct call *call, const struct model *model);
/* What the call would cost on that model with so many tokens, at the tier, speed and region that it
 * asks for, and with no cache hit. NAN without a price. */
double call_cost_estimate(const struct call *call, const struct model *model, int64_t input,
                          int64_t output);
/* The model that the request names: a configured one, else one that stands for the name at the only
 * upstream, with the catalogue's price and limits. NULL if there is neither. */
const struct model *call_named_model(const struct call *call);
struct span call_model_name(const struct call *call, const struct model *model);
/* Makes it the call's `attempt`, and frees the one before. */
void call_adopt(struct call *call, struct attempt *attempt);

/* identify.c: reads the request, and sets the labels and the workflow. */
MUST_USE bool call_identify(struct call *call);

/* access.c. This sets the tenant and the tier, even if it refuses the headers that name them. */
MUST_USE bool access_name_caller(struct call *call);
bool access_refuse_workflow(struct call *call);
MUST_USE bool access_may_use(const struct call *call, const struct model *model,
                             struct ineligible *ineligible);

/* reservation.c: reserves the call's likely use under its limits, or fails it. In a cluster it may
 * be false with reservation_is_pending instead: ask again when woken. */
MUST_USE bool reservation_take(struct call *call);
/* Once the request is as it will be sent: reserves an input that was left out, or fails the call.
 * It may wait likewise. */
MUST_USE bool reservation_take_input(struct call *call);
/* Once no attempt is to come; later calls do nothing. It goes before the response's last write, as
 * the client's next call may reach another loop right after that. */
void reservation_settle(struct call *call);
bool reservation_is_pending(const struct call *call);
bool reservation_counts_spend(const struct call *call);
/* The largest share used of the tenant's and the whole bill's limits, if a rule asks. Else 0. */
double reservation_spend_share(const struct call *call);

/* effective_budget.c. What pressure rules watch is read once, as the call arrives. */
void effective_budget_read_pressure(struct call *call);
/* Applies the rules. Again once the difficulty is known. */
void effective_budget_choose(struct call *call);
bool effective_budget_need_difficulty(const struct call *call);
/* Finds the model that the request names, if the budget lists none. */
MUST_USE bool effective_budget_find_model(struct call *call);
/* That, and checks the input's size. */
MUST_USE bool effective_budget_check(struct call *call);

/* classify.c: when to be woken, or 0 once the difficulty is set. */
int64_t classify_advance(struct call *call, int64_t now);

/* idempotency.c: the call's part in an Idempotency-Key. */
enum idempotency { IDEMPOTENCY_NO, IDEMPOTENCY_WAIT, IDEMPOTENCY_SENT, IDEMPOTENCY_REFUSED };
enum idempotency idempotency_claim(struct call *call);
void idempotency_release(struct call *call);

/* explain.c: each calls call_fail, with a message that says what to change. */
void explain_limit(struct call *call, enum budget_key key, int64_t now);
void explain_ineligible(struct call *call, const struct model *model,
                        const struct ineligible *ineligible);
void explain_queue(struct call *call, int64_t now);
void explain_attempt(struct call *call, const struct attempt *attempt);

/* learn.c: tells the shared state what an attempt showed. */
void learn_first_content(struct attempt *attempt);
void learn_end(struct attempt *attempt);

void learn_subrequest(const struct attempt *attempt, bool had_its_time);

/* fallback.c: answers a failed call with the workflow's fallback_reply, if that is allowed. */
bool fallback_answer(struct call *call);

/* settle.c. The stages so far; returns the one that the call is in. */
enum stage settle_stages(const struct call *call, int64_t now, int64_t stage_us[STAGE_COUNT]);
/* Gives a new attempt its place in the trace. False if there is none left. */
MUST_USE bool settle_open_attempt_record(struct call *call, struct attempt *attempt);
void settle_attempt(struct attempt *attempt);
double settle_spent_usd(const struct call *call);

void settle_call(struct call *call);
