#include "core/tokens/lexicon.h"

#include <stdlib.h>

enum { HEAD_BYTES = 8 };

/* Most tokens fit in the head, so a lookup touches one cache line. */
struct lexicon_slot {
    uint64_t head;
    uint32_t tail_at;
    uint32_t len : 11, value : 21; /* len is 0 in a free slot */
};

bool lexicon_init(struct lexicon *lexicon, size_t most_keys) {
    *lexicon = (struct lexicon){
        .slot_count = 2 * most_keys + 1, .room = most_keys, .tails = buf_with_limit(64 * MIB)};
    if (most_keys > LEXICON_VALUE_MAX)
        return false;
    lexicon->slots = calloc(lexicon->slot_count, sizeof *lexicon->slots);
    lexicon->pairs = calloc(UINT16_MAX + 1, sizeof *lexicon->pairs);
    lexicon->marks = calloc(lexicon->slot_count, sizeof *lexicon->marks);
    return lexicon->slots && lexicon->pairs && lexicon->marks;
}

/* Up to eight bytes as one number, which differs between any two keys of one length. */
static inline uint64_t head_of(struct span key) {
    const unsigned char *at = (const unsigned char *)key.at;
    size_t len = MIN(key.len, HEAD_BYTES);
    if (len < 4)
        return (uint64_t)at[0] << 16 | (uint64_t)at[len / 2] << 8 | at[len - 1];
    uint32_t first, last;
    memcpy(&first, at, 4);
    memcpy(&last, at + len - 4, 4);
    return (uint64_t)last << 32 | first;
}

static inline uint64_t stir(uint64_t hash) {
    hash *= UINT64_C(0x9E3779B97F4A7C15);
    return (hash ^ hash >> 32) * UINT64_C(0xD6E8FEB86659FD93);
}

static inline size_t pair_index(struct span key) {
    return (size_t)(unsigned char)key.at[0] << 8 | (unsigned char)key.at[1];
}

struct search {
    uint64_t head;
    size_t start;
    uint8_t mark;
};

static inline struct search search_for(const struct lexicon *lexicon, struct span key) {
    uint64_t head = head_of(key), hash = stir(head + key.len);
    for (size_t i = HEAD_BYTES; i < key.len; i += HEAD_BYTES)
        hash = stir(hash ^ head_of(span_after(key, i)));
    return (struct search){head, (hash >> 32) * lexicon->slot_count >> 32,
                           (uint8_t)(1 << (hash >> 29 & 7))};
}

/* The key's slot, or the free one where it would go. */
static inline struct lexicon_slot *find(const struct lexicon *lexicon, struct span key,
                                        struct search search) {
    struct span tail = span_after(key, HEAD_BYTES);
    for (size_t i = search.start;;) {
        struct lexicon_slot *slot = &lexicon->slots[i];
        if (!slot->len ||
            (slot->head == search.head && slot->len == key.len &&
             (!tail.len || memcmp(lexicon->tails.data + slot->tail_at, tail.at, tail.len) == 0)))
            return slot;
        if (++i == lexicon->slot_count)
            i = 0;
    }
}

bool lexicon_put(struct lexicon *lexicon, struct span key, int64_t value) {
    if (!key.len || key.len > LEXICON_KEY_MAX || value < 0 || value > LEXICON_VALUE_MAX ||
        !lexicon->room)
        return false;
    if (key.len == 2) {
        lexicon->pairs[pair_index(key)] = (uint32_t)value + 1;
        return true;
    }
    struct search search = search_for(lexicon, key);
    struct lexicon_slot *slot = find(lexicon, key, search);
    size_t tail_at = lexicon->tails.len;
    buf_add(&lexicon->tails, span_after(key, HEAD_BYTES));
    if (lexicon->tails.failed)
        return false;
    lexicon->room--;
    lexicon->marks[search.start] |= search.mark;
    *slot =
        (struct lexicon_slot){search.head, (uint32_t)tail_at, (uint32_t)key.len, (uint32_t)value};
    return true;
}

uint32_t lexicon_get(const struct lexicon *lexicon, struct span key) {
    if (!key.len || key.len > LEXICON_KEY_MAX)
        return LEXICON_ABSENT;
    if (key.len == 2)
        return lexicon->pairs[pair_index(key)] - 1; /* 0 wraps round to LEXICON_ABSENT */
    struct search search = search_for(lexicon, key);
    if (!(lexicon->marks[search.start] & search.mark))
        return LEXICON_ABSENT;
    const struct lexicon_slot *slot = find(lexicon, key, search);
    return slot->len ? (uint32_t)slot->value : LEXICON_ABSENT;
}

void lexicon_free(struct lexicon *lexicon) {
    free(lexicon->slots);
    free(lexicon->pairs);
    free(lexicon->marks);
    buf_free(&lexicon->tails);
    *lexicon = (struct lexicon){0};
}
