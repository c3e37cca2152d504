/* map.h: an intrusive hash table with byte strings for keys. One writer, or many readers.
 * Owns its buckets only: members and their keys are borrowed, and their owner bounds their number.
 * The hash is keyed by a secret of the process, so callers cannot choose names that collide.
 * A zeroed map is empty, and a zeroed node is in no map. A map with members must not move. */
#pragma once
#include "lib/base/span.h"

struct map_node {
    struct map_node *next, **back;
    struct span key;
};

/* An owner that brings more zeroed `buckets` than it adds members, with their `mask`, needs no
 * map_free. Their number is a power of two. */
struct map {
    struct map_node **buckets, *only; /* `only` is the bucket until there are others */
    size_t mask, count;
    bool is_fixed;
};

/* The bytes of a digest, an integer or another object without padding. */
#define MAP_KEY(object) ((struct span){(const char *)&(object), sizeof(object)})

/* Cannot fail: with no memory for more buckets, the chains get longer. A key may be added twice. */
void map_add(struct map *map, struct map_node *node, struct span key);
/* Does nothing to a node that is in no map. */
void map_remove(struct map *map, struct map_node *node);
/* The newest member with this key, or NULL. */
struct map_node *map_find(const struct map *map, struct span key);
/* The next older member with the same key, or NULL. */
struct map_node *map_find_next(const struct map_node *node);
/* The member after `node` (the first, after NULL), in no useful order. */
struct map_node *map_next(const struct map *map, const struct map_node *node);
/* Growing visits every member, so a large table that loops wait for makes its room at the start,
 * and never grows. */
void map_reserve(struct map *map, size_t count);
/* Leaves it empty and usable. Does not touch the members, which may be freed already. */
void map_free(struct map *map);
/* Differs from one process to the next. */
uint64_t map_hash(struct span key);

static inline void *map_item(const struct map_node *node, size_t offset) {
    return node ? (char *)node - offset : NULL;
}

/* As CONTAINER_OF, but NULL stays NULL. */
#define MAP_ITEM(node, type, member) ((type *)map_item(node, offsetof(type, member)))
#define MAP_FIND(map, key, type, member) MAP_ITEM(map_find(map, key), type, member)

/* The body may remove and free `node`, but no other, and may add none. */
#define MAP_EACH(node, map)                                                                        \
    for (struct map_node * (node) = map_next(map, NULL), *node##_next;                             \
         (node) && (node##_next = map_next(map, node), true); (node) = node##_next)
