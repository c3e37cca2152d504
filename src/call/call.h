/* call.h: one call, from its request to its trace. Private to call/. Loop thread only.
 * A call owns its attempts and its arena, holds the state that it began with, and borrows the
 * exchange. Events only wake its task: driver.c alone moves it on, and frees it.
 *
 * Each part has one writer. All code gets the call as const, and the writer reaches its own part
 * through OWN. scripts/lib/floors.py checks that no two files do so for one part. */
#pragma once
#include "call/attempts/attempts.h"
#include "call/attempts/record.h"
#include "call/attempts/resend.h"
#include "call/count.h"
#include "core/api/api_error.h"
#include "core/api/codec.h"
#include "core/api/pacer_member.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/terms.h"
#include "services/upstream/provider.h"

#define OWN(call, part) (&((struct call *)(call))->part)

struct driver {
    struct task task;
    struct timer timer;
    int phase;
    unsigned stage;
    int64_t ended_at; /* once it is to settle */
    struct link lingering;
};

/* Who calls, and what its headers ask for. */
struct caller {
    const struct access_key *key; /* NULL without keys */
    const struct workflow *workflow;
    struct tenant_plan plan;
    struct span key_name, workflow_name, tenant, tier, user, role, run, job, risk, difficulty;
    struct span request_id, trace_id, parent_span_id;
    const char *cors_origin;
    int64_t deadline_ms; /* or NONE */
    bool trace_sampled, is_replay, wants_status, has_app_time;
};

struct request {
    struct span body;  /* absent once no attempt can need it */
    struct span model; /* as the body names it */
    struct request_facts facts;
    const struct digest *item_owner; /* see kept_items.h; usually NULL */
    bool is_parsed;
    bool past_is_edited; /* its tools, system prompt or earlier turns, which signatures cover */
};

/* What led to the call's budget. */
struct rules {
    bool are_known;     /* the caller may use its workflow */
    double spend_share; /* when the call arrived, like `pressed` */
    uint64_t pressed, matched;
    struct span names;
    bool by_pressure, run_limits_cost;
    const struct model *unlisted; /* the one that it names, if only the catalogue knows that */
    const struct model *requested_model; /* what `budget.models` points to, if the caller chose */
};

/* What an answer's headers say of it. */
struct answer_labels {
    struct span model, served_model, context_dropped;
    unsigned degraded;
    int64_t trimmed_tokens; /* or NONE */
    enum cache_result cache;
    double saved_usd; /* or NAN */
};

struct response {
    int status; /* NONE until the head has gone */
    bool head_went_early, content_sent;
    bool is_ready;                      /* no attempt of this call made the answer */
    const struct answer_labels *labels; /* if so */
    int64_t wrote_at;                   /* the last comment, or the request's arrival */
    int64_t answered_at;                /* 0 until the answer is whole */
};

struct relay {
    bool committed; /* the client has part of the answer, so that cannot be taken back */
    int64_t wrote_at, paused_at, client_wait_us;
};

struct ending {
    enum call_status status;
    struct api_error error; /* why it failed; the text is in the arena */
    struct span error_code;
    bool passes_error_on; /* that is the latest attempt's own error */
    bool excluded_from_slo;
    unsigned missed; /* BUDGET_BITs */
};

struct call {
    /* These never change. */
    int64_t id;
    enum api api;
    bool counting; /* it is for the API's token-counting route */
    bool compacts; /* it is for /v1/responses/compact, whose reply is no answer */
    struct worker *worker;
    struct state *state;
    const struct config *config;
    const struct budget *given_budget; /* with call_is_own, in place of rules */
    struct task *task;                 /* wakes it */
    struct arena *arena, arena_storage;

    /* driver.c. The exchange and its request are NULL once the call has settled. */
    struct driver driver;
    struct http_exchange *exchange;
    const struct http_request *http;
    /* identify.c */
    struct caller caller;
    int64_t start_time; /* in the app, if the caller tells of time spent there */
    /* budget.c */
    const struct budget *budget; /* the workflow's after its rules, tightened by request and run */
    struct rules rules;
    bool streams; /* the upstream is asked to */
    /* Each of these is written by the file of its name. */
    struct request request;
    struct count count;
    struct ending ending;

