#include "core/policy/scheduler/floods.h"

#include <stdlib.h>

#include "lib/base/clock.h"

enum { MARK_MS = 10000 };

static struct caller_load *hold(struct floods *floods, struct caller_load *tenant,
                                const struct queue_entry *entry) {
    const uint64_t key[] = {entry->tenant, tenant != NULL, tenant ? entry->user : 0};
    struct caller_load *caller = MAP_FIND(&floods->callers, MAP_KEY(key), struct caller_load, node);
    if (!caller && (caller = malloc(sizeof *caller))) {
        *caller = (struct caller_load){
            .key = {key[0], key[1], key[2]}, .tenant = tenant, .weight = entry->weight};
        map_add(&floods->callers, &caller->node, MAP_KEY(caller->key));
    }
    if (caller && ++caller->entries > caller->most_entries)
        caller->most_entries = caller->entries;
    return caller;
}

static void release(struct floods *floods, struct caller_load *caller) {
    if (--caller->entries)
        return;
    map_remove(&floods->callers, &caller->node);
    free(caller);
}

static void count_protected(struct floods *floods, const struct queue_entry *entry, int change) {
    floods->protected_entries += change;
    for (struct caller_load *caller = entry->caller; caller; caller = caller->tenant)
        caller->protected_entries += change;
}

void floods_enter(struct floods *floods, struct queue_entry *entry, bool is_contested,
                  int64_t now) {
    struct caller_load *tenant = hold(floods, NULL, entry);
    if (!(entry->caller = tenant ? hold(floods, tenant, entry) : NULL)) {
        if (tenant)
            release(floods, tenant);
        return;
    }
    for (struct caller_load *caller = entry->caller; caller; caller = caller->tenant)
        if (is_contested && caller->floods_until && caller->waiting >= 2)
            caller->floods_until = clock_after_ms(now, MARK_MS);
    count_protected(floods, entry, 1);
    floods_demote(floods, entry, now);
}

void floods_leave(struct floods *floods, struct queue_entry *entry) {
    struct caller_load *user = entry->caller;
    if (!user)
        return;
    struct caller_load *tenant = user->tenant;
    if (queue_entry_is_protected(entry))
        count_protected(floods, entry, -1);
    release(floods, user);
    release(floods, tenant);
    entry->caller = NULL;
}

void floods_count_waiting(const struct queue_entry *entry, int change) {
    for (struct caller_load *caller = entry->caller; caller; caller = caller->tenant)
        caller->waiting += change;
}

/* One whose calls all yield still counts, as it may have been marked when a flood had only begun.
 */
static double share_of(const struct caller_load *caller) {
    return (double)(caller->protected_entries ? caller->protected_entries : caller->most_entries) /
           caller->weight;
}

struct extremes {
    struct caller_load *largest, *smallest;
};

/* Among the users of one tenant, or with NULL among the tenants. */
static struct extremes compare(const struct floods *floods, const struct caller_load *tenant) {
    struct extremes found = {0};
    MAP_EACH(node, &floods->callers) {
        struct caller_load *caller = MAP_ITEM(node, struct caller_load, node);
        if (caller->tenant != tenant)
            continue;
        if (caller->protected_entries &&
            (!found.largest || share_of(caller) > share_of(found.largest)))
            found.largest = caller;
        if (!found.smallest || share_of(caller) < share_of(found.smallest))
            found.smallest = caller;
    }
    return found;
}

static bool is_uneven(struct extremes found) {
    return found.largest && found.largest->protected_entries >= LEAST_FLOOD &&
           share_of(found.largest) > 2 * share_of(found.smallest);
}

static void mark(struct floods *floods, struct caller_load *flood, int64_t now) {
    MAP_EACH(node, &floods->callers) {
        struct caller_load *caller = MAP_ITEM(node, struct caller_load, node);
        if (2 * (double)caller->most_entries / caller->weight < share_of(flood))
            caller->floods_until = 0;
    }
    flood->floods_until = clock_after_ms(now, MARK_MS);
}

bool floods_mark_largest(struct floods *floods, int64_t now) {
    struct extremes tenants = compare(floods, NULL);
    if (!tenants.largest)
        return false;
    struct extremes users = compare(floods, tenants.largest);
    /* A tenant's other users need not suffer for one. */
    bool is_one_user = is_uneven(users) &&
                       (!is_uneven(tenants) ||
                        users.largest->protected_entries * 2 > tenants.largest->protected_entries);
    if (is_one_user || is_uneven(tenants))
        mark(floods, (is_one_user ? users : tenants).largest, now);
    return is_one_user || is_uneven(tenants);
}

/* One that has been preempted was part of a flood, and must not now preempt others. */
bool floods_covers(const struct queue_entry *entry, int64_t now) {
    const struct caller_load *user = entry->caller;
    return user && queue_entry_is_protected(entry) &&
           (now < MAX(user->floods_until, user->tenant->floods_until) || entry->preemptions);
}

bool floods_demote(struct floods *floods, struct queue_entry *entry, int64_t now) {
    if (!floods_covers(entry, now))
        return false;
    count_protected(floods, entry, -1);
    entry->rank = RANK_FLOOD;
    return true;
}
