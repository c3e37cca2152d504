/* history.h: a conversation as turns, and the places where it can be cut without parting a tool
 * call from its results. One thread at a time. Owns its list; borrows the scanned request.
 * Sizes are in hundredths of a token. Private to context/. */
#pragma once
#include "core/tokens/counter.h"
#include "lib/json/node.h"

struct entry {
    const struct jnode *message;
    int64_t size;
    int64_t plain_size; /* the estimate without calibration, which is the same at every turn */
    bool starts_turn;
    bool stays; /* whatever is cut */
};

struct history {
    struct entry *entries;
    size_t count;
    size_t newest_turn;
    size_t question;       /* the newest user message that is more than results, or `count` */
    int64_t cuttable_size; /* of all that may go */
};

/* A message, item or part that holds a tool's result. */
bool history_is_result(const struct jnode *node);
/* A message or item that the model wrote. */
bool history_is_answer(const struct jnode *message);

/* False without memory. Free it either way. */
MUST_USE bool history_read(struct history *history, const struct jnode *list,
                           const struct counter *counter);
/* Where to cut so that at least `excess` goes, or all that may. It prefers places about `step`
 * apart that depend only on what stands before them, so a growing conversation keeps its cut. */
size_t history_find_cut(const struct history *history, int64_t excess, int64_t step);

static inline bool history_keeps(const struct history *history, size_t index, size_t cut) {
    return index >= cut || history->entries[index].stays;
}

/* What a cut removes, as plain text: its last `limit` bytes or so. */
void history_add_transcript(const struct history *history, size_t cut, size_t limit,
                            struct buf *out);
void history_free(struct history *history);
