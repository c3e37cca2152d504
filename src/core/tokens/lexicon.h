/* lexicon.h: a table from short byte strings to numbers, sized once. Owns a copy of its keys.
 * One thread fills it; then any may read it. Private to tokens/. */
#pragma once
#include "lib/base/buf.h"

enum { LEXICON_KEY_MAX = (1 << 11) - 1, LEXICON_VALUE_MAX = (1 << 21) - 1 };
#define LEXICON_ABSENT UINT32_MAX

struct lexicon {
    struct lexicon_slot *slots;
    size_t slot_count, room;
    /* Two small tables answer most lookups without a trip to the large one. */
    uint32_t *pairs;  /* the value plus one, for each key of two bytes */
    uint8_t *marks;   /* a bit for each key, at the slot where its search starts */
    struct buf tails; /* what does not fit in a slot */
};

MUST_USE bool lexicon_init(struct lexicon *lexicon, size_t most_keys);
/* A repeated key takes the new value. False if the key is empty, or anything is past its bound. */
MUST_USE bool lexicon_put(struct lexicon *lexicon, struct span key, int64_t value);
uint32_t lexicon_get(const struct lexicon *lexicon, struct span key);
/* Accepts a zeroed one. */
void lexicon_free(struct lexicon *lexicon);
