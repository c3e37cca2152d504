#include "services/cache/tenant_usage.h"

#include <stdlib.h>

#include "lib/base/memory.h"

struct holder {
    struct holder *next; /* in its bucket */
    struct link store;
    size_t bytes, rank; /* its place in the heap */
    size_t name_len;
    char name[];
};

#define NAME_OF(named) ((struct span){(named)->name, (named)->name_len})
#define SIZE_OF(named) (sizeof *(named) + (named)->name_len)

void tenant_usage_init(struct tenant_usage *h) {
    list_init(&h->abandoned);
}

void tenant_usage_free(struct tenant_usage *h) {
    INVARIANT(h->bytes == 0);
    free(h->heap);
}

static void place(struct tenant_usage *h, struct holder *holder, size_t rank) {
    h->heap[rank] = holder;
    holder->rank = rank;
}

static void rerank(struct tenant_usage *h, struct holder *holder) {
    size_t at = holder->rank;
    for (; at && h->heap[(at - 1) / 2]->bytes < holder->bytes; at = (at - 1) / 2)
        place(h, h->heap[(at - 1) / 2], at);
    for (size_t child; (child = 2 * at + 1) < h->count; at = child) {
        child += child + 1 < h->count && h->heap[child + 1]->bytes > h->heap[child]->bytes;
        if (h->heap[child]->bytes <= holder->bytes)
            break;
        place(h, h->heap[child], at);
    }
    place(h, holder, at);
}

static struct holder **slot_of(struct tenant_usage *h, struct span name) {
    struct holder **slot = &h->buckets[span_hash(name) % HOLDER_BUCKETS];
    while (*slot && !span_equal(NAME_OF(*slot), name))
        slot = &(*slot)->next;
    return slot;
}

static struct holder *holder_for(struct tenant_usage *h, struct span name) {
    struct holder **slot = slot_of(h, name);
    if (*slot)
        return *slot;
    if (h->count == h->capacity) {
        struct holder **grown =
            memory_noted(reallocarray(h->heap, 2 * h->count + 16, sizeof(void *)));
        if (!grown)
            return NULL;
        h->heap = grown;
        h->capacity = 2 * h->count + 16;
    }
    struct holder *holder = memory_noted(malloc(sizeof *holder + name.len));
    if (!holder)
        return NULL;
    *holder = (struct holder){.name_len = name.len};
    memcpy(holder->name, name.at, name.len);
    list_init(&holder->store);
    place(h, holder, h->count++);
    h->bytes += SIZE_OF(holder);
    return *slot = holder;
}

/* After its size has changed. One without Valkey store goes. */
static void review(struct tenant_usage *h, struct holder *holder) {
    if (!list_is_empty(&holder->store)) {
        rerank(h, holder);
        return;
    }
    struct holder *last = h->heap[--h->count];
    if (last != holder) {
        last->rank = holder->rank;
        rerank(h, last);
    }
    *slot_of(h, NAME_OF(holder)) = holder->next;
    h->bytes -= SIZE_OF(holder);
    free(holder);
}

static struct bucket *bucket_for(struct tenant_usage *h, struct holder *holder, struct span name) {
    LIST_EACH(link, &holder->store) {
        struct bucket *bucket = CONTAINER_OF(link, struct bucket, link);
        if (span_equal(NAME_OF(bucket), name))
            return bucket;
    }
    struct bucket *bucket = memory_noted(malloc(sizeof *bucket + name.len));
    if (!bucket)
        return NULL;
    *bucket = (struct bucket){.holder = holder, .name_len = name.len};
    memcpy(bucket->name, name.at, name.len);
    list_init(&bucket->entries);
    list_append(&holder->store, &bucket->link);
    h->bytes += SIZE_OF(bucket);
    return bucket;
}

struct bucket *tenant_usage_add(struct tenant_usage *h, struct span tenant, struct span workflow,
                                struct link *entry, size_t bytes) {
    struct holder *holder = holder_for(h, tenant);
    struct bucket *bucket = holder ? bucket_for(h, holder, workflow) : NULL;
    if (bucket) {
        list_append(&bucket->entries, entry);
        bucket->count++;
        bucket->bytes += bytes;
        holder->bytes += bytes;
        h->bytes += bytes;
    }
    if (holder)
        review(h, holder);
    return bucket;
}

void tenant_usage_remove(struct tenant_usage *h, struct bucket *bucket, struct link *entry,
                         size_t bytes) {
    struct holder *holder = bucket->holder;
    link_remove(entry);
    bucket->bytes -= bytes;
    h->bytes -= bytes;
    if (--bucket->count == 0) {
        link_remove(&bucket->link);
        h->bytes -= SIZE_OF(bucket);
        free(bucket);
    }
    if (holder) {
        holder->bytes -= bytes;
        review(h, holder);
    }
}

struct link *tenant_usage_victim(const struct tenant_usage *h) {
    if (!list_is_empty(&h->abandoned))
        return CONTAINER_OF(h->abandoned.next, struct bucket, link)->entries.next;
    if (h->count == 0)
        return NULL;
    struct bucket *largest = CONTAINER_OF(h->heap[0]->store.next, struct bucket, link);
    LIST_EACH(link, &h->heap[0]->store) {
        struct bucket *bucket = CONTAINER_OF(link, struct bucket, link);
        largest = bucket->bytes > largest->bytes ? bucket : largest;
    }
    return largest->entries.next;
}

static size_t abandon_valkey_store(struct tenant_usage *h, struct holder *holder,
                                   struct span workflow) {
    size_t count = 0;
    LIST_EACH(link, &holder->store) {
        struct bucket *bucket = CONTAINER_OF(link, struct bucket, link);
        if (workflow.at && !span_equal(NAME_OF(bucket), workflow))
            continue;
        count += bucket->count;
        holder->bytes -= bucket->bytes;
        bucket->holder = NULL;
        link_remove(link);
        list_append(&h->abandoned, link);
    }
    review(h, holder);
    return count;
}

size_t tenant_usage_abandon(struct tenant_usage *h, struct span tenant, struct span workflow) {
    if (tenant.at) {
        struct holder *holder = *slot_of(h, tenant);
        return holder ? abandon_valkey_store(h, holder, workflow) : 0;
    }
    size_t count = 0;
    for (size_t i = 0; i < HOLDER_BUCKETS && h->count; i++) {
        for (struct holder *holder = h->buckets[i], *next; holder; holder = next) {
            next = holder->next;
            count += abandon_valkey_store(h, holder, workflow);
        }
    }
    return count;
}