    /* stages/. An `open` is NULL unless that stage has the call in hand. */
    struct claims *idempotency;
    struct call_run {
        struct run_call *open;
        struct span id, limit;
        int64_t left_ms;    /* from the call's start to the run's deadline, or NONE */
        double granted_usd; /* or NAN */
        int64_t anchor;     /* as trace.run_anchor, once is_logged */
        bool wraps_up, is_logged;
    } run;
    struct call_experiment {
        struct pair *open; /* if its answer is to be compared with the other side's */
        int64_t unit;      /* a hash of its user, else its run, else itself */
        int64_t share_ppm; /* when it came; 0 if it is on neither side */
        bool is_candidate, wants_pair, takes_part;
    } experiment;
    struct call_quota {
        struct reservation reservation;
        bool owes_input; /* the reservation lacks it, as it may still shrink */
        bool counts_spend, is_background, is_recorded;
    } quota;
    struct call_classify {
        struct span difficulty;
        bool lacks_verdict;
    } classify;
    struct call_cache {
        struct caching *open;
        enum cache_result result;
        struct span off_reason;
        double saved_usd; /* by embeddings that were partly found, or NAN */
    } cache;
    struct call_pack {
        struct packing *open;
        int64_t trimmed_tokens; /* or NONE */
        struct span dropped;
        bool lacks_summary;
    } pack;
    struct affinity *affinity; /* NULL unless an issuer had to be looked up */

    /* attempts/ */
    struct attempt *attempt; /* attempts.c: the one that answers, or the latest to have failed */
    struct attempts attempts;
    struct plan plan;
    struct records records;
    struct resend resend;
    struct open_subrequest *subrequest;

    /* response/ */
    struct response response; /* deliver.c */
    struct relay relay;
};

/* call.c. NULL without memory. */
const struct call *call_new(struct worker *worker, struct http_exchange *exchange, enum api api,
                            bool counting, struct span body);
struct own_call;
/* Before its first step. False without memory. */
MUST_USE bool call_make_own(const struct call *call, const struct own_call *own);
void call_free(const struct call *call); /* accepts NULL */
int64_t call_unix_s(const struct call *call);
static inline bool call_generates(const struct call *call) {
    return codecs[call->api]->generates;
}
/* Whether it is a shadow or judge call: see struct own_call. */
static inline bool call_is_own(const struct call *call) {
    return call->given_budget != NULL;
}
static inline struct health *call_health(const struct call *call, const struct model *model) {
    return call->state->models[model->index];
}
static inline struct terms call_terms(const struct call *call) {
    return (struct terms){call->budget,         &call->request.facts, call_unix_s(call),
                          call_generates(call), call->streams,        call->compacts};
}
static inline struct span call_run_id(const struct call *call) {
    return call->run.id.at ? call->run.id : call->caller.run;
}
/* A JSON string's inner text, unescaped and cut to `limit` bytes, in the arena. */
struct span call_keep_text(const struct call *call, struct span inner, size_t limit);
/* What the call would cost on that model with so many tokens, at the tier, speed and region that it
 * asks for, and with no cache hit. NAN without a price. */
double call_cost_estimate(const struct call *call, const struct model *model, int64_t input,
                          int64_t output);
/* The model that the request names: a configured one, else one that stands for the name at the only
 * upstream, with the catalogue's price and limits. NULL if there is neither. */
const struct model *call_named_model(const struct call *call);
struct span call_model_name(const struct call *call, const struct model *model);
/* As they stand now, and as they would for an answer that was kept with such labels. */
struct answer_labels call_labels(const struct call *call);
struct answer_labels call_labels_of_entry(const struct call *call, const struct cache_entry *entry);
void call_label_entry(const struct call *call, struct cache_entry *entry);
/* Of all its attempts. With none, 0 for a reused answer, else NAN. */
double call_cost_usd(const struct call *call);
/* The call's attempt, unless something else was sent in place of its error. */
const struct attempt *call_answering_attempt(const struct call *call);

