/* ledger_batch.h: entries on their way to the ledger, summed where their day and labels agree.
 * One thread at a time. Owns its bytes, which are bounded. A zeroed batch is empty. */
#pragma once
#include "lib/base/buf.h"

enum ledger_label { BY_TENANT, BY_USER, BY_KEY, BY_WORKFLOW, BY_MODEL, LEDGER_LABELS };
#define LABEL_BIT(label) (1U << (label))
#define LEDGER_OTHER "(other)"

enum ledger_figure {
    USED_CALLS,
    USED_ATTEMPTS,
    USED_INPUT,
    USED_CACHED,
    USED_OUTPUT,
    USED_NANOS,         /* billionths of a dollar */
    ESTIMATED_ATTEMPTS, /* these four are part of the figures above */
    ESTIMATED_INPUT,
    ESTIMATED_OUTPUT,
    ESTIMATED_NANOS,
    UNPRICED_ATTEMPTS,
    LEDGER_FIGURES
};

/* It borrows its labels. One that is not known is empty. */
struct ledger_entry {
    int64_t day; /* since 1970, in UTC */
    struct span labels[LEDGER_LABELS];
    unsigned unbounded; /* the LABEL_BITs of names that a caller made up, and that no limit needs */
    unsigned owed_to;   /* the owner's own bits; entries that differ in them stay apart */
    int64_t figures[LEDGER_FIGURES];
};

/* Replaces those of `labels` that are unbounded by LEDGER_OTHER. False if there were none. */
bool ledger_entry_fold(struct ledger_entry *entry, unsigned labels);
/* For an entry of one attempt. */
void ledger_entry_mark_estimated(struct ledger_entry *entry);

struct ledger_batch {
    struct buf bytes;
    struct buf responses; /* wire values, each tagged with its key */
};

/* False if it has no room, even for the folded entry. */
MUST_USE bool ledger_batch_add(struct ledger_batch *batch, const struct ledger_entry *entry);
/* The record of a background response that is open; or none, once it has been billed. */
MUST_USE bool ledger_batch_add_response(struct ledger_batch *batch, int64_t key,
                                        struct span record);
/* Start `*at` at 0. The entry borrows the batch. With `take_new`, its cost is only what has been
 * added since the last such visit. */
bool ledger_batch_next(struct ledger_batch *batch, size_t *at, bool take_new,
                       struct ledger_entry *entry);

static inline size_t ledger_batch_size(const struct ledger_batch *batch) {
    return batch->bytes.len + batch->responses.len;
}

static inline void ledger_batch_clear(struct ledger_batch *batch) {
    buf_clear(&batch->bytes);
    buf_clear(&batch->responses);
}

static inline void ledger_batch_free(struct ledger_batch *batch) {
    buf_free(&batch->bytes);
    buf_free(&batch->responses);
}
