#include "core/trace/groups.h"

#include <stdlib.h>

#include "lib/base/memory.h"

static bool make_room(struct groups *groups) {
    size_t slot_count = 2;
    while (slot_count < 2 * groups->limit)
        slot_count *= 2;
    groups->slots = memory_noted(calloc(slot_count + groups->limit, sizeof(struct group *)));
    if (!groups->slots)
        return false;
    groups->slot_count = slot_count;
    groups->all = groups->slots + slot_count;
    return true;
}

static struct group *group_new(struct span key) {
    struct group *group = memory_noted(calloc(1, sizeof *group + key.len));
    if (!group)
        return NULL;
    if (key.len)
        memcpy(group + 1, key.at, key.len);
    group->key = (struct span){(const char *)(group + 1), key.len};
    return group;
}

struct group *groups_get(struct groups *groups, struct span key) {
    if (!groups->slots && !make_room(groups))
        return NULL;
    size_t mask = groups->slot_count - 1, at = span_hash(key) & mask;
    for (; groups->slots[at]; at = (at + 1) & mask) {
        if (span_equal(groups->slots[at]->key, key))
            return groups->slots[at];
    }
    struct group *group = groups->count < groups->limit ? group_new(key) : NULL;
    if (group)
        groups->slots[at] = groups->all[groups->count++] = group;
    return group;
}

void groups_free(struct groups *groups) {
    for (size_t i = 0; i < groups->count; i++) {
        aggregate_free(&groups->all[i]->aggregate);
        free(groups->all[i]);
    }
    free(groups->slots);
    *groups = groups_with_limit(groups->limit);
}
