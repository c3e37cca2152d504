#include "core/config/names.h"

bool names_reserve(struct names *names, struct arena *memory, size_t count, size_t item_size) {
    size_t buckets = (size_t)1 << (64 - __builtin_clzll(count | 1)); /* above `count` */
    *names =
        (struct names){.items = arena_array(memory, count, item_size),
                       .item_size = item_size,
                       .nodes = arena_array(memory, count, sizeof *names->nodes),
                       .map = {arena_array(memory, buckets, sizeof(void *)), .mask = buckets - 1}};
    return names->items && names->nodes && names->map.buckets;
}

const char *names_at(const struct names *names, size_t index) {
    return names->nodes[index].key.at;
}

void *names_add(struct names *names, const char *name) {
    struct named head = {name, names->count++};
    map_add(&names->map, &names->nodes[head.index], span_of(name));
    return memcpy(names->items + head.index * names->item_size, &head, sizeof head);
}

const void *names_find(const struct names *names, struct span name) {
    const struct map_node *node = map_find(&names->map, name);
    return node ? names->items + (size_t)(node - names->nodes) * names->item_size : NULL;
}
