/* doubts.h: why a replay gives no figure for a workflow, and what its figures leave out. Each adds
 * a sentence to `out`, or nothing. Pure functions. */
#pragma once
#include "features/whatif/replay.h"

/* One configuration's replays. */
struct replayed {
    struct whatif_sample *samples; /* by feature.index */
    struct site_use uses[SITES_MAX];
    uint64_t engines; /* as in struct replay_plan */
};

struct doubt_facts {
    const struct history *history;
    const struct replayed *check, *predicted;
    const json_t *outline; /* of the changed configuration */
    const struct config *config;
};

/* How many workflows the check cannot reproduce. */
size_t doubts_count_far_off(const struct history *history, const struct replayed *check);
/* Whether the load moves on an engine that was not run. */
bool doubts_need_engine(const struct site *site, const struct replayed *check,
                        const struct replayed *predicted);

/* The first reason that there is. */
void doubts_add_reason(struct buf *out, const struct doubt_facts *facts,
                       const struct feature *feature);

/* Each ends in a line break. */
void doubts_add_notes(struct buf *out, const struct doubt_facts *facts);
