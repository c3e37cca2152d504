#include "services/cache/cache.h"

#include <stdlib.h>

#include "lib/base/memory.h"
#include "services/cache/tenant_usage.h"

enum {
    LEADER_BUCKETS = 1 << 14,
    BYTES_PER_BUCKET = 1024,
    /* Dead entries are freed a few at a time, so that nobody holds the lock for long. */
    SWEPT_PER_PUT = 4,
    FREED_PER_INVALIDATION = 4096,
};

struct entry {
    struct digest key;
    struct cache_entry *cache_entry;
    struct bucket *bucket;
    struct entry *next;                   /* in its bucket */
    struct entry *next_kin, **kin_points; /* in its family's bucket, if it has a vector */
    struct link shelved, swept;
};

struct cache {
    pthread_mutex_t lock;
    struct link sweep;   /* every entry, in the order of checking for expiry */
    struct link writers; /* the claims that are making an answer */
    size_t bucket_count;
    struct entry **buckets, **families;
    struct claim *leaders[LEADER_BUCKETS];
    struct tenant_usage tenant_usage;
};

static size_t size_of(const struct cache_entry *cache_entry) {
    return sizeof(struct entry) + cache_entry_size(cache_entry);
}

static struct entry **slot_of(struct cache *cache, const struct digest *key) {
    struct entry **slot = &cache->buckets[digest_hash(key) % cache->bucket_count];
    while (*slot && !digest_equal(&(*slot)->key, key))
        slot = &(*slot)->next;
    return slot;
}

static struct entry **family_of(struct cache *cache, const struct digest *family) {
    return &cache->families[digest_hash(family) % cache->bucket_count];
}

static void forget(struct cache *cache, struct entry *entry) {
    *slot_of(cache, &entry->key) = entry->next;
    if (entry->kin_points)
        *entry->kin_points = entry->next_kin;
    if (entry->next_kin)
        entry->next_kin->kin_points = entry->kin_points;
    link_remove(&entry->swept);
    tenant_usage_remove(&cache->tenant_usage, entry->bucket, &entry->shelved,
                        size_of(entry->cache_entry));
    cache_entry_release(entry->cache_entry);
    free(entry);
}

static void forget_victim(struct cache *cache) {
    forget(cache, CONTAINER_OF(tenant_usage_victim(&cache->tenant_usage), struct entry, shelved));
}

static bool is_alive(const struct entry *entry, int64_t now) {
    return entry->bucket->holder && entry->cache_entry->kept_until > now;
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
    size_t bucket_count = MIN(usual_limit / BYTES_PER_BUCKET, 16 * MIB) + 4096;
    struct cache *cache = calloc(1, sizeof *cache);
    struct entry **buckets = cache ? calloc(2 * bucket_count, sizeof(void *)) : NULL;
    if (!buckets) {
        free(cache);
        return NULL;
    }
    cache->bucket_count = bucket_count;
    cache->buckets = buckets;
    cache->families = buckets + bucket_count;
    pthread_mutex_init(&cache->lock, NULL);
    list_init(&cache->sweep);
    list_init(&cache->writers);
    tenant_usage_init(&cache->tenant_usage);
    return cache;
}

void cache_free(struct cache *cache) {
    if (!cache)
        return;
    while (cache->tenant_usage.bytes)
        forget_victim(cache);
    tenant_usage_free(&cache->tenant_usage);
    pthread_mutex_destroy(&cache->lock);
    free(cache->buckets);
    free(cache);
}

static struct cache_entry *find(struct cache *cache, const struct digest *key, int64_t since,
                                int64_t now) {
    struct entry *entry = *slot_of(cache, key);
    if (!entry || !is_alive(entry, now) || entry->cache_entry->made_at <= since)
        return NULL;
    link_remove(&entry->shelved);
    list_append(&entry->bucket->entries, &entry->shelved);
    return cache_entry_hold(entry->cache_entry);
}

struct cache_entry *cache_get(struct cache *cache, const struct digest *key, int64_t since,
                              int64_t now) {
    pthread_mutex_lock(&cache->lock);
    struct cache_entry *found = find(cache, key, since, now);
    pthread_mutex_unlock(&cache->lock);
    return found;
}

