/* item.h: what makes a call the item of a job. Loop thread only.
 * The job owns the item, and names it as the `origin` of a local exchange. The call fills in the
 * rest before it releases that exchange. */
#pragma once
#include "core/policy/budget/job_policy.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* After this long in a queue an item starts afresh, which lets a reload reach it. */
enum { ITEM_QUEUE_TIMEOUT_MS = 3600000 };

struct item {
    struct span job;
    struct span key;   /* the id of the key that submitted it; empty if there were none */
    bool is_bound;     /* that key was, to the job's tenant */
    bool outlives_key; /* an admin has let it go on without that key */
    bool names_model;  /* one that was configured when it was submitted */
    bool lacks_room;   /* for its result, under limits.job_storage */
    int64_t settings;  /* of its workflow, at submission or its job's last answer. Updated */

    bool was_sent;
    bool awaits_retry;   /* so nothing of it is at a provider */
    bool may_have_acted; /* on the world, so it must not be sent again */
    int64_t total_ms;    /* its max_total_ms, while that has not begun to run */
    int64_t queued_ms;   /* what max_total_ms was lengthened by */
    bool has_options;    /* its headers and body were read, and it may use its workflow */
    bool lacks_key;      /* so its job must be paused */
    enum setback setback;
    bool may_be_cause; /* of that setback */
    int64_t retry_after_ms;
    int64_t request_id, input_tokens, output_tokens, cached_tokens, reasoning_tokens;
    unsigned degraded; /* DEGRADED_BITs */
    double cost_usd;   /* NAN without a price */
    char error_code[IDENTIFIER_MAX + 1];
    const struct config *config; /* held for `approval`; the owner releases it */
    struct approval approval;
};

/* Whom a request for a job speaks for, and under what budget. Borrows the call that found it. */
struct applicant_options {
    const struct access_key *key;
    struct span tenant, workflow, user, role, run;
    struct budget budget; /* as the first item would have it */
    int64_t settings;     /* a hash of those that decide what the workflow refuses */
};

struct call;
struct api_error;

/* Reads the exchange's headers and `body` as a call would, and leaves no trace. `workflow` stands
 * in for x-pacer-workflow where that is missing. Returns NULL without memory; else a call to give
 * to item_end_vetting, and `api_error->status` is 0 unless a call would be refused. */
const struct call *item_vet(struct worker *worker, struct http_exchange *exchange, enum api api,
                            struct span body, struct span workflow,
                            struct applicant_options *options, struct api_error *api_error);
void item_end_vetting(const struct call *call); /* accepts NULL */

/* The rest is for the steps of a call. Each does nothing, or the usual, unless it is an item. */

const struct access_key *item_find_key(const struct call *call);
/* After the rules. */
void item_adjust_budget(const struct call *call, struct budget *budget);
/* False, after call_fail, for a plain call whose budget asks for a job, and for an item whose model
 * has been removed or that lacks room. */
MUST_USE bool item_or_plain_is_allowed(const struct call *call);
/* Whether it is an item that has not chosen a service tier, and the model may have the flex tier
 * when it is asked in `api`. */
bool item_may_ask_flex(const struct call *call, const struct model *model, enum api api);
/* Tells apart the answers that job.set changes. */
uint64_t item_fingerprint(const struct call *call);
void item_await_sending(const struct call *call);
void item_note_sent(const struct call *call, int64_t now);
/* While no attempt is open. In a drain it ends the call, as an item can wait on disk. */
void item_note_waiting(const struct call *call);
/* Once the call has ended. `usage` is that of its answer. */
void item_report(const struct call *call, const struct usage *usage);
