/* The next pair to merge is the winner of a tournament among all pairs, so a piece of n bytes takes
 * n log n steps, where searching for it each time would take n squared. */
#include "core/tokens/bpe.h"

#include <stdlib.h>

enum { ON_STACK = 256 };
/* Merging takes 28 bytes for each byte, so a longer piece is cut. That may add a token a cut. */
#define PIECE_MAX (2 * MIB)
#define NO_PAIR UINT64_MAX

struct part {
    uint32_t previous, next, id;
};

struct merger {
    const struct bpe *bpe;
    const char *text;
    uint32_t len;
    struct part *parts; /* by where each starts */
    uint64_t *entries;  /* rank, then place. The leaves start at `len`, and the winner is at 1 */
};

static uint64_t entry_at(const struct merger *m, uint32_t left) {
    uint32_t right = m->parts[left].next, rank;
    if (right == m->len)
        return NO_PAIR;
    if (m->bpe->merged_ids) {
        uint32_t ids[2] = {m->parts[left].id, m->parts[right].id};
        rank = lexicon_get(&m->bpe->merges, bpe_pair_key(ids));
    } else {
        rank = lexicon_get(&m->bpe->tokens,
                           span_between(m->text + left, m->text + m->parts[right].next));
    }
    return rank == LEXICON_ABSENT ? NO_PAIR : (uint64_t)rank << 32 | left;
}

/* Stopping where nothing changes would cost more in mispredicted branches than it saves. */
static void enter(struct merger *m, uint32_t place, uint64_t entry) {
    for (size_t i = (size_t)m->len + place; i; i /= 2) {
        m->entries[i] = entry;
        entry = MIN(entry, m->entries[i ^ 1]);
    }
}

/* A list of merges comes with a vocabulary that may lack some bytes, which are then dropped. */
static void lay_out(struct merger *m, struct span piece) {
    for (size_t i = 0; i < piece.len; i++) {
        uint32_t id = m->bpe->byte_ids[(unsigned char)piece.at[i]];
        if (id == LEXICON_ABSENT)
            continue;
        m->parts[m->len] = (struct part){m->len - 1, m->len + 1, id};
        m->len++;
    }
}

static int64_t merge(struct merger *m) {
    int64_t count = m->len;
    if (count < 2)
        return count;
    m->entries[0] = NO_PAIR;
    for (uint32_t i = 0; i < m->len; i++)
        m->entries[m->len + i] = entry_at(m, i);
    for (size_t i = m->len - 1; i; i--)
        m->entries[i] = MIN(m->entries[2 * i], m->entries[2 * i + 1]);
    for (; m->entries[1] != NO_PAIR; count--) {
        uint32_t left = (uint32_t)m->entries[1];
        struct part *part = &m->parts[left];
        uint32_t right = part->next;
        if (m->bpe->merged_ids)
            part->id = m->bpe->merged_ids[m->entries[1] >> 32];
        part->next = m->parts[right].next;
        if (part->next < m->len)
            m->parts[part->next].previous = left;
        enter(m, right, NO_PAIR);
        if (left)
            enter(m, part->previous, entry_at(m, part->previous));
        enter(m, left, entry_at(m, left));
    }
    return count;
}

static int64_t count_short(const struct bpe *bpe, struct span piece) {
    struct part parts[ON_STACK];
    uint64_t entries[2 * ON_STACK];
    struct merger m = {.bpe = bpe, .text = piece.at, .parts = parts, .entries = entries};
    lay_out(&m, piece);
    return merge(&m);
}

static int64_t count_long(const struct bpe *bpe, struct span piece) {
    size_t most = MIN(piece.len, PIECE_MAX);
    struct part *parts = calloc(most, sizeof *parts);
    uint64_t *entries = calloc(2 * most, sizeof *entries);
    int64_t count = parts && entries ? 0 : NONE;
    for (; parts && entries && piece.len; piece = span_after(piece, most)) {
        struct merger m = {.bpe = bpe, .text = piece.at, .parts = parts, .entries = entries};
        lay_out(&m, span_head(piece, most));
        count += merge(&m);
    }
    free(parts);
    free(entries);
    return count;
}

int64_t bpe_count(const struct bpe *bpe, struct span piece) {
    if (bpe->takes_whole && lexicon_get(&bpe->tokens, piece) != LEXICON_ABSENT)
        return 1;
    return piece.len <= ON_STACK ? count_short(bpe, piece) : count_long(bpe, piece);
}

void bpe_free(struct bpe *bpe) {
    lexicon_free(&bpe->tokens);
    lexicon_free(&bpe->merges);
    free(bpe->merged_ids);
}
