#include "services/cache/cache.h"

#include <stdlib.h>

#include "lib/base/lock.h"
#include "lib/base/memory.h"
#include "services/cache/tenant_usage.h"

enum {
    SMALL_ENTRY_BYTES = 512,
    /* Dead entries are freed a few at a time, so that nobody holds the lock for long. */
    SWEPT_PER_PUT = 4,
    FREED_PER_INVALIDATION = 4096,
};

struct entry {
    struct digest key;
    struct cache_entry *cache_entry;
    struct cache_bucket *bucket;
    struct map_node by_key, by_family; /* the second only if it has a vector */
    struct link in_bucket, swept;
};

struct cache {
    pthread_mutex_t lock;
    struct link sweep;   /* every entry, in the order of checking for expiry */
    struct link writers; /* the claims that are making an answer */
    struct map entries, families, leaders;
    struct tenant_usage tenant_usage;
};

static size_t size_of(const struct cache_entry *cache_entry) {
    return sizeof(struct entry) + cache_entry_size(cache_entry);
}

static struct entry *entry_of(struct cache *cache, const struct digest *key) {
    return MAP_FIND(&cache->entries, MAP_KEY(*key), struct entry, by_key);
}

static void forget(struct cache *cache, struct entry *entry) {
    map_remove(&cache->entries, &entry->by_key);
    map_remove(&cache->families, &entry->by_family);
    link_remove(&entry->swept);
    tenant_usage_remove(&cache->tenant_usage, entry->bucket, &entry->in_bucket,
                        size_of(entry->cache_entry));
    cache_entry_release(entry->cache_entry);
    free(entry);
}

static void forget_victim(struct cache *cache) {
    forget(cache, CONTAINER_OF(tenant_usage_victim(&cache->tenant_usage), struct entry, in_bucket));
}

static bool is_alive(const struct entry *entry, int64_t now) {
    return entry->bucket->tenant && entry->cache_entry->kept_until > now;
}

static void sweep(struct cache *cache, int64_t now) {
    struct link *link;
    for (int i = 0; i < SWEPT_PER_PUT && (link = list_shift(&cache->sweep)); i++) {
        struct entry *entry = CONTAINER_OF(link, struct entry, swept);
        if (is_alive(entry, now))
            list_append(&cache->sweep, link);
        else
            forget(cache, entry);
    }
}

struct cache *cache_new(size_t usual_limit) {
    struct cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return NULL;
    map_reserve(&cache->entries, usual_limit / SMALL_ENTRY_BYTES);
    map_reserve(&cache->families, usual_limit / SMALL_ENTRY_BYTES);
    map_reserve(&cache->tenant_usage.tenants, usual_limit / SMALL_ENTRY_BYTES / 2);
    pthread_mutex_init(&cache->lock, NULL);
    list_init(&cache->sweep);
    list_init(&cache->writers);
    list_init(&cache->tenant_usage.abandoned);
    return cache;
}

