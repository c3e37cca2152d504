/* cache.h: entries by key, with single-flight: the first call that misses leads, and the others
 * wait for its answer. Any thread, behind a short lock.
 * It holds a reference to each cache entry, in memory only, and within a limit in bytes. Past that,
 * the tenant that holds the most gives up what it has not used for longest. */
#pragma once
#include "lib/base/map.h"
#include "lib/net/io/loop.h"
#include "services/cache/cache_entry.h"

/* The digest alone finds an entry. The names say whose it is, and must not be absent. */
struct cache_key {
    struct digest digest;
    struct span tenant, workflow;
};

/* One call's part in making an answer. Lives in the call, as must the key's names.
 * Zeroed, but for the first four members. */
struct claim {
    struct loop *loop;
    struct task *wake; /* posted when the wait is over: claim again */
    struct cache_key key;
    struct digest request; /* one that differs under the same key is a conflict; may stay zero */

    bool waits;
    struct task mail;
    /* The cache's own, under its lock. */
    struct link link; /* among the writers, or its leader's followers */
    struct link followers;
    struct map_node node; /* among the leaders */
    struct cache_entry *answer;
    bool leads, goes_alone, was_invalidated;
};

enum claim_result {
    CLAIM_LEAD, /* make the answer */
    CLAIM_WAIT,
    CLAIM_FOUND,
    CLAIM_CONFLICT
};

struct cache;

/* `usual_limit` only sizes its tables. NULL without memory. */
struct cache *cache_new(size_t usual_limit);
void cache_free(struct cache *cache); /* accepts NULL */

/* These give the caller a reference to what they find. It was made after `since`. */
struct cache_entry *cache_get(struct cache *cache, const struct digest *key, int64_t since,
                              int64_t now);
enum claim_result cache_claim(struct cache *cache, struct claim *claim, int64_t since, int64_t now,
                              struct cache_entry **found);
/* The newest of a family, up to `most`. Returns how many. */
size_t cache_get_family(struct cache *cache, const struct digest *family, int64_t since,
                        int64_t now, struct cache_entry **found, size_t most);

/* Starts making an answer that nobody waits for. A claim that waited stops waiting. */
void cache_begin_alone(struct cache *cache, struct claim *claim);
/* Takes a reference of its own, and replaces what the key had. False if it is not kept: it does not
 * fit, or `maker` (which may be NULL) began before an invalidation that covers it. */
bool cache_put(struct cache *cache, const struct cache_key *key, struct cache_entry *cache_entry,
               const struct claim *maker, size_t limit);
/* Ends a leader's flight; it may still put. The followers get `answer`. Without one, one of them
 * leads next if `hands_over`, and otherwise each goes alone. */
void cache_end_flight(struct cache *cache, struct claim *claim, struct cache_entry *answer,
                      bool hands_over);
/* Ends any claim, on its loop's thread. A leader hands over. */
void cache_release(struct cache *cache, struct claim *claim);

/* Whether there was one. */
bool cache_remove(struct cache *cache, const struct digest *key, int64_t now);
/* Drops entries, and the answers that are being made for them. An absent name matches all.
 * Returns how many entries went. */
size_t cache_invalidate(struct cache *cache, struct span tenant, struct span workflow);
size_t cache_bytes(struct cache *cache);
/* The calls that wait for a leader on this node. */
size_t cache_waiters(struct cache *cache);
