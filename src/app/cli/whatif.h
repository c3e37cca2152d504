/* whatif.h: what "pacer whatif" has found, and the forms in which it prints that. Main thread.
 * Borrows all that it points to. */
#pragma once
#include "features/whatif/solve.h"

struct whatif_answer {
    struct whatif_result result;
    bool is_solved; /* --solve was given; then the rest is set */
    bool is_found;
    const struct whatif_replicas *replicas; /* that were sought */
    size_t replica_count;
    const char *const *files; /* or else the candidates */
    const struct candidate_verdict *verdicts;
    size_t file_count, best;
};

void whatif_add_table(struct buf *out, const struct whatif_answer *answer);
void whatif_add_json(struct buf *out, const struct whatif_answer *answer);
void whatif_add_csv(struct buf *out, const struct whatif_answer *answer);