void cache_free(struct cache *cache) {
    if (!cache)
        return;
    while (cache->tenant_usage.bytes)
        forget_victim(cache);
    map_free(&cache->tenant_usage.tenants);
    map_free(&cache->entries);
    map_free(&cache->families);
    map_free(&cache->leaders);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static struct cache_entry *find(struct cache *cache, const struct digest *key, int64_t since,
                                int64_t now) {
    struct entry *entry = entry_of(cache, key);
    if (!entry || !is_alive(entry, now) || entry->cache_entry->made_at <= since)
        return NULL;
    link_remove(&entry->in_bucket);
    list_append(&entry->bucket->entries, &entry->in_bucket);
    return cache_entry_hold(entry->cache_entry);
}

struct cache_entry *cache_get(struct cache *cache, const struct digest *key, int64_t since,
                              int64_t now) {
    HOLD_LOCK(&cache->lock);
    return find(cache, key, since, now);
}

size_t cache_get_family(struct cache *cache, const struct digest *family, int64_t since,
                        int64_t now, struct cache_entry **found, size_t most) {
    size_t count = 0, steps = 2 * most; /* some may be dead */
    HOLD_LOCK(&cache->lock);
    for (struct map_node *node = map_find(&cache->families, MAP_KEY(*family));
         node && count < most && steps--; node = map_find_next(node)) {
        const struct entry *entry = CONTAINER_OF(node, struct entry, by_family);
        if (is_alive(entry, now) && entry->cache_entry->made_at > since)
            found[count++] = cache_entry_hold(entry->cache_entry);
    }
    return count;
}

static bool insert(struct cache *cache, const struct cache_key *key, struct entry *entry,
                   struct cache_entry *cache_entry) {
    *entry = (struct entry){.key = key->digest};
    entry->bucket = tenant_usage_add(&cache->tenant_usage, key->tenant, key->workflow,
                                     &entry->in_bucket, size_of(cache_entry));
    if (!entry->bucket)
        return false;
    entry->cache_entry = cache_entry_hold(cache_entry);
    map_add(&cache->entries, &entry->by_key, MAP_KEY(entry->key));
    list_append(&cache->sweep, &entry->swept);
    if (cache_entry->vector)
        map_add(&cache->families, &entry->by_family, MAP_KEY(cache_entry->family));
    return true;
}

bool cache_put(struct cache *cache, const struct cache_key *key, struct cache_entry *cache_entry,
               const struct claim *maker, size_t limit) {
    struct entry *entry =
        size_of(cache_entry) <= limit ? memory_noted(malloc(sizeof *entry)) : NULL;
    bool kept = false;
    pthread_mutex_lock(&cache->lock);
    if (!maker || !maker->was_invalidated) {
        struct entry *old = entry_of(cache, &key->digest);
        if (old)
            forget(cache, old);
        sweep(cache, cache_entry->made_at);
        if (entry && insert(cache, key, entry, cache_entry))
            entry = NULL;
        while (cache->tenant_usage.bytes > limit)
            forget_victim(cache);
        kept = entry_of(cache, &key->digest) != NULL;
    }
    pthread_mutex_unlock(&cache->lock);
    free(entry);
    return kept;
}

bool cache_remove(struct cache *cache, const struct digest *key, int64_t now) {
    HOLD_LOCK(&cache->lock);
    struct entry *entry = entry_of(cache, key);
    bool was_alive = entry && is_alive(entry, now);
    if (entry)
        forget(cache, entry);
    return was_alive;
}

static void on_flight_ended(struct task *mail) {
    struct claim *claim = CONTAINER_OF(mail, struct claim, mail);
    claim->waits = false;
    loop_post(claim->loop, claim->wake);
}

static enum claim_result join_flight(struct cache *cache, struct claim *claim) {
    struct claim *leader =
        MAP_FIND(&cache->leaders, MAP_KEY(claim->key.digest), struct claim, node);
    if (leader && !digest_equal(&leader->request, &claim->request))
        return CLAIM_CONFLICT;
    if (leader && !claim->goes_alone) {
        list_append(&leader->followers, &claim->link);
        claim->mail.run = on_flight_ended;
        claim->waits = true;
        return CLAIM_WAIT;
    }
    list_append(&cache->writers, &claim->link);
    if (!leader) {
        list_init(&claim->followers);
        claim->leads = true;
        map_add(&cache->leaders, &claim->node, MAP_KEY(claim->key.digest));
    }
    return CLAIM_LEAD;
}

enum claim_result cache_claim(struct cache *cache, struct claim *claim, int64_t since, int64_t now,
                              struct cache_entry **found) {
    if (claim->waits)
        return CLAIM_WAIT;
    pthread_mutex_lock(&cache->lock);
    *found = claim->answer ? claim->answer : find(cache, &claim->key.digest, since, now);
    claim->answer = NULL;
    enum claim_result result = *found ? CLAIM_FOUND : join_flight(cache, claim);
    pthread_mutex_unlock(&cache->lock);
    if (!*found || digest_equal(&(*found)->request, &claim->request))
        return result;
    cache_entry_release(*found);
    *found = NULL;
    return CLAIM_CONFLICT;
}

void cache_begin_alone(struct cache *cache, struct claim *claim) {
    pthread_mutex_lock(&cache->lock);
    link_remove(&claim->link);
    list_append(&cache->writers, &claim->link);
    pthread_mutex_unlock(&cache->lock);
    loop_recall(claim->loop, &claim->mail);
    claim->waits = false;
}

static void end_flight(struct cache *cache, struct claim *claim, struct cache_entry *answer,
                       bool hands_over) {
    if (!claim->leads)
        return;
    claim->leads = false;
    map_remove(&cache->leaders, &claim->node);
    for (struct link *link; (link = list_shift(&claim->followers));) {
        struct claim *follower = CONTAINER_OF(link, struct claim, link);
        follower->answer = answer ? cache_entry_hold(answer) : NULL;
        follower->goes_alone = !hands_over;
        loop_send(follower->loop, &follower->mail);
    }
}

void cache_end_flight(struct cache *cache, struct claim *claim, struct cache_entry *answer,
                      bool hands_over) {
    HOLD_LOCK(&cache->lock);
    end_flight(cache, claim, answer, hands_over);
}

void cache_release(struct cache *cache, struct claim *claim) {
    pthread_mutex_lock(&cache->lock);
    end_flight(cache, claim, NULL, true);
    link_remove(&claim->link);
    pthread_mutex_unlock(&cache->lock);
    loop_recall(claim->loop, &claim->mail);
    cache_entry_release(claim->answer);
    claim->answer = NULL;
}

static bool matches(struct span wanted, struct span name) {
    return !wanted.at || span_equal(wanted, name);
}

size_t cache_invalidate(struct cache *cache, struct span tenant, struct span workflow) {
    HOLD_LOCK(&cache->lock);
    LIST_EACH(link, &cache->writers) {
        struct claim *claim = CONTAINER_OF(link, struct claim, link);
        if (matches(tenant, claim->key.tenant) && matches(workflow, claim->key.workflow)) {
            claim->was_invalidated = true;
            end_flight(cache, claim, NULL, true);
        }
    }
    size_t count = tenant_usage_abandon(&cache->tenant_usage, tenant, workflow);
    for (int i = 0; i < FREED_PER_INVALIDATION && !list_is_empty(&cache->tenant_usage.abandoned);
         i++)
        forget_victim(cache);
    return count;
}

size_t cache_bytes(struct cache *cache) {
    HOLD_LOCK(&cache->lock);
    return cache->tenant_usage.bytes;
}

size_t cache_waiters(struct cache *cache) {
    size_t count = 0;
    HOLD_LOCK(&cache->lock);
    MAP_EACH(node, &cache->leaders)
        LIST_EACH(follower, &CONTAINER_OF(node, struct claim, node)->followers)
            count++;
    return count;
}
