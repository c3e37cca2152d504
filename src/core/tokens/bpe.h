/* bpe.h: byte-pair encoding of one piece of text, as far as counting needs it. Private to tokens/.
 * Owns its tables. Once filled, any thread may use it. */
#pragma once
#include "core/tokens/lexicon.h"

struct bpe {
    struct lexicon tokens; /* from bytes to id */
    bool takes_whole;      /* a piece that is a token is not merged up from its bytes */

    /* Without these, any two neighbours may merge, and the id of the result is its rank. */
    struct lexicon merges; /* from two ids to a rank */
    uint32_t *merged_ids;  /* by rank */
    uint32_t byte_ids[256];
};

static inline struct span bpe_pair_key(const uint32_t ids[2]) {
    return (struct span){(const char *)ids, 2 * sizeof *ids};
}

/* NONE without memory. */
int64_t bpe_count(const struct bpe *bpe, struct span piece);
void bpe_free(struct bpe *bpe);
