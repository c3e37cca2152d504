/* cache.h: a call's part in the response cache. Loop thread only.
 * Lives in the call's arena, if the cache is on for that call, until the stage ends. */
#pragma once
#include "call/stages/stage.h"

struct caching {
    struct claim claim;
    bool reads; /* false for Cache-Control: no-cache */
    bool has_waited, is_making;
    struct inputs *inputs; /* for embeddings that are cached one by one */
    /* With `similar`. */
    struct digest family, vector_key;
    struct cache_entry *vector; /* of its question, or NULL */
    /* In a cluster, answers are in Valkey. The node's own cache has only what `similar` needs. */
    struct distributed_lock *remote; /* NULL on a single node */
    int64_t give_up_at, looked_remote_at;
};

/* What was made after this is fresh. */
static inline int64_t caching_since(const struct call *call, int64_t now) {
    return now - call->budget->cache.ttl_ms * NS_PER_MS;
}

/* cache.c. Stores a copy under the call's tenant and workflow, with the times filled in. The caller
 * gets a reference, or NULL. */
struct cache_entry *caching_put(const struct call *call, const struct digest *key,
                                struct cache_entry *parts);
/* The same, for this node alone. */
struct cache_entry *caching_put_here(const struct call *call, const struct digest *key,
                                     struct cache_entry *parts);

/* What the cache has under the call's `index`th key, if made after `since`. In a cluster, that is
 * what Valkey had when the call looked. The caller gets a reference, or NULL. */
struct cache_entry *caching_get(const struct call *call, const struct digest *key, size_t index,
                                int64_t since, int64_t now);

/* cache_key.c. Why this call cannot use its workflow's cache, or NULL. */
const char *cache_key_obstacle(const struct call *call, bool *reads);
/* Over the caller, the settings and the request, but for `left_out`, which may be NULL. */
MUST_USE bool cache_key_make(const struct call *call, const struct jnode *left_out,
                             struct digest *key);

/* cache_similar.c. When to be woken, or 0 once the question has its vector or will get none. */
int64_t similar_advance(const struct call *call, int64_t now);
/* The caller gets a reference, or NULL. */
struct cache_entry *similar_find(const struct call *call, int64_t now);
/* Fills in what lets a later question find this answer. */
void similar_describe(const struct caching *c, struct cache_entry *parts);

/* cache_inputs.c. NULL unless the request is for the vectors of a few texts. */
struct inputs *inputs_new(const struct call *call);
void inputs_free(struct inputs *inputs); /* accepts NULL */
/* Their keys, in order. Returns how many. */
size_t inputs_keys(const struct inputs *inputs, const struct digest **keys);
/* Looks for those that it lacks. True, with a borrowed reply, once it has all. */
bool inputs_find(const struct call *call, int64_t since, int64_t now, struct cache_entry *reply);
/* Leaves only the missing ones in the call's body. */
void inputs_narrow(const struct call *call);
/* As caching_keep. `made` has what the new vectors share; NULL if they must not be stored. */
MUST_USE bool inputs_join(const struct call *call, const struct cache_entry *made,
                          struct span *whole, double *saved_usd);
