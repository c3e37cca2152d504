/* strata.h: what experiments have seen, as it is stored: each unit's scores, and their tallies.
 * On the connection's thread. Failures are left in the database. */
#pragma once
#include "core/policy/experiment/verdict.h"
#include "features/experiments/rows.h"
#include "lib/base/arena.h"
#include "lib/base/histogram.h"

static inline int64_t stratum_id(int64_t basis, int64_t share_ppm) {
    return basis ^ share_ppm;
}

struct stored_tally {
    struct tally tally;
    struct histogram times[SIDE_COUNT]; /* in microseconds; only in the tally of all tenants */
};

/* Into a zeroed one, which stays so if there is none. `tenant` is empty for all of them. */
void stored_tally_read(struct database *db, int64_t stratum, struct span tenant,
                       struct stored_tally *stored);
void stored_tally_write(struct database *db, int64_t stratum, struct span tenant,
                        const struct stored_tally *stored);
void stored_tally_free(struct stored_tally *stored);
/* The stored form of a struct of doubles. Decoding fills in those that are not 0. */
void doubles_encode(const void *doubles, size_t size, struct buf *out);
void doubles_decode(struct database *db, void *doubles, size_t size, struct span bytes);

enum { STRATA_MAX = 16 };

/* One experiment's evidence. Owns all that this points to, and must not move. */
struct loaded_evidence {
    struct evidence evidence;
    struct stratum strata[STRATA_MAX];
    struct stored_tally *stored; /* for each stratum */
    struct arena memory;
};

/* False if it has failed. Free it either way. */
MUST_USE bool evidence_load(struct loaded_evidence *loaded, struct database *db,
                            const struct experiment_row *row);
void evidence_free(struct loaded_evidence *loaded);

/* Takes a tenant's units out of the tallies, and removes its examples. */
eraser experiments_erase_tenant;
