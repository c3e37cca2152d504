/* record.h: what each attempt of a call did and used, kept after the attempt is freed.
 * Loop thread only. The list is in the call's arena. */
#pragma once
#include "core/api/rate_headers.h"
#include "core/policy/budget/cost.h"
#include "core/policy/routing/route.h"
#include "services/quota/ledger_batch.h"

struct attempt;
struct call;

struct attempt_record {
    const struct model *model;
    size_t replica;
    enum reason reason;
    const char *outcome; /* NULL, with all below, until it is closed */
    int64_t started_at, content_at, ended_at, retry_after_ms;
    int http_status;
    struct usage usage;
    struct cost cost;
    int64_t wasted_input, wasted_output; /* tokens that preemption cost; not in `usage` or `cost` */
    bool was_unstarted;                  /* it was preempted in the engine's queue */
    struct span open_id; /* of a background response whose usage has not been seen */
    int64_t rate_limits[RATE_UNIT_COUNT]; /* a minute, as its reply's head gave them; or 0 */
};

struct records {
    struct attempt_record *at;
    size_t count, subrequests; /* which come first */
};

/* Gives a new attempt its record. False if there is no room left. */
MUST_USE bool record_open(struct attempt *attempt);
void record_note_rates(const struct attempt *attempt, const struct reported_rates *rates);
/* An attempt that is still open counts as lost: it is a probe that goes on. */
void record_close(const struct attempt *attempt);
/* For an answer that is to go on: the attempt that ends it is billed for all. Closing the record
 * again takes that back. */
void record_defer_bill(const struct attempt *attempt);
/* What the tokens that preemption wasted cost the operator. */
double record_wasted_usd(const struct call *call, const struct attempt_record *record);
/* Enters that in the ledger, under no tenant. */
void records_book_waste(const struct call *call);
/* Without that. */
double records_spent_usd(const struct call *call);
/* Sets the ledger's figures of one attempt, but for USED_CALLS. Any thread. */
void record_fill_entry(struct ledger_entry *entry, const struct usage *usage, struct cost cost);
