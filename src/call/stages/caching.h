/* caching.h: a call's part in the response cache. Private to gateway/. Loop thread only.
 * Lives in the call's arena, if the cache is on for that call, until caching_end. */
#pragma once
#include "call/shared.h"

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
    return now - call->budget.cache.ttl_ms * NS_PER_MS;
}

enum looked { LOOKUP_MISS, LOOKUP_WAIT, LOOKUP_SERVED };

/* caching.c. With LOOKUP_WAIT, ask again when woken, and by `*due` if that was lowered. */
enum looked caching_look(struct call *call, int64_t now, int64_t *due);
/* Takes the answer of the call's attempt. `*whole` is absent if that was streamed, and is replaced
 * if the cache has the rest of it. False if the two parts do not fit together. */
MUST_USE bool caching_keep(struct call *call, struct span *whole);
/* These keep what an answer's headers say with its cache entry, and say it again for a reuse. */
void caching_keep_headers(const struct call *call, struct cache_entry *parts);
void caching_restore_headers(struct call *call, const struct cache_entry *found);
/* Answers a failed call with an expired entry, if that is allowed. */
bool caching_answer_stale(struct call *call);
/* For a call that its client holds up: those who wait for it need not. */
void caching_step_aside(struct call *call);
void caching_end(struct call *call);
/* Stores a copy under the call's tenant and workflow, with the times filled in. The caller gets a
 * reference, or NULL. */
struct cache_entry *caching_put(struct call *call, const struct digest *key,
                                struct cache_entry *parts);
/* The same, for this node alone. */
struct cache_entry *caching_put_here(struct call *call, const struct digest *key,
                                     struct cache_entry *parts);

/* What the cache has under the call's `index`th key, if made after `since`. In a cluster, that is
 * what Valkey had when the call looked. The caller gets a reference, or NULL. */
struct cache_entry *caching_get(struct call *call, const struct digest *key, size_t index,
                                int64_t since, int64_t now);

/* cache_key.c. Why the caller wants nothing of this call kept, or NULL. */
const char *cache_key_objection(const struct call *call, bool *reads);
/* Why this call cannot use its workflow's cache, or NULL. */
const char *cache_key_obstacle(struct call *call, bool *reads);
/* Over the caller, the settings and the request, but for `left_out`, which may be NULL. */
MUST_USE bool cache_key_make(struct call *call, const struct jnode *left_out, struct digest *key);

/* cache_similar.c. When to be woken, or 0 once the question has its vector or will get none. */
int64_t similar_advance(struct call *call, int64_t now);
/* The caller gets a reference, or NULL. */
struct cache_entry *similar_find(struct call *call, int64_t now);
/* Fills in what lets a later question find this answer. */
void similar_describe(const struct caching *c, struct cache_entry *parts);

/* cache_inputs.c. NULL unless the request is for the vectors of a few texts. */
struct inputs *inputs_new(struct call *call);
void inputs_free(struct inputs *inputs); /* accepts NULL */
/* Their keys, in order. Returns how many. */
size_t inputs_keys(const struct inputs *inputs, const struct digest **keys);
/* Looks for those that it lacks. True, with a borrowed reply, once it has all. */
bool inputs_find(struct call *call, int64_t since, int64_t now, struct cache_entry *reply);
/* Leaves only the missing ones in the call's body. */
void inputs_narrow(struct call *call);
/* As caching_keep. `made` has what the new vectors share; NULL if they must not be stored. */
MUST_USE bool inputs_join(struct call *call, const struct cache_entry *made, struct span *whole);
