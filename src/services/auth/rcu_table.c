#include "services/auth/rcu_table.h"

#include <sched.h>
#include <stdlib.h>

#include "lib/base/map.h"

enum { READER_GROUPS = 64, CACHE_LINE = 64, SLOTS_LEAST = 64 };

struct rcu_slots {
    size_t mask;
    struct span *_Atomic at[];
};

/* Each thread counts itself in a cache line of its own, as long as there are enough. */
static struct { _Alignas(CACHE_LINE) _Atomic int readers; } groups[READER_GROUPS];

static struct span removed; /* a search goes on past it */

_Atomic int *rcu_enter(void) {
    static _Atomic size_t threads;
    static _Thread_local _Atomic int *readers;
    if (!readers)
        readers = &groups[threads++ % READER_GROUPS].readers;
    ++*readers;
    return readers;
}

void rcu_wait(void) {
    for (size_t i = 0; i < READER_GROUPS; i++)
        while (groups[i].readers)
            sched_yield();
}

/* The member with that key, or NULL. Sets `*slot` to where it is or would go. */
static struct span *search(const struct rcu_slots *slots, struct span key, size_t *slot) {
    for (*slot = map_hash(key) & slots->mask;; *slot = (*slot + 1) & slots->mask) {
        struct span *member = slots->at[*slot];
        if (!member || (member != &removed && span_equal(*member, key)))
            return member;
    }
}

struct span *rcu_table_find(const struct rcu_table *table, struct span key) {
    const struct rcu_slots *slots = table->slots;
    size_t slot;
    return slots ? search(slots, key, &slot) : NULL;
}

struct span *rcu_table_next(const struct rcu_table *table, size_t *position) {
    const struct rcu_slots *slots = table->slots;
    while (slots && *position <= slots->mask) {
        struct span *member = slots->at[(*position)++];
        if (member && member != &removed)
            return member;
    }
    return NULL;
}

bool rcu_table_reserve(struct rcu_table *table) {
    struct rcu_slots *old = table->slots;
    if (old && table->used + 2 <= old->mask / 2)
        return true;
    size_t size = SLOTS_LEAST, position = 0, slot;
    while (size < 3 * (table->count + 2))
        size *= 2;
    struct rcu_slots *slots = calloc(1, sizeof *slots + size * sizeof slots->at[0]);
    if (!slots)
        return false;
    slots->mask = size - 1;
    for (struct span *member; (member = rcu_table_next(table, &position));) {
        search(slots, *member, &slot);
        atomic_init(&slots->at[slot], member);
    }
    table->slots = slots;
    table->used = table->count;
    rcu_wait();
    free(old);
    return true;
}

void rcu_table_put(struct rcu_table *table, struct span *member) {
    struct rcu_slots *slots = table->slots;
    size_t slot;
    if (!search(slots, *member, &slot)) {
        table->count++;
        table->used++;
    }
    slots->at[slot] = member;
}

void rcu_table_remove(struct rcu_table *table, const struct span *member) {
    struct rcu_slots *slots = table->slots;
    size_t slot;
    if (!slots || search(slots, *member, &slot) != member)
        return;
    slots->at[slot] = &removed;
    table->count--;
}

void rcu_table_free(struct rcu_table *table) {
    free(table->slots);
}
