#include "state/idempotency.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { BUCKETS = 1 << 16, KEPT_MS = 3600000 };

struct idempotency_entry {
    struct digest key, request;
    struct idempotency_entry *next; /* in its bucket */
    struct link link;               /* its waiters while in flight; then its place by age */
    struct recording *answer;
    int64_t expires_at;
};

struct idempotency {
    pthread_mutex_t lock;
    struct link by_age;
    size_t bytes; /* of finished entries; those in flight are bounded as calls are */
    struct idempotency_entry *buckets[BUCKETS];
};

static struct span copy_to(char **at, struct span text) {
    if (!text.at)
        return text;
    struct span copy = {memcpy(*at, text.at, text.len), text.len};
    *at += text.len;
    return copy;
}

struct recording *recording_new(struct span model, struct span body) {
    struct recording *r = malloc(sizeof *r + model.len + body.len);
    if (!r)
        return NULL;
    char *at = r->bytes;
    atomic_init(&r->references, 1);

    r->model = copy_to(&at, model);
    r->body = copy_to(&at, body);
    return r;
}

void recording_release(struct recording *recording) {
    if (recording && --recording->references == 0)
        free(recording);
}

static size_t size_of(const struct recording *r) {
    return sizeof(struct idempotency_entry) + sizeof *r + r->model.len + r->body.len;
}

static struct idempotency_entry **slot_of(struct idempotency *table, const struct digest *key) {
    struct idempotency_entry **slot = &table->buckets[digest_hash(key) % BUCKETS];
    while (*slot && !digest_equal(&(*slot)->key, key))
        slot = &(*slot)->next;
    return slot;
}

static void forget(struct idempotency *table, struct idempotency_entry *entry) {
    *slot_of(table, &entry->key) = entry->next;
    recording_release(entry->answer);
    free(entry);
}

static void evict(struct idempotency *table, size_t limit, int64_t now) {
    LIST_EACH(link, &table->by_age) {
        struct idempotency_entry *entry = CONTAINER_OF(link, struct idempotency_entry, link);
        if (table->bytes <= limit && entry->expires_at > now)
            break;
        table->bytes -= size_of(entry->answer);
        link_remove(link);
        forget(table, entry);
    }
}

struct idempotency *idempotency_new(void) {
    struct idempotency *table = calloc(1, sizeof *table);
    if (table) {
        pthread_mutex_init(&table->lock, NULL);
        list_init(&table->by_age);
    }
    return table;
}

void idempotency_free(struct idempotency *table) {
    if (!table)
        return;
    evict(table, 0, NEVER);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

static enum claim_result claim_locked(struct idempotency *table, const struct digest *key,
                                      const struct digest *request, struct claim *claim,
                                      struct recording **replay) {
    struct idempotency_entry **slot = slot_of(table, key), *entry = *slot;
    if (!entry) {
        if (!(entry = malloc(sizeof *entry)))
            return CLAIM_NO_MEMORY;
        *entry = (struct idempotency_entry){.key = *key, .request = *request};
        list_init(&entry->link);
        *slot = claim->led = entry;
        return CLAIM_LEAD;
    }
    if (!digest_equal(&entry->request, request))
        return CLAIM_CONFLICT;
    if (entry->answer) {
        (*replay = entry->answer)->references++;
        return CLAIM_REPLAY;
    }
    list_append(&entry->link, &claim->link);
    claim->waits = true;
    return CLAIM_WAIT;
}

enum claim_result idempotency_claim(struct idempotency *table, const struct digest *key,
                                    const struct digest *request, struct claim *claim, int64_t now,
                                    struct recording **replay) {
    pthread_mutex_lock(&table->lock);
    evict(table, SIZE_MAX, now);
    enum claim_result result = claim_locked(table, key, request, claim, replay);
    pthread_mutex_unlock(&table->lock);
    return result;
}

static void end_flight(struct idempotency *table, struct idempotency_entry *entry,
                       struct recording *answer, size_t limit, int64_t now) {
    for (struct link *link; (link = list_shift(&entry->link));) {
        struct claim *waiter = CONTAINER_OF(link, struct claim, link);
        loop_send(waiter->loop, &waiter->mail);
    }
    entry->answer = answer;
    if (!answer || size_of(answer) > limit) {
        forget(table, entry);
        return;
    }
    entry->expires_at = clock_after_ms(now, KEPT_MS);
    list_append(&table->by_age, &entry->link);
    table->bytes += size_of(answer);
    evict(table, limit, now);
}

void idempotency_release(struct idempotency *table, struct claim *claim, struct recording *answer,
                         size_t limit, int64_t now) {
    pthread_mutex_lock(&table->lock);
    if (claim->led)
        end_flight(table, claim->led, answer, limit, now);
    link_remove(&claim->link);
    pthread_mutex_unlock(&table->lock);
    loop_recall(claim->loop, &claim->mail);
    claim->led = NULL;
    claim->waits = false;
}
