/* cluster.h: this node's place among those that share a Valkey: its heartbeat, the secret, the
 * leases on limits, its share of each upstream, and invalidations of its own caches.
 * Owns one thread with a loop and a client of its own, so that no call's loop pays for any of it.
 * Holds the state, and borrows the cache. Main thread, but for the last two functions. */
#pragma once
#include "lib/net/io/loop.h"
#include "services/runtime/state.h"

struct cluster;

/* Follows the channel prefix. A message is a tenant, a line break and a workflow; empty is all. */
#define INVALIDATIONS_CHANNEL "invalidations"

struct invalidator {
    void (*run)(void *context, struct span tenant, struct span workflow); /* absent is all */
    void *context;
};

/* Before the ledger is restored. Sets `commons->cluster`. */
struct cluster *cluster_new(struct state *state, struct invalidator invalidator,
                            struct error *error);
/* Once it is, and before the first call. Waits until Valkey has answered, or is found down. */
MUST_USE bool cluster_start(struct cluster *cluster, struct error *error);
/* Before any call uses the new state. Accepts NULL. */
void cluster_set_state(struct cluster *cluster, struct state *state);
/* After the last call: reports what is left, and gives this node's shares back. Accepts NULL. */
void cluster_free(struct cluster *cluster);

bool cluster_is_down(const struct cluster *cluster); /* accepts NULL */
int64_t cluster_node_count(const struct cluster *cluster);