/* identify.c: checks the key, reads the request, and finds the workflow. `workflow` may stand in
 * for x-pacer-workflow. */
MUST_USE bool call_identify(const struct call *call, struct span workflow);

/* request.c. Sets `*user` from the body, if it is absent. */
MUST_USE bool call_request_parse(const struct call *call, struct span *user);
/* The scanned body, valid within this task. NULL, with the reason in the worker's document. */
const struct jnode *call_request_json(const struct call *call);
/* Takes the buffer, and leaves the facts as they are. False if there is no room for it. */
MUST_USE bool call_request_rewrite(const struct call *call, struct buf *body, bool edits_past);
/* Borrows the body, which may be absent. */
void call_request_set_body(const struct call *call, struct span body);
void call_request_set_facts(const struct call *call, const struct request_facts *facts);
/* Why the caller wants nothing of this call kept, or NULL. */
const char *call_cache_objection(const struct call *call, bool *reads);

/* budget.c. Gives a new call a copy of that budget; false without memory. */
MUST_USE bool call_budget_init(const struct call *call, const struct budget *budget);
/* Once the stages are through: calls whose budgets came out the same keep one copy. */
void call_budget_share(const struct call *call);
void call_budget_free(const struct call *call);
/* Takes the workflow's as it stands. */
void call_budget_begin(const struct call *call);
/* Reads what pressure rules watch, once, as the call arrives. */
void call_budget_read_pressure(const struct call *call);
/* Applies the rules, for a request of that difficulty. */
void call_budget_choose(const struct call *call, struct span difficulty);
/* The rules that hold for it now, on that side of its workflow's experiment. */
uint64_t call_match_rules(const struct call *call, bool is_candidate);
/* Sets the deadline, and lowers it and the cost to what the call's run has granted. */
void call_budget_limit(const struct call *call, int64_t total_ms);
/* Finds the model that the request names, if the budget lists none. */
MUST_USE bool call_budget_find_model(const struct call *call);
bool call_needs_difficulty(const struct call *call);
/* Whether packing applies whatever the request's size; and whether it may apply at all. */
bool call_must_pack(const struct call *call);
bool call_may_pack(const struct call *call);
/* The first limit that the call meets if no content comes. */
struct limit call_limit_before_content(const struct call *call);

/* ending.c: says why the call fails, and what to change. Those that return a bool return false. */
bool call_refuse(const struct call *call, struct api_error error);
bool call_fail(const struct call *call, enum code code, const char *format, ...) PRINTF_LIKE(3, 4);
bool call_lack_memory(const struct call *call);
/* These two add to the failure. */
void call_miss(const struct call *call, enum budget_key key);
void call_retry_after(const struct call *call, int64_t seconds);
bool explain_identifier(const struct call *call, const char *name, struct span value);
void explain_limit(const struct call *call, enum budget_key key, int64_t now);
void explain_attempt(const struct call *call, const struct attempt *attempt);
void explain_ineligible(const struct call *call, const struct model *model,
                        const struct ineligible *ineligible);
void explain_queue(const struct call *call, int64_t now);
void explain_hopeless(const struct call *call, int64_t least_wait, int64_t now);
/* For CALL_CANCELLED, CALL_TRUNCATED, or CALL_OK where something stands in for a failure. */
void call_end_as(const struct call *call, enum call_status status);
/* `missed` has the targets that the finished call did not meet. */
void call_conclude(const struct call *call, unsigned missed);

/* What settle.c tells an experiment of a call that has ended, beyond its `ending`. */
struct call_result {
    unsigned degraded; /* DEGRADED_BITs */
    bool hit_output_cap, within_budget;
    double cost_usd;            /* or NAN */
    int64_t total_us, queue_us; /* the first without the app's time */
};

/* settle.c. The time in each stage so far; returns the one that the call is in. */
enum stage settle_stages(const struct call *call, int64_t now, int64_t stage_us[STAGE_COUNT]);
/* Lets the stages go, builds the trace from the parts, and hands it on. */
void settle_call(const struct call *call, int64_t now);
