/* spending.h: one node's part of an experiment's max_usd. Each shadow or judge call reserves the
 * most that it can cost, within a lease that the node has taken in the database.
 * Plain data, for one thread at a time. Amounts are billionths of a dollar. */
#pragma once
#include "lib/base/base.h"

enum expense { EXPENSE_SHADOW, EXPENSE_JUDGE, EXPENSE_COUNT };

struct spending {
    int64_t cap;   /* max_usd, or NONE */
    int64_t lease; /* what `spent` and `held` may come to */
    int64_t spent, held;
    int64_t open;       /* calls */
    bool is_last;       /* there was no more to lease */
    bool has_run_out;   /* and what is left was too little for a call */
    int64_t last_lease; /* at that moment */
    int64_t wanted, wanted_at;
    bool has_paid[EXPENSE_COUNT];
    int64_t largest[EXPENSE_COUNT]; /* cost so far, in case a provider counts more than expected */
};

struct grant {
    enum { GRANT_WAIT, GRANT_WHOLE, GRANT_PART, GRANT_NONE } answer;
    int64_t amount;
};

/* With GRANT_PART the call must be held to the amount. */
struct grant spending_reserve(struct spending *s, enum expense expense, int64_t most, int64_t now);
/* Once for each grant. `cost` is NONE if nothing was sent. `fell_short` if the call needed more
 * than the part that it was granted. */
void spending_settle(struct spending *s, enum expense expense, struct grant grant, int64_t cost,
                     bool fell_short);

/* The lease to ask for now. Gives up at once what it has beyond that. */
int64_t spending_plan(struct spending *s, int64_t now);
/* Once the lease is on record. */
void spending_renew(struct spending *s, int64_t asked, int64_t granted);
