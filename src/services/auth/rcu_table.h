/* rcu_table.h: a hash table that one thread changes while any may read it, with no lock.
 * Readers look inside RCU_READ, and copy what they need. The writer frees a member only after it
 * has left the table and rcu_wait has returned. Owns its slots; a member is a borrowed span, which
 * is its key and lives inside its owner. A zeroed table is empty. */
#pragma once
#include <stdatomic.h>

#include "lib/base/span.h"

struct rcu_table {
    struct rcu_slots *_Atomic slots;
    size_t count, used; /* the writer's; the second takes in the slots of removed members */
};

_Atomic int *rcu_enter(void);
static inline void rcu_leave(_Atomic int *const *readers) {
    atomic_fetch_sub_explicit(*readers, 1, memory_order_release);
}
/* Until the end of the enclosing block, which must be short. */
#define RCU_READ()                                                                                 \
    __attribute__((cleanup(rcu_leave), unused)) _Atomic int *const rcu_readers = rcu_enter()

/* Needs no RCU_READ. */
static inline bool rcu_table_is_unused(const struct rcu_table *table) {
    return !atomic_load_explicit(&table->slots, memory_order_relaxed);
}
/* NULL if there is none. */
struct span *rcu_table_find(const struct rcu_table *table, struct span key);
/* The next member from `*position` on, which starts at 0; or NULL. The writer may remove members
 * meanwhile. A reader may miss some, or see one twice, while the table grows. */
struct span *rcu_table_next(const struct rcu_table *table, size_t *position);

/* The rest is for the writer. Returns once no reader can still see what was removed. */
void rcu_wait(void);
/* Makes room for two more members. False without memory. */
MUST_USE bool rcu_table_reserve(struct rcu_table *table);
/* Takes the place of any member with the same key. */
void rcu_table_put(struct rcu_table *table, struct span *member);
/* Does nothing if another has taken its place. */
void rcu_table_remove(struct rcu_table *table, const struct span *member);
void rcu_table_free(struct rcu_table *table);
