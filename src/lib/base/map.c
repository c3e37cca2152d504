#include "lib/base/map.h"

#include <endian.h>
#include <stdlib.h>
#include <sys/random.h>

#include "lib/base/random.h"

#define PRIME ((UINT64_C(1) << 61) - 1)

enum { BUCKETS_LEAST = 16, BUCKETS_MAX = 1 << 24, WORD_BYTES = 7 };

static uint64_t secret;

__attribute__((constructor)) static void choose_secret(void) {
    INVARIANT(getentropy(&secret, sizeof secret) == 0);
    secret %= PRIME;
}

/* (hash + word) * secret, modulo the prime but for a small multiple of it. */
static inline uint64_t step(uint64_t hash, uint64_t word) {
    __uint128_t product = (__uint128_t)(hash + word) * secret;
    uint64_t sum = ((uint64_t)product & PRIME) + (uint64_t)(product >> 61);
    return (sum & PRIME) + (sum >> 61);
}

/* A polynomial, taken at a secret point: no set of keys collides but by chance. */
uint64_t map_hash(struct span key) {
    uint64_t hash = step(0, key.len), word;
    for (; key.len > WORD_BYTES; key = span_after(key, WORD_BYTES)) {
        memcpy(&word, key.at, sizeof word);
        hash = step(hash, le64toh(word) << 8 >> 8);
    }
    for (word = 0; key.len;)
        word = word << 8 | (unsigned char)key.at[--key.len];
    return random_next(&(struct random){step(hash, word)});
}

static struct map_node *first_in(const struct map *map, size_t bucket) {
    return map->buckets ? map->buckets[bucket] : map->only;
}

static void put_first(struct map_node **bucket, struct map_node *node) {
    if ((node->next = *bucket))
        node->next->back = &node->next;
    node->back = bucket;
    *bucket = node;
}

static void grow(struct map *map, size_t count) {
    size_t size = BUCKETS_LEAST;
    while (size < count && size < BUCKETS_MAX)
        size *= 2;
    struct map_node **buckets = size > map->mask + 1 ? calloc(size, sizeof(void *)) : NULL;
    if (!buckets)
        return;
    for (size_t i = 0; i <= map->mask; i++) {
        struct map_node *reversed = NULL, *node, *next; /* so that the newest is first again */
        for (node = first_in(map, i); node; node = next) {
            next = node->next;
            put_first(&reversed, node);
        }
        for (node = reversed; node; node = next) {
            next = node->next;
            put_first(&buckets[map_hash(node->key) & (size - 1)], node);
        }
    }
    free(map->buckets);
    *map = (struct map){.buckets = buckets, .mask = size - 1, .count = map->count};
}

void map_reserve(struct map *map, size_t count) {
    grow(map, count);
    map->is_fixed = map->buckets != NULL;
}

void map_add(struct map *map, struct map_node *node, struct span key) {
    if (++map->count > map->mask && !map->is_fixed)
        grow(map, map->count);
    node->key = key;
    put_first(map->buckets ? &map->buckets[map_hash(key) & map->mask] : &map->only, node);
}

void map_remove(struct map *map, struct map_node *node) {
    if (!node->back)
        return;
    if ((*node->back = node->next))
        node->next->back = node->back;
    node->back = NULL;
    map->count--;
}

static struct map_node *first_with(struct map_node *node, struct span key) {
    while (node && !span_equal(node->key, key))
        node = node->next;
    return node;
}

struct map_node *map_find(const struct map *map, struct span key) {
    return map->count ? first_with(first_in(map, map_hash(key) & map->mask), key) : NULL;
}

struct map_node *map_find_next(const struct map_node *node) {
    return first_with(node->next, node->key);
}

struct map_node *map_next(const struct map *map, const struct map_node *node) {
    struct map_node *next = node ? node->next : first_in(map, 0);
    for (size_t i = node ? map_hash(node->key) & map->mask : 0; !next && i < map->mask;)
        next = first_in(map, ++i);
    return next;
}

void map_free(struct map *map) {
    free(map->buckets);
    *map = (struct map){0};
}
