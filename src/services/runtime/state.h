/* state.h: a configuration, joined to what the loops have learned about the things that it names.
 * Any thread. A state is counted by those who use it, and holds its configuration.
 * Its records are shared with the state before a reload, wherever they are about the same thing. */
#pragma once
#include <stdatomic.h>

#include "core/policy/routing/retry_budget.h"
#include "lib/net/valkey/valkey_server.h"
#include "services/auth/auth.h"
#include "services/quota/ledger.h"
#include "services/runtime/pressure.h"
#include "services/upstream/account_rates.h"
#include "services/upstream/admission.h"
#include "services/upstream/credentials/signer.h"
#include "services/upstream/engine_traits.h"
#include "services/upstream/health.h"
#include "services/upstream/prefix_affinity.h"

struct upstream_load {
    _Atomic int references;
    struct admission *admission;
    _Atomic int64_t in_flight;     /* of callers, which is what pressure rules watch */
    _Atomic int64_t own_in_flight; /* shadow and judge calls */
    _Atomic int64_t replica_in_flight[CONFIG_REPLICAS_MAX];
    struct engine_traits engine;
};

/* What no configuration names, so every state shares. */
struct commons {
    _Atomic int references;
    pthread_mutex_t retry_budget_lock;
    struct retry_budget retry_budget;
    struct digest secret; /* set before the first call; read it through commons_secret */
    const struct digest *_Atomic agreed_secret; /* among the nodes, or NULL */
    const struct digest *_Atomic stored_secret; /* in PostgreSQL, or NULL; it counts first */
    struct valkey_server *valkey;               /* NULL without cluster.redis */
    struct cluster *cluster;                    /* likewise; borrowed */
    struct prefix_affinity *prefixes;           /* where each prompt prefix went last */
    struct ledger *ledger;
    struct background *background;   /* borrowed */
    struct experiments *experiments; /* borrowed */
    struct credentials *credentials;
    struct runs *runs;
    struct key_index *keys;
};

static inline const struct digest *commons_secret(const struct commons *commons) {
    const struct digest *stored = commons->stored_secret, *agreed = commons->agreed_secret;
    return stored ? stored : agreed ? agreed : &commons->secret;
}

struct state {
    _Atomic int64_t references;
    const struct config *config;
    struct commons *commons;
    struct auth auth;
    struct upstream_load **upstreams; /* by upstream.index */
    struct health **models;           /* by model.index */
    struct admission **admissions;    /* likewise: its upstream's, or its own for learned limits */
    struct account_rates **rates;     /* likewise; NULL unless its upstream has_accounts */
    struct pressure **workflows;      /* by workflow.index; NULL without pressure rules */
};

/* `previous` may be NULL. The caller holds the one reference. NULL without memory. */
struct state *state_new(const struct config *config, const struct state *previous);
struct state *state_hold(struct state *state);
void state_release(struct state *state); /* accepts NULL */

/* The retry budget: each call earns, and each retry or hedge spends. */
void state_earn_retries(struct state *state, int64_t now);
bool state_spend_retry(struct state *state, int64_t now);

/* At the upstreams that a budget's calls can go to, from all nodes. */
struct demand {
    int64_t queued, in_flight;
};
struct demand state_demand(const struct state *state, const struct budget *budget);

/* store_open, with what the ledger and runs add to it. */
struct store *state_open_store(const struct location *location, const struct retention *retention,
                               size_t shards, struct error *error);
