/* worker.h: what the calls on one event loop share. Loop thread only.
 * Owns the pool, the two clients and the scratch space, and holds a reference to the current state.
 * Borrows the loop and the store. Scratch space is valid within one task. */
#pragma once
#include "lib/base/random.h"
#include "lib/json/scan.h"
#include "lib/net/http/pool.h"
#include "lib/net/valkey/valkey.h"
#include "services/cache/cache.h"
#include "services/cache/hasher.h"
#include "services/cache/registry.h"
#include "services/runs/runs.h"
#include "services/runtime/state.h"
#include "services/store/store.h"
#include "services/webhook/notifier.h"

struct worker {
    struct loop *loop;
    struct pool *pool;
    struct notifier *notifier;
    struct valkey *valkey; /* NULL without cluster.redis */
    struct run_host runs;
    struct link lingering; /* calls that have ended, but still watch a probe */
    struct state *state;
    const struct config *first_config; /* borrowed: no reload moves data_dir or cluster */
    struct store *store;
    struct monitor *monitor;                  /* borrowed */
    struct cache *cache, *idempotent_answers; /* borrowed */
    struct registry *registry;                /* borrowed */
    struct jobs *jobs;                        /* borrowed */
    struct hasher *hasher;
    struct engine_watch *engines; /* borrowed from the first loop, for reading only */
    size_t shard;
    struct random random;
    struct jdoc request_doc, reply_doc, translated_doc;
    int64_t request_doc_owner; /* the id of the call whose body `request_doc` describes */
    struct buf headers, output, translated;
};

MUST_USE bool worker_init(struct worker *worker, struct loop *loop, struct state *state,
                          struct store *store, size_t shard);
/* New calls use this state; open ones keep theirs. */
void worker_set_state(struct worker *worker, struct state *state);
/* Made on first use. NULL without memory. */
struct hasher *worker_hasher(struct worker *worker);
/* Gives back what a large body made the scratch space grow to. */
void worker_trim(struct worker *worker);
/* After the last call has ended. Accepts a zeroed worker. */
void worker_free(struct worker *worker);
