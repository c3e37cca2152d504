/* terms.h: what a call may use, by its budget and its request alone: which models have room for it,
 * what it can afford, and the most that it can come to. Pure functions, for live calls and replayed
 * ones. Terms borrow all that they point to. */
#pragma once
#include "core/policy/budget/cost.h"
#include "core/policy/quota/quota.h"
#include "core/policy/scheduler/queue_entry.h"

/* Stands for a length that neither the call nor its model bounds. */
enum { UNBOUNDED_TOKENS = 128 * 1024 };

struct terms {
    const struct budget *budget;
    const struct request_facts *facts;
    int64_t unix_s;
    bool generates;
    bool streams;  /* the upstream is asked to */
    bool compacts; /* which takes no cap */
};

/* With no tokens yet. */
struct purchase terms_purchase(const struct terms *terms, const struct model *model);
/* In billionths of a dollar, with no cache hit. */
int64_t terms_cost(const struct terms *terms, const struct model *model, int64_t input,
                   int64_t output);
/* The longest answer under that cap, which may be NONE. */
int64_t terms_longest(const struct model *model, int64_t cap);
int64_t terms_within_cost_limit(const struct terms *terms, int64_t cost);

/* The most that one attempt on that model can use of a limit, which is what it reserves. */
struct estimate terms_most_of_attempt(const struct terms *terms, const struct model *model);
/* The same for all attempts at the answer. */
struct estimate terms_most_of_answer(const struct terms *terms, const struct model *const *models,
                                     size_t count);

/* Lowers `*cap`, the one that pacer would send or NONE, to what the money left buys. False if that
 * is too little to be of use. The money may buy more than a model takes: `highest_cap`, unless it
 * is NONE, is the most to send where nothing else bounds the answer. */
MUST_USE bool terms_afford(const struct terms *terms, const struct model *model,
                           const struct remaining_cost *remaining, int64_t highest_cap,
                           int64_t *cap, struct max_cost *max_cost);

/* Fills in what an entry for the call's answer says of its size and its budget. */
void terms_describe_entry(const struct terms *terms, int64_t start_time, struct queue_entry *entry);

typedef bool model_test(const void *context, const struct model *model);
/* Whether its context is worth a try. `may_serve` tells which of the others could take the call. */
bool terms_has_room(const struct terms *terms, const struct model *model, model_test *may_serve,
                    const void *context);
