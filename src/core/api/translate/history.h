/* history.h: takes out of a request that stays in its API what its model cannot take back: pacer's
 * seals and ids, and the signatures and ids of another provider. One thread at a time. */
#pragma once
#include "core/api/translate/seal.h"

struct history {
    const struct seal_key *key;
    bool drops_signatures; /* those that are not sealed */
    bool drops_ids;        /* of items that come with their content */
    struct arena arena;    /* history_clean's own */
};

/* Writes the whole body anew. Check `out->failed`. */
void history_clean(enum api api, const struct jnode *body, struct history history, struct buf *out);
