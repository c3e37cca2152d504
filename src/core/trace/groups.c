#include "core/trace/groups.h"

#include <stdlib.h>

#include "lib/base/memory.h"

struct group *groups_get(struct groups *groups, struct span key) {
    struct group *group = MAP_FIND(&groups->by_key, key, struct group, node);
    if (group || groups->count == groups->limit)
        return group;
    if (!groups->all &&
        !(groups->all = memory_noted(calloc(groups->limit, sizeof(struct group *)))))
        return NULL;
    if (!(group = memory_noted(calloc(1, sizeof *group + key.len))))
        return NULL;
    group->key = (struct span){(const char *)(group + 1), key.len};
    if (key.len)
        memcpy(group + 1, key.at, key.len);
    map_add(&groups->by_key, &group->node, group->key);
    return groups->all[groups->count++] = group;
}

void groups_free(struct groups *groups) {
    for (size_t i = 0; i < groups->count; i++) {
        aggregate_free(&groups->all[i]->aggregate);
        free(groups->all[i]);
    }
    free(groups->all);
    map_free(&groups->by_key);
    *groups = groups_with_limit(groups->limit);
}
