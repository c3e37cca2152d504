/* valkey_store.h: cache entries as Valkey keeps them, for all nodes. On the client's loop.
 * One tenant's entries of one workflow are a bucket. Past a limit in bytes, the largest bucket
 * gives up what would expire first. Those that return bool do so as valkey_send. */
#pragma once
#include "lib/net/valkey/valkey.h"
#include "services/cache/cache.h"

/* A larger one would hold Valkey up for everyone. */
#define VALKEY_ENTRY_MAX (16 * MIB)

struct valkey_store {
    struct valkey *valkey;
    const char *prefix; /* of its keys */
    int64_t limit;
};

#define CACHE_NAMESPACE VALKEY_PREFIX "cache:"
#define IDEMPOTENCY_NAMESPACE VALKEY_PREFIX "replay:"
#define ISSUER_NAMESPACE VALKEY_PREFIX "issuer:"

#define VALKEY_STORE_NO_LEADER "-"

struct valkey_store_query {
    const struct digest *digests;
    size_t count;
    int64_t fresh_ms, usable_ms; /* ages: what is older than the second is not fetched */
    /* Unless all are fresh, the key's flight is led under this token, if nobody leads it. */
    struct span token; /* absent to stay out of flights */
    int64_t lead_ms;
};

bool valkey_store_look(const struct valkey_store *store, struct valkey_request *request,
                       const struct cache_key *key, const struct valkey_store_query *query);
/* These read its reply. Valkey's time, which valkey_store_put needs; 0 for no reply. */
int64_t valkey_store_asked_at(const redisReply *reply);
/* When the key's bucket was last invalidated, by that clock. 0 if not lately, or if all was fresh.
 */
int64_t valkey_store_invalidated_at(const redisReply *reply);
/* The token of the flight's leader, or empty. If that is another's, nothing was fetched. */
struct span valkey_store_leader(const redisReply *reply);
/* The caller gets a reference, or NULL. */
struct cache_entry *valkey_store_found(const redisReply *reply, size_t index, int64_t now);

/* Leads for another `lead_ms`, unless another has taken over. With 0, ends the flight. With NONE
 * too, and for a second its leader is VALKEY_STORE_NO_LEADER: there was no answer to share. */
bool valkey_store_lead(const struct valkey_store *store, const struct cache_key *key,
                       struct span token, int64_t lead_ms);

/* The reply is 1 if it was kept. It is not if an invalidation has covered it since `asked_at`,
 * which may be NONE. `request` may be NULL. */
bool valkey_store_put(const struct valkey_store *store, struct valkey_request *request,
                      const struct cache_key *key, const struct cache_entry *cache_entry,
                      int64_t asked_at);
/* The reply is 1 if there was one. */
bool valkey_store_remove(const struct valkey_store *store, struct valkey_request *request,
                         const struct cache_key *key);
/* One step of an invalidation; the first, with the cursor "0", also publishes its pattern on
 * `channel`. The pattern is a tenant, a line break and a workflow, and an empty one matches all.
 * The reply is the next cursor, which is "0" at the end, and how many entries went. */
bool valkey_store_invalidate(const struct valkey_store *store, struct valkey_request *request,
                             struct span pattern, struct span cursor, struct span channel);
