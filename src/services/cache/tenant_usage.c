#include "services/cache/tenant_usage.h"

#include <stdlib.h>

#include "lib/base/memory.h"

struct holder {
    struct holder *next; /* in its bucket */
    struct link shelves;
    size_t bytes, rank; /* its place in the heap */
    size_t name_len;
    char name[];
};

#define NAME_OF(named) ((struct span){(named)->name, (named)->name_len})
#define SIZE_OF(named) (sizeof *(named) + (named)->name_len)

void holdings_init(struct holdings *h) {
    list_init(&h->abandoned);
}

void holdings_free(struct holdings *h) {
    INVARIANT(h->bytes == 0);
    free(h->heap);
}

static void place(struct holdings *h, struct holder *holder, size_t rank) {
    h->heap[rank] = holder;
    holder->rank = rank;
}

static void rerank(struct holdings *h, struct holder *holder) {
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

static struct holder **slot_of(struct holdings *h, struct span name) {
    struct holder **slot = &h->buckets[span_hash(name) % HOLDER_BUCKETS];
    while (*slot && !span_equal(NAME_OF(*slot), name))
        slot = &(*slot)->next;
    return slot;
}

static struct holder *holder_for(struct holdings *h, struct span name) {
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
    list_init(&holder->shelves);
    place(h, holder, h->count++);
    h->bytes += SIZE_OF(holder);
    return *slot = holder;
}

/* After its size has changed. One without shelves goes. */
static void review(struct holdings *h, struct holder *holder) {
    if (!list_is_empty(&holder->shelves)) {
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

static struct shelf *shelf_for(struct holdings *h, struct holder *holder, struct span name) {
    LIST_EACH(link, &holder->shelves) {
        struct shelf *shelf = CONTAINER_OF(link, struct shelf, link);
        if (span_equal(NAME_OF(shelf), name))
            return shelf;
    }
    struct shelf *shelf = memory_noted(malloc(sizeof *shelf + name.len));
    if (!shelf)
        return NULL;
    *shelf = (struct shelf){.holder = holder, .name_len = name.len};
    memcpy(shelf->name, name.at, name.len);
    list_init(&shelf->entries);
    list_append(&holder->shelves, &shelf->link);
    h->bytes += SIZE_OF(shelf);
    return shelf;
}

struct shelf *holdings_add(struct holdings *h, struct span tenant, struct span workflow,
                           struct link *entry, size_t bytes) {
    struct holder *holder = holder_for(h, tenant);
    struct shelf *shelf = holder ? shelf_for(h, holder, workflow) : NULL;
    if (shelf) {
        list_append(&shelf->entries, entry);
        shelf->count++;
        shelf->bytes += bytes;
        holder->bytes += bytes;
        h->bytes += bytes;
    }
    if (holder)
        review(h, holder);
    return shelf;
}

void holdings_remove(struct holdings *h, struct shelf *shelf, struct link *entry, size_t bytes) {
    struct holder *holder = shelf->holder;
    link_remove(entry);
    shelf->bytes -= bytes;
    h->bytes -= bytes;
    if (--shelf->count == 0) {
        link_remove(&shelf->link);
        h->bytes -= SIZE_OF(shelf);
        free(shelf);
    }
    if (holder) {
        holder->bytes -= bytes;
        review(h, holder);
    }
}

struct link *holdings_victim(const struct holdings *h) {
    if (!list_is_empty(&h->abandoned))
        return CONTAINER_OF(h->abandoned.next, struct shelf, link)->entries.next;
    if (h->count == 0)
        return NULL;
    struct shelf *largest = CONTAINER_OF(h->heap[0]->shelves.next, struct shelf, link);
    LIST_EACH(link, &h->heap[0]->shelves) {
        struct shelf *shelf = CONTAINER_OF(link, struct shelf, link);
        largest = shelf->bytes > largest->bytes ? shelf : largest;
    }
    return largest->entries.next;
}

static size_t abandon_shelves(struct holdings *h, struct holder *holder, struct span workflow) {
    size_t count = 0;
    LIST_EACH(link, &holder->shelves) {
        struct shelf *shelf = CONTAINER_OF(link, struct shelf, link);
        if (workflow.at && !span_equal(NAME_OF(shelf), workflow))
            continue;
        count += shelf->count;
        holder->bytes -= shelf->bytes;
        shelf->holder = NULL;
        link_remove(link);
        list_append(&h->abandoned, link);
    }
    review(h, holder);
    return count;
}

size_t holdings_abandon(struct holdings *h, struct span tenant, struct span workflow) {
    if (tenant.at) {
        struct holder *holder = *slot_of(h, tenant);
        return holder ? abandon_shelves(h, holder, workflow) : 0;
    }
    size_t count = 0;
    for (size_t i = 0; i < HOLDER_BUCKETS && h->count; i++) {
        for (struct holder *holder = h->buckets[i], *next; holder; holder = next) {
            next = holder->next;
            count += abandon_shelves(h, holder, workflow);
        }
    }
    return count;
}