size_t cache_get_family(struct cache *cache, const struct digest *family, int64_t since,
                        int64_t now, struct cache_entry **found, size_t most) {
    size_t count = 0, steps = 2 * most; /* other families may share the bucket */
    pthread_mutex_lock(&cache->lock);
    for (struct entry *entry = *family_of(cache, family); entry && count < most && steps--;
         entry = entry->next_kin) {
        struct cache_entry *cache_entry = entry->cache_entry;
        if (digest_equal(&cache_entry->family, family) && is_alive(entry, now) &&
            cache_entry->made_at > since)
            found[count++] = cache_entry_hold(cache_entry);
    }
    pthread_mutex_unlock(&cache->lock);
    return count;
}

static bool insert(struct cache *cache, const struct cache_key *key, struct entry *entry,
                   struct cache_entry *cache_entry) {
    *entry = (struct entry){.key = key->digest};
    entry->bucket = tenant_usage_add(&cache->tenant_usage, key->tenant, key->workflow,
                                     &entry->shelved, size_of(cache_entry));
    if (!entry->bucket)
        return false;
    entry->cache_entry = cache_entry_hold(cache_entry);
    *slot_of(cache, &key->digest) = entry;
    list_append(&cache->sweep, &entry->swept);
    if (cache_entry->vector) {
        entry->kin_points = family_of(cache, &cache_entry->family);
        entry->next_kin = *entry->kin_points;
        if (entry->next_kin)
            entry->next_kin->kin_points = &entry->next_kin;
        *entry->kin_points = entry;
    }
    return true;
}

bool cache_put(struct cache *cache, const struct cache_key *key, struct cache_entry *cache_entry,
               const struct claim *maker, size_t limit) {
    struct entry *entry =
        size_of(cache_entry) <= limit ? memory_noted(malloc(sizeof *entry)) : NULL;
    bool kept = false;
    pthread_mutex_lock(&cache->lock);
    if (!maker || !maker->was_invalidated) {
        struct entry *old = *slot_of(cache, &key->digest);
        if (old)
            forget(cache, old);
        sweep(cache, cache_entry->made_at);
        if (entry && insert(cache, key, entry, cache_entry))
            entry = NULL;
        while (cache->tenant_usage.bytes > limit)
            forget_victim(cache);
        kept = *slot_of(cache, &key->digest) != NULL;
    }
    pthread_mutex_unlock(&cache->lock);
    free(entry);
    return kept;
}

bool cache_remove(struct cache *cache, const struct digest *key, int64_t now) {
    pthread_mutex_lock(&cache->lock);
    struct entry *entry = *slot_of(cache, key);
    bool was_alive = entry && is_alive(entry, now);
    if (entry)
        forget(cache, entry);
    pthread_mutex_unlock(&cache->lock);
    return was_alive;
}

static struct claim **leader_of(struct cache *cache, const struct digest *key) {
    struct claim **slot = &cache->leaders[digest_hash(key) % LEADER_BUCKETS];
    while (*slot && !digest_equal(&(*slot)->key.digest, key))
        slot = &(*slot)->next;
    return slot;
}

static void on_flight_ended(struct task *mail) {
    struct claim *claim = CONTAINER_OF(mail, struct claim, mail);
    claim->waits = false;
    loop_post(claim->loop, claim->wake);
}

static enum claim_result join_flight(struct cache *cache, struct claim *claim) {
    struct claim **slot = leader_of(cache, &claim->key.digest), *leader = *slot;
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
        claim->next = NULL;
        *slot = claim;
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
    *leader_of(cache, &claim->key.digest) = claim->next;
    for (struct link *link; (link = list_shift(&claim->followers));) {
        struct claim *follower = CONTAINER_OF(link, struct claim, link);
        follower->answer = answer ? cache_entry_hold(answer) : NULL;
        follower->goes_alone = !hands_over;
        loop_send(follower->loop, &follower->mail);
    }
}

void cache_end_flight(struct cache *cache, struct claim *claim, struct cache_entry *answer,
                      bool hands_over) {
    pthread_mutex_lock(&cache->lock);
    end_flight(cache, claim, answer, hands_over);
    pthread_mutex_unlock(&cache->lock);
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
    pthread_mutex_lock(&cache->lock);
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
    pthread_mutex_unlock(&cache->lock);
    return count;
}

size_t cache_bytes(struct cache *cache) {
    pthread_mutex_lock(&cache->lock);
    size_t bytes = cache->tenant_usage.bytes;
    pthread_mutex_unlock(&cache->lock);
    return bytes;
}
