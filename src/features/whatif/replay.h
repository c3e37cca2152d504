/* replay.h: one pass of a period's calls through a gateway that runs in virtual time. It reads the
 * traces as it goes, so it holds only the calls that are open or about to arrive. On the
 * connection's thread. Times are nanoseconds. */
#pragma once
#include "core/policy/routing/retry_budget.h"
#include "features/whatif/fate.h"
#include "features/whatif/recorded.h"

/* What a replay saw at one upstream, over all of its passes. */
struct site_use {
    double sent, load; /* `load` sums the requests that each found at its replica */
    int64_t most_running;
};

struct replay_plan {
    struct history *history;
    const struct config *config; /* NULL for each call's own */
    const struct whatif_change *change;
    size_t run;
    struct whatif_sample *samples; /* by feature.index */
    struct site_use *uses;         /* by site.index */
    uint64_t engines; /* a bit for each site whose engine runs; at the others, attempts are drawn */
};

/* False if it held too many calls at once, lacked memory, or was cancelled. */
MUST_USE bool replay_run(const struct replay_plan *plan, struct error *error);

/* The rest is for the parts of a replay. */

struct replay {
    struct replay_plan plan;
    int64_t now;
    struct heap_node *wakeups;
    struct timelines timelines;
    struct gateway *gateways[EPOCHS_MAX], *latest_gateway;
    struct replica_engine *engines[SITES_MAX]; /* CONFIG_REPLICAS_MAX each, once one is used */
    struct provider_rates *rates[SOURCES_MAX];
    struct prefixes *prefixes;
    struct ledger *ledger;
    struct link held; /* calls that wait for others to give back some of a limit */
    struct closed_loop *loops[CALLERS_MAX];
    struct map runs;
    struct link idle_runs; /* the oldest first */
    struct retry_budget retry_budget;
    int64_t queued, open_calls, waiting_in_loops;
    /* After either, or a cancel, every call ends at once. */
    bool lacks_memory, is_overrun;
};

/* `at` may be NEVER. */
void replay_wake_at(struct replay *replay, struct wakeup *wakeup, int64_t at);
/* Notes a lack of memory. */
void *replay_alloc(struct replay *replay, size_t size);

static inline bool replay_has_failed(const struct replay *replay) {
    return replay->lacks_memory || replay->is_overrun || history_is_cancelled(replay->plan.history);
}

static inline bool replay_runs_engine(const struct replay *replay, const struct site *site) {
    return replay->plan.engines >> site->index & 1;
}

/* Adds a finished call to its sample, and gives that; or NULL for one that is kept apart. */
struct whatif_sample *replay_count(struct replay *replay, const struct feature *feature,
                                   const struct trace *trace);

/* In traffic.c. Adds and drops calls of a batch, which are in order of arrival, to make `factor`
 * times the traffic, and has each arrive. */
void traffic_start(struct replay *replay, struct recorded **calls, size_t count, double factor);
/* How many calls stand for one. */
uint64_t traffic_copies(const struct replay *replay, int64_t id, double factor);
